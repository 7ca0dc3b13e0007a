"""What every kind of device does inside its worker process."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from hardware.messages import Message


@dataclass(frozen=True)
class Key:
    ref: str  # how the device finds the key again: an id, a label or a derivation path
    address: bytes


@dataclass(frozen=True)
class DeviceState:
    ok: bool
    detail: str
    warnings: tuple[str, ...] = ()


class Backend(Protocol):
    """Blocking calls, made one at a time. They fail with DeviceError."""

    def check(self) -> DeviceState: ...

    def sign(self, key: str, message: Message) -> bytes: ...

    def create_key(self, label: str, taken: Collection[str]) -> Key: ...

    def adopt_key(self, selector: str, allow_extractable: bool) -> Key: ...

    def address(self, key: str) -> bytes: ...

    def close(self) -> None: ...
