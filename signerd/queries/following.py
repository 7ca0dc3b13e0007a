"""Reading what has been added to the store since an earlier look."""

import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

from sqlalchemy import select

from signerd.core import payments
from signerd.core.payments import Payment
from signerd.core.store.entries import ClockRedated
from signerd.core.store.journal import Head
from signerd.core.store.pages import pages
from signerd.core.store.tables import core
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction

# An entry of the journal as it was written, and its `hash`.
Recorded = dict[str, Any]

_MOST_CHANGES = 20_000


class Mark(NamedTuple):
    """How far a reader has come."""

    head: Head
    last_payment: int

    @classmethod
    def of(cls, tx: Transaction) -> Self:
        return cls(tx.journal.head, tx.state.last_payment)


def recorded(entry: str, entry_hash: str) -> Recorded:
    return {**json.loads(entry), "hash": entry_hash}


def entry(tx: Transaction, seq: int) -> Recorded | None:
    return next(iter(entries_after(tx, seq - 1, 1)), None)


def entries_after(tx: Transaction, seq: int, most: int) -> list[Recorded]:
    """Oldest first."""
    statement = select(journal.c.entry, journal.c.hash).where(journal.c.seq > seq).order_by(journal.c.seq).limit(most)
    return [recorded(*row) for row in tx.session.execute(statement)]


def of_kinds(tx: Transaction, after: int, kinds: Collection[str], code: str | None = None) -> Iterator[Recorded]:
    """Oldest first."""
    statement = select(journal.c.seq, journal.c.entry, journal.c.hash).where(journal.c.kind.in_(kinds))
    for page in pages(tx.session, statement.where(journal.c.code == code), journal.c.seq, start=after + 1):
        yield from (recorded(row.entry, row.hash) for row in page)


def latest(tx: Transaction, kinds: Collection[str], before: int, most: int) -> list[Recorded]:
    """Newest first."""
    found: list[Recorded] = []
    for kind in kinds:  # one at a time, so that each is a short walk of the index
        statement = select(journal.c.entry, journal.c.hash).where(journal.c.kind == kind, journal.c.seq < before)
        found += [recorded(*row) for row in tx.session.execute(statement.order_by(journal.c.seq.desc()).limit(most))]
    return sorted(found, key=lambda each: -each["seq"])[:most]


def policy_text(tx: Transaction, policy_hash: str) -> str | None:
    """Of the policy that an entry names."""
    statement = select(core.policies.c.text).where(core.policies.c.hash == policy_hash).limit(1)
    return tx.session.execute(statement).scalar()


def changed_payments(tx: Transaction, since: Mark | None) -> list[Payment] | None:
    """All that may count differently than at that mark. None if it is quicker, or necessary, to start afresh."""
    if since is None or tx.journal.head.seq - since.head.seq > _MOST_CHANGES:
        return None
    if tx.session.execute(select(journal.c.hash).where(journal.c.seq == since.head.seq)).scalar() != since.head.hash:
        return None  # the store was restored
    redated = select(journal.c.seq).where(journal.c.kind == ClockRedated.KIND, journal.c.seq > since.head.seq)
    if tx.session.execute(redated.limit(1)).first():
        return None
    column = core.payments.c
    named = select(journal.c.payment).where(journal.c.seq > since.head.seq)
    found: list[Payment] = []
    # A reservation has no entry yet. And a change to one signature can change what its purchase's others count for.
    for changed in (column.id.in_(named), column.id > since.last_payment):
        found += payments.find(tx, column.purchase.in_(select(column.purchase).where(changed).correlate(None)))
    return found
