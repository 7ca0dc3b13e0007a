"""What an agent may ask about itself. Each call checks the credential in the transaction that answers it."""

from dataclasses import dataclass

from policy.decide import Verdict, judge
from signerd.errors import NotFound
from signerd.gate.next_step import NextStep, next_step
from signerd.gate.request import Request, identify, moment_for, nonce_for
from signerd.gate.steps import require_clock
from signerd.identity.caller import Caller
from signerd.store import approvals, payments
from signerd.store.approvals import Approval
from signerd.store.payments import Payment
from signerd.store.tables import core
from signerd.store.transaction import Transaction


@dataclass(frozen=True)
class Inspection:
    step: NextStep
    verdicts: list[Verdict]  # for each offer on its own


def inspect(tx: Transaction, request: Request) -> Inspection:
    _, account = identify(tx, request.caller, request.purchase.agent)
    require_clock(tx)
    nonce = nonce_for(tx, account.name, request.request_id)
    moment = moment_for(tx, nonce)
    verdicts = [judge(moment, request.purchase, offer) for offer in request.offers]
    return Inspection(next_step(tx, moment, account, request, nonce), verdicts)


def approval(tx: Transaction, caller: Caller, agent: str, approval_id: str) -> Approval:
    identify(tx, caller, agent)
    found = approvals.get(tx, approval_id)
    if found is None or found.agent != agent:
        raise NotFound(f"Agent {agent} has no approval {approval_id[:40]!a}.")
    return found


def history(tx: Transaction, caller: Caller, agent: str, before: int | None, limit: int) -> list[Payment]:
    """Newest first, starting after the payment whose id is `before`."""
    identify(tx, caller, agent)
    table = core.payments.c
    conditions = [table.agent == agent]
    if before is not None:
        at = _own(tx, agent, before).at
        conditions += [table.at <= at, (table.at < at) | (table.id < before)]
    return payments.find(tx, *conditions, limit=limit, order=[table.at.desc(), table.id.desc()])


def report_settlement(
    tx: Transaction, caller: Caller, agent: str, payment_id: int, success: bool, transaction: str, error: str
) -> bool:
    """Notes the seller's claim, which changes no budget. Returns whether it is the first for this payment."""
    credential, _ = identify(tx, caller, agent)
    payment = _own(tx, agent, payment_id)
    if payment.signature is None:
        raise NotFound(f"Payment {payment_id} was never signed.")
    if payment.seller_success is None or bool(payment.seller_success) != success:
        payments.note_claim(tx, payment, success)
        tx.record_untyped(
            "payment.reported",
            credential.actor,
            agent=agent,
            payment=payment.id,
            success=success,
            transaction=transaction or None,
            error=error or None,
        )
    return payment.seller_success is None


def _own(tx: Transaction, agent: str, payment_id: int) -> Payment:
    payment = payments.get(tx, payment_id)
    if payment is None or payment.agent != agent:
        raise NotFound(f"Agent {agent} has no payment {payment_id}.")
    return payment
