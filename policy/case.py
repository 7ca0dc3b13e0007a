"""One offer before the rules, with all that they may look at."""

from collections.abc import Sequence
from dataclasses import dataclass

from policy.assets import Asset
from policy.model import Agent, Payee, Policy
from policy.money import Money, format_money
from policy.order import History, Offer, Order
from policy.scope import Scope, Spending
from policy.scopes import scopes_over
from policy.verdict import Finding


@dataclass(slots=True)
class Case:
    spending: Spending
    agent: Agent
    order: Order
    offer: Offer
    asset: Asset
    cost: Money
    payee: Payee | None  # the pin for the purchase's origin
    now: int
    history: History
    votes: Sequence[Finding]  # reviewers', and the holds of an approval that it is renewed under
    findings: list[Finding]  # of the rules so far

    @property
    def policy(self) -> Policy:
        return self.spending.policy

    @property
    def scopes(self) -> Sequence[Scope]:
        return scopes_over(self.spending)

    @property
    def buyer(self) -> str:
        """Whose past the rules look at, in a word."""
        return "customer" if self.spending.customer else "agent"

    def money(self, amount: Money) -> str:
        return f"{format_money(amount)} {self.policy.currency}"
