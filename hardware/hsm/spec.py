"""How to reach a PKCS#11 token."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hardware.hsm.uri import CREDENTIAL, TokenUri
from hardware.specs import Option, Spec


@dataclass(frozen=True, kw_only=True)
class HsmSpec(Spec):
    KIND = "pkcs11"
    FIRST_NAME = "hsm"
    OPTIONS = (
        Option("pkcs11", "URI", "An HSM, as 'pkcs11:token=NAME?module-path=/path/module.so&pin-source=/path/pin'."),
        Option("softhsm_conf", "PATH"),
    )
    BACKEND = "hardware.hsm.backend:Hsm"
    SIGNS_IN = True
    NO_PIN = None

    pkcs11: str  # an RFC 7512 URI
    softhsm_conf: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        TokenUri.parse(self.pkcs11)

    def environment(self) -> Mapping[str, str | None]:
        return {"SOFTHSM2_CONF": str(self.softhsm_conf)} if self.softhsm_conf else {}

    def secret_files(self) -> list[Path]:
        source = TokenUri.parse(self.pkcs11).pin_source
        return [] if source.startswith(CREDENTIAL) else [Path(source)]
