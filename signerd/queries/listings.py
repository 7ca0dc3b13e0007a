"""Listing payments, tasks and approvals, however many there are, in bounded memory."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, ColumnElement, Text, func, literal_column, select

from policy.model import Task
from signerd.core.store import payments
from signerd.core.store.pages import PAGE
from signerd.core.store.payments import Payment
from signerd.core.store.tables import core
from signerd.core.store.task_changes import is_paid_within
from signerd.core.store.tasks import from_row
from signerd.core.store.transaction import Transaction

_COLUMN = core.payments.c


@dataclass(frozen=True)
class Wanted:
    """A payment must match every field that is set."""

    agents: tuple[str, ...] = ()  # any of them, where a wallet's address stands for its outside spending
    team: str | None = None  # as it was when the payment was made
    task: Task | None = None  # with those below it
    state: str | None = None
    disputed: bool = False
    outside: bool = False
    period: tuple[int, int] | None = None  # from the first time on, and before the second


def newest_first(tx: Transaction, wanted: Wanted, most: int | None = None) -> Iterator[Payment]:
    if most is not None and most <= PAGE:
        yield from payments.find(tx, *_conditions(wanted, indexed=True), limit=most)
        return
    # Pages follow the key alone. With any other index, each page would sort all that matches again.
    conditions = _conditions(wanted, indexed=False)
    ends = select(func.min(_COLUMN.id), func.max(_COLUMN.id)).where(*_conditions(wanted, indexed=True))
    first, last = tx.session.execute(ends).one()
    left = sys.maxsize if most is None else most
    while first is not None and left > 0:
        page = payments.find(tx, _COLUMN.id.between(first, last), *conditions, limit=min(PAGE, left))
        yield from page
        if len(page) < PAGE:
            return
        last, left = page[-1].id - 1, left - PAGE


def has_team(tx: Transaction, name: str) -> bool:
    return bool(payments.find(tx, _COLUMN.team == name, limit=1))


def tasks_named(tx: Transaction, name: str, most: int) -> list[Task]:
    """The outermost first and, among those alike, the open ones and then the newest."""
    column = core.tasks.c
    has_ended = column.ended_at.is_not(None) | (column.expires_at <= tx.now)
    found = select(core.tasks).where(column.name == name).order_by(column.parent != "", has_ended, column.seq.desc())
    return [from_row(*row) for row in tx.session.execute(found.limit(most))]


def waiting_approvals(tx: Transaction) -> list[str]:
    """The ids of those that wait for a person, newest first."""
    column = core.approvals.c
    waiting = select(column.id).where(column.state == "pending", column.expires_at > tx.now)
    return list(tx.session.execute(waiting.order_by(column.seq.desc())).scalars())


def _conditions(wanted: Wanted, indexed: bool) -> list[ColumnElement[bool]]:
    def text(column: Column[Any]) -> ColumnElement[Any]:
        return column if indexed else column + literal_column("''", Text)

    found: list[ColumnElement[bool]] = []
    if wanted.agents:
        found.append(text(_COLUMN.agent).in_(wanted.agents))
    if wanted.team is not None:
        found.append(text(_COLUMN.team) == wanted.team)
    if wanted.task:
        found.append(is_paid_within(wanted.task))
    if wanted.state:
        found.append(text(_COLUMN.state) == wanted.state)
    if wanted.disputed:
        found += [text(_COLUMN.state) == "settled", _COLUMN.seller_success.is_(False)]
    if wanted.outside:
        found.append(_COLUMN.outside.is_(True))
    if wanted.period:
        at = _COLUMN.at if indexed else _COLUMN.at + literal_column("0")
        found += [at >= wanted.period[0], at < wanted.period[1]]
    return found
