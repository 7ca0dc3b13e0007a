"""One offer before the rules, with all that they may look at."""

from dataclasses import dataclass

from policy.assets import Asset
from policy.model import Agent, Payee, Policy
from policy.money import Money, format_money
from policy.purchase import History, Offer, Purchase


@dataclass(slots=True)
class Case:
    policy: Policy
    agent: Agent
    purchase: Purchase
    offer: Offer
    asset: Asset
    cost: Money
    payee: Payee | None  # the pin for the purchase's origin
    now: int
    history: History

    def money(self, amount: Money) -> str:
        return f"{format_money(amount)} {self.policy.currency}"
