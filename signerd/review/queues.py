"""Shares a slow resource between agents, so that one agent's flood does not time out the others' reviews."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class FairQueue:
    """At most `width` at work, and no agent has more than `width` in line ahead of another."""

    def __init__(self, width: int) -> None:
        self._all = asyncio.Semaphore(width)
        self._own: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(width))

    @asynccontextmanager
    async def place(self, agent: str) -> AsyncIterator[None]:
        async with self._own[agent], self._all:
            yield


class Quota:
    def __init__(self, per_minute: int) -> None:
        self._calls: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=per_minute))

    def take(self, agent: str) -> bool:
        calls, now = self._calls[agent], time.monotonic()
        if len(calls) == calls.maxlen and now - calls[0] < 60:
            return False
        calls.append(now)
        return True
