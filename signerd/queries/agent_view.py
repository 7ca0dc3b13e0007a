"""What an agent may ask about itself. Each call checks the credential in the transaction that answers it.

A task's credential sees only what that task, and those below it, have done. A call for a customer sees only that
customer's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from policy.decide import Denied, Verdict, judge
from policy.order import Offer
from policy.verdict import Code
from signerd.core import approvals, covers, payments, tasks
from signerd.core.actors import Caller
from signerd.core.approvals import Approval
from signerd.core.archives import checkpoint
from signerd.core.clock import require_clock
from signerd.core.gate.next_step import NextStep, next_step, past_of
from signerd.core.gate.own_tasks import own_task
from signerd.core.gate.request import Request, identify, moment_for
from signerd.core.gate.tries import as_continued
from signerd.core.holdings import Place
from signerd.core.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.errors import Forbidden, NotFound
from signerd.queries import archived
from signerd.queries.customers import Page, find_customers
from signerd.queries.payments import Query, find_payments
from signerd.queries.statement import parse_keys, statement_by, this_month
from signerd.queries.tasks import TaskStatus, open_ids, task_status
from signerd.text.values import parse_month


@dataclass(frozen=True)
class Inspection:
    step: NextStep
    verdicts: list[Verdict]  # for each offer on its own
    to_read: Place | None = None  # it was denied by a reading, and nobody has asked for a new one yet


def inspect(tx: Transaction, request: Request) -> Inspection:
    _, account = identify(tx, request.caller, request.order.agent)
    require_clock(tx)
    if request.this_try:
        request = as_continued(tx, request, request.this_try)
        # A poll's own 402 may not have the job's terms, which are then shown as its only offer.
        request = replace(request, offers=[replace(each, index=max(each.index, 0)) for each in request.offers])
    past = past_of(tx, account.name, request.caller.customer, request.request_id)
    moment = moment_for(tx, account.name, request.caller.customer, request.caller.task, past.attempts, request.host)
    verdicts = [judge(moment, request.order, offer) for offer in request.offers]
    step = next_step(tx, account, request, past)
    if isinstance(step, Denied) and step.denial.code is Code.WALLET and isinstance(step.offer, Offer):
        wallet = past.attempts[0].wallet if past.attempts else account.wallet.address
        cover = covers.get(tx, Place(step.offer.chain_id, step.offer.asset, wallet))
        return Inspection(step, verdicts, cover.place if cover and cover.asked_at is None else None)
    return Inspection(step, verdicts)


def approval(tx: Transaction, caller: Caller, agent: str, approval_id: str) -> Approval:
    identify(tx, caller, agent)
    found = approvals.get(tx, approval_id)
    if found is None or not _is_own(tx, caller, agent, found):
        raise NotFound(f"Agent {agent} has no approval {approval_id[:40]!a}{_within(caller)}.")
    return found


def history(
    tx: Transaction, caller: Caller, agent: str, wanted: Query, task: str, before: int | None, limit: int
) -> list[Payment]:
    """Newest first, starting after the payment whose id is `before`. `task` is as the caller named it, or empty."""
    identify(tx, caller, agent, only_reads=True)
    if before is not None and not ((last := payments.get(tx, before)) and _is_own(tx, caller, agent, last)):
        raise NotFound(f"Agent {agent} has no payment {before}{_within(caller)}.{checkpoint.hint(tx)}")
    return find_payments(tx, _narrowed(tx, caller, agent, wanted, task), before, limit)


def gap_in_history(tx: Transaction, caller: Caller, agent: str, wanted: Query, task: str) -> archived.Gap | None:
    identify(tx, caller, agent, only_reads=True)
    return archived.gap_in(tx, _narrowed(tx, caller, agent, wanted, task))


def spending(tx: Transaction, caller: Caller, agent: str, month: str, by: Sequence[str]) -> dict[str, Any]:
    """The caller's part of the operator's statement."""
    identify(tx, caller, agent, only_reads=True)
    limits = tx.policy.agents.get(agent)
    keys = parse_keys(by, limits.labels if limits else (), "by") if by else []
    first = parse_month(month, "month") if month else this_month(tx)
    report = statement_by(tx, first, keys, _narrowed(tx, caller, agent, Query()))
    return report if keys else report | {"lines": []}


def list_customers(tx: Transaction, caller: Caller, agent: str, before: int | None, size: int, percent: int) -> Page:
    identify(tx, caller, agent, only_reads=True)
    if caller.task:
        raise Forbidden("A task's credential cannot list customers. GetStatus shows its own.")
    return find_customers(tx, agent, before, size, percent)


def list_tasks(tx: Transaction, caller: Caller, agent: str, before: int | None, limit: int) -> list[TaskStatus]:
    """Newest first, starting after the task whose `seq` is `before`."""
    identify(tx, caller, agent, only_reads=True)
    ids = open_ids(tx, agent, before, caller.customer)
    if caller.task:
        own = tasks.unended_within(tx, agent, caller.task)
        ids = [task_id for task_id in ids if task_id in own]
    return [task_status(tx, task) for task in tasks.each_of(tx, ids[:limit])]


def _narrowed(tx: Transaction, caller: Caller, agent: str, wanted: Query, task: str = "") -> Query:
    if task or caller.task:
        return replace(wanted, task=own_task(tx, caller, agent, task, only_reads=True))
    return replace(wanted, agents=(agent,), customer=caller.customer)


def _is_own(tx: Transaction, caller: Caller, agent: str, record: Payment | Approval) -> bool:
    alike = record.agent == agent and caller.customer in (None, record.customer)
    return alike and tasks.is_within(tx, record.task, caller.task)


def _within(caller: Caller) -> str:
    return f" in task {caller.task}" if caller.task else ""
