"""Reading the past for those who look at it under another policy. Nothing here writes."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import func, select

from policy.origin import Origin
from signerd.core.payments import WHOLE, Payment
from signerd.core.store.pages import pages
from signerd.core.store.tables.core import journal, payments, tasks
from signerd.core.store.transaction import Transaction


class Spent(NamedTuple):
    """The sum of the counted payments that fall under the same scopes in any policy."""

    agent: str
    origin: Origin
    allowance: bool
    scopes: frozenset[str]
    charge: int


def spent_since(tx: Transaction, start: int) -> Iterator[Spent]:
    alike = payments.c.agent, payments.c.origin, payments.c.allowance, payments.c.scopes
    largest = select(*alike, func.max(payments.c.cost).label("cost")).where(payments.c.at >= start, payments.c.counts)
    *groups, cost = largest.group_by(*alike, payments.c.purchase).subquery().c
    statement = select(*groups, func.sum(cost)).group_by(*groups)
    for agent, origin, allowance, scopes, charge in tx.session.execute(statement):
        yield Spent(agent, origin, bool(allowance), frozenset(filter(None, scopes.split("\n"))), int(charge))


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


def entry_text(tx: Transaction, seq: int) -> str:
    return tx.session.execute(select(journal.c.entry).where(journal.c.seq == seq)).scalar() or ""


def costs_before(tx: Transaction, route: int, before: int, most: int) -> list[int]:
    """Newest first."""
    older = select(payments.c.cost).where(payments.c.route == route, payments.c.at + 0 < before, payments.c.counts)
    return list(tx.session.execute(older.order_by(payments.c.id.desc()).limit(most)).scalars())


def first_opening(tx: Transaction, at: int) -> int:
    """When the oldest task was opened whose time had not run out at that moment. The moment itself, at the latest."""
    opened = tx.session.execute(select(func.min(tasks.c.opened_at)).where(tasks.c.expires_at > at)).scalar()
    return min(at, opened or at)
