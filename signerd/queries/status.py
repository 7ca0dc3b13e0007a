"""Where each agent, team and budget stands: what it has spent, what is left, and what stops it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from policy import rules, scopes
from policy.budgets import Budget
from policy.freezes import Freeze
from policy.model import Agent, Customer, Task, Team, buyer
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

_WIDEST = {"all": 0, "team": 1, "payee": 2, "agent": 3}
_INNERMOST = {"budget.task": 0, "budget.customer": 1}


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


class Obstacles(NamedTuple):
    """What limits an open task now."""

    tightest: Gauge | None
    is_above: bool  # that budget is not its own
    freeze: Freeze | None


def gauges(tx: Transaction, measured: Iterable[Budget]) -> list[Gauge]:
    return [Gauge(budget, tx.totals.usage(budget.key).spent) for budget in measured]


def tightest(measured: Iterable[Gauge]) -> Gauge | None:
    """The one with the least left. Of equals, the first."""
    return min(measured, key=lambda gauge: gauge.left, default=None)


def tightest_over(
    tx: Transaction, agent: str, customer: Customer | None = None, chain: tuple[Task, ...] = ()
) -> Gauge | None:
    """Of all the budgets that its next payment must pass, whoever is paid. Of equals, the innermost."""
    if (policy := tx.counting_policy) is None:
        return None
    over = scopes.budgets_over(Spending(policy, agent, tasks=chain[::-1], customer=customer))
    of_money = (budget for budget in over if not budget.counts_payments)
    return tightest(gauges(tx, sorted(of_money, key=lambda budget: _INNERMOST.get(budget.tag, len(_INNERMOST)))))


def obstacles(tx: Transaction, task: Task) -> Obstacles:
    """For a transaction that only reads, since it lets go of what it has read."""
    if not task.is_open(tx.now):
        return Obstacles(None, False, None)
    chain, customer = tasks.chain(tx, task.id), customers.named(tx, task.agent, task.customer)
    limit = tightest_over(tx, task.agent, customer, chain)
    over = [freeze for freeze in tx.registry.freezes if freeze.covers(task.agent)]
    over += [Freeze("customer", buyer(task.agent, task.customer))] if customer and customer.frozen else []
    for each in chain:
        tx.tasks.pop(each.id, None)
        tx.totals.known_to_reader.pop(scopes.task_key(each), None)
    is_above = limit is not None and limit.budget.key != scopes.task_key(task)
    return Obstacles(limit, is_above, next(iter(widest_first(over)), None))


def tightest_of_team(tx: Transaction, team: Team) -> Gauge | None:
    return tightest([*gauges(tx, scopes.team_budgets(team)), *shared_gauges(tx)])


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


def widest_first(freezes: Iterable[Freeze]) -> list[Freeze]:
    """And the newest of each kind, so that a list which is cut short has what matters most."""
    return sorted(freezes, key=lambda each: (_WIDEST.get(each.kind, len(_WIDEST)), -each.at, each.subject))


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
