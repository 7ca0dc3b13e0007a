"""What a kind of device declares: how it is set up, what it can do, and which backend drives it.

Every command reads these, so a kind's spec imports nothing slow.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from hardware.errors import DeviceError


class Option(NamedTuple):
    """A key of `[devices.NAME]`. One with a help text chooses its kind, and is a flag of `init` and `device add`."""

    name: str
    takes: str | None  # as --help shows it, such as PATH or HOST:PORT. None is a switch
    help: str | None = None


@dataclass(frozen=True)
class Spec:
    """How to reach one device. A spec that could never work raises DeviceError when it is made."""

    KIND: ClassVar[str]  # as `device list` prints it
    FIRST_NAME: ClassVar[str]  # what `init` calls the device
    OPTIONS: ClassVar[tuple[Option, ...]]
    BACKEND: ClassVar[str]  # "module:Class", which only a worker imports

    SIGNS_IN: ClassVar[bool] = False
    PROMPT: ClassVar[str | None] = None  # if a person confirms each signature, what to tell them meanwhile
    NO_PIN: ClassVar[str | None] = "Its kind uses none."  # why `retry-pin` does not apply, or None if it does
    WRONG_KEY: ClassVar[str] = "Restore the original key"  # the fix for a key that has another address
    THREADS: ClassVar[int] = 1  # calls that one worker makes at once
    SLACK: ClassVar[float] = 0  # seconds past the deadline, for a backend that keeps the deadline itself
    NEW_KEY_LAG: ClassVar[float] = 0  # seconds for which a key that was just made may give KeyNotReady
    CHECK_WHEN_WELL: ClassVar[float] = 5  # seconds of silence; well under the 30 that expire a YubiHSM session
    CHECK_WHEN_DOWN: ClassVar[float] = 1  # the pause between checks doubles from one second to this

    name: str
    state_dir: Path
    deadline: float = 10  # seconds for one operation, not counting its time in the queue
    workers: int = 1

    def __post_init__(self) -> None:
        if self.workers < 1 or not self.deadline > 0:
            raise DeviceError(f"device {self.name}: workers and deadline must be above zero")

    @classmethod
    def from_settings(cls, name: str, state_dir: Path, given: Mapping[str, Any]) -> Self:
        """`given` has those of its options that are set, and `deadline` and `workers` if they are."""
        return cls(name, state_dir, **given)

    def environment(self) -> Mapping[str, str | None]:
        """Variables to set for its workers, or with None to remove."""
        return {}

    def secret_files(self) -> list[Path]:
        return []
