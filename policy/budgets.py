"""Which running totals a payment counts in, and the limits on them."""

from collections.abc import Iterator
from typing import NamedTuple

from policy.model import Agent, Limits, Policy
from policy.money import Money
from policy.origin import Origin
from policy.window import Window


class TotalKey(NamedTuple):
    """The payments in a window that match every field that is not None.

    It names no limit and no payee's name, so editing one or renaming the other cannot reset what was spent.
    """

    window: Window
    agent: str | None = None
    origin: Origin | None = None
    category: str | None = None
    allowance: bool | None = None  # paid from the separate allowance for approved payments, or not


class Usage(NamedTuple):
    spent: Money
    payments: int


class Budget(NamedTuple):
    tag: str
    scope: str  # in words
    tally: TotalKey
    limit: int  # millionths of the currency or, for the rate, payments

    @property
    def is_rate(self) -> bool:
        return self.tag == "rate"

    @property
    def is_shared(self) -> bool:
        return self.tally.agent is None

    def used(self, usage: Usage) -> int:
        return usage.payments if self.is_rate else usage.spent


def covering(policy: Policy, name: str, origin: Origin | None, allowance: bool) -> list[Budget]:
    """Every budget that such a payment counts against."""
    payee = policy.pins.get(origin) if origin else None
    found: list[Budget] = []
    if agent := policy.agents.get(name):
        if allowance and agent.approval.budgets:
            found += allowance_budgets(agent)
        else:
            found += own_budgets(agent)
            if origin and agent.payee_budgets:
                scope = f"agent {name} to {origin}"
                found += _each("budget.agent_payee", scope, agent.payee_budgets, name, origin, None, _side(agent))
            if payee and payee.category:
                found += category_budgets(agent, payee.category)
        if agent.rate:
            found.append(Budget("rate", f"agent {name}", TotalKey(agent.rate.window, name), agent.rate.count))
    if payee and payee.budgets:
        found += _each("budget.payee", f"all agents to {payee.name}", payee.budgets, None, origin)
    found += shared_budgets(policy)
    return found


def tallies(policy: Policy, name: str, origin: Origin | None, allowance: bool) -> set[TotalKey]:
    """Every total that a rule may read and such a payment changes."""
    found = {budget.tally for budget in covering(policy, name, origin, allowance)}
    agent = policy.agents.get(name)
    if agent and origin and not allowance and structuring_total(agent) is not None:
        found.add(structuring_tally(agent, origin))
    return found


def structuring_total(agent: Agent) -> Money | None:
    if agent.risk.structuring.total is not None:
        return agent.risk.structuring.total
    return 2 * agent.approval.at if agent.approval.at else None


def structuring_tally(agent: Agent, origin: Origin) -> TotalKey:
    return TotalKey(agent.risk.structuring.within, agent.name, origin, None, False)


def shared_budgets(policy: Policy) -> Iterator[Budget]:
    return _each("budget.all", "all agents", policy.budgets)


def own_budgets(agent: Agent) -> Iterator[Budget]:
    return _each("budget.agent", f"agent {agent.name}", agent.budgets, agent.name, None, None, _side(agent))


def allowance_budgets(agent: Agent) -> Iterator[Budget]:
    scope = f"approved payments of {agent.name}"
    return _each("budget.approved", scope, agent.approval.budgets, agent.name, None, None, True)


def category_budgets(agent: Agent, category: str) -> Iterator[Budget]:
    limits = agent.category_budgets.get(category, {})
    scope = f"agent {agent.name} on {category}"
    return _each("budget.category", scope, limits, agent.name, None, category, _side(agent))


def _side(agent: Agent) -> bool | None:
    # Once an allowance is taken out of the policy, what was paid from it counts against the agent's own budgets.
    return False if agent.approval.budgets else None


def _each(
    tag: str,
    scope: str,
    limits: Limits,
    agent: str | None = None,
    origin: Origin | None = None,
    category: str | None = None,
    allowance: bool | None = None,
) -> Iterator[Budget]:
    for window, limit in limits.items():
        yield Budget(tag, scope, TotalKey(window, agent, origin, category, allowance), limit)
