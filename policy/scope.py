"""A scope: something that limits a payment. `scopes.py` has the kinds that there are."""

from typing import NamedTuple

from policy.budgets import Budget, ScopeKey
from policy.model import Customer, Policy, Task, Unlisted
from policy.money import Money
from policy.origin import Origin
from policy.prices import Price


class Spending(NamedTuple):
    """All that decides which scopes are over a payment."""

    policy: Policy
    agent: str
    origin: Origin | None = None
    approved: bool = False  # it has the terms of the agent's [approval] table
    tasks: tuple[Task, ...] = ()  # the outermost first
    recorded: frozenset[ScopeKey] = frozenset()  # for a past payment, the scopes that it was made under
    customer: Customer | None = None

    @property
    def customer_name(self) -> str | None:
        return self.customer.name if self.customer else None


class Scope(NamedTuple):
    """Each field can only narrow."""

    kind: str  # names its tags, such as cap.KIND and KIND.ended
    title: str  # in words
    key: ScopeKey | None = None  # needed if an edit can change what it covers
    payees: frozenset[str] | None = None  # by name; None for whatever the other scopes allow
    prices: tuple[Price, ...] | None = None  # at this payee; None if it lists no routes here
    unlisted: Unlisted = "deny"  # for a payee or a route that is in neither
    cap: Money | None = None
    budgets: tuple[Budget, ...] = ()
    ends: int | None = None
