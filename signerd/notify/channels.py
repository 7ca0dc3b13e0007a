"""How far each notification channel has come. Every process that sends to it shares the one row."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import insert, select, update

from signerd.core.store.tables.rooms import channels
from signerd.core.store.transaction import Store, Transaction


class Position(NamedTuple):
    id: str
    seq: int
    low_budgets: str = "[]"
    pause: int = 0
    paused_at: int = 0
    failures: int = 0
    unsent: str = "[]"
    claimed_at: int = 0


class Listing(NamedTuple):
    """What one host needs to know of a channel that only another sends to."""

    at: int
    kinds: frozenset[str]  # a webhook's patterns, and none for a chat


def get(tx: Transaction, channel_id: str) -> Position | None:
    row = tx.session.execute(select(*channels.c[Position._fields]).where(channels.c.id == channel_id)).first()
    return Position(*row) if row else None


def listings(tx: Transaction) -> dict[str, Listing]:
    rows = tx.session.execute(select(channels.c.id, channels.c.listed_at, channels.c.kinds))
    return {row.id: Listing(row.listed_at, frozenset(json.loads(row.kinds))) for row in rows}


# These go round `store.write`, which would make every daemon read its totals again.
def add(store: Store, position: Position) -> None:
    """Unless another process was first."""
    with store.database.transaction(write=True) as session:
        if not session.execute(select(channels).where(channels.c.id == position.id)).first():
            session.execute(insert(channels), position._asdict())


def move(store: Store, old: Position, new: Position) -> bool:
    """Returns False, and changes nothing, if another process has moved it."""
    with store.database.transaction(write=True) as session:
        unchanged = (channels.c[name] == value for name, value in old._asdict().items())
        return bool(session.execute(update(channels).where(*unchanged).values(new._asdict())).rowcount)


def note_listed(store: Store, channel_id: str, at: int, kinds: Iterable[str]) -> None:
    with store.database.transaction(write=True) as session:
        noted = update(channels).values(listed_at=at, kinds=json.dumps(sorted(kinds)))
        session.execute(noted.where(channels.c.id == channel_id))


def drop_notices(store: Store, listed_before: int, but: Iterable[str]) -> None:
    with store.database.transaction(write=True) as session:
        removed = channels.c.listed_at < listed_before, channels.c.id.not_in(but)
        session.execute(update(channels).where(*removed).values(unsent="[]", low_budgets="[]"))
