"""Payments: one row for each attempt, and the changes of state that budgets follow."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, bindparam, insert, select, update

from policy import scopes
from policy.address import Address
from policy.budgets import TotalKey, Usage
from policy.money import Money
from policy.origin import Origin
from policy.scope import Spending
from signerd.errors import Unavailable
from signerd.store import tasks
from signerd.store.journal import Head
from signerd.store.session import Prepared
from signerd.store.tables.core import journal, payments
from signerd.store.totals import COUNTED
from signerd.store.transaction import Transaction, scopes_covering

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
    scopes: str = ""
    team: str | None = None
    task: str | None = None
    payee_name: str | None = None
    label_sources: str = "{}"
    requote_of: int | None = None
    charge: int | None = None
    seller_transaction: str | None = None

    @property
    def is_counted(self) -> bool:
        return self.state in COUNTED and self.charge != 0

    @property
    def spent(self) -> Money:
        """What it counts for in budgets now."""
        return (self.charge or self.cost) if self.is_counted else 0

    @property
    def scope_keys(self) -> frozenset[str]:
        return frozenset(filter(None, self.scopes.split("\n")))

    def __repr__(self) -> str:
        """Leaves out the signature, which is money."""
        return f"Payment({self.id}, {self.state})"


_INSERT = Prepared(insert(payments))
_ATTEMPTS = Prepared(
    # A range of the index, which leaves out the voided ones however many there are.
    select(payments).where(payments.c.nonce == bindparam("nonce"), payments.c.state < "voided").order_by(payments.c.id)
)
_GET = Prepared(select(payments).where(payments.c.id == bindparam("key")))
_ONE = update(payments).where(payments.c.id == bindparam("key"))
_CLAIM = Prepared(_ONE.values(seller_success=bindparam("success"), seller_transaction=bindparam("claimed")))
_SET = Prepared(_ONE.values(state=bindparam("new_state"), charge=bindparam("new_charge")))
_SIGN = Prepared(
    _ONE.where(payments.c.state == "reserved").values(
        state="signed", signature=bindparam("signed"), policy_hash=bindparam("policy")
    )
)
# The first entry that names a payment which was signed is the one that says so.
_RECEIPT = Prepared(
    select(journal.c.seq, journal.c.hash, journal.c.kind)
    .where(journal.c.payment == bindparam("key"))
    .order_by(journal.c.seq)
    .limit(1)
)


def next_id(tx: Transaction) -> int:
    tx.state.last_payment += 1
    return tx.state.last_payment


def scopes_text(keys: Collection[str]) -> str:
    return "\n".join(["", *sorted(keys), ""]) if keys else ""


def add(tx: Transaction, payment: Payment) -> Payment:
    if payment.outside and (policy := tx.counting_policy):
        payment = payment._replace(
            scopes=scopes_text(scopes_covering(policy, tx.registry, payment.agent, payment.origin))
        )
    tx.session.run(_INSERT, payment._asdict())
    _count(tx, payment, Usage(payment.spent, payment.is_counted))
    if payment.requote_of:
        _share_charge(tx, payment)
    return payment


def move(tx: Transaction, payment: Payment, state: PaymentState) -> Payment | None:
    """Changes its state and the totals with it. Returns None if it is no longer in the state that the caller saw."""
    if (stored := get(tx, payment.id)) is None or stored.state != payment.state:
        return None
    _change(tx, stored, stored._replace(state=state, charge=None))
    if stored.requote_of or stored.charge is not None:
        _share_charge(tx, stored)
    return payment._replace(state=state)


def charges(quotes: Sequence[Payment]) -> dict[int, Money | None]:
    """For a signature and its requotes, oldest first. Only one can settle, so the newest counts for the largest."""
    live = [each for each in quotes if each.state in ("reserved", "signed")]
    found: dict[int, Money | None] = {each.id: 0 if each in live else None for each in quotes}
    if live and not any(each.state == "settled" for each in quotes):
        largest = max(each.cost for each in live)
        found[live[-1].id] = None if largest == live[-1].cost else largest
    return found


def with_requotes(tx: Transaction, payment: Payment) -> list[Payment]:
    first = payment.requote_of or payment.id
    return [each for each in attempts(tx, payment.nonce) if first in (each.id, each.requote_of)]


def total_keys(tx: Transaction, payment: Payment) -> set[TotalKey]:
    """The totals that it counts in: those of the scopes that it recorded, and of those that cover it now."""
    policy, above = tx.counting_policy or tx.policy, tasks.chain(tx, payment.task)
    spending = Spending(policy, payment.agent, payment.origin, bool(payment.allowance), above, payment.scope_keys)
    return scopes.total_keys(spending)


def sign(tx: Transaction, payment: Payment, signature: str) -> Payment | None:
    """Returns None if it is no longer reserved."""
    policy = tx.state.policy_hash
    if not tx.session.run(_SIGN, {"key": payment.id, "signed": signature, "policy": policy}):
        return None
    return payment._replace(state="signed", signature=signature, policy_hash=policy)


def note_claim(tx: Transaction, payment: Payment, success: bool | None, transaction: str | None) -> None:
    tx.session.run(_CLAIM, {"key": payment.id, "success": success, "claimed": transaction})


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


def reserved(tx: Transaction) -> list[Payment]:
    return find(tx, payments.c.state == "reserved", order=[payments.c.valid_before])


def receipt_head(tx: Transaction, payment: Payment) -> Head:
    """The journal's head just after the payment was signed."""
    tx.journal.flush()
    rows = tx.session.rows(_RECEIPT, key=payment.id)
    if not rows or rows[0][2] != "payment.signed":
        raise Unavailable(f"The journal has lost payment {payment.id}. An operator can check it: signerd audit verify")
    return Head(*rows[0][:2])


def _share_charge(tx: Transaction, payment: Payment) -> None:
    quotes = with_requotes(tx, payment)
    for each, charge in zip(quotes, charges(quotes).values(), strict=True):
        if each.charge != charge:
            _change(tx, each, each._replace(charge=charge))


def _change(tx: Transaction, old: Payment, new: Payment) -> None:
    tx.session.run(_SET, {"key": old.id, "new_state": new.state, "new_charge": new.charge})
    _count(tx, old, Usage(new.spent - old.spent, new.is_counted - old.is_counted))


def _count(tx: Transaction, payment: Payment, change: Usage) -> None:
    if change == (0, 0):
        return
    if payment.outside or tx.counting_policy is None:
        # It counts for several agents, or for we know not whom. Both are rare enough to rebuild for.
        tx.totals.drop()
    else:
        tx.totals.count(total_keys(tx, payment), payment.at, change)
