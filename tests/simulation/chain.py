"""The token contracts: in each, a wallet's nonce is spent or cancelled once, and a signature is good until its time."""

from typing import NamedTuple


class Event(NamedTuple):
    block: int
    at: int
    token: str
    nonce: str
    wallet: str
    pay_to: str | None  # None for a cancellation
    cents: int


class Chain:
    def __init__(self):
        self.events = []
        self.used = {}  # by token, nonce and wallet

    def submit(self, payment, now):
        if now // 1000 < payment.valid_before:
            self.add(now, *payment.slot, payment.terms.pay_to, payment.cents)

    def cancel(self, payment, now):
        self.add(now, *payment.slot, None, 0)

    def add(self, now, token, nonce, wallet, pay_to, cents):
        if (slot := (token, nonce, wallet)) not in self.used:
            self.used[slot] = Event(len(self.events) + 1, now, *slot, pay_to, cents)
            self.events.append(self.used[slot])
