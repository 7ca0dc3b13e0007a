"""Which daemons are running, how their devices and jobs are, and the safeguards that each shows to the others."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from signerd.core.actors import SIGNERD
from signerd.core.store.entries import DaemonLost
from signerd.core.store.tables.core import daemons, safeguards
from signerd.core.store.transaction import Transaction

HEARTBEAT = 1_500
PRESUMED_DEAD = 4 * HEARTBEAT
HOW_TO_START = "Start one with `signerd serve`, or under systemd with `systemctl start signerd`."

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


_KEPT = 7 * 86_400_000


class Shown(NamedTuple):
    daemon: str
    settings: str
    since: int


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
    tx.session.execute(delete(safeguards))


def leave(tx: Transaction, name: str) -> None:
    tx.session.execute(delete(daemons).where(daemons.c.name == name))


def last_beats(tx: Transaction) -> dict[str, int]:
    """By id, of every daemon that has not said that it stopped."""
    return {row.id: row.seen_at for row in tx.session.execute(select(daemons))}


def give_up(tx: Transaction, daemon_id: str, seen_at: int) -> None:
    """Does nothing if it has been heard from since, or if another process has given it up already."""
    column = daemons.c
    same = column.id == daemon_id, column.seen_at == seen_at
    if name := tx.session.execute(select(column.name).where(*same)).scalar():
        leave(tx, name)
        tx.record(SIGNERD, DaemonLost(daemon=name))


def safeguards_at(tx: Transaction, time: int) -> list[Shown]:
    """Of the daemons that were running then or later, and have not stopped cleanly."""
    seen = safeguards.c.seen_at.between(time - PRESUMED_DEAD, tx.wall + PRESUMED_DEAD)
    return [Shown(row.daemon, row.settings, row.since) for row in tx.session.execute(select(safeguards).where(seen))]


def show_safeguards(tx: Transaction, shown: Shown) -> None:
    gone = (safeguards.c.daemon == shown.daemon) | (safeguards.c.seen_at < tx.wall - _KEPT)
    tx.session.execute(delete(safeguards).where(gone))
    tx.session.execute(insert(safeguards), {**shown._asdict(), "seen_at": tx.wall})


def withdraw_safeguards(tx: Transaction, daemon: str) -> None:
    tx.session.execute(delete(safeguards).where(safeguards.c.daemon == daemon))
