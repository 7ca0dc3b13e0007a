"""The rows that the audit and the export read, as they are stored and in bounded memory."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

from sqlalchemy import func, select

from signerd.core.payments import WHOLE, Payment
from signerd.core.store.pages import pages
from signerd.core.store.tables import metadata
from signerd.core.store.tables.core import approvals, journal, payments, policies
from signerd.core.store.transaction import Transaction

TableName = Literal[
    "journal",
    "wallets",
    "agents",
    "rotations",
    "transfers",
    "permits",
    "forgotten",
    "credentials",
    "freezes",
    "customers",
    "approvals",
    "tasks",
    "totals",
    "archived_sums",
    "archived_outflows",
    "archived_keys",
]
Row = Mapping[str, Any]


def row_pages(tx: Transaction, name: TableName) -> Iterator[Sequence[Row]]:
    """In the order of the table's key."""
    table = metadata.tables[name]
    names = table.c.keys()
    for page in pages(tx.session, select(table), *table.primary_key):
        yield [dict(zip(names, values, strict=True)) for values in page]


def entry_pages(tx: Transaction, after: int, last: int) -> Iterator[Sequence[Row]]:
    names = journal.c.keys()
    for page in pages(tx.session, select(journal).where(journal.c.seq <= last), journal.c.seq, start=after + 1):
        yield [dict(zip(names, values, strict=True)) for values in page]


def rows(tx: Transaction, name: TableName) -> Iterator[Row]:
    return (row for page in row_pages(tx, name) for row in page)


def grants(tx: Transaction) -> Iterator[Row]:
    return map(dict, tx.session.execute(select(approvals).where(approvals.c.granted.is_not(None))).mappings())


def count(tx: Transaction, name: TableName) -> int:
    return int(tx.session.execute(select(func.count()).select_from(metadata.tables[name])).scalar_one())


def stored_policies(tx: Transaction) -> Iterator[tuple[int, str, str]]:
    """Number, hash and text. One at a time, since each can be megabytes long."""
    for number, stored_hash in tx.session.execute(select(policies.c.id, policies.c.hash)).all():
        yield (
            number,
            stored_hash,
            tx.session.execute(select(policies.c.text).where(policies.c.id == number)).scalar_one(),
        )


def next_payment_number(tx: Transaction, after: int) -> int | None:
    """The lowest that a payment or an entry has."""
    columns = payments.c.id, journal.c.payment
    lowest = [tx.session.execute(select(func.min(column)).where(column > after)).scalar() for column in columns]
    return min((number for number in lowest if isinstance(number, int)), default=None)


def payments_between(tx: Transaction, first: int, last: int) -> list[Payment]:
    return [Payment(*row) for row in tx.session.execute(WHOLE.where(payments.c.id.between(first, last)))]


def payments_outside(tx: Transaction, first: int, last: int) -> list[Payment]:
    """The other payments of the purchases that those with these numbers belong to."""
    own = select(payments.c.purchase).where(payments.c.id.between(first, last)).correlate(None)
    others = WHOLE.where(payments.c.purchase.in_(own), ~(payments.c.id + 0).between(first, last))
    return [Payment(*row) for row in tx.session.execute(others)]


def entries_of_payments(tx: Transaction, first: int, last: int, kinds: Collection[str]) -> list[tuple[int, str]]:
    """Each payment's number with an entry's text, oldest first."""
    # The empty text keeps a planner from walking the index on `kind`.
    wanted = journal.c.payment.between(first, last), (journal.c.kind + "").in_(kinds)
    statement = select(journal.c.payment, journal.c.entry).where(*wanted).order_by(journal.c.payment, journal.c.seq)
    return [(payment, text) for payment, text in tx.session.execute(statement)]


def entries_of_kind(tx: Transaction, kind: str) -> Sequence[str]:
    """Oldest first."""
    statement = select(journal.c.entry).where(journal.c.kind == kind).order_by(journal.c.seq)
    return tx.session.execute(statement).scalars().all()
