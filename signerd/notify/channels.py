"""How far each notification channel has come. Every process that sends to it shares the one row."""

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


def get(tx: Transaction, channel_id: str) -> Position | None:
    row = tx.session.execute(select(channels).where(channels.c.id == channel_id)).first()
    return Position(*row) if row else None


# These two go round `store.write`, which would make every daemon read its totals again.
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
