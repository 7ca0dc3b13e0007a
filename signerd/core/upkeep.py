"""What a daemon does every heartbeat: say that it lives, and clear what others left behind."""

from collections.abc import Callable

from policy.model import buyer
from signerd.core import approvals, daemons, denials, payments, tasks
from signerd.core.actors import SIGNERD
from signerd.core.daemons import Daemon
from signerd.core.gate import unfinished
from signerd.core.store.entries import DaemonStarted, DaemonStopped, DeviceDown, DeviceUp, JobDown, JobUp
from signerd.core.store.transaction import Transaction


def beat(tx: Transaction, daemon: Daemon) -> None:
    before = next((each for each in daemons.running(tx) if each.id == daemon.id), None)
    if before is None:
        tx.record(SIGNERD, DaemonStarted(daemon=daemon.name))
    daemons.announce(tx, daemon._replace(seen_at=tx.wall))
    _record_changes(tx, before or daemon._replace(devices={}, stopped_jobs={}), daemon)
    approvals.end_overdue(tx)
    tasks.end_overdue(tx)
    unfinished.remove_lapsed(tx)
    denials.journal_counts(tx)


def _record_changes(tx: Transaction, before: Daemon, now: Daemon) -> None:
    for name, (ok, detail) in now.devices.items():
        if ok != before.devices.get(name, (True,))[0]:
            tx.record(SIGNERD, (DeviceUp if ok else DeviceDown)(device=name, daemon=now.name, message=detail))
    for name, why in now.stopped_jobs.items():
        if name not in before.stopped_jobs:
            tx.record(SIGNERD, JobDown(job=name, daemon=now.name, message=why))
    for name in before.stopped_jobs:
        if name not in now.stopped_jobs:
            tx.record(SIGNERD, JobUp(job=name, daemon=now.name))


def void_orphans(tx: Transaction, daemon: str, is_signing: Callable[[str, str], bool]) -> None:
    """Gives back the reservations of dead daemons, and this one's own whose step 4 failed."""
    alive = {each.id for each in daemons.running(tx)}
    for payment in payments.reserved(tx):
        if payment.daemon == daemon:
            orphaned = not is_signing(buyer(payment.agent, payment.customer), payment.request_id)
        else:
            orphaned = payment.daemon not in alive
        if orphaned:
            payments.void(tx, payment, payments.ORPHANED)


def stop(tx: Transaction, name: str) -> None:
    denials.journal_counts(tx, older_than=0)
    daemons.leave(tx, name)
    tx.record(SIGNERD, DaemonStopped(daemon=name))
