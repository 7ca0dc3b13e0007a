"""Tasks: finding, adding and ending them. `gate/own_tasks.py` says which a caller may open and close."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, bindparam, delete, func, insert, literal_column, select, update

from policy.model import Task, TaskTerms, buyer
from policy.prices import Price
from policy.quoting import listed, quote
from policy.scopes import task_key
from signerd.core import approvals
from signerd.core.actors import SIGNERD, Actor, Right
from signerd.core.approvals import Ending
from signerd.core.archives import checkpoint
from signerd.core.store.entries import TaskEnded
from signerd.core.store.journal import canonical
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.tables.core import IS_UNENDED, task_holders, tasks
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError, Unavailable

_BY_ID = Prepared(select(tasks).where(tasks.c.id == bindparam("key")))

# Here and below, adding "" or 0 to a column keeps a planner from an index that also holds all that has ended.
_OF_AGENT = tasks.c.agent == bindparam("agent")
_INSERT = Prepared(insert(tasks))
_END = Prepared(update(tasks).where(tasks.c.id == bindparam("key")).values(ended_at=bindparam("now")))
_OF_CUSTOMER = tasks.c.customer == bindparam("customer")
_NAMED = Prepared(
    select(tasks).where(
        _OF_AGENT, _OF_CUSTOMER, tasks.c.parent == bindparam("parent"), tasks.c.name == bindparam("name")
    )
)
_PARENTS = Prepared(
    select(tasks.c.id, tasks.c.parent).where(_OF_AGENT, IS_UNENDED, tasks.c.parent + "" != "").order_by(tasks.c.seq)
)
_OPEN = select(func.count()).where(IS_UNENDED, tasks.c.expires_at + 0 > bindparam("now"))
_COUNT = Prepared(_OPEN.where(_OF_AGENT))
_COUNT_OF_CUSTOMER = Prepared(
    _OPEN.where(_OF_CUSTOMER, tasks.c.customer != literal_column("''"), tasks.c.agent + "" == bindparam("agent"))
)

CLOSED = "It was closed."

_ENDED_AT_ONCE = 200
_NAMESAKES = 5


def get(tx: Transaction, task_id: str) -> Task | None:
    if task_id not in tx.tasks and task_id.isalnum() and (rows := tx.session.rows(_BY_ID, key=task_id)):
        tx.tasks[task_id] = from_row(*rows[0])
    return tx.tasks.get(task_id)


def chain(tx: Transaction, task_id: str | None) -> tuple[Task, ...]:
    """That task and those above it, the outermost first."""
    if task_id is None:
        return ()
    if (task := get(tx, task_id)) is None:
        raise Unavailable(f"The store has lost task {task_id}. Its operator can check it: signerd audit verify")
    return (*chain(tx, task.parent), task)


def is_within(tx: Transaction, task_id: str | None, outer: str | None) -> bool:
    """Whether it is that task or one below it. All is within the agent itself, which is None."""
    return outer is None or any(task.id == outer for task in chain(tx, task_id))


@lru_cache(maxsize=256)  # the same object for the same row, which lets the rules remember its scopes
def from_row(task_id: str, agent: str, terms: str, opened_at: int, expires_at: int, parent: str, *rest: Any) -> Task:
    fields = json.loads(terms)
    fields["payees"] = frozenset(fields["payees"]) if fields["payees"] else None
    fields["prices"] = {name: tuple(Price(*each) for each in caps.items()) for name, caps in fields["prices"].items()}
    name, credential, seq, ended_at, customer = rest
    life = opened_at, expires_at
    return Task(
        task_id, agent, TaskTerms(**fields), *life, parent or None, name, credential, seq, ended_at, customer or None
    )


def terms_as_json(terms: TaskTerms) -> dict[str, Any]:
    """The reverse of what `tasks.from_row` does."""
    return {name: getattr(terms, name) for name in TaskTerms.__slots__} | {
        "payees": sorted(terms.payees or ()),
        "prices": {name: {price.pattern: price.cap for price in prices} for name, prices in terms.prices.items()},
    }


def add(tx: Transaction, task: Task) -> None:
    row = {name: getattr(task, name) for name in Task.__slots__}
    row |= {"parent": task.parent or "", "customer": task.customer or ""}
    tx.session.run(_INSERT, row | {"terms": canonical(terms_as_json(task.terms))})
    tx.totals.usage(task_key(task))  # built now, while there is nothing to add up


def holders(tx: Transaction, task: Task) -> set[str]:
    return set(tx.session.execute(select(task_holders.c.holder).where(task_holders.c.task == task.id)).scalars())


def add_holder(tx: Transaction, task: Task, holder: str) -> None:
    tx.session.execute(insert(task_holders).values(task=task.id, holder=holder))


def remove_holder(tx: Transaction, task: Task, holder: str) -> None:
    tx.session.execute(delete(task_holders).where(task_holders.c.task == task.id, task_holders.c.holder == holder))


def named(tx: Transaction, agent: str, customer: str | None, parent: str | None, name: str) -> Task | None:
    rows = tx.session.rows(_NAMED, agent=agent, customer=customer or "", parent=parent or "", name=name)
    return from_row(*rows[0]) if rows else None


def each_of(tx: Transaction, ids: Iterable[str]) -> Iterator[Task]:
    """One at a time, and unlike `tasks.get` it keeps none. Terms can be long, so choose by id first."""
    return (from_row(*row) for task_id in ids for row in tx.session.rows(_BY_ID, key=task_id))


def parents(tx: Transaction, agent: str) -> dict[str, str]:
    """Of its unended tasks that have one, oldest first, so that each comes after its parent."""
    return dict(tx.session.rows(_PARENTS, agent=agent))


def unended_within(tx: Transaction, agent: str, task_id: str) -> set[str]:
    """That task's id, and those of the unended tasks below it."""
    found = {task_id}
    for each, parent in parents(tx, agent).items():
        if parent in found:
            found.add(each)
    return found


