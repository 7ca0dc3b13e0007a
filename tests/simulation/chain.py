"""The token contract: each nonce is spent or cancelled once, and a signature is good only before its time."""

from typing import NamedTuple


class Event(NamedTuple):
    block: int
    at: int
    agent: str
    nonce: str
    pay_to: str | None  # None for a cancellation
    cents: int


class Chain:
    def __init__(self):
        self.events = []
        self.used = {}

    def submit(self, payment, now):
        if now // 1000 < payment.valid_before:
            self.add(now, payment.agent, payment.nonce, payment.terms.pay_to, payment.cents)

    def cancel(self, payment, now):
        self.add(now, payment.agent, payment.nonce, None, 0)

    def add(self, now, agent, nonce, pay_to, cents):
        if nonce not in self.used:
            self.used[nonce] = Event(len(self.events) + 1, now, agent, nonce, pay_to, cents)
            self.events.append(self.used[nonce])
