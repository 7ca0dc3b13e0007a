"""Where each agent, team and budget stands: what it has spent, what is left, and what stops it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from policy import rules, scopes
from policy.budgets import Budget
from policy.freezes import Freeze
from policy.model import Agent, Team
from policy.money import Money
from policy.rules import recorded_hold
from policy.scope import Spending
from policy.verdict import Denial
from signerd.core import approvals, customers, tasks
from signerd.core.approvals import Approval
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
    return gauges(tx, scopes.shared_budgets(tx.unchecked_policy))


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
    teams = [
        tx.unchecked_policy.teams[name] for name in (sorted(tx.unchecked_policy.teams) if names is None else names)
    ]
    return [TeamStatus(team, frozen.get(team.name), gauges(tx, scopes.team_budgets(team))) for team in teams]


def _first_freezes(tx: Transaction, wanted: set[str]) -> dict[str, Freeze]:
    """The oldest over each of these agents. A fleet can have a freeze for each, too many to try every pair."""
    found: dict[str, Freeze] = {}
    for freeze in reversed(tx.registry.freezes):
        held = {"all": wanted, "team": freeze.agents, "agent": {freeze.subject}}.get(freeze.kind, set())
        found.update(dict.fromkeys(wanted & held, freeze))
    return found


def _status(tx: Transaction, account: Account, freeze: Freeze | None, waiting: int, open_tasks: int) -> AgentStatus:
    limits = tx.unchecked_policy.agents.get(account.name)
    standing = removed(account) or rules.standing(tx.unchecked_policy, account.name, tx.now)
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


def payee_gauges(tx: Transaction) -> list[Gauge]:
    """What all agents together may pay each payee."""
    over = (
        scope
        for origin in tx.unchecked_policy.pins
        for scope in scopes.payee(Spending(tx.unchecked_policy, "", origin))
    )
    return gauges(tx, (budget for scope in over for budget in scope.budgets))


def agent_payee_gauges(tx: Transaction) -> list[Gauge]:
    """What one agent may pay each of its payees."""
    policy = tx.unchecked_policy
    limited = [agent for agent in policy.agents.values() if agent.payee_budgets]
    pairs = ((agent, policy.payees[name].origin) for agent in limited for name in sorted(agent.payees))
    return gauges(tx, (budget for pair in pairs for budget in scopes.own_budgets(*pair) if budget.key.origin))


def every_gauge(tx: Transaction) -> list[Gauge]:
    teams = [gauge for status in team_statuses(tx) for gauge in status.gauges]
    agents = [gauge for status in statuses(tx) for gauge in status.gauges]
    return [*shared_gauges(tx), *payee_gauges(tx), *agent_payee_gauges(tx), *teams, *agents]


def approval_gauges(tx: Transaction, approval: Approval) -> list[Gauge]:
    """Of the budgets that an open approval would be paid from."""
    if not approval.is_open:
        return []
    on_allowance = not all(recorded_hold(tag).of_scope for tag in approval.holds)
    spending = Spending(
        tx.unchecked_policy, approval.agent, approval.origin, on_allowance, tasks.chain(tx, approval.task)
    )
    spending = spending._replace(customer=customers.named(tx, approval.agent, approval.customer))
    return gauges(tx, (budget for budget in scopes.budgets_over(spending) if not budget.counts_payments))
