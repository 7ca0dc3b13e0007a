"""What each route has cost, and how far the journal has been read for that."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from signerd.core.store.entries import ApprovalRequested, PaymentDenied, PaymentSigned, PriceRose
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import journal
from signerd.core.store.tables.rooms import price_watch, route_prices
from signerd.core.store.transaction import Transaction

_COLUMN = route_prices.c
_DELETE = Prepared(delete(route_prices).where(_COLUMN.route == bindparam("key")))
_INSERT = Prepared(insert(route_prices))
_OLDER = Prepared(
    select(_COLUMN.route)
    .where(_COLUMN.agent == bindparam("agent"))
    .order_by(_COLUMN.paid_at.desc())
    .limit(bindparam("most"))
    .offset(bindparam("kept"))
)


class RoutePrice(NamedTuple):
    route: str
    agent: str
    usual: int
    paid_at: int
    told: int = 0
    told_at: int = 0
    told_by: str = ""


def position(tx: Transaction) -> int:
    return tx.session.execute(select(price_watch.c.seq)).scalar() or 0


def move_to(tx: Transaction, seq: int) -> None:
    tx.session.execute(delete(price_watch))
    tx.session.execute(insert(price_watch), {"seq": seq})


def quotes(tx: Transaction, after: int, last: int) -> list[str]:
    """The text of the entries that can hold a price."""
    # The empty text keeps a planner from walking the index on `kind`.
    kinds = (journal.c.kind + "").in_([PaymentSigned.KIND, PaymentDenied.KIND, ApprovalRequested.KIND])
    statement = select(journal.c.entry).where(journal.c.seq.between(after + 1, last), kinds).order_by(journal.c.seq)
    return list(tx.session.execute(statement).scalars())


def known(tx: Transaction, routes: Collection[str]) -> dict[str, RoutePrice]:
    rows = tx.session.execute(select(route_prices).where(_COLUMN.route.in_(routes)))
    return {row.route: RoutePrice(*row) for row in rows}


def save(tx: Transaction, rows: Collection[RoutePrice], per_agent: int) -> None:
    """An agent with more than its share loses the routes that were paid for longest ago."""
    if rows:
        tx.session.run_many(_DELETE, [{"key": row.route} for row in rows])
        tx.session.run_many(_INSERT, [row._asdict() for row in rows])
    for agent in {row.agent for row in rows}:
        if older := tx.session.rows(_OLDER, agent=agent, kept=per_agent, most=len(rows)):
            tx.session.run_many(_DELETE, [{"key": route} for (route,) in older])


def rises_by_agent(tx: Transaction, since: int, most: int) -> Counter[str]:
    newest = select(journal.c.agent, journal.c.at).where(journal.c.kind == PriceRose.KIND)
    rows = tx.session.execute(newest.order_by(journal.c.seq.desc()).limit(most))
    return Counter(agent for agent, at in rows if at >= since)
