"""Checks the store and what it holds: the time, the policy, credentials and daemons."""

import time
from collections.abc import Iterator

from sqlalchemy import text

from signerd.admin.status import statuses
from signerd.doctor.finding import Finding
from signerd.errors import SignerdError, StoreError
from signerd.home.folder import Home
from signerd.store import daemons
from signerd.store.clock import TOLERANCE, ClockWatch
from signerd.store.sqlite import Sqlite
from signerd.store.transaction import Store, Transaction
from signerd.text.values import counted, iso

RENEW_WITHIN = 30 * 24 * 3600 * 1000

_FOR_AGENT = {
    "frozen": "`signerd status` shows the freeze, and `signerd unfreeze` lifts it",
    "not in policy": "Add [agents.{name}] to policy.toml and apply it",
}


def check_store(store: Store) -> Finding:
    """Raises SignerdError if it is unusable."""
    with store.database.transaction(write=True):
        pass  # the lock can be had
    with store.read() as tx:
        if isinstance(store.database, Sqlite):
            verdict = tx.session.execute(text("PRAGMA quick_check(1)")).scalar_one()
            if verdict != "ok":
                raise StoreError(f"The store {store.database.name} is damaged. Restore a backup.")
        return Finding("store", "ok", f"{store.database.name}, at journal entry {tx.journal.head.seq:,}")


def check_clock(tx: Transaction) -> Finding:
    if fault := tx.state.clock_fault or ClockWatch().fault(tx.wall, tx.state.time):
        return Finding("clock", "problem", f"{fault} Set the time right, then run: signerd clock accept")
    if abs(gap := time.time_ns() // 1_000_000 - tx.wall) > TOLERANCE:
        message = f"This host and the database differ by {abs(gap) // 1000}s. Turn on time synchronisation on both."
        return Finding("clock", "problem", message)
    return Finding("clock", "ok", f"{iso(tx.wall)}, in step with the store")


def check_policy(home: Home, tx: Transaction) -> Iterator[Finding]:
    try:
        agents = statuses(tx)
        if not agents:
            tx.policy  # noqa: B018  (raises if it cannot be used)
    except SignerdError as error:
        yield Finding("policy", "problem", str(error))
        return
    drift = home.drift(tx)
    yield Finding("policy", "warning" if drift else "ok", drift or "policy.toml is the policy in force")
    if not agents:
        yield Finding("agents", "warning", "There are none. Add one: signerd agent add NAME")
    for agent in agents:
        if agent.state != "active":
            name = agent.account.name
            fix = _FOR_AGENT.get(agent.state, "Change that in [agents.{name}] and apply the policy").format(name=name)
            yield Finding(f"agent {name}", "warning", f"It cannot pay ({agent.state}). {fix}.")


def check_credentials(tx: Transaction) -> Iterator[Finding]:
    """By agent, so that an old credential is no cause for alarm once a new one overlaps it."""
    last: dict[str, int] = {}
    for credential in tx.registry.credentials.values():
        if credential.revoked_at is None:
            last |= {name: max(last.get(name, 0), credential.expires_at) for name in credential.agents}
    good = []
    for name, account in tx.registry.accounts.items():
        if account.removed_at is not None:
            continue
        check, fix = f"credential of {name}", f"Run: signerd credential issue {name} --out {name}.credential"
        if name not in last:
            yield Finding(check, "warning", f"It has none. {fix}")
        elif last[name] <= tx.now:
            yield Finding(check, "problem", f"It expired at {iso(last[name])}. {fix}")
        elif last[name] - tx.now < RENEW_WITHIN:
            yield Finding(check, "warning", f"It expires at {iso(last[name])}. {fix}")
        else:
            good.append(last[name])
    if good:
        yield Finding("credentials", "ok", f"good for {counted(len(good), 'agent')} until {iso(min(good))[:10]}")


def check_daemons(tx: Transaction) -> Iterator[Finding]:
    """A daemon has its own account and environment, so a device can fail there and work here."""
    running = daemons.running(tx)
    if not running:
        yield Finding("daemon", "warning", "None is running. Start one: signerd serve")
    for daemon in running:
        down = {name: detail for name, (ok, detail) in daemon.devices.items() if not ok}
        for name, detail in down.items():
            yield Finding("daemon", "problem", f"{daemon.name} cannot use device {name}: {detail}")
        if not down:
            yield Finding("daemon", "ok", f"{daemon.name} is running")
