"""Shares something scarce between callers in turn, so that the one with the longest line does not get it all."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager


class Turns:
    """A semaphore of `width` places. Those who wait are served by key in rotation, and in order within a key."""

    def __init__(self, width: int) -> None:
        self._width = self._free = width
        self._lines: dict[Hashable, deque[tuple[int, asyncio.Future[None]]]] = {}

    @asynccontextmanager
    async def take(self, key: Hashable, places: int = 1) -> AsyncIterator[None]:
        await self.acquire(key, places)
        try:
            yield
        finally:
            self.release(places)

    async def acquire(self, key: Hashable, places: int = 1) -> None:
        places = min(places, self._width)
        if not self._lines and places <= self._free:
            self._free -= places
            return
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._lines.setdefault(key, deque()).append((places, granted))
        try:
            await granted
        except asyncio.CancelledError:
            if granted.cancelled():
                self._leave_line(key, places, granted)
            self.release(0 if granted.cancelled() else places)
            raise

    def release(self, places: int = 1) -> None:
        self._free += min(places, self._width)
        while self._lines:
            key = next(iter(self._lines))
            wanted, granted = self._lines[key][0]
            if not granted.cancelled():
                if wanted > self._free:
                    return
                self._free -= wanted
                granted.set_result(None)
            line = self._lines.pop(key)
            line.popleft()
            if line:
                self._lines[key] = line

    def _leave_line(self, key: Hashable, places: int, granted: asyncio.Future[None]) -> None:
        line = self._lines.get(key)
        if line and (places, granted) in line:
            line.remove((places, granted))
            if not line:
                del self._lines[key]
