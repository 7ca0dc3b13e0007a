"""A copy of the books may be out of date, so it signs nothing until an operator has confirmed it."""

from sqlalchemy import delete, update

from signerd.admin import freezes
from signerd.errors import SignerdError
from signerd.store import operators, payments
from signerd.store.freezes import RESTORED, RETIRED
from signerd.store.tables import core
from signerd.store.transaction import Transaction


def quarantine(tx: Transaction, actor: str) -> None:
    """The freeze also ends every open approval."""
    freezes.put(tx, actor, RESTORED, RESTORED.reason)
    freezes.lift(tx, actor, RETIRED)
    operators.end_all_sessions(tx)
    tx.session.execute(delete(core.daemons))
    reserved = core.payments.c.state == "reserved"
    for payment in payments.find(tx, reserved):
        tx.record_untyped(
            "payment.voided", actor, agent=payment.agent, payment=payment.id, message="The store was copied."
        )
    # Not one by one through `payments.move`, which needs a policy that can be read.
    if tx.session.execute(update(core.payments).where(reserved).values(state="voided")).rowcount:
        tx.totals.drop()


def require_unconfirmed(tx: Transaction) -> None:
    if not freezes.in_place(tx, RESTORED):
        raise SignerdError(
            "This store is not waiting for a restore to be confirmed. `signerd status` shows its freezes."
        )


def confirm(tx: Transaction, actor: str) -> None:
    require_unconfirmed(tx)
    freezes.lift(tx, actor, RESTORED)
    tx.record_untyped("store.confirmed", actor)
