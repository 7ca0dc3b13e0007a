"""How large the store is, and how fast it grows."""

from typing import NamedTuple

from sqlalchemy import func, select, text

from policy.window import DAY
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction

_SQLITE = text(
    "SELECT (page_count - freelist_count) * page_size, freelist_count * page_size "
    "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
_POSTGRES = text(
    "SELECT sum(pg_total_relation_size(oid))::bigint, 0 FROM pg_class "
    "WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"
)


class Growth(NamedTuple):
    """In bytes."""

    used: int
    reusable: int  # within the store's file, as after an archive
    per_day: int


def growth(tx: Transaction) -> Growth:
    """Everything that is stored has journal entries, so the newest entries' part of them is their part of the store.

    The pace is that of the last day or of the last week, whichever is faster.
    """
    used, reusable = tx.session.execute(_SQLITE if isinstance(tx.store.database, Sqlite) else _POSTGRES).one()
    recent = [func.count().filter(journal.c.at > tx.now - days * DAY) for days in (1, 7)]
    entries, of_day, of_week = tx.session.execute(select(func.count(), *recent).select_from(journal)).one()
    return Growth(used, reusable, int(used * max(of_day, of_week / 7) / max(entries, 1)))
