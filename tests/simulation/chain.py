"""The token contracts: in each, a nonce is spent or cancelled once, and a signature is good only before its time."""

from typing import NamedTuple


class Event(NamedTuple):
    block: int
    at: int
    agent: str
    token: str
    nonce: str
    pay_to: str | None  # None for a cancellation
    cents: int


class Chain:
    def __init__(self):
        self.events = []
        self.used = {}  # by token and nonce

    def submit(self, payment, now):
        if now // 1000 < payment.valid_before:
            self.add(now, payment.agent, *payment.slot, payment.terms.pay_to, payment.cents)

    def cancel(self, payment, now):
        self.add(now, payment.agent, *payment.slot, None, 0)

    def add(self, now, agent, token, nonce, pay_to, cents):
        if (token, nonce) not in self.used:
            self.used[token, nonce] = Event(len(self.events) + 1, now, agent, token, nonce, pay_to, cents)
            self.events.append(self.used[token, nonce])
