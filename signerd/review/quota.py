"""Bounds how often each agent has the model asked, which may cost money."""

import time
from collections import defaultdict, deque


class Quota:
    def __init__(self, per_minute: int) -> None:
        self._calls: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=per_minute))

    def take(self, agent: str) -> bool:
        calls, now = self._calls[agent], time.monotonic()
        if len(calls) == calls.maxlen and now - calls[0] < 60:
            return False
        calls.append(now)
        return True
