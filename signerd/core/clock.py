"""An operator's word that the time is right."""

from collections.abc import Sequence
from typing import NamedTuple

from policy.freezes import Freeze
from signerd.core import tasks
from signerd.core.gate import steps
from signerd.core.store import denials, freezes, payments, redating
from signerd.core.store.clock import NO_BOOTS, ClockWatch
from signerd.core.store.entries.clock import ClockAccepted
from signerd.core.store.payments import Payment
from signerd.core.store.transaction import Transaction

_SET_BACK = "The clock was set back."


class Accepted(NamedTuple):
    at: int
    redated: int  # how many payments got another time


def accept_time(tx: Transaction, actor: str, watch: ClockWatch | None = None) -> Accepted:
    """`watch` is this host's. Every other host takes the time as it next finds it."""
    fault, was = tx.state.clock_fault, tx.state.time
    tx.state.clock_fault, tx.now = None, tx.wall
    tx.state.boots = watch.noted(tx.wall, NO_BOOTS) if watch else NO_BOOTS
    if tx.now < was:
        # A task whose time had run out would be open again.
        tasks.end_all(tx, actor, _SET_BACK)
        # Its signature would last as long as the clock was ahead.
        for payment in payments.reserved(tx):
            steps.void(tx, payment, _SET_BACK, actor)
        denials.journal_counts(tx, older_than=0)
    redated = redating.redate(tx, actor, was)
    if tx.now < was or redated:
        # Payments that had left a window are in it again. An open task's total has all its payments at any time.
        tx.totals.drop(keep=lambda key: bool(key.window.since))
    tx.record(actor, ClockAccepted(message=fault, previous=was))
    return Accepted(tx.now, redated)


def live_signatures(tx: Transaction) -> Sequence[Payment]:
    """The longest-lived last. One that was made while the clock was ahead lasts that much longer."""
    return freezes.spendable(tx, [Freeze("all", "")])
