"""Finding approvals, and what became of each."""

from sqlalchemy import select

from signerd.core import approvals, payments
from signerd.core.approvals import Approval, Ending
from signerd.core.payments import Payment
from signerd.core.store.tables import core
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction
from signerd.queries.journal import has_text, of_agents_and_time
from signerd.queries.payments import Query
from signerd.text.values import iso


def payment_of(tx: Transaction, approval: Approval) -> Payment | None:
    """What was signed under it or, if nothing held the payment any more, without it."""
    for each in payments.signatures(tx, approval.nonce):
        unneeded = approval.ending is Ending.UNNEEDED and each.at >= approval.at
        if each.signature and (each.approval == approval.id or unneeded):
            return each
    return None


def signed_before(tx: Transaction, approval: Approval) -> list[str]:
    """A warning if a signature under the same request id has left already. No answer takes that back."""
    signed = [each for each in payments.signatures(tx, approval.nonce) if each.state == "signed"]
    if not signed:
        return []
    last = max(signed, key=lambda each: each.valid_before)
    until = iso(last.valid_before * 1000)
    fate = f"can be spent until {until}" if last.valid_before * 1000 > tx.now else f"ran out at {until}, if unspent"
    return [f"Payment {last.id} is already signed under this request id, and {fate}. Only one of them can settle."]


def find_approvals(tx: Transaction, query: Query, before: int | None, size: int) -> list[Approval]:
    """By seller, team and task as the entry that asked for each has them."""
    column = core.approvals.c
    conditions = of_agents_and_time(core.approvals, query) + ([column.seq < before] if before else [])
    if query.nonces is not None:
        conditions.append(column.nonce.in_(query.nonces))
    if query.customer:
        conditions.append(column.customer == query.customer)
    if query.task:
        conditions.append(column.task == query.task.id)
    if seller := query.seller:
        conditions.append(column.origin.in_(seller.origins) | (column.payee == seller.address))
    if query.team:
        asked = select(journal.c.seq).where(journal.c.kind == "approval.requested", has_text("team", query.team))
        conditions.append(column.seq.in_(asked))
    return approvals.find(tx, *conditions, limit=size)


def waiting_approvals(tx: Transaction) -> list[str]:
    """The ids of those that wait for a person, newest first."""
    column = core.approvals.c
    waiting = select(column.id).where(column.state == "pending", column.expires_at > tx.now)
    return list(tx.session.execute(waiting.order_by(column.seq.desc())).scalars())
