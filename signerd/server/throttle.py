"""Keeps one caller from filling the queues, the memory or the journal."""

import asyncio
import time
from collections import Counter

from signerd.errors import Throttled
from signerd.settings.throttle import ThrottleSettings
from signerd.store.transaction import Transaction

# One agent has no more than this many calls inside the gate, so that others never queue behind more.
MAX_ACTIVE = 64
# The rest wait outside it, up to these limits.
MAX_WAITING = 1024
MAX_WAITING_BYTES = 32 * 1024 * 1024


class _Bucket:
    def __init__(self, per_second: float, burst: int) -> None:
        self._rate, self._burst = per_second, burst
        self._level, self._at = float(burst), time.monotonic()

    def is_empty(self) -> bool:
        now = time.monotonic()
        self._level, self._at = min(self._burst, self._level + (now - self._at) * self._rate), now
        return self._level < 1

    def take(self, count: int = 1) -> None:
        self._level -= count


class Lane:
    """The limits of one agent on one credential."""

    def __init__(self, settings: ThrottleSettings) -> None:
        self.calls = _Bucket(settings.calls_per_second, settings.calls_burst)
        self.unpaid = _Bucket(settings.unpaid_per_second, settings.unpaid_burst)
        self.active = asyncio.Semaphore(MAX_ACTIVE)
        # Reads run on a few shared threads.
        self.reading = asyncio.Semaphore(1)
        self._open = 0
        self._bytes = 0

    def enter(self, size: int) -> None:
        """Each call that enters must `leave`."""
        if self._open >= MAX_WAITING or self._bytes + size > MAX_WAITING_BYTES:
            raise Throttled("This agent has too many calls under way. Wait for some, then retry with the same id.")
        if self.calls.is_empty():
            raise Throttled("This agent calls too often. Wait a moment, then retry with the same request id.")
        self.calls.take(1 + size // 4096)
        self._open += 1
        self._bytes += size

    def leave(self, size: int) -> None:
        self._open -= 1
        self._bytes -= size

    def check_unpaid(self) -> None:
        if self.unpaid.is_empty():
            raise Throttled(
                "Too many of this agent's calls were denied or repeated. Wait a moment, then retry with the same id."
            )


class Throttle:
    def __init__(self, settings: ThrottleSettings) -> None:
        self._settings = settings
        self._lanes: dict[tuple[str, str], Lane] = {}
        self._refused: Counter[tuple[str, str, str]] = Counter()
        self.refused_ever: Counter[tuple[str, str]] = Counter()  # by agent and status

    def lane(self, fingerprint: str, agent: str) -> Lane:
        """Only for an agent that the credential names, which bounds how many there are."""
        if (lane := self._lanes.get((fingerprint, agent))) is None:
            lane = self._lanes[fingerprint, agent] = Lane(self._settings)
        return lane

    def count_refusal(self, fingerprint: str, agent: str, status: str) -> None:
        self._refused[fingerprint[:12], agent, status] += 1
        self.refused_ever[agent, status] += 1

    def refusals(self) -> Counter[tuple[str, str, str]]:
        return self._refused.copy()

    def journaled(self, refusals: Counter[tuple[str, str, str]]) -> None:
        self._refused -= refusals


def journal_refusals(tx: Transaction, refusals: Counter[tuple[str, str, str]]) -> None:
    """Calls that never reached a decision are journaled as counts."""
    for (credential, agent, status), count in refusals.items():
        tx.record_untyped("calls.refused", f"credential:{credential}", agent=agent or None, status=status, count=count)
