"""What an agent may ask about itself. Each call checks the credential in the transaction that answers it.

A task's credential sees only what that task, and those below it, have done.
"""

from dataclasses import dataclass

from policy.decide import Verdict, judge
from signerd.core.gate.next_step import NextStep, next_step, past_of
from signerd.core.gate.request import Request, identify, moment_for, require_clock
from signerd.core.identity.caller import Caller
from signerd.core.store import approvals, payments, task_changes, tasks
from signerd.core.store.approvals import Approval
from signerd.core.store.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound


@dataclass(frozen=True)
class Inspection:
    step: NextStep
    verdicts: list[Verdict]  # for each offer on its own


def inspect(tx: Transaction, request: Request) -> Inspection:
    _, account = identify(tx, request.caller, request.purchase.agent)
    require_clock(tx)
    past = past_of(tx, account.name, request.request_id)
    moment = moment_for(tx, account.name, request.caller.task, past.attempts)
    verdicts = [judge(moment, request.purchase, offer) for offer in request.offers]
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
    after = None if before is None else _own(tx, caller, agent, before)
    return task_changes.page_of_payments(tx, agent, tasks.get(tx, caller.task) if caller.task else None, after, limit)


def _own(tx: Transaction, caller: Caller, agent: str, payment_id: int) -> Payment:
    payment = payments.get(tx, payment_id)
    if payment and payment.agent == agent and tasks.is_within(tx, payment.task, caller.task):
        return payment
    raise NotFound(f"Agent {agent} has no payment {payment_id}{_within(caller)}.")


def _within(caller: Caller) -> str:
    return f" in task {caller.task}" if caller.task else ""
