"""Tasks, as the gate reads them. `task_changes.py` opens and ends them."""

import json
from functools import lru_cache
from typing import Any

from sqlalchemy import bindparam, select

from policy.model import Task, TaskTerms
from policy.prices import Price
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import tasks
from signerd.core.store.transaction import Transaction
from signerd.errors import Unavailable

BY_ID = Prepared(select(tasks).where(tasks.c.id == bindparam("key")))


def get(tx: Transaction, task_id: str) -> Task | None:
    if task_id not in tx.tasks and task_id.isalnum() and (rows := tx.session.rows(BY_ID, key=task_id)):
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
    return Task(task_id, agent, TaskTerms(**fields), opened_at, expires_at, parent or None, *rest)
