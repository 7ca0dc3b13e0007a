"""Rates: the token bucket, and the part of the event loop's time that one credential's connections may take."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from signerd.turns import Turns

# Of each second, and in seconds at once.
_PART, _BURST = 0.25, 0.1
# For all of a credential's jobs together: more than one of them can take.
_JOBS_PART, _JOBS_BURST = 0.35, 3 * _BURST
# What a call that is refused or given up costs besides its reading. No other limit holds its caller back.
WASTED_SECONDS = 0.0005


class Bucket:
    """A token bucket that can be overdrawn, since what a call costs is known only afterwards."""

    def __init__(self, per_second: float, burst: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._burst, self._clock = per_second, burst, clock
        self._level, self._at = burst, clock()

    def level(self) -> float:
        now = self._clock()
        self._level, self._at = min(self._burst, self._level + (now - self._at) * self._rate), now
        return self._level

    def is_empty(self) -> bool:
        return self.level() < 1

    def take(self, amount: float = 1) -> None:
        self._level = self.level() - amount

    def widen(self, per_second: float, burst: float) -> None:
        self._level = self.level() + burst
        self._rate += per_second
        self._burst += burst


class Pace:
    """While it is overdrawn nothing is read, so a flood waits in the flooder's own buffers."""

    def __init__(self, within: "Pace | None" = None, part: float = _PART, burst: float = _BURST) -> None:
        self._within, self._part = within, part
        self._time = Bucket(part, burst)
        self._turns = Turns(1)

    @classmethod
    def for_all_jobs(cls) -> "Pace":
        return cls(None, _JOBS_PART, _JOBS_BURST)

    async def wait(self, key: Hashable) -> None:
        """Until there is time left. Those who wait go on in turn, by key."""
        async with self._turns.take(key):
            while (left := self._time.level()) < 0:
                await asyncio.sleep(-left / self._part)
            if self._within:
                await self._within.wait(self)

    def charge(self, seconds: float) -> None:
        self._time.take(seconds)
        # One that is far overdrawn is not being read. What else it is charged for must not stop its neighbours.
        if self._within and self._time.level() > -_BURST:
            self._within.charge(seconds)

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.thread_time()
        try:
            yield
        finally:
            self.charge(time.thread_time() - started)
