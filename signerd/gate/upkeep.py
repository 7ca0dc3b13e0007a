"""What a daemon does every heartbeat: say that it lives, and clear what others left behind."""

from collections.abc import Callable

from signerd.gate import approvals, steps
from signerd.store import daemons, payments
from signerd.store.books import Books
from signerd.store.daemons import Daemon
from signerd.store.tables import core


def beat(books: Books, daemon: Daemon) -> None:
    before = next((d.devices for d in daemons.running(books) if d.id == daemon.id), None)
    if before is None:
        books.record("daemon.started", "signerd", daemon=daemon.name)
    daemons.announce(books, daemon._replace(seen_at=books.wall))
    for name, (ok, detail) in daemon.devices.items():
        if ok != (before or {}).get(name, (True,))[0]:
            books.record(
                "device.up" if ok else "device.down", "signerd", device=name, daemon=daemon.name, message=detail
            )
    approvals.end_overdue(books)


def void_orphans(books: Books, daemon: str, is_signing: Callable[[str, str], bool]) -> None:
    """Gives back the reservations of dead daemons, and this one's own whose step 4 failed."""
    alive = {each.id for each in daemons.running(books)}
    for payment in payments.find(books, core.payments.c.state == "reserved", order=[core.payments.c.valid_before]):
        if payment.daemon == daemon:
            orphaned = not is_signing(payment.agent, payment.request_id)
        else:
            orphaned = payment.daemon not in alive
        if orphaned:
            steps.void(books, payment, steps.ORPHANED)


def stop(books: Books, name: str) -> None:
    daemons.leave(books, name)
    books.record("daemon.stopped", "signerd", daemon=name)
