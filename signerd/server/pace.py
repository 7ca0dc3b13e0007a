"""Holds the reading of one credential's connections to a part of the event loop's time."""

import asyncio
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from signerd.gate.turns import Turns
from signerd.server.buckets import Bucket

# Of each second, and in seconds at once.
_PART, _BURST = 0.25, 0.1
# What a call that is refused or given up costs besides its reading. No other limit holds its caller back.
WASTED_SECONDS = 0.0005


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
