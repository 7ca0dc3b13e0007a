"""Remembers the purchases that a later request may continue: those held or with no known end, and jobs to poll."""

from __future__ import annotations

import hashlib
import json
import time
from dataclasses import dataclass

from signerd_client.calls import Calls
from signerd_client.exchange import Order, plain_link
from signerd_client.reply import CHALLENGE_HEADER, Reply

JOB_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Earlier:
    """A purchase that a request continues."""

    request_id: str
    expires: float
    #: If the request polls a job: what was ordered, and the challenge that was paid.
    job: tuple[Order, Reply] | None = None


class Unfinished:
    """Those of one agent or task."""

    def __init__(self, calls: Calls) -> None:
        credential = calls.connection.credential
        self._memory = calls.connection.memory
        self._owner = [credential.ca.decode(), calls.agent or ",".join(credential.agents), credential.task]

    def key(self, *parts: str) -> str:
        """A hash, so that no URL or Authorization is kept for its sake."""
        return hashlib.sha256(json.dumps([*self._owner, *parts]).encode()).hexdigest()

    def find(self, order: Order, request_id: str | None = None, *, take: bool = True) -> Earlier | None:
        """Without an id, one that no other request is working on: like calls in parallel are not one purchase."""
        if job := self._job(order, request_id):
            return job
        key = self._order_key(order)
        for record in self._memory.find(key, request_id):
            if request_id or (not record.held and (not take or self._memory.hold(key, record))):
                return Earlier(record.name, record.expires)
        return None

    def job(self, order: Order, request_id: str) -> tuple[Order, Reply] | None:
        """What was bought under that id, if this request polls for it."""
        earlier = self._job(order, request_id)
        return earlier.job if earlier and earlier.job and earlier.job[0] != order else None

    def keep(self, order: Order, request_id: str, expires: float, *, busy: bool) -> None:
        self._memory.put(self._order_key(order), request_id, {}, expires, hold=busy)

    def forget(self, order: Order, request_id: str) -> None:
        self._memory.drop(self._order_key(order), request_id)

    def keep_held(self, order: Order, request_id: str, expires: float) -> None:
        """An approval is for a request id, so under a new one the same request would be held again."""
        self._memory.put(self._order_key(order, "held"), request_id, {}, expires)

    def take_held(self, order: Order, request_id: str | None) -> Earlier | None:
        """Each is given out once, so that one approval does not serve two like calls in parallel."""
        key = self._order_key(order, "held")
        for record in self._memory.find(key, request_id):
            if self._memory.drop(key, record.name):
                return Earlier(record.name, record.expires)
        return None

    def keep_job(self, url: str, request_id: str, order: Order, challenge: Reply, *, done: bool = False) -> None:
        job = {
            "order": [order.url, order.method, order.body_hash, order.tool],
            "header": challenge.header(CHALLENGE_HEADER),
            "body": challenge.body.decode("latin-1"),
            "caller": self.key(order.authorization),
            # A request for the purchase's own URL, or for a finished job's, may well be a new purchase.
            "needs_id": done or plain_link(url) == plain_link(order.url),
        }
        self._memory.put(self.key("job", plain_link(url)), request_id, job, time.time() + JOB_SECONDS)

    def _job(self, order: Order, request_id: str | None) -> Earlier | None:
        for record in reversed(self._memory.find(self.key("job", plain_link(order.url)), request_id)):
            job = record.value
            same_caller = order.method == "GET" and job["caller"] == self.key(order.authorization)
            if request_id or (same_caller and not job["needs_id"]):
                url, method, body_hash, tool = job["order"]
                challenge = Reply(402, {CHALLENGE_HEADER: job["header"]}.get, job["body"].encode("latin-1"))
                bought = Order(url, method, body_hash, tool, order.authorization)
                return Earlier(record.name, record.expires, (bought, challenge))
        return None

    def _order_key(self, order: Order, kind: str = "order") -> str:
        url = order.url.partition("#")[0]
        return self.key(kind, order.method, url, order.body_hash, order.tool, order.authorization)