def job_of(tx: Transaction, task_id: str | None) -> str | None:
    """The id of the outermost task."""
    return chain(tx, task_id)[0].id if task_id else None


def count_open(tx: Transaction, agent: str, customer: str | None = None) -> int:
    statement = _COUNT if customer is None else _COUNT_OF_CUSTOMER
    return int(tx.session.rows(statement, agent=agent, customer=customer, now=tx.now)[0][0])


def unended(tx: Transaction, agent: str | None = None, credential: str | None = None) -> list[Task]:
    """With those whose time is up, though their rows do not say so yet. Newest first."""
    whose = [column == value for column, value in ((tasks.c.agent, agent), (tasks.c.credential, credential)) if value]
    return sorted(_find(tx, IS_UNENDED, *whose), key=lambda task: -task.seq)


def lookup(tx: Transaction, typed: str, agent: str = "", customer: str = "", to_close: bool = False) -> Task:
    """By its id, or its opener's name for it. Workers name their own tasks, so such a name never hides another.

    `agent` and `customer` say whose name it is. Only for closing does an open job hide another's that has ended.
    """
    if task := get(tx, typed.strip().lower()):
        return task
    named = _namesakes(tx, typed, agent, customer) if typed.isprintable() else []
    if not named:
        raise NotFound(
            f"There is no task {quote(typed)}.{checkpoint.hint(tx)} To look for it: signerd task list --search WORDS"
        )
    alike = [task for task in named if (task.parent is None) == (named[0].parent is None)]
    likely = [task for task in alike if task.is_open(tx.now)] or named
    if not to_close and len({(task.agent, task.customer) for task in alike}) > 1:
        likely = alike
    if len(likely) > 1:
        ids = listed(
            f"{task.id} ({buyer(task.agent, task.customer)}{f', below {task.parent}' if task.parent else ''}"
            f"{'' if task.is_open(tx.now) else ', ended'})"
            for task in likely
        )
        raise SignerdError(f"Several tasks are named {quote(typed)}. Give the id of one, such as: {ids}.")
    return likely[0]


