"""The two things that a client keeps of a purchase, since the signer stores neither. Both stay in memory.

Neither says whether a purchase is unfinished: a client that has lost them still pays once.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace

from signerd_client.background import Clock
from signerd_client.payment import Payment
from signerd_client.reply import CHALLENGE_HEADER, Reply

JOB_SECONDS = 24 * 3600
MAX_PAYLOADS = 1024
MAX_JOBS = 256

#: An agent and its customer, or an empty text for none.
Buyer = tuple[str, str]


@dataclass(frozen=True)
class _Job:
    challenge: Reply
    until: float


class Kept:
    """The payload that was sent, and the challenge that a job was paid under, by buyer and request id."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._sent: dict[tuple[Buyer, str], Payment] = {}
        self._jobs: dict[tuple[Buyer, str], _Job] = {}

    def as_sent(self, buyer: Buyer, payment: Payment) -> Payment:
        """With the very bytes that carried this signature before, for a seller that compares whole payloads."""
        key, now = (buyer, payment.request_id), self._clock.time()
        with self._lock:
            sent = self._sent.pop(key, None)
            if sent and (sent.receipt.payment_id, sent.signature) == (payment.receipt.payment_id, payment.signature):
                payment = replace(
                    payment,
                    header_name=sent.header_name,
                    header_value=sent.header_value,
                    payment_json=sent.payment_json,
                )
            while self._sent:
                oldest = next(iter(self._sent))
                if len(self._sent) < MAX_PAYLOADS and self._sent[oldest].authorization.valid_before > now:
                    break
                del self._sent[oldest]
            self._sent[key] = payment
        return payment

    def add_job(self, buyer: Buyer, request_id: str, challenge: Reply) -> None:
        # A copy, which holds on to nothing else of the response.
        bare = Reply(402, {CHALLENGE_HEADER: challenge.header(CHALLENGE_HEADER)}.get, challenge.body)
        now = self._clock.time()
        with self._lock:
            self._jobs = {key: job for key, job in self._jobs.items() if job.until > now}
            self._jobs.setdefault((buyer, request_id), _Job(bare, now + JOB_SECONDS))
            if len(self._jobs) > MAX_JOBS:
                del self._jobs[next(iter(self._jobs))]

    def job_challenge(self, buyer: Buyer, request_id: str, signature: str) -> Reply | None:
        """What a poll's payment should echo. None if that is not kept, or if this signature's bytes are."""
        with self._lock:
            job, sent = self._jobs.get((buyer, request_id)), self._sent.get((buyer, request_id))
        return job.challenge if job and not (sent and sent.signature == signature) else None

    def drop(self, buyer: Buyer, request_id: str, *, job_too: bool) -> None:
        """A job that goes on keeps its payload for the polls."""
        with self._lock:
            if job_too:
                self._jobs.pop((buyer, request_id), None)
            if (buyer, request_id) not in self._jobs:
                self._sent.pop((buyer, request_id), None)

    def clear(self) -> None:
        with self._lock:
            self._sent.clear()
            self._jobs.clear()
