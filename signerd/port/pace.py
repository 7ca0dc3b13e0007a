"""Rates: the token bucket, and the part of the event loop's time that one credential's connections may take."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from signerd.turns import Turns

# Of each second, and in seconds at once.
_PART, _BURST = 0.25, 0.1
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

    def __init__(self) -> None:
        self._time = Bucket(_PART, _BURST)
        self._turns = Turns(1)

    async def wait(self, key: Hashable) -> None:
        """Until there is time left. Those who wait go on in turn, by key."""
        async with self._turns.take(key):
            while (left := self._time.level()) < 0:
                await asyncio.sleep(-left / _PART)

    def charge(self, seconds: float) -> None:
        self._time.take(seconds)

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.thread_time()
        try:
            yield
        finally:
            self.charge(time.thread_time() - started)
