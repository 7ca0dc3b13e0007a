"""A `[devices.NAME]` section."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from hardware.errors import DeviceError
from hardware.specs import HsmSpec, LedgerSpec, Spec
from signerd.errors import SignerdError
from signerd.settings.section import Endpoint, Section


class DeviceSettings(Section):
    pkcs11: str | None = None  # an RFC 7512 URI
    softhsm_conf: Path | None = None
    ledger: bool = False
    ledger_tcp: Endpoint | None = None
    deadline: float | None = Field(None, gt=0, le=3600)  # seconds
    workers: int = Field(1, ge=1, le=64)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.pkcs11 is not None) == (self.ledger or self.ledger_tcp is not None):
            raise ValueError('a device has either pkcs11 = "URI", or ledger = true, or ledger_tcp = "HOST:PORT"')
        return self

    def spec(self, name: str, home: Path) -> Spec:
        state = home / "devices"
        conf = home / self.softhsm_conf if self.softhsm_conf else None
        try:
            if self.pkcs11 is None:
                return LedgerSpec(name, state, self.ledger_tcp, self.deadline or LedgerSpec.deadline)
            return HsmSpec(name, self.pkcs11, state, conf, self.deadline or HsmSpec.deadline, self.workers)
        except DeviceError as error:
            raise SignerdError(f"devices.{name}: {error}") from error
