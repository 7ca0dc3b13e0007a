"""Noticing that the clock cannot be trusted. A jump forward would refill every budget."""

import json
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from signerd.text.values import iso

TOLERANCE = 30_000
NO_BOOTS = "{}"

_MOST_BOOTS = 64
_NOTED_DRIFT = 1_000
# Unlike the monotonic clock, this one goes on while a laptop sleeps.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def steady_time() -> int:
    return time.clock_gettime_ns(_STEADY) // 1_000_000


def _this_boot() -> str:
    """The same in all processes that share a steady clock. Empty where the system does not say."""
    names = []
    # A container can be given a steady clock of its own.
    for path in ("/proc/sys/kernel/random/boot_id", "/proc/self/timens_offsets"):
        try:
            names += Path(path).read_text().split()
        except OSError:
            break
    return " ".join(names)


class ClockWatch:
    """Holds the time against the host's boot clock, which nobody sets.

    `boots` is the store's JSON of when each host booted, by the time as it was then. So a jump also shows if it came
    while no daemon ran, and is not forgotten if the transaction that saw it is rolled back.
    """

    def __init__(self, steady: Callable[[], int] = steady_time, boot: str = "") -> None:
        self._steady = steady
        self._boot = boot or secrets.token_hex(8)

    @classmethod
    def of_this_host(cls) -> Self:
        return cls(boot=_this_boot())

    def fault(self, wall: int, recorded: int, boots: str) -> str | None:
        booted = _read(boots).get(self._boot)
        if booted is not None and abs(jump := wall - self._steady() - booted) > TOLERANCE:
            return f"The clock jumped {'forward' if jump > 0 else 'back'} by {abs(jump) // 1000}s, to {iso(wall)}."
        if recorded - wall > TOLERANCE:
            return f"The clock says {iso(wall)}, but the store was last written at {iso(recorded)}."
        return None

    def noted(self, wall: int, boots: str) -> str:
        """`boots` with this host's, for a time that is trusted."""
        known, booted = _read(boots), wall - self._steady()
        if self._boot in known and abs(known.pop(self._boot) - booted) < _NOTED_DRIFT:
            return boots
        return json.dumps(dict([*known.items(), (self._boot, booted)][-_MOST_BOOTS:]))


def _read(boots: str) -> dict[str, int]:
    return dict(json.loads(boots))
