"""What an agent may ask about itself. Each call checks the credential in the transaction that answers it.

A task's credential sees only what that task, and those below it, have done.
"""

from dataclasses import dataclass

from policy.decide import Verdict, judge
from signerd.errors import NotFound
from signerd.gate.next_step import NextStep, next_step, past_of
from signerd.gate.request import Request, identify, moment_for, nonce_for, require_clock
from signerd.identity.caller import Caller
from signerd.store import approvals, payments, task_changes, tasks
from signerd.store.approvals import Approval
from signerd.store.entries.payments import PaymentReported
from signerd.store.payments import Payment
from signerd.store.transaction import Transaction


@dataclass(frozen=True)
class Inspection:
    step: NextStep
    verdicts: list[Verdict]  # for each offer on its own


def inspect(tx: Transaction, request: Request) -> Inspection:
    _, account = identify(tx, request.caller, request.purchase.agent)
    require_clock(tx)
    nonce = nonce_for(tx, account.name, request.request_id)
    moment = moment_for(tx, nonce, request.caller.task)
    verdicts = [judge(moment, request.purchase, offer) for offer in request.offers]
    return Inspection(next_step(tx, account, request, past_of(tx, nonce)), verdicts)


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


def report_settlement(
    tx: Transaction,
    caller: Caller,
    agent: str,
    payment_id: int,
    success: bool,
    transaction: str,
    error: str,
    pending: bool = False,
) -> bool:
    """Notes the seller's claim, which changes no budget. Returns whether it is the first for this payment."""
    identify(tx, caller, agent)
    payment = _own(tx, caller, agent, payment_id, or_repeated=True)
    if payment.signature is None:
        raise NotFound(f"Payment {payment_id} was never signed.")
    first = payment.seller_success is None and payment.seller_transaction is None
    if pending:
        is_news = first and bool(transaction)
    elif success:
        is_news = not payment.seller_success
    else:
        # A success stays: a seller refuses a nonce that it has been paid with.
        delivered = any(each.seller_success for each in payments.attempts(tx, payment.nonce))
        is_news = payment.seller_success is None and not delivered
    if is_news:
        claim = None if pending else success
        payments.note_claim(tx, payment, claim, transaction.replace("\0", "\ufffd") or payment.seller_transaction)
        entry = PaymentReported(
            agent=agent,
            payment=payment.id,
            success=claim,
            pending=pending or None,
            transaction=transaction or None,
            error=error or None,
        )
        tx.record(caller.actor, entry)
    return first and is_news


def _own(tx: Transaction, caller: Caller, agent: str, payment_id: int, or_repeated: bool = False) -> Payment:
    """With `or_repeated`, also one of an ended task whose signature this task was given, as a restarted job is."""
    payment = payments.get(tx, payment_id)
    if payment and payment.agent == agent:
        if tasks.is_within(tx, payment.task, caller.task):
            return payment
        if or_repeated and caller.task in task_changes.lately_repeated_for(tx, payment):
            return payment
    raise NotFound(f"Agent {agent} has no payment {payment_id}{_within(caller)}.")


def _within(caller: Caller) -> str:
    return f" in task {caller.task}" if caller.task else ""
