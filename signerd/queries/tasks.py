"""Which tasks are open, what each has spent, and what it has left."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from policy.budgets import Usage
from policy.model import Task
from policy.money import Money
from policy.origin import Origin
from policy.scopes import task_key
from signerd.core import payments
from signerd.core.payments import Payment
from signerd.core.store.tables import core
from signerd.core.store.tables.core import IS_UNENDED
from signerd.core.store.transaction import Transaction
from signerd.queries.payments import Query, is_paid_within, sum_by


class TaskStatus(NamedTuple):
    task: Task
    is_open: bool
    spent_at: dict[Origin, Usage]  # by its purchases, with those of the tasks below it
    # Its budget also holds what is being signed, and a purchase that it has taken over from another task.
    left: Money

    @property
    def usage(self) -> Usage:
        parts = self.spent_at.values()
        return Usage(sum(each.spent for each in parts), sum(each.payments for each in parts))


def task_status(tx: Transaction, task: Task) -> TaskStatus:
    sums = sum_by(tx, Query(task=task), core.payments.c.origin)
    spent_at = {each.key.origin: Usage(each.spent, each.purchases) for each in sums}
    return TaskStatus(task, task.is_open(tx.now), spent_at, left_in(tx, task))


def left_in(tx: Transaction, task: Task) -> Money:
    """Of its own budget."""
    return max(task.terms.budget - tx.totals.usage(task_key(task)).spent, 0) if task.is_open(tx.now) else 0


def spendable_in(tx: Transaction, task: Task) -> Sequence[Payment]:
    """Its signatures that may still be spent, the longest-lived last."""
    column = core.payments.c
    # Here and below, adding "" or 0 to a column keeps a planner from an index that also holds all that has ended.
    live = column.state + "" == "signed", column.valid_before >= min(tx.now, tx.wall) // 1000
    return payments.find(tx, is_paid_within(tx, task), *live, order=[column.valid_before + 0])


def open_ids(
    tx: Transaction, agent: str | None = None, before: int | None = None, customer: str | None = None
) -> list[str]:
    """Newest first, starting after the task whose `seq` is `before`."""
    conditions = [IS_UNENDED, core.tasks.c.expires_at + 0 > tx.now, *([core.tasks.c.agent == agent] if agent else [])]
    conditions += [] if before is None else [core.tasks.c.seq < before]
    conditions += [] if customer is None else [core.tasks.c.customer == customer]
    return list(
        tx.session.execute(select(core.tasks.c.id).where(*conditions).order_by(core.tasks.c.seq.desc())).scalars()
    )


def open_by_agent(tx: Transaction, only_jobs: bool = False) -> dict[str, int]:
    counts = (
        select(core.tasks.c.agent, func.count())
        .where(IS_UNENDED, core.tasks.c.expires_at > tx.now, *([core.tasks.c.parent + "" == ""] if only_jobs else []))
        .group_by(core.tasks.c.agent)
    )
    return {row[0]: row[1] for row in tx.session.execute(counts)}
