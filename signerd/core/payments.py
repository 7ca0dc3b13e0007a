"""Payments: one row for each attempt to sign for a purchase, and the changes of state that budgets follow.

A purchase's signatures share a nonce, so one at most can be spent. `restated` says what follows from that.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Text, bindparam, case, false, insert, select, true, update

from policy import scopes
from policy.address import Address
from policy.budgets import Counted, ScopeKey, TotalKey
from policy.money import Money
from policy.order import EXACT, UPTO, Authorization
from policy.origin import Origin
from policy.scope import Spending
from signerd.core import covers, customers, purchases, tasks
from signerd.core.actors import SIGNERD, Actor
from signerd.core.covers import Cover
from signerd.core.holdings import Place
from signerd.core.store.entries import PaymentRepeated, PaymentVoided
from signerd.core.store.journal import Head
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.tables.core import has_nonce, journal, payments
from signerd.core.store.totals import scopes_in, scopes_text
from signerd.core.store.transaction import Transaction, scopes_covering
from signerd.errors import Unavailable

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
    request: int = 0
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
    seller_transaction: str | None = None
    purchase: int = 0
    retired: bool = False  # voided, or a renewal stands for it
    counts: bool = False  # in budgets
    overlapping: bool = False  # another of its purchase's counts too, and each total takes the larger
    purchase_spent: Money | None = None  # on one payment of each purchase that has spent anything
    scheme: str = EXACT
    refunded: Money = 0  # its purchase's refunds, up to its own cost
    assigned: bool = False  # an operator said whose outside spending it is. With its wallet for an agent, nobody's
    customer: str | None = None
    trace_id: str | None = None
    # These six are for a metered payment, whose `amount` and `cost` are its ceiling.
    facilitator: Address | None = None
    permit_nonce: str | None = None
    permit_signature: str | None = None
    seller_amount: str | None = None
    proved_amount: str | None = None
    proved_cost: Money | None = None

    @property
    def net_cost(self) -> Money:
        """What it counts for, if it counts."""
        return max((self.cost if self.proved_cost is None else self.proved_cost) - self.refunded, 0)

    @property
    def is_metered(self) -> bool:
        return self.scheme == UPTO and not self.outside

    @property
    def is_waived(self) -> bool:
        """It then holds up no other metered payment. It can still be collected, and counts as before."""
        return self.is_metered and covers.is_waived(self.seller_success, self.seller_transaction, self.seller_amount)

    @property
    def seller_cost(self) -> Money | None:
        """The seller's claim, at the rate of the ceiling."""
        return (
            None if self.seller_amount is None else -(-int(self.seller_amount) * self.cost // (int(self.amount) or 1))
        )

    @property
    def is_nobodys(self) -> bool:
        return bool(self.assigned) and self.agent == self.wallet

    @property
    def place(self) -> Place:
        return Place(self.chain_id, self.asset, self.wallet)

    @property
    def spent(self) -> Money:
        """Over any list of payments, this adds up to what their purchases have spent."""
        return self.purchase_spent or 0

    @property
    def authorization(self) -> Authorization:
        metered = self.facilitator, None if self.permit_nonce is None else int(self.permit_nonce)
        return Authorization(self.wallet, self.payee, int(self.amount), 0, self.valid_before, self.nonce, *metered)

    @property
    def scope_keys(self) -> frozenset[ScopeKey]:
        return scopes_in(self.scopes)

    def __repr__(self) -> str:
        """Leaves out the signature, which is money."""
        return f"Payment({self.id}, {self.state})"


# A payment's request id, wallet, scheme, nonce and trace id are its purchase's.
WHOLE = select(*((payments.c if name in payments.c else core.purchases.c)[name] for name in Payment._fields)).join_from(
    payments, core.purchases, payments.c.purchase == core.purchases.c.id
)

_INSERT = Prepared(insert(payments))
_OF_PURCHASE = WHOLE.where(payments.c.purchase == bindparam("purchase")).order_by(payments.c.id)
_ATTEMPTS = Prepared(_OF_PURCHASE.where(payments.c.retired == false()))
_RENEWED = payments.c.retired == true(), payments.c.state == "signed", payments.c.id != bindparam("but")
_FIRST_RENEWED = Prepared(_OF_PURCHASE.where(*_RENEWED).limit(1))
_SIGNATURES = Prepared(
    WHOLE.where(has_nonce(bindparam("nonce", type_=Text)), payments.c.state != "voided").order_by(payments.c.id)
)
_GET = Prepared(WHOLE.where(payments.c.id == bindparam("key")))
_ONE = update(payments).where(payments.c.id == bindparam("key"))
_CLAIM = Prepared(
    _ONE.values(
        seller_success=bindparam("success"), seller_transaction=bindparam("claimed"), seller_amount=bindparam("charged")
    )
)
_PROVE = Prepared(_ONE.values(proved_amount=bindparam("units"), proved_cost=bindparam("money")))
_CHANGING = ("state", "retired", "counts", "overlapping", "purchase_spent")
_SET = Prepared(_ONE.values({name: bindparam(f"new_{name}") for name in _CHANGING}))
_SIGN = Prepared(
    _ONE.where(payments.c.state == "reserved").values(
        state="signed",
        daemon="",
        signature=bindparam("signed"),
        permit_signature=bindparam("permit"),
        policy_hash=bindparam("policy"),
        purchase_spent=bindparam("all"),
    )
)
# The first entry that names a payment which was signed is the one that says so.
_RECEIPT = Prepared(
    select(journal.c.seq, journal.c.hash, journal.c.kind)
    .where(journal.c.payment == bindparam("key"))
    .order_by(journal.c.seq)
    .limit(1)
)
_SET_EVIDENCE = Prepared(_ONE.values(transaction=bindparam("evidence"), resolved_at=bindparam("when")))

ORPHANED = "The daemon that reserved it did not finish."


def next_id(tx: Transaction) -> int:
    tx.state.last_payment += 1
    return tx.state.last_payment


def restated(of_purchase: Sequence[Payment]) -> list[Payment]:
    """One purchase's payments, oldest first, each with what it now counts for.

    In budgets, the one that settled counts, or else each that may still be spent and has not been renewed.
    The purchase has spent what settled, or else its largest signature that is not proved unspent. That figure stands
    on the earliest of them, and so belongs to its month. Refunds come off both, and what is nobody's is in neither.
    """
    settled = [each for each in of_purchase if each.state == "settled" and not each.is_nobodys]
    counting = settled or [each for each in of_purchase if each.state in ("reserved", "signed") and not each.retired]
    spending = settled or [each for each in of_purchase if each.state == "signed"]
    counted, spent = {each.id for each in counting}, max((each.net_cost for each in spending), default=None)
    return [
        each._replace(
            counts=each.id in counted,
            overlapping=each.id in counted and len(counted) > 1,
            purchase_spent=spent if spending and each is spending[0] else None,
        )
        for each in of_purchase
    ]


def adds(earlier: Sequence[Payment], cost: Money) -> Money:
    """How much more a purchase with these attempts has spent once it is signed for `cost`."""
    if any(each.state == "settled" for each in earlier):
        return 0
    return max(cost - max((each.cost for each in earlier if each.state == "signed"), default=0), 0)


def promised(attempts: Sequence[Payment], cover: Cover) -> int:
    """The most that a purchase's seller may collect after that reading's block, in base units."""
    if any(each.state == "settled" for each in attempts):
        return 0
    live = (each for each in attempts if each.state in ("reserved", "signed") and each.valid_before > cover.block_time)
    return max((int(each.amount) for each in live), default=0)


def renews(new: Payment, old: Payment) -> bool:
    """Whether every total that holds `old` holds `new` for as much, and for as long as `old` could be spent."""
    alike = (old.amount, old.scopes, bool(old.allowance)) == (new.amount, new.scopes, bool(new.allowance))
    return alike and old.id != new.id and old.at <= new.at and old.valid_before <= new.valid_before


def add(tx: Transaction, payment: Payment, earlier: Sequence[Payment] = ()) -> Payment:
    """Counts it. `earlier` are its purchase's attempts."""
    if not payment.outside and (cover := covers.get(tx, payment.place)):
        covers.promise(tx, cover, promised([*earlier, payment], cover) - promised(earlier, cover))
    if earlier:
        tx.session.run(_INSERT, payment._asdict())
        return _change(tx, payment, lambda each: each)
    payment = payment._replace(counts=True, purchase_spent=payment.cost if payment.outside else None)
    tx.session.run(_INSERT, payment._asdict())
    _count(tx, [], [payment])
    return payment


def add_outside(tx: Transaction, payment: Payment) -> Payment:
    """Spending that signerd did not sign is a purchase of its own."""
    purchase = purchases.add(tx, payment.agent, payment.request_id, payment.wallet, payment.scheme, payment.nonce)
    return add(tx, payment._replace(purchase=purchase.id, scopes=_scopes_now(tx, payment.agent, payment)))


def _scopes_now(tx: Transaction, agent: str, payment: Payment) -> str:
    policy = tx.counting_policy
    return scopes_text(scopes_covering(policy, tx.registry, agent, payment.origin, payment.at) if policy else ())


def sign(
    tx: Transaction, payment: Payment, signature: str, is_first: bool, permit: str | None = None
) -> Payment | None:
    """Returns None if it is no longer reserved."""
    policy, spent = tx.state.policy_hash, payment.cost if is_first else None
    if not tx.session.run(
        _SIGN, {"key": payment.id, "signed": signature, "permit": permit, "policy": policy, "all": spent}
    ):
        return None
    signed = payment._replace(
        state="signed",
        daemon="",
        signature=signature,
        permit_signature=permit,
        policy_hash=policy,
        purchase_spent=spent,
    )
    return signed if is_first else _change(tx, signed, lambda old: renewed(old, signed))


def move(tx: Transaction, payment: Payment, state: PaymentState) -> Payment | None:
    """Changes its state and the totals with it. Returns None if it is no longer in the state that the caller saw."""
    if (stored := get(tx, payment.id)) is None or stored.state != payment.state:
        return None
    return _change(tx, stored, lambda each: moved(each, state) if each.id == payment.id else each)


def prove(tx: Transaction, payment: Payment, amount: int, cost: Money) -> None:
    """For a metered payment that has settled: the rest of its ceiling comes back."""
    _change(tx, payment, lambda each: each._replace(proved_cost=cost) if each.id == payment.id else each)
    tx.session.run(_PROVE, {"key": payment.id, "units": str(amount), "money": cost})


def refund(tx: Transaction, payment: Payment, total: Money) -> Payment:
    """Given all that its purchase has got back."""
    changed = _change(tx, payment, lambda each: refunded(each, total))
    each_one = case((payments.c.cost < total, payments.c.cost), else_=total)
    tx.session.execute(update(payments).where(payments.c.purchase == payment.purchase).values(refunded=each_one))
    return changed


def refunded(payment: Payment, total: Money) -> Payment:
    return payment._replace(refunded=min(total, payment.cost))


def assign(tx: Transaction, payment: Payment, agent: str, **whose: Any) -> Payment:
    """For outside spending. `whose` are the other columns that follow from its agent."""
    values = {"agent": agent, "assigned": True, "scopes": _scopes_now(tx, agent, payment), **whose}
    changed = _change(tx, payment, lambda each: each._replace(**values))
    tx.session.execute(update(payments).where(payments.c.id == payment.id).values(values))
    return changed


def moved(payment: Payment, state: PaymentState) -> Payment:
    return payment._replace(state=state, retired=state == "voided" or (payment.retired and state != "settled"))


def renewed(old: Payment, new: Payment) -> Payment:
    """`old` as it stands once `new` is signed."""
    return old._replace(retired=True) if old.state in ("signed", "expired") and renews(new, old) else old


def counted(tx: Transaction, of_purchase: Iterable[Payment]) -> list[Counted]:
    return [Counted(each.at, each.net_cost, total_keys(tx, each)) for each in of_purchase if each.counts]


def total_keys(tx: Transaction, payment: Payment) -> set[TotalKey]:
    """The totals that it counts in: those of the scopes that it recorded, and of those that cover it now."""
    policy, above = tx.counting_policy or tx.unchecked_policy, tasks.chain(tx, payment.task)
    customer = customers.named(tx, payment.agent, payment.customer)
    terms = payment.origin, bool(payment.allowance), above, payment.scope_keys, customer
    agents = tx.registry.answerable(payment.agent, payment.at) if payment.outside else [payment.agent]
    return {key for agent in agents for key in scopes.total_keys(Spending(policy, agent, *terms))}


def note_claim(
    tx: Transaction, payment: Payment, success: bool | None, transaction: str | None, amount: str | None = None
) -> None:
    tx.session.run(_CLAIM, {"key": payment.id, "success": success, "claimed": transaction, "charged": amount})
    if success:
        purchases.note_accepted(tx, payment.purchase)


def get(tx: Transaction, payment_id: int) -> Payment | None:
    return next((Payment(*row) for row in tx.session.rows(_GET, key=payment_id)), None)


def attempts(tx: Transaction, purchase: int) -> list[Payment]:
    """Those that are not retired, oldest first. They are few, however often it was renewed."""
    return [Payment(*row) for row in tx.session.rows(_ATTEMPTS, purchase=purchase)]


def signatures(tx: Transaction, nonce: str) -> list[Payment]:
    """All under that nonce that were not voided, oldest first."""
    return [Payment(*row) for row in tx.session.rows(_SIGNATURES, nonce=nonce)]


def find(
    tx: Transaction, *conditions: ColumnElement[bool], limit: int | None = None, order: Any = None
) -> list[Payment]:
    """Newest first, unless another order is given."""
    statement = WHOLE.where(*conditions).order_by(*order or [payments.c.id.desc()]).limit(limit)
    return [Payment(*row) for row in tx.session.execute(statement)]


def is_from(place: Place) -> ColumnElement[bool]:
    """A condition for `find`."""
    in_token = (payments.c.chain_id == place.chain_id) & (payments.c.asset == place.asset)
    return in_token & (core.purchases.c.wallet == place.wallet)


def has_paid(tx: Transaction, agent: str, customer: str, route: int) -> bool:
    """With a signature that has settled, or that its seller is not known to have refused."""
    column = payments.c
    stands = (column.state + "" == "settled") | (column.signature.is_not(None) & column.seller_success.is_not(false()))
    # Adding 0 keeps a planner from the route's index, which has every customer's.
    own = select(column.id).where(column.customer == customer, column.agent == agent, column.route + 0 == route)
    return tx.session.execute(own.where(column.counts, stands).limit(1)).first() is not None


def reserved(tx: Transaction) -> list[Payment]:
    return find(tx, payments.c.state == "reserved", order=[payments.c.valid_before])


def receipt_head(tx: Transaction, payment: Payment) -> Head:
    """The journal's head just after the payment was signed."""
    tx.journal.flush()
    rows = tx.session.rows(_RECEIPT, key=payment.id)
    if not rows or rows[0][2] != "payment.signed":
        raise Unavailable(f"The journal has lost payment {payment.id}. An operator can check it: signerd audit verify")
    return Head(*rows[0][:2])


def lately_repeated_for(tx: Transaction, payment: Payment) -> set[str]:
    """The tasks that were given its signature again, by its last hundred entries."""
    journal = core.journal.c
    latest = select(journal.kind, journal.entry).where(journal.payment == payment.id).order_by(journal.seq.desc())
    rows = tx.session.execute(latest.limit(100))
    return {json.loads(text).get("task") for kind, text in rows if kind == PaymentRepeated.KIND}


def set_evidence(tx: Transaction, payment: Payment, transaction: str | None, at: int) -> None:
    tx.session.run(_SET_EVIDENCE, {"key": payment.id, "evidence": transaction, "when": at})


def void(tx: Transaction, payment: Payment, why: str, actor: Actor = SIGNERD) -> None:
    """Gives back a reservation. Always safe: step 4 signs only a row that is still reserved."""
    if move(tx, payment, "voided"):
        tx.record(actor, PaymentVoided(agent=payment.agent, payment=payment.id, message=why))
        # A renewal is left to the next reading, since the last one may have found its nonce used.
        if (cover := covers.get(tx, payment.place)) and not attempts(tx, payment.purchase):
            covers.promise(tx, cover, -promised([payment], cover))
        if payment.is_metered and not attempts(tx, payment.purchase):
            covers.set_ceiling(tx, payment.place, payment.nonce, None)


def _change(tx: Transaction, payment: Payment, edit: Callable[[Payment], Payment]) -> Payment:
    """Edits the payments of its purchase, and brings them and the totals into line. Returns it as it then stands."""
    # Of those that were renewed, only the first that is still signed can matter: the purchase's `spent` may be on it.
    renewed = (Payment(*row) for row in tx.session.rows(_FIRST_RENEWED, purchase=payment.purchase, but=payment.id))
    before = sorted({each.id: each for each in (payment, *renewed, *attempts(tx, payment.purchase))}.values())
    after = restated([edit(each) for each in before])
    for old, new in zip(before, after, strict=True):
        if old != new:
            tx.session.run(_SET, {"key": new.id, **{f"new_{name}": getattr(new, name) for name in _CHANGING}})
    _count(tx, before, after)
    return next(each for each in after if each.id == payment.id)


def _count(tx: Transaction, before: Sequence[Payment], after: Sequence[Payment]) -> None:
    was, now = ([_terms_of_counting(each) for each in rows if each.counts] for rows in (before, after))
    if was == now:
        return
    if tx.counting_policy is None:
        tx.totals.drop()  # there is no telling which of them hold it
    else:
        tx.totals.change(counted(tx, before), counted(tx, after))


def _terms_of_counting(payment: Payment) -> tuple[object, ...]:
    """All that a correction can change about where it counts, and for how much."""
    return payment.id, payment.net_cost, payment.agent, payment.customer, payment.scopes
