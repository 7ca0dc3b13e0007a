"""Finds the budgets that a new policy frees by no longer counting what was spent. The text alone cannot show that."""

from collections import Counter
from collections.abc import Iterator

from policy import scopes
from policy.budgets import TotalKey
from policy.changes import Change
from policy.model import Policy
from policy.money import format_money
from policy.scope import Spending
from signerd.core.store.transaction import Transaction
from signerd.queries import budget_totals


def gained(tx: Transaction, old: Policy | None, new: Policy) -> Iterator[Change]:
    """A payment counts against the scopes that it recorded and those that cover it now, and an edit moves the latter.

    This may read a month of payments, so `tx` should be one that only reads.
    """
    if old is None or not _moves_something(old, new):
        return
    titles = _titles(old)
    kept = titles.keys() & _titles(new).keys()
    freed: Counter[TotalKey] = Counter()
    for window in {key.window for key in kept}:
        for spent in budget_totals.spent_since(tx, window.start(tx.now)):
            for policy, sign in ((old, 1), (new, -1)):
                for key in _counted_in(tx, policy, spent) & kept:
                    freed[key] += sign * spent.charge if key.window == window else 0
    for key, amount in freed.most_common():
        if amount > 0:
            yield Change(
                "looser",
                f"The {key.window} budget for {titles[key]} gains {format_money(amount)} {new.currency} of room:"
                " payments that count against it now would no longer do so.",
            )


def _moves_something(old: Policy, new: Policy) -> bool:
    teams = {name: agent.team for name, agent in new.agents.items()}
    categories = {origin: payee.category for origin, payee in new.pins.items()}
    return any(agent.team not in (None, teams.get(name)) for name, agent in old.agents.items()) or any(
        payee.category not in (None, categories.get(origin)) for origin, payee in old.pins.items()
    )


def _titles(policy: Policy) -> dict[TotalKey, str]:
    budgets = [budget for team in policy.teams.values() for budget in scopes.team_budgets(team)]
    for agent in policy.agents.values():
        budgets += [budget for name in agent.category_budgets for budget in scopes.category_budgets(agent, name)]
    return {_in_any_policy(budget.key): budget.scope for budget in budgets}


def _counted_in(tx: Transaction, policy: Policy, spent: budget_totals.Spent) -> set[TotalKey]:
    return {
        _in_any_policy(key)
        for name in tx.registry.answerable(spent.agent)
        for key in scopes.total_keys(Spending(policy, name, spent.origin, spent.allowance, recorded=spent.scopes))
    }


def _in_any_policy(key: TotalKey) -> TotalKey:
    return key._replace(members="", allowance=None)