def close(tx: Transaction, actor: Actor, typed: str, agent: str = "", customer: str = "") -> Task:
    """After the commit, nothing is signed or served for it or for a task below it. Returns it as it was before."""
    actor.require(Right.CLOSE_TASK)
    task = lookup(tx, typed, agent, customer, to_close=True)
    end(tx, actor, [task], CLOSED)
    return task


def end_all(
    tx: Transaction, actor: Actor, why: str, agent: str | None = None, credential: str | None = None
) -> list[Task]:
    """Those of one agent, of the credential with that fingerprint, or all. Returns the ones that were still open."""
    found = unended(tx, agent, credential)
    end(tx, actor, found, why)
    return [task for task in found if task.is_open(tx.now)]


def end_overdue(tx: Transaction) -> None:
    """The rules already deny their payments. This takes them out of the totals and the approvals."""
    end(tx, SIGNERD, _overdue(tx, _ENDED_AT_ONCE), "Its time ran out.")


def end(tx: Transaction, actor: Actor, chosen: Sequence[Task], why: str) -> None:
    """With every task below them, and their open approvals and grants."""
    reasons = {task.id: why for task in chosen if task.ended_at is None}
    by_agent: dict[str, list[Task]] = defaultdict(list)
    for task in chosen:
        if task.id in reasons:
            by_agent[task.agent].append(task)
    for agent, ending in sorted(by_agent.items()):
        below = []
        for task_id, parent in parents(tx, agent).items():
            if parent in reasons and task_id not in reasons:
                reasons[task_id] = f"Task {parent} ended."
                below.append(task_id)
        for task in (*ending, *each_of(tx, below)):
            _mark_ended(tx, task)
            tx.record(actor, TaskEnded(agent=agent, task=task.id, by_task=actor.task, message=reasons[task.id]))
    for approval_id, task_id in _open_approvals(tx, list(by_agent)) if reasons else ():
        if task_id in reasons and (approval := approvals.get(tx, approval_id)):
            approvals.end(tx, actor, approval, Ending.TASK_ENDED)
    for grant_id, job in approvals.standing_grants(tx) if reasons else ():
        if job in reasons:
            approvals.end_grant(tx, actor, approvals.lookup(tx, grant_id), "Its job ended.")


def _mark_ended(tx: Transaction, task: Task) -> None:
    tx.session.run(_END, {"key": task.id, "now": min(tx.now, task.expires_at)})
    if task.name:
        tx.session.execute(delete(task_holders).where(task_holders.c.task == task.id))
    tx.tasks.pop(task.id, None)
    tx.totals.forget(task_key(task))


def _namesakes(tx: Transaction, name: str, agent: str, customer: str) -> list[Task]:
    """The outermost first and, among those alike, the open ones and then the newest."""
    column = tasks.c
    has_ended = column.ended_at.is_not(None) | (column.expires_at <= tx.now)
    whose = [each == value for each, value in ((column.agent, agent), (column.customer, customer)) if value]
    found = select(tasks).where(column.name == name, *whose).order_by(column.parent != "", has_ended, column.seq.desc())
    return [from_row(*row) for row in tx.session.execute(found.limit(_NAMESAKES))]


def _open_approvals(tx: Transaction, agents: Sequence[str]) -> list[tuple[str, str]]:
    """The id and the task of each that these agents' tasks have, newest first, and perhaps of other agents' too."""
    column = core.approvals.c
    conditions = [core.approval_is_open(tx.now), column.task.is_not(None)]
    conditions += [column.agent == agents[0]] if len(agents) == 1 else []
    found = tx.session.execute(select(column.id, column.task).where(*conditions).order_by(column.seq.desc()))
    return [(row.id, row.task) for row in found]


def _overdue(tx: Transaction, limit: int) -> list[Task]:
    return _find(tx, IS_UNENDED, tasks.c.expires_at <= tx.now, limit=limit)


def _find(tx: Transaction, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Task]:
    return [from_row(*row) for row in tx.session.execute(select(tasks).where(*conditions).limit(limit))]
