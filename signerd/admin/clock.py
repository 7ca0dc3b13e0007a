"""An operator's word that the time is right."""

from signerd.admin import tasks
from signerd.store.entries.clock import ClockAccepted
from signerd.store.transaction import Transaction


def accept_time(tx: Transaction, actor: str) -> None:
    fault, was = tx.state.clock_fault, tx.state.time
    if tx.wall < was:
        # A task whose time had run out would be open again.
        tasks.end_all(tx, actor, "The clock was set back.")
    tx.state.clock_fault, tx.now = None, tx.wall
    # After a step back, payments that had left a window are in it again.
    tx.totals.drop()
    tx.record(actor, ClockAccepted(message=fault, previous=was))
