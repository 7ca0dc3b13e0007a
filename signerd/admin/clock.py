"""An operator's word that the time is right."""

from signerd.store.transaction import Transaction


def accept_time(tx: Transaction, actor: str) -> None:
    fault, was = tx.state.clock_fault, tx.state.time
    tx.state.clock_fault, tx.now = None, tx.wall
    # After a step back, payments that had left a window are in it again.
    tx.totals.drop()
    tx.record_untyped("clock.accepted", actor, message=fault, previous=was)
