"""Which daemons are running, and how their devices are."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from signerd.store.books import Books
from signerd.store.tables.core import daemons

HEARTBEAT = 1_500
_PRESUMED_DEAD = 4 * HEARTBEAT


class Daemon(NamedTuple):
    name: str
    id: str
    seen_at: int
    devices: Mapping[str, tuple[bool, str]]  # whether each works, and what it last said


def running(books: Books) -> list[Daemon]:
    recent = daemons.c.seen_at.between(books.wall - _PRESUMED_DEAD, books.wall + _PRESUMED_DEAD)
    return [
        Daemon(
            row.name, row.id, row.seen_at, {name: (ok, said) for name, (ok, said) in json.loads(row.devices).items()}
        )
        for row in books.session.execute(select(daemons).where(recent).order_by(daemons.c.name))
    ]


def announce(books: Books, daemon: Daemon) -> None:
    """Replaces an earlier daemon on the same host and port, which cannot still be running."""
    leave(books, daemon.name)
    books.session.execute(insert(daemons), {**daemon._asdict(), "devices": json.dumps(daemon.devices)})


def leave(books: Books, name: str) -> None:
    books.session.execute(delete(daemons).where(daemons.c.name == name))
