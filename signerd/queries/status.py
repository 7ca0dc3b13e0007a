"""Where each agent stands: what it has spent, what is left, and what stops it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from policy import rules, scopes
from policy.budgets import Budget
from policy.freezes import Freeze
from policy.model import Agent, Team
from policy.money import Money
from policy.verdict import Denial
from signerd.core import approvals, tasks
from signerd.core.gate.next_step import removed
from signerd.core.store.registry import Account
from signerd.core.store.transaction import Transaction
from signerd.queries.tasks import open_by_agent


class Gauge(NamedTuple):
    budget: Budget
    spent: Money

    @property
    def left(self) -> Money:
        return max(self.budget.limit - self.spent, 0)


@dataclass(frozen=True)
class AgentStatus:
    account: Account
    limits: Agent | None  # None if it is not in the policy
    inactive: Denial | None
    freeze: Freeze | None
    gauges: list[Gauge]  # its own budgets, then those for approved payments and categories
    waiting: int
    open_tasks: int

    @property
    def state(self) -> str:
        """One of: frozen, active, inactive, expired, not in policy, removed."""
        if self.freeze and self.account.removed_at is None:
            return "frozen"
        return self.inactive.tag.removeprefix("agent.").replace("_", " ") if self.inactive else "active"


class TeamStatus(NamedTuple):
    team: Team
    freeze: Freeze | None
    gauges: list[Gauge]


def gauges(tx: Transaction, measured: Iterable[Budget]) -> list[Gauge]:
    return [Gauge(budget, tx.totals.usage(budget.key).spent) for budget in measured]


def shared_gauges(tx: Transaction) -> list[Gauge]:
    return gauges(tx, scopes.shared_budgets(tx.policy))


def statuses(tx: Transaction, accounts: Iterable[Account] | None = None) -> list[AgentStatus]:
    """Of the given agents, or of all that have not been removed."""
    if accounts is None:
        accounts = [account for account in tx.registry.accounts.values() if account.removed_at is None]
    accounts = list(accounts)
    only = accounts[0].name if len(accounts) == 1 else None
    waiting = Counter(approval.agent for approval in approvals.still_open(tx, only) if approval.state == "pending")
    counts = {only: tasks.count_open(tx, only)} if only else open_by_agent(tx)
    frozen = _first_freezes(tx, {account.name for account in accounts})
    return [_status(tx, each, frozen.get(each.name), waiting[each.name], counts.get(each.name, 0)) for each in accounts]


def team_statuses(tx: Transaction, names: Iterable[str] | None = None) -> list[TeamStatus]:
    """Of the given teams, or of all."""
    frozen = {freeze.subject: freeze for freeze in tx.registry.freezes if freeze.kind == "team"}
    teams = [tx.policy.teams[name] for name in (sorted(tx.policy.teams) if names is None else names)]
    return [TeamStatus(team, frozen.get(team.name), gauges(tx, scopes.team_budgets(team))) for team in teams]


def _first_freezes(tx: Transaction, wanted: set[str]) -> dict[str, Freeze]:
    """The oldest over each of these agents. A fleet can have a freeze for each, too many to try every pair."""
    found: dict[str, Freeze] = {}
    for freeze in reversed(tx.registry.freezes):
        held = {"all": wanted, "team": freeze.agents, "agent": {freeze.subject}}.get(freeze.kind, set())
        found.update(dict.fromkeys(wanted & held, freeze))
    return found


def _status(tx: Transaction, account: Account, freeze: Freeze | None, waiting: int, open_tasks: int) -> AgentStatus:
    limits = tx.policy.agents.get(account.name)
    standing = removed(account) or rules.standing(tx.policy, account.name, tx.now)
    measured: list[Budget] = []
    if limits:
        measured += [*scopes.own_budgets(limits), *scopes.allowance_budgets(limits)]
        for category in limits.category_budgets:
            measured += scopes.category_budgets(limits, category)
    return AgentStatus(
        account,
        limits,
        standing if isinstance(standing, Denial) else None,
        freeze,
        gauges(tx, measured),
        waiting,
        open_tasks,
    )
