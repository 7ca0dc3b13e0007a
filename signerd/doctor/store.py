"""Checks the store and what it holds: its growth, the time, the policy and daemons."""

import shutil
import time
from collections.abc import Iterator

from rich.filesize import decimal

from policy.window import DAY
from signerd.core import daemons
from signerd.core.clock import recent_dispute
from signerd.core.store import schema
from signerd.core.store.clock_watch import TOLERANCE, ClockWatch
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Store, Transaction
from signerd.doctor.diagnosis import Diagnosis
from signerd.errors import SignerdError, StoreError
from signerd.home.folder import Home
from signerd.home.replica import waiting
from signerd.queries.growth import growth
from signerd.queries.status import statuses
from signerd.text.values import counted, iso

FULL_NOTICE = 60  # days, which leaves time for a month to end and be archived

_FOR_AGENT = {
    "frozen": "`signerd status` shows the freeze, and `signerd unfreeze` lifts it",
    "not in policy": "Add [agents.{name}] to policy.toml and apply it",
}


def check_store(store: Store) -> Diagnosis:
    """Raises SignerdError if it is unusable."""
    with store.database.transaction(write=True):
        pass  # the lock can be had
    with store.read() as tx:
        if not schema.is_intact(store.database, tx.session):
            raise StoreError(f"The store {store.database.name} is damaged. Restore a backup.")
        return Diagnosis("store", "ok", f"{store.database.name}, at journal entry {tx.journal.head.seq:,}")


def check_growth(tx: Transaction) -> Diagnosis:
    used, reusable, per_day = growth(tx)
    if not per_day:
        return Diagnosis("growth", "ok", f"the store holds {decimal(used)}, and has not grown for a week")
    pace = f"store holds {decimal(used)} and grows by {decimal(per_day)} a day"
    if not isinstance(database := tx.store.database, Sqlite):
        year = decimal(365 * per_day)
        return Diagnosis(
            "growth", "ok", f"the {pace}, or {year} a year. Its server's free disk cannot be seen from here"
        )
    days = (shutil.disk_usage(database.path).free + reusable) // per_day
    if days > 3650:
        return Diagnosis("growth", "ok", f"the {pace}, so its disk has room for over ten years")
    full = f"{pace}, so its disk will be full in {counted(days, 'day')}, around {iso(tx.now + days * DAY)[:10]}"
    if days > FULL_NOTICE:
        return Diagnosis("growth", "ok", f"the {full}")
    fix = "Nothing is signed then. Make room, or move old months out: signerd archive --before MONTH FOLDER"
    return Diagnosis("growth", "warning", f"The {full}. {fix}")


def check_clock(tx: Transaction) -> Diagnosis:
    if fault := tx.state.clock_fault or ClockWatch.of_this_host().fault(tx.wall, tx.state.time, tx.state.boots):
        return Diagnosis("clock", "problem", f"{fault} Set the time right, then run: signerd clock accept")
    if abs(gap := time.time_ns() // 1_000_000 - tx.wall) > TOLERANCE:
        message = f"This host and the database differ by {abs(gap) // 1000}s. Turn on time synchronisation on both."
        return Diagnosis("clock", "problem", message)
    if dispute := recent_dispute(tx):
        return Diagnosis("clock", "warning", dispute)
    return Diagnosis("clock", "ok", f"{iso(tx.wall)}, in step with the store")


def check_policy(home: Home, tx: Transaction) -> Iterator[Diagnosis]:
    try:
        tx.policy  # noqa: B018  (raises if it cannot be used)
        agents = statuses(tx)
    except SignerdError as error:
        yield Diagnosis("policy", "problem", str(error))
        return
    drift = home.drift(tx)
    yield Diagnosis("policy", "warning" if drift else "ok", drift or "policy.toml is the policy in force")
    if not agents:
        yield Diagnosis("agents", "warning", "There are none. Add one: signerd agent add NAME")
    for agent in agents:
        if agent.state != "active":
            name = agent.account.name
            fix = _FOR_AGENT.get(agent.state, "Change that in [agents.{name}] and apply the policy").format(name=name)
            yield Diagnosis(f"agent {name}", "warning", f"It cannot pay ({agent.state}). {fix}.")


def check_daemons(tx: Transaction) -> Iterator[Diagnosis]:
    """A daemon has its own account and environment, so a device can fail there and work here."""
    running, waits = daemons.running(tx), waiting(tx)
    if not running:
        yield Diagnosis("daemon", "warning", f"None is running. {daemons.HOW_TO_START}")
    for daemon in running:
        down = {name: detail for name, (ok, detail) in daemon.devices.items() if not ok}
        for name, detail in down.items():
            yield Diagnosis("daemon", "problem", f"{daemon.name} cannot use device {name}: {detail}")
        yield from (Diagnosis("daemon", "problem", text) for text in daemon.job_troubles())
        if why := waits.get(daemon.id):
            yield Diagnosis("daemon", "problem", f"{daemon.name} signs nothing. {why}")
        elif not (down or daemon.stopped_jobs):
            yield Diagnosis("daemon", "ok", f"{daemon.name} is running")
