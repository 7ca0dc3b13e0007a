"""How large the store is, and how fast it grows."""

from typing import NamedTuple

from sqlalchemy import func, select

from policy.window import DAY
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction


class Growth(NamedTuple):
    """In bytes."""

    used: int
    reusable: int  # within the store's file, as after an archive
    per_day: int


def growth(tx: Transaction) -> Growth:
    """Everything that is stored has journal entries, so the newest entries' part of them is their part of the store.

    The pace is that of the last day or of the last week, whichever is faster.
    """
    used, reusable = tx.session.execute(tx.store.database.space).one()
    recent = [func.count().filter(journal.c.at > tx.now - days * DAY) for days in (1, 7)]
    entries, of_day, of_week = tx.session.execute(select(func.count(), *recent).select_from(journal)).one()
    return Growth(used, reusable, int(used * max(of_day, of_week / 7) / max(entries, 1)))
