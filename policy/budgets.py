"""Running totals, and the limits on them."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from policy.model import Agent, Limits
from policy.money import Money
from policy.origin import Origin
from policy.window import Window


class ScopeKey(NamedTuple):
    """What a payment records of a scope, so that no edit of what that covers gives budget back."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}"


class TotalKey(NamedTuple):
    """Names a running total: the payments in a window that match every field that is not None.

    It names no limit and no payee's name, so editing one or renaming the other cannot reset what was spent.
    """

    window: Window
    agent: str | None = None
    origin: Origin | None = None
    scope: ScopeKey | None = None  # payments that recorded it, and those that it covers now
    allowance: bool | None = None  # paid from the separate allowance for approved payments, or not
    members: str = ""  # a digest of what the scope covers now, so that its total can outlast other edits
    customer: str | None = None  # of that agent


class Usage(NamedTuple):
    spent: Money
    payments: int


class Counted(NamedTuple):
    """A signature that may still be spent or has settled, and the totals that hold it."""

    at: int
    cost: Money
    keys: Collection[TotalKey]


def usage_of(signatures: Iterable[Counted], key: TotalKey, start: int) -> Usage:
    """What one purchase counts for in a total. Its signatures share a nonce, so it counts once, as the largest."""
    costs = [each.cost for each in signatures if each.at >= start and key in each.keys]
    return Usage(max(costs), 1) if costs else Usage(0, 0)


def added(earlier: Usage, cost: Money) -> Usage:
    """What a new signature adds where its purchase counts for `earlier` already."""
    return Usage(max(cost - earlier.spent, 0), 1 - earlier.payments)


class Budget(NamedTuple):
    tag: str
    scope: str  # in words
    key: TotalKey
    limit: int  # millionths of the currency, or payments
    counts_payments: bool = False

    @property
    def is_shared(self) -> bool:
        return self.key.agent is None

    def used(self, usage: Usage) -> int:
        return usage.payments if self.counts_payments else usage.spent


def for_each_window(
    tag: str,
    title: str,
    limits: Limits,
    *,
    agent: str | None = None,
    origin: Origin | None = None,
    scope: ScopeKey | None = None,
    allowance: bool | None = None,
    members: str = "",
    customer: str | None = None,
) -> tuple[Budget, ...]:
    return tuple(
        Budget(tag, title, TotalKey(window, agent, origin, scope, allowance, members, customer), limit)
        for window, limit in limits.items()
    )


def structuring_total(agent: Agent) -> Money | None:
    if agent.risk.structuring.total is not None:
        return agent.risk.structuring.total
    return 2 * agent.approval.at if agent.approval.at else None


def structuring_key(agent: Agent, origin: Origin, customer: str | None = None) -> TotalKey:
    return TotalKey(agent.risk.structuring.within, agent.name, origin, allowance=False, customer=customer)
