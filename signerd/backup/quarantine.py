"""A copy of the books may be out of date, so it signs nothing until an operator has confirmed it."""

from sqlalchemy import delete, update

from signerd.errors import SignerdError
from signerd.gate import freezes
from signerd.gate.freezes import RESTORED, RETIRED
from signerd.store import operators, payments
from signerd.store.books import Books
from signerd.store.tables import core


def quarantine(books: Books, actor: str) -> None:
    """The freeze also ends every open approval."""
    freezes.put(books, actor, RESTORED, RESTORED.reason)
    freezes.lift(books, actor, RETIRED)
    operators.end_all_sessions(books)
    books.session.execute(delete(core.daemons))
    reserved = core.payments.c.state == "reserved"
    for payment in payments.find(books, reserved):
        books.record("payment.voided", actor, agent=payment.agent, payment=payment.id, message="The store was copied.")
    # Not one by one through `payments.move`, which needs a policy that can be read.
    if books.session.execute(update(core.payments).where(reserved).values(state="voided")).rowcount:
        books.totals.drop()


def require_unconfirmed(books: Books) -> None:
    if not freezes.in_place(books, RESTORED):
        raise SignerdError(
            "This store is not waiting for a restore to be confirmed. `signerd status` shows its freezes."
        )


def confirm(books: Books, actor: str) -> None:
    require_unconfirmed(books)
    freezes.lift(books, actor, RESTORED)
    books.record("store.confirmed", actor)
