"""What a replay reads of payments, entries and tasks, in the order in which they were written."""

from collections.abc import Collection, Iterator

from sqlalchemy import func, select

from signerd.core.archives import archived_facts
from signerd.core.payments import WHOLE, Payment
from signerd.core.store.pages import pages
from signerd.core.store.tables.core import journal, payments, tasks
from signerd.core.store.transaction import Transaction


def payment_pages(tx: Transaction, start: int) -> Iterator[list[Payment]]:
    """In the order of their rows. No page is empty."""
    first = tx.session.execute(select(func.min(payments.c.id + 0)).where(payments.c.at >= start)).scalar()
    for page in pages(tx.session, WHOLE, payments.c.id, start=first) if first is not None else ():
        if wanted := [Payment(*row) for row in page if row.at >= start]:
            yield wanted


def entries(tx: Transaction, start: int, kinds: Collection[str]) -> Iterator[tuple[int, str]]:
    """The number and text of each, oldest first."""
    first = select(journal.c.seq).where(journal.c.at >= start).order_by(journal.c.seq).limit(1)
    if (seq := tx.session.execute(first).scalar()) is None:
        return
    # The empty text keeps a planner from sorting all entries of these kinds for each page.
    wanted = select(journal.c.seq, journal.c.entry).where((journal.c.kind + "").in_(kinds))
    for page in pages(tx.session, wanted, journal.c.seq, start=seq):
        yield from ((number, text) for number, text in page)


def costs_before(tx: Transaction, route: int, before: int, most: int) -> list[int]:
    """Newest first."""
    older = select(payments.c.id, payments.c.cost).where(
        payments.c.route == route, payments.c.at + 0 < before, payments.c.counts
    )
    found = [
        *map(tuple, tx.session.execute(older.order_by(payments.c.id.desc()).limit(most))),
        *archived_facts.costs(tx, route),
    ]
    return [cost for _, cost in sorted(found, reverse=True)[:most]]


def first_opening(tx: Transaction, at: int) -> int:
    """When the oldest task was opened whose time had not run out at that moment. The moment itself, at the latest."""
    opened = tx.session.execute(select(func.min(tasks.c.opened_at)).where(tasks.c.expires_at > at)).scalar()
    return min(at, opened or at)


def of_kind(tx: Transaction, kind: str) -> Iterator[tuple[int, str]]:
    """The time and the text of every entry of that kind, oldest first."""
    wanted = select(journal.c.seq, journal.c.at, journal.c.entry).where(journal.c.kind == kind)
    for page in pages(tx.session, wanted, journal.c.seq):
        yield from ((row.at, row.entry) for row in page)
