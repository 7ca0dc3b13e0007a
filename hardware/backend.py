"""What every kind of device does inside its worker process."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from hardware.messages import Message


@dataclass(frozen=True)
class Key:
    ref: str  # how the device finds the key again: an id, a label, a derivation path or an ARN
    address: bytes
    exposure: str | None = None  # why a copy could exist outside the device, if one could


@dataclass(frozen=True)
class DeviceState:
    ok: bool
    detail: str
    warnings: tuple[str, ...] = ()


class Backend(Protocol):
    """Made from a spec, and a function that says whether the call in hand is still wanted.

    Calls block, and fail with DeviceError. As many run at once as the spec has THREADS.
    """

    def check(self) -> DeviceState:
        """Reaches the device itself, or raises Unavailable."""

    def sign(self, key: str, message: Message) -> bytes:
        """r‖s."""

    def create_key(self, label: str, taken: Collection[str]) -> str:
        """The ref of a new key. `taken` is every ref ever used on any device, because two Ledgers can hold one seed."""

    def find_key(self, selector: str) -> str:
        """The ref of the key that a person means."""

    def examine(self, key: str) -> Key: ...

    def discard_key(self, key: str) -> None:
        """Takes back `create_key`. It refuses any key that this backend did not make itself."""

    def try_curve(self) -> None:
        """Raises if the device is known not to make secp256k1 keys. Leaves no key behind."""
        return

    def retry_pin(self) -> DeviceState:
        """Forgets that the device rejected PINs, and tries the present one once."""
        return self.check()

    def close(self) -> None:
        return
