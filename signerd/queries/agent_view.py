"""What an agent may ask about itself. Each call checks the credential in the transaction that answers it.

A task's credential sees only what that task, and those below it, have done.
"""

from dataclasses import dataclass, replace

from policy.decide import Verdict, judge
from signerd.core import approvals, payments, tasks
from signerd.core.actors import Caller
from signerd.core.approvals import Approval
from signerd.core.clock import require_clock
from signerd.core.gate.next_step import NextStep, next_step, past_of
from signerd.core.gate.request import Request, identify, moment_for
from signerd.core.gate.tries import as_continued
from signerd.core.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound
from signerd.queries.payments import Query, find_payments
from signerd.queries.tasks import TaskStatus, open_ids, task_status


@dataclass(frozen=True)
class Inspection:
    step: NextStep
    verdicts: list[Verdict]  # for each offer on its own


def inspect(tx: Transaction, request: Request) -> Inspection:
    _, account = identify(tx, request.caller, request.order.agent)
    require_clock(tx)
    if request.this_try:
        request = as_continued(tx, request, request.this_try)
        # A poll's own 402 may not have the job's terms, which are then shown as its only offer.
        request = replace(request, offers=[replace(each, index=max(each.index, 0)) for each in request.offers])
    past = past_of(tx, account.name, request.request_id)
    moment = moment_for(tx, account.name, request.caller.task, past.attempts)
    verdicts = [judge(moment, request.order, offer) for offer in request.offers]
    return Inspection(next_step(tx, account, request, past), verdicts)


def approval(tx: Transaction, caller: Caller, agent: str, approval_id: str) -> Approval:
    identify(tx, caller, agent)
    found = approvals.get(tx, approval_id)
    if found is None or found.agent != agent or not tasks.is_within(tx, found.task, caller.task):
        raise NotFound(f"Agent {agent} has no approval {approval_id[:40]!a}{_within(caller)}.")
    return found


def history(tx: Transaction, caller: Caller, agent: str, before: int | None, limit: int) -> list[Payment]:
    """Newest first, starting after the payment whose id is `before`."""
    identify(tx, caller, agent)
    if before is not None:
        last = payments.get(tx, before)
        if last is None or last.agent != agent or not tasks.is_within(tx, last.task, caller.task):
            raise NotFound(f"Agent {agent} has no payment {before}{_within(caller)}.")
    task = tasks.get(tx, caller.task) if caller.task else None
    return find_payments(tx, Query(task=task) if task else Query(agents=(agent,)), before, limit)


def list_tasks(tx: Transaction, caller: Caller, agent: str, before: int | None, limit: int) -> list[TaskStatus]:
    """Newest first, starting after the task whose `seq` is `before`."""
    identify(tx, caller, agent)
    ids = open_ids(tx, agent, before)
    if caller.task:
        own = {caller.task}
        for task_id, parent in tasks.parents(tx, agent).items():
            if parent in own:
                own.add(task_id)
        ids = [task_id for task_id in ids if task_id in own]
    return [task_status(tx, task) for task in tasks.each_of(tx, ids[:limit])]


def _within(caller: Caller) -> str:
    return f" in task {caller.task}" if caller.task else ""
