"""The kinds of scope, one function each. A payment must pass every scope that is over it."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from policy.budgets import Budget, ScopeKey, TotalKey, for_each_window, structuring_key, structuring_total
from policy.model import Agent, Customer, Policy, Task, Team
from policy.origin import Origin
from policy.scope import Scope, Spending
from policy.window import Window, parse_window


def payee(spending: Spending) -> Iterator[Scope]:
    if spending.origin and (pin := spending.policy.pins.get(spending.origin)):
        budgets = for_each_window("budget.payee", f"all agents to {pin.name}", pin.budgets, origin=pin.origin)
        yield Scope("payee", "this payee", None, None, pin.prices, pin.unlisted, pin.max_payment, budgets)


def agent(spending: Spending) -> Iterator[Scope]:
    if (own := spending.policy.agents.get(spending.agent)) is None:
        return
    title, terms = f"agent {own.name}", own.approval
    budgets = allowance_budgets(own) if _on_allowance(spending, own) else own_budgets(own, spending.origin)
    if own.rate:
        budgets += (Budget("rate", title, TotalKey(own.rate.window, own.name), own.rate.count, counts_payments=True),)
    if spending.approved and terms.max_payment is not None:
        yield Scope("approved", "approved payments", cap=terms.max_payment, budgets=budgets)
    else:
        yield Scope("agent", "the agent", cap=own.max_payment, budgets=budgets)


def category(spending: Spending) -> Iterator[Scope]:
    names, own = (
        {key.name for key in spending.recorded if key.kind == "category"},
        spending.policy.agents.get(spending.agent),
    )
    if spending.origin and (pin := spending.policy.pins.get(spending.origin)) and pin.category:
        names.add(pin.category)
    for name in sorted(names):
        budgets = category_budgets(own, name) if own and not _on_allowance(spending, own) else ()
        yield Scope("category", f"category {name}", ScopeKey("category", name), budgets=budgets)


def team(spending: Spending) -> Iterator[Scope]:
    names, own = (
        {key.name for key in spending.recorded if key.kind == "team"},
        spending.policy.agents.get(spending.agent),
    )
    for name in sorted(names | {own.team} if own and own.team else names):
        if found := spending.policy.teams.get(name):
            budgets = team_budgets(found)
            yield Scope(
                "team", f"team {name}", ScopeKey("team", name), found.payees, cap=found.max_payment, budgets=budgets
            )


def customer(spending: Spending) -> Iterator[Scope]:
    if whom := spending.customer:
        yield Scope("customer", f"customer {whom.name}", budgets=customer_budgets(spending.policy, whom))


def task(spending: Spending) -> Iterator[Scope]:
    pin = spending.policy.pins.get(spending.origin) if spending.origin else None
    for each in spending.tasks:
        terms, key = each.terms, task_key(each)
        budgets: tuple[Budget, ...] = (Budget("budget.task", f"task {each.id}", key, terms.budget),)
        if terms.max_payments is not None:
            budgets += (budgets[0]._replace(limit=terms.max_payments, counts_payments=True),)
        prices = terms.prices.get(pin.name) if pin else None
        ends = each.expires_at if each.ended_at is None else 0
        yield Scope(
            "task", f"task {each.id}", key.scope, terms.payees, prices, terms.unlisted, terms.max_payment, budgets, ends
        )


def everyone(spending: Spending) -> Iterator[Scope]:
    yield Scope("all", "all agents", budgets=shared_budgets(spending.policy))


KINDS: list[Callable[[Spending], Iterable[Scope]]] = [payee, agent, category, team, task, everyone]


@lru_cache(maxsize=256)  # each offer of a challenge, and each step of a payment, asks again
def scopes_over(spending: Spending) -> tuple[Scope, ...]:
    if spending.customer:  # it is last and apart, since customers are many and all the rest is the same for each
        return *scopes_over(spending._replace(customer=None)), *customer(spending)
    return tuple(scope for kind in KINDS for scope in kind(spending))


def budgets_over(spending: Spending) -> list[Budget]:
    return [budget for scope in scopes_over(spending) for budget in scope.budgets]


def scope_keys(spending: Spending) -> frozenset[ScopeKey]:
    """What such a payment records."""
    return frozenset(scope.key for scope in scopes_over(spending) if scope.key)


def total_keys(spending: Spending) -> set[TotalKey]:
    """Every total that a rule may read and such a payment changes."""
    found = {budget.key for budget in budgets_over(spending)}
    own = spending.policy.agents.get(spending.agent)
    if own and spending.origin and not spending.approved:
        if structuring_total(own) is not None:
            found.add(structuring_key(own, spending.origin, spending.customer_name if own.customers else None))
        if own.risk.structuring.agent_total is not None:
            found.add(structuring_key(own, spending.origin))
    return found


def shared_budgets(policy: Policy) -> tuple[Budget, ...]:
    return for_each_window("budget.all", "all agents", policy.budgets)


def team_budgets(of: Team) -> tuple[Budget, ...]:
    return for_each_window(
        "budget.team", f"team {of.name}", of.budgets, scope=ScopeKey("team", of.name), members=of.digest
    )


def own_budgets(of: Agent, origin: Origin | None = None) -> tuple[Budget, ...]:
    title, side = f"agent {of.name}", _side(of)
    budgets = for_each_window("budget.agent", title, of.budgets, agent=of.name, allowance=side)
    if origin is None:
        return budgets
    return budgets + for_each_window(
        "budget.agent_payee", f"{title} to {origin}", of.payee_budgets, agent=of.name, origin=origin, allowance=side
    )


def allowance_budgets(of: Agent) -> tuple[Budget, ...]:
    title = f"approved payments of {of.name}"
    return for_each_window("budget.approved", title, of.approval.budgets, agent=of.name, allowance=True)


def category_budgets(of: Agent, name: str) -> tuple[Budget, ...]:
    title, limits = f"agent {of.name} on {name}", of.category_budgets.get(name, {})
    scope = ScopeKey("category", name)
    return for_each_window("budget.category", title, limits, agent=of.name, scope=scope, allowance=_side(of))


@lru_cache(maxsize=256)
def customer_budgets(policy: Policy, of: Customer) -> tuple[Budget, ...]:
    """The gateway's figures over the policy's, and none above the policy's ceiling as it is now."""
    own = policy.agents.get(of.agent)
    if own is None or own.customers is None:
        return ()
    chosen = {**own.customers.budgets, **{parse_window(text, policy.timezone): most for text, most in of.budgets}}
    limits = {window: min(most, own.customers.max_budgets.get(window, most)) for window, most in chosen.items()}
    return for_each_window("budget.customer", f"customer {of.name}", limits, agent=of.agent, customer=of.name)


def task_key(of: Task) -> TotalKey:
    return TotalKey(Window(0, since=of.opened_at), of.agent, scope=ScopeKey("task", of.id))


def _on_allowance(spending: Spending, own: Agent) -> bool:
    return spending.approved and bool(own.approval.budgets)


def _side(of: Agent) -> bool | None:
    # Once an allowance is taken out of the policy, what was paid from it counts against the agent's own budgets.
    return False if of.approval.budgets else None
