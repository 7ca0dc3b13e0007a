"""Calls that fail: the gRPC status of each error, and counts of them that can be journaled at a bounded rate."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import grpc
import structlog

from signerd.errors import Forbidden, NotFound, SignerdError, Throttled, Unauthenticated, Unavailable
from signerd.port.pace import Bucket

log = structlog.get_logger()

# A credential's first entries are written at once. After those, its counts wait for one entry a minute.
_ENTRIES_PER_SECOND, _ENTRIES_BURST = 1 / 60, 30
# A gateway with more kinds of refusal waiting than this has the rest counted without their agents' names.
_MAX_KINDS = 8
_MAX_DETAILS = 1500
_STATUS = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    Forbidden: grpc.StatusCode.PERMISSION_DENIED,
    Throttled: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    SignerdError: grpc.StatusCode.INVALID_ARGUMENT,
}


class Failure(NamedTuple):
    status: grpc.StatusCode
    details: str


def failure_of(error: Exception, wording: Callable[[SignerdError], str]) -> Failure:
    if not isinstance(error, SignerdError):
        log.error("call failed", exc_info=error)
        return Failure(grpc.StatusCode.INTERNAL, "signerd failed; its log says how. Retry with the same id.")
    status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
    return Failure(status, wording(error)[:_MAX_DETAILS])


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
