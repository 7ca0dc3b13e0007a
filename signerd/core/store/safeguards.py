"""The safeguards that each daemon has shown to the others."""

from typing import NamedTuple

from sqlalchemy import delete, insert, select

from signerd.core.store.daemons import PRESUMED_DEAD
from signerd.core.store.tables.replicas import safeguards
from signerd.core.store.transaction import Transaction

_KEPT = 7 * 86_400_000


class Shown(NamedTuple):
    daemon: str
    settings: str
    since: int


def live_at(tx: Transaction, time: int) -> list[Shown]:
    """Of the daemons that were running then or later, and have not stopped cleanly."""
    seen = safeguards.c.seen_at.between(time - PRESUMED_DEAD, tx.wall + PRESUMED_DEAD)
    return [Shown(row.daemon, row.settings, row.since) for row in tx.session.execute(select(safeguards).where(seen))]


def show(tx: Transaction, shown: Shown) -> None:
    gone = (safeguards.c.daemon == shown.daemon) | (safeguards.c.seen_at < tx.wall - _KEPT)
    tx.session.execute(delete(safeguards).where(gone))
    tx.session.execute(insert(safeguards), {**shown._asdict(), "seen_at": tx.wall})


def withdraw(tx: Transaction, daemon: str) -> None:
    tx.session.execute(delete(safeguards).where(safeguards.c.daemon == daemon))


def forget_all(tx: Transaction) -> None:
    tx.session.execute(delete(safeguards))
