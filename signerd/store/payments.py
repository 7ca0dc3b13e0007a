"""Payments: one row for each attempt, and the changes of state that budgets follow."""

from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, bindparam, insert, select, update

from policy import budgets
from policy.address import Address
from policy.origin import Origin
from signerd.store.journal import Head
from signerd.store.session import Prepared
from signerd.store.tables.core import journal, payments
from signerd.store.totals import COUNTED
from signerd.store.transaction import Transaction

PaymentState = Literal["reserved", "signed", "voided", "settled", "expired", "cancelled"]


class Payment(NamedTuple):
    id: int
    at: int
    state: PaymentState
    agent: str
    wallet: Address
    request_id: str
    nonce: str
    origin: Origin
    method: str
    path: str
    chain_id: int
    asset: Address
    payee: Address
    amount: str
    cost: int
    valid_before: int
    policy_hash: str
    allowance: bool = False
    approval: str | None = None
    route: int = 0
    purchase: int = 0
    reason: str = ""
    labels: str = "{}"
    daemon: str = ""
    outside: bool = False
    signature: str | None = None
    seller_success: bool | None = None
    transaction: str | None = None
    resolved_at: int | None = None

    def __repr__(self) -> str:
        """Leaves out the signature, which is money."""
        return f"Payment({self.id}, {self.state})"


_INSERT = Prepared(insert(payments))
_ATTEMPTS = Prepared(
    select(payments).where(payments.c.nonce == bindparam("nonce"), payments.c.state != "voided").order_by(payments.c.id)
)
_GET = Prepared(select(payments).where(payments.c.id == bindparam("key")))
_CLAIM = Prepared(update(payments).where(payments.c.id == bindparam("key")).values(seller_success=bindparam("success")))
_MOVE = update(payments).where(payments.c.id == bindparam("key"), payments.c.state == bindparam("old"))
_SET_STATE = Prepared(_MOVE.values(state=bindparam("new")))
_SIGN = Prepared(_MOVE.values(state="signed", signature=bindparam("signed"), policy_hash=bindparam("policy")))


def next_id(tx: Transaction) -> int:
    tx.state.last_payment += 1
    return tx.state.last_payment


def add(tx: Transaction, payment: Payment) -> None:
    tx.session.run(_INSERT, payment._asdict())
    _count(tx, payment, +1)


def move(tx: Transaction, payment: Payment, state: PaymentState) -> Payment | None:
    """Changes its state and the totals with it. Returns None if it is no longer in the state that the caller saw."""
    if not tx.session.run(_SET_STATE, {"key": payment.id, "old": payment.state, "new": state}):
        return None
    if sign := (state in COUNTED) - (payment.state in COUNTED):
        _count(tx, payment, sign)
    return payment._replace(state=state)


def sign(tx: Transaction, payment: Payment, signature: str) -> Payment | None:
    """Returns None if it is no longer reserved."""
    policy = tx.state.policy_hash
    if not tx.session.run(_SIGN, {"key": payment.id, "old": "reserved", "signed": signature, "policy": policy}):
        return None
    return payment._replace(state="signed", signature=signature, policy_hash=policy)


def note_claim(tx: Transaction, payment: Payment, success: bool) -> None:
    tx.session.run(_CLAIM, {"key": payment.id, "success": success})


def get(tx: Transaction, payment_id: int) -> Payment | None:
    return next((Payment(*row) for row in tx.session.rows(_GET, key=payment_id)), None)


def attempts(tx: Transaction, nonce: str) -> list[Payment]:
    """Those under one request id that were not voided, oldest first."""
    return [Payment(*row) for row in tx.session.rows(_ATTEMPTS, nonce=nonce)]


def find(
    tx: Transaction, *conditions: ColumnElement[bool], limit: int | None = None, order: Any = None
) -> list[Payment]:
    """Newest first, unless another order is given."""
    statement = select(payments).where(*conditions).order_by(*order or [payments.c.id.desc()]).limit(limit)
    return [Payment(*row) for row in tx.session.execute(statement)]


def receipt_head(tx: Transaction, payment: Payment) -> Head:
    """The journal's head just after the payment was signed."""
    tx.journal.flush()
    statement = select(journal.c.seq, journal.c.hash).where(journal.c.payment == payment.id)
    # The first entry that names a payment which was signed is the one that says so.
    row = tx.session.execute(statement.order_by(journal.c.seq).limit(1)).one()
    return Head(row.seq, row.hash)


def _count(tx: Transaction, payment: Payment, sign: int) -> None:
    if payment.outside:
        # It may count for several agents, and is rare enough to rebuild for.
        tx.totals.drop()
    else:
        tallies = budgets.tallies(tx.policy, payment.agent, payment.origin, bool(payment.allowance))
        tx.totals.count(tallies, payment.at, payment.cost, sign)
