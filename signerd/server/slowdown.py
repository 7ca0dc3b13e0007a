"""How much longer work takes than its processor time, on a host that is busy or in a container with a quota."""

import time
from contextlib import suppress
from pathlib import Path

_SCHEDULER = Path("/proc/self/schedstat")
_SAMPLE_SECONDS, _MOST = 0.25, 4


class Slowdown:
    """Without it, a quarter of a processor could be all that the daemon gets. It is 1 where the kernel does not say."""

    def __init__(self) -> None:
        self._factor, self._at = 1.0, 0.0
        self._ran, self._waited = 0, 0

    def factor(self) -> float:
        if (now := time.monotonic()) - self._at > _SAMPLE_SECONDS:
            self._at = now
            with suppress(OSError, ValueError, ZeroDivisionError):
                ran, waited, _ = map(int, _SCHEDULER.read_text().split())
                self._factor = min(1 + (waited - self._waited) / (ran - self._ran), _MOST)
                self._ran, self._waited = ran, waited
        return self._factor
