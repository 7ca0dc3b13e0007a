"""What an agent may ask about itself. Each call checks the credential in the transaction that answers it."""

from dataclasses import dataclass

from policy.decide import Verdict, judge
from signerd.errors import NotFound
from signerd.gate.request import Request, caller, moment_for, nonce_for
from signerd.gate.ruling import Ruling, rule
from signerd.gate.steps import require_clock
from signerd.store import approvals, payments
from signerd.store.approvals import Approval
from signerd.store.books import Books
from signerd.store.payments import Payment
from signerd.store.tables import core


@dataclass(frozen=True)
class Inspection:
    ruling: Ruling
    verdicts: list[Verdict]  # for each offer on its own


def inspect(books: Books, request: Request) -> Inspection:
    _, account = caller(books, request.fingerprint, request.purchase.agent)
    require_clock(books)
    nonce = nonce_for(books, account.name, request.request_id)
    moment = moment_for(books, nonce)
    verdicts = [judge(moment, request.purchase, offer) for offer in request.offers]
    return Inspection(rule(books, moment, account, request, nonce), verdicts)


def approval(books: Books, fingerprint: str, agent: str, approval_id: str) -> Approval:
    caller(books, fingerprint, agent)
    found = approvals.get(books, approval_id)
    if found is None or found.agent != agent:
        raise NotFound(f"Agent {agent} has no approval {approval_id[:40]!a}.")
    return found


def history(books: Books, fingerprint: str, agent: str, before: int | None, limit: int) -> list[Payment]:
    """Newest first, starting after the payment whose id is `before`."""
    caller(books, fingerprint, agent)
    table = core.payments.c
    conditions = [table.agent == agent]
    if before is not None:
        at = _own(books, agent, before).at
        conditions += [table.at <= at, (table.at < at) | (table.id < before)]
    return payments.find(books, *conditions, limit=limit, order=[table.at.desc(), table.id.desc()])


def report_settlement(
    books: Books, fingerprint: str, agent: str, payment_id: int, success: bool, transaction: str, error: str
) -> bool:
    """Notes the seller's claim, which changes no budget. Returns whether it is the first for this payment."""
    credential, _ = caller(books, fingerprint, agent)
    payment = _own(books, agent, payment_id)
    if payment.signature is None:
        raise NotFound(f"Payment {payment_id} was never signed.")
    if payment.seller_success is None or bool(payment.seller_success) != success:
        payments.note_claim(books, payment, success)
        books.record(
            "payment.reported",
            credential.actor,
            agent=agent,
            payment=payment.id,
            success=success,
            transaction=transaction or None,
            error=error or None,
        )
    return payment.seller_success is None


def _own(books: Books, agent: str, payment_id: int) -> Payment:
    payment = payments.get(books, payment_id)
    if payment is None or payment.agent != agent:
        raise NotFound(f"Agent {agent} has no payment {payment_id}.")
    return payment
