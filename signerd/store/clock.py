"""Noticing that the clock cannot be trusted. A jump forward would refill every budget."""

import time
from collections.abc import Callable

from signerd.text.values import iso

TOLERANCE = 30_000

# Unlike the monotonic clock, this one goes on while a laptop sleeps.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def steady_time() -> int:
    return time.clock_gettime_ns(_STEADY) // 1_000_000


class ClockWatch:
    """Compares the time of each of a daemon's transactions with that of its last one."""

    def __init__(self, steady: Callable[[], int] = steady_time) -> None:
        self._steady = steady
        self._offset: int | None = None
        self._seen = 0

    def fault(self, wall: int, recorded: int) -> str | None:
        self._seen = wall - self._steady()
        if self._offset is not None and abs(jump := self._seen - self._offset) > TOLERANCE:
            return f"The clock jumped {'forward' if jump > 0 else 'back'} by {abs(jump) // 1000}s, to {iso(wall)}."
        if recorded - wall > TOLERANCE:
            return f"The clock says {iso(wall)}, but the store was last written at {iso(recorded)}."
        return None

    def committed(self) -> None:
        """A jump is forgotten only once the fault that it caused is in the store."""
        self._offset = self._seen
