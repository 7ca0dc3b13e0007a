"""What happened, in the order in which the gate decided it.

A payment enters the journal when it is signed, but counts from when it was reserved. So payments are taken in the
order of their rows, and merged by time with the rest of the journal.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import func, select

from signerd.audit.chain import ParsedEntry, parse_entry
from signerd.audit.payments import entries_by_payment
from signerd.errors import SignerdError
from signerd.store.pages import pages
from signerd.store.payments import Payment
from signerd.store.tables.core import journal, payments
from signerd.store.transaction import Transaction

RELEASES = ("payment.voided", "payment.expired", "payment.cancelled")
UNSIGNED = ("payment.denied", "approval.requested")

# Within one millisecond the order is not recorded. Any other guess would turn a verdict at the edge of a budget.
_RELEASE, _RESERVATION, _UNSIGNED = range(3)


class Event(NamedTuple):
    at: int
    rank: int
    entry: ParsedEntry | None  # none for a reservation that was never signed
    payment: Payment | None = None


def events(tx: Transaction, start: int) -> Iterator[Event]:
    return heapq.merge(_reservations(tx, start), _entries(tx, start), key=lambda event: event[:2])


def _reservations(tx: Transaction, start: int) -> Iterator[Event]:
    first = tx.session.execute(select(func.min(payments.c.id + 0)).where(payments.c.at >= start)).scalar()
    if first is None:
        return
    for page in pages(tx.session, select(payments), payments.c.id, start=first):
        entries = entries_by_payment(tx, page[0].id, page[-1].id)
        for payment in (Payment(*row) for row in page if row.at >= start):
            entry = next(iter(entries.get(payment.id, ())), None)
            if entry and entry["kind"] == "payment.voided" and entry["at"] <= payment.at:
                continue  # its release would come first
            at = entry["at"] if entry and payment.outside else payment.at
            yield Event(at, _RESERVATION, entry if entry and entry["kind"] == "payment.signed" else None, payment)


def _entries(tx: Transaction, start: int) -> Iterator[Event]:
    first = tx.session.execute(select(journal.c.seq).where(journal.c.at >= start).order_by(journal.c.seq).limit(1))
    if (seq := first.scalar()) is None:
        return
    # The empty text keeps a planner from sorting all entries of these kinds for each page.
    wanted = select(journal.c.seq, journal.c.entry).where((journal.c.kind + "").in_(RELEASES + UNSIGNED))
    for page in pages(tx.session, wanted, journal.c.seq, start=seq):
        for number, text in page:
            if (entry := parse_entry(text)) is None:
                raise SignerdError(f"Journal entry {number} cannot be read. Check the store: signerd audit verify")
            yield Event(entry["at"], _RELEASE if entry["kind"] in RELEASES else _UNSIGNED, entry)
