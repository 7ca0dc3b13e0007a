"""A copy of the books may be out of date, so it signs nothing until an operator has confirmed it."""

from signerd.admin import freezes, tasks
from signerd.errors import SignerdError
from signerd.gate import steps
from signerd.store import daemons, operators, payments, safeguards
from signerd.store.entries.copies import StoreConfirmed
from signerd.store.freezes import RESTORED, RETIRED, in_place
from signerd.store.transaction import Transaction


def quarantine(tx: Transaction, actor: str) -> None:
    """The freeze also ends every open approval."""
    freezes.put(tx, actor, RESTORED, RESTORED.reason)
    freezes.lift(tx, actor, RETIRED)
    operators.end_all_sessions(tx)
    daemons.forget_all(tx)
    safeguards.forget_all(tx)
    for payment in payments.reserved(tx):
        steps.void(tx, payment, "The store was copied.", actor)
    # What they spent after the copy was made is forgotten, so their budgets cannot be trusted.
    tasks.end_all(tx, actor, "The store was copied.")


def require_unconfirmed(tx: Transaction) -> None:
    if not in_place(tx, RESTORED):
        raise SignerdError(
            "This store is not waiting for a restore to be confirmed. `signerd status` shows its freezes."
        )


def confirm(tx: Transaction, actor: str) -> None:
    require_unconfirmed(tx)
    freezes.lift(tx, actor, RESTORED)
    tx.record(actor, StoreConfirmed())
