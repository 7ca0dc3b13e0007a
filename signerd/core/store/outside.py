"""Spending that signerd did not authorize: what was entered by hand, and what has raised the alarm."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, func, insert, select

from policy.address import Address
from signerd.core.store import payments
from signerd.core.store.holdings import Place
from signerd.core.store.payments import Payment
from signerd.core.store.tables import core
from signerd.core.store.tables.chain import alarms, records
from signerd.core.store.transaction import Transaction

_COLUMN = core.payments.c


class Record(NamedTuple):
    id: str
    payment: int
    terms: str


def get_record(tx: Transaction, record_id: str) -> Record | None:
    return next((Record(*row) for row in tx.session.execute(select(records).where(records.c.id == record_id))), None)


def add_record(tx: Transaction, record: Record) -> None:
    tx.session.execute(insert(records), record._asdict())


def awaited(tx: Transaction, place: Place) -> list[Payment]:
    """What was entered by hand and has not been seen on the chain, oldest first."""
    entered = _COLUMN.id.in_(select(records.c.payment)), _COLUMN.resolved_at.is_(None)
    return payments.find(tx, *entered, _is_from(place), order=[_COLUMN.id])


def unexplained_of(tx: Transaction, place: Place, amount: int, payee: Address | None) -> list[Payment]:
    """Those of this amount that reconciliation counted and no record has claimed, newest first."""
    # The index on agent and time finds the rows that reconciliation made.
    conditions = [_COLUMN.agent == place.wallet, _COLUMN.amount == str(amount), _is_from(place)]
    conditions += [_COLUMN.payee == payee] if payee else []
    return payments.find(tx, *conditions, _COLUMN.id.not_in(select(records.c.payment)))


def unexplained(tx: Transaction, since: int) -> list[Payment]:
    """Transfers from that time on that reconciliation counted and no record has claimed, newest first."""
    found = _COLUMN.at >= since, _COLUMN.outside, _COLUMN.agent == core.purchases.c.wallet
    # The journal's index finds these few rows among any number of payments.
    entries = select(core.journal.c.payment).where(core.journal.c.kind == "spending.outside")
    return payments.find(tx, _COLUMN.id.in_(entries), *found, _COLUMN.id.not_in(select(records.c.payment)))


def add_alarm(tx: Transaction, place: Place, evidence: str) -> bool:
    """Returns False if this evidence has raised one before."""
    key = " ".join([str(place.chain_id), place.wallet, evidence])
    if tx.session.execute(select(alarms).where(alarms.c.evidence == key)).first():
        return False
    tx.session.execute(insert(alarms).values(evidence=key))
    return True


def last_restore(tx: Transaction) -> int | None:
    journal = core.journal.c
    at = tx.session.execute(select(func.max(journal.at)).where(journal.kind == "store.restored")).scalar()
    return int(at) if at else None


def _is_from(place: Place) -> ColumnElement[bool]:
    return (
        (_COLUMN.chain_id == place.chain_id)
        & (_COLUMN.asset == place.asset)
        & (core.purchases.c.wallet == place.wallet)
    )
