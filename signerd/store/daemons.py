"""Which daemons are running, and how their devices are."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from signerd.store.tables.core import daemons
from signerd.store.transaction import Transaction

HEARTBEAT = 1_500
PRESUMED_DEAD = 4 * HEARTBEAT


class Daemon(NamedTuple):
    name: str
    id: str
    seen_at: int
    devices: Mapping[str, tuple[bool, str]]  # whether each works, and what it last said


def running(tx: Transaction) -> list[Daemon]:
    recent = daemons.c.seen_at.between(tx.wall - PRESUMED_DEAD, tx.wall + PRESUMED_DEAD)
    return [
        Daemon(
            row.name, row.id, row.seen_at, {name: (ok, said) for name, (ok, said) in json.loads(row.devices).items()}
        )
        for row in tx.session.execute(select(daemons).where(recent).order_by(daemons.c.name))
    ]


def announce(tx: Transaction, daemon: Daemon) -> None:
    """Replaces an earlier daemon on the same host and port, which cannot still be running."""
    leave(tx, daemon.name)
    tx.session.execute(insert(daemons), {**daemon._asdict(), "devices": json.dumps(daemon.devices)})


def forget_all(tx: Transaction) -> None:
    tx.session.execute(delete(daemons))


def leave(tx: Transaction, name: str) -> None:
    tx.session.execute(delete(daemons).where(daemons.c.name == name))
