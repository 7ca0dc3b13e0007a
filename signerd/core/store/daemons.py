"""Which daemons are running, and how their devices and background jobs are."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from signerd.core.store.tables.core import daemons
from signerd.core.store.transaction import Transaction

HEARTBEAT = 1_500
PRESUMED_DEAD = 4 * HEARTBEAT

# Its key in the column `devices`. No device has a space in its name.
_JOBS = "stopped jobs"


class Daemon(NamedTuple):
    name: str
    id: str
    seen_at: int
    devices: Mapping[str, tuple[bool, str]]  # whether each works, and what it last said
    stopped_jobs: Mapping[str, str] = {}  # why, for each

    def job_troubles(self) -> list[str]:
        return [f'The job "{name}" has stopped on {self.name}. {why}' for name, why in self.stopped_jobs.items()]


def running(tx: Transaction) -> list[Daemon]:
    recent = daemons.c.seen_at.between(tx.wall - PRESUMED_DEAD, tx.wall + PRESUMED_DEAD)
    found = []
    for row in tx.session.execute(select(daemons).where(recent).order_by(daemons.c.name)):
        states = json.loads(row.devices)
        jobs = states.pop(_JOBS, {})
        devices = {name: (ok, said) for name, (ok, said) in states.items()}
        found.append(Daemon(row.name, row.id, row.seen_at, devices, jobs))
    return found


def announce(tx: Transaction, daemon: Daemon) -> None:
    """Replaces an earlier daemon on the same host and port, which cannot still be running."""
    leave(tx, daemon.name)
    states = json.dumps({**daemon.devices, _JOBS: daemon.stopped_jobs})
    tx.session.execute(insert(daemons).values(name=daemon.name, id=daemon.id, seen_at=daemon.seen_at, devices=states))


def forget_all(tx: Transaction) -> None:
    tx.session.execute(delete(daemons))


def leave(tx: Transaction, name: str) -> None:
    tx.session.execute(delete(daemons).where(daemons.c.name == name))
