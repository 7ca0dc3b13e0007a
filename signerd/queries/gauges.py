"""Budgets as an operator watches them, measured by the gate's own scopes and totals."""

from policy import scopes
from policy.rules import is_scopes_hold
from policy.scope import Spending
from signerd.core import tasks
from signerd.core.approvals import Approval
from signerd.core.store.transaction import Transaction
from signerd.queries.status import Gauge, gauges, shared_gauges, statuses, team_statuses


def payee_gauges(tx: Transaction) -> list[Gauge]:
    """What all agents together may pay each payee."""
    over = (scope for origin in tx.policy.pins for scope in scopes.payee(Spending(tx.policy, "", origin)))
    return gauges(tx, (budget for scope in over for budget in scope.budgets))


def agent_payee_gauges(tx: Transaction) -> list[Gauge]:
    """What one agent may pay each of its payees."""
    policy = tx.policy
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
    on_allowance = not all(map(is_scopes_hold, approval.holds))
    spending = Spending(tx.policy, approval.agent, approval.origin, on_allowance, tasks.chain(tx, approval.task))
    return gauges(tx, (budget for budget in scopes.budgets_over(spending) if not budget.counts_payments))
