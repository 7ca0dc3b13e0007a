"""How to reach a device. A spec that could never work raises DeviceError when it is made."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from hardware.errors import DeviceError
from hardware.hsm.uri import TokenUri


@dataclass(frozen=True)
class HsmSpec:
    name: str
    uri: str
    state_dir: Path
    softhsm_conf: Path | None = None
    deadline: float = 10  # seconds for one operation, not counting its time in the queue
    workers: int = 1

    def __post_init__(self) -> None:
        TokenUri.parse(self.uri)
        if self.workers < 1 or not self.deadline > 0:
            raise DeviceError(f"device {self.name}: workers and deadline must be above zero")


@dataclass(frozen=True)
class LedgerSpec:
    name: str
    state_dir: Path
    tcp: str | None = None
    deadline: float = 120  # seconds that a person has for one review

    def __post_init__(self) -> None:
        if self.tcp is not None:
            host_and_port(self.tcp)
        if not self.deadline > 0:
            raise DeviceError(f"device {self.name}: deadline must be above zero")


Spec = HsmSpec | LedgerSpec


def host_and_port(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit("//" + text.strip().removeprefix("tcp://"))
        if parts.hostname and parts.port and parts.path in ("", "/"):
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise DeviceError(f"{text!r} is not the HOST:PORT of a Ledger emulator. Speculos listens on 127.0.0.1:9999")
