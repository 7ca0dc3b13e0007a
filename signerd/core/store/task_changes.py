"""Opening and ending tasks."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, bindparam, delete, func, insert, select, update

from policy.model import Task, TaskTerms
from policy.scopes import task_key
from signerd.core.store.entries.payments import PaymentRepeated
from signerd.core.store.journal import canonical
from signerd.core.store.payments import Payment
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.tables.core import IS_UNENDED, task_holders, tasks
from signerd.core.store.tasks import BY_ID, from_row
from signerd.core.store.transaction import Transaction

# Here and below, adding "" or 0 to a column keeps a planner from an index that also holds all that has ended.
_OF_AGENT = tasks.c.agent == bindparam("agent")
_INSERT = Prepared(insert(tasks))
_END = Prepared(update(tasks).where(tasks.c.id == bindparam("key")).values(ended_at=bindparam("now")))
_NAMED = Prepared(
    select(tasks).where(_OF_AGENT, tasks.c.parent == bindparam("parent"), tasks.c.name == bindparam("name"))
)
_PARENTS = Prepared(
    select(tasks.c.id, tasks.c.parent).where(_OF_AGENT, IS_UNENDED, tasks.c.parent + "" != "").order_by(tasks.c.seq)
)
_COUNT = Prepared(select(func.count()).where(_OF_AGENT, IS_UNENDED, tasks.c.expires_at + 0 > bindparam("now")))


def terms_as_json(terms: TaskTerms) -> dict[str, Any]:
    """The reverse of what `tasks.from_row` does."""
    return {name: getattr(terms, name) for name in TaskTerms.__slots__} | {
        "payees": sorted(terms.payees or ()),
        "prices": {name: {price.pattern: price.cap for price in prices} for name, prices in terms.prices.items()},
    }


def add(tx: Transaction, task: Task) -> None:
    row = {name: getattr(task, name) for name in Task.__slots__}
    tx.session.run(_INSERT, row | {"parent": task.parent or "", "terms": canonical(terms_as_json(task.terms))})
    tx.totals.usage(task_key(task))  # built now, while there is nothing to add up


def mark_ended(tx: Transaction, task: Task) -> None:
    tx.session.run(_END, {"key": task.id, "now": min(tx.now, task.expires_at)})
    if task.name:
        tx.session.execute(delete(task_holders).where(task_holders.c.task == task.id))
    tx.tasks.pop(task.id, None)
    tx.totals.forget(task_key(task))


def holders(tx: Transaction, task: Task) -> set[str]:
    return set(tx.session.execute(select(task_holders.c.holder).where(task_holders.c.task == task.id)).scalars())


def add_holder(tx: Transaction, task: Task, holder: str) -> None:
    tx.session.execute(insert(task_holders).values(task=task.id, holder=holder))


def remove_holder(tx: Transaction, task: Task, holder: str) -> None:
    tx.session.execute(delete(task_holders).where(task_holders.c.task == task.id, task_holders.c.holder == holder))


def named(tx: Transaction, agent: str, parent: str | None, name: str) -> Task | None:
    return next((from_row(*row) for row in tx.session.rows(_NAMED, agent=agent, parent=parent or "", name=name)), None)


def namesakes(tx: Transaction, name: str, most: int) -> list[Task]:
    """The outermost first and, among those alike, the open ones and then the newest."""
    column = tasks.c
    has_ended = column.ended_at.is_not(None) | (column.expires_at <= tx.now)
    found = select(tasks).where(column.name == name).order_by(column.parent != "", has_ended, column.seq.desc())
    return [from_row(*row) for row in tx.session.execute(found.limit(most))]


def each_of(tx: Transaction, ids: Iterable[str]) -> Iterator[Task]:
    """One at a time, and unlike `tasks.get` it keeps none. Terms can be long, so choose by id first."""
    return (from_row(*row) for task_id in ids for row in tx.session.rows(BY_ID, key=task_id))


def parents(tx: Transaction, agent: str) -> dict[str, str]:
    """Of its unended tasks that have one, oldest first, so that each comes after its parent."""
    return dict(tx.session.rows(_PARENTS, agent=agent))


def open_approvals(tx: Transaction, agents: Sequence[str]) -> list[tuple[str, str]]:
    """The id and the task of each that these agents' tasks have, newest first, and perhaps of other agents' too."""
    column = core.approvals.c
    conditions = [core.approval_is_open(tx.now), column.task.is_not(None)]
    conditions += [column.agent == agents[0]] if len(agents) == 1 else []
    found = tx.session.execute(select(column.id, column.task).where(*conditions).order_by(column.seq.desc()))
    return [(row.id, row.task) for row in found]


def count_open(tx: Transaction, agent: str) -> int:
    return int(tx.session.rows(_COUNT, agent=agent, now=tx.now)[0][0])


def unended(tx: Transaction, agent: str | None = None, credential: str | None = None) -> list[Task]:
    """With those whose time is up, though their rows do not say so yet. Newest first."""
    whose = [column == value for column, value in ((tasks.c.agent, agent), (tasks.c.credential, credential)) if value]
    return sorted(_find(tx, IS_UNENDED, *whose), key=lambda task: -task.seq)


def overdue(tx: Transaction, limit: int) -> list[Task]:
    return _find(tx, IS_UNENDED, tasks.c.expires_at <= tx.now, limit=limit)


def lately_repeated_for(tx: Transaction, payment: Payment) -> set[str]:
    """The tasks that were given its signature again, by its last hundred entries."""
    journal = core.journal.c
    latest = select(journal.kind, journal.entry).where(journal.payment == payment.id).order_by(journal.seq.desc())
    rows = tx.session.execute(latest.limit(100))
    return {json.loads(text).get("task") for kind, text in rows if kind == PaymentRepeated.KIND}


def _find(tx: Transaction, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Task]:
    return [from_row(*row) for row in tx.session.execute(select(tasks).where(*conditions).limit(limit))]
