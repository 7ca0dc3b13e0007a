"""Daemons whose heartbeat ended without a word."""

from sqlalchemy import select

from signerd.core.store import daemons
from signerd.core.store.entries import Entry
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction


class DaemonLost(Entry, kind="daemon.lost"):
    daemon: str


def last_beats(tx: Transaction) -> dict[str, int]:
    """By id, of every daemon that has not said that it stopped."""
    return {row.id: row.seen_at for row in tx.session.execute(select(core.daemons))}


def give_up(tx: Transaction, daemon_id: str, seen_at: int) -> None:
    """Does nothing if it has been heard from since, or if another process has given it up already."""
    column = core.daemons.c
    same = column.id == daemon_id, column.seen_at == seen_at
    if name := tx.session.execute(select(column.name).where(*same)).scalar():
        daemons.leave(tx, name)
        tx.record("signerd", DaemonLost(daemon=name))
