"""Counts calls that never reached a decision, and journals the counts at a bounded rate."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from signerd.server.buckets import Bucket
from signerd.store.entries.daemon import CallsRefused
from signerd.store.transaction import Transaction

# A credential's first entries are written at once. After those, its counts wait for one entry a minute.
_ENTRIES_PER_SECOND, _ENTRIES_BURST = 1 / 60, 30
# A gateway with more kinds of refusal waiting than this has the rest counted without their agents' names.
_MAX_KINDS = 8


class Refusal(NamedTuple):
    credential: str
    agent: str
    status: str


class Refusals:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.ever: Counter[tuple[str, str]] = Counter()  # by agent and status
        self._waiting: dict[str, Counter[Refusal]] = defaultdict(Counter)
        self._entries: dict[str, Bucket] = defaultdict(lambda: Bucket(_ENTRIES_PER_SECOND, _ENTRIES_BURST, clock))

    def count(self, fingerprint: str, agent: str, status: str) -> None:
        self.ever[agent, status] += 1
        refusal = Refusal(fingerprint[:12], agent, status)
        waiting = self._waiting[refusal.credential]
        waiting[refusal if refusal in waiting or len(waiting) < _MAX_KINDS else refusal._replace(agent="")] += 1

    def due(self, everything: bool = False) -> dict[Refusal, int]:
        """The counts to journal now. Once they are committed, pass them to `journaled`."""
        return {
            refusal: count
            for credential, waiting in self._waiting.items()
            if everything or not self._entries[credential].is_empty()
            for refusal, count in waiting.items()
        }

    def journaled(self, counts: dict[Refusal, int]) -> None:
        for refusal, count in counts.items():
            self._entries[refusal.credential].take()
            self._waiting[refusal.credential] -= Counter({refusal: count})


def journal_refusals(tx: Transaction, counts: dict[Refusal, int]) -> None:
    for (credential, agent, status), count in counts.items():
        tx.record(f"credential:{credential}", CallsRefused(agent=agent or None, status=status, count=count))
