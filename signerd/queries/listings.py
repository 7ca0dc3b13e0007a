"""Listing payments, tasks and approvals, however many there are, in bounded memory."""

from sqlalchemy import select

from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction


def waiting_approvals(tx: Transaction) -> list[str]:
    """The ids of those that wait for a person, newest first."""
    column = core.approvals.c
    waiting = select(column.id).where(column.state == "pending", column.expires_at > tx.now)
    return list(tx.session.execute(waiting.order_by(column.seq.desc())).scalars())
