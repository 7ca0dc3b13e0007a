"""A token bucket that can be overdrawn, since what a call costs is known only afterwards."""

import time
from collections.abc import Callable


class Bucket:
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
