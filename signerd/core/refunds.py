"""Money that a seller sent back. An operator ties it to a purchase, which has then spent that much less."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, insert, select

from policy.address import Address
from policy.assets import network_name
from policy.money import UNIT, Money, format_money
from policy.window import MINUTE
from signerd.core import holdings, payments
from signerd.core.actors import Actor, Right
from signerd.core.archives import checkpoint
from signerd.core.holdings import Movement, Place
from signerd.core.payments import Payment
from signerd.core.store.entries import PaymentRefunded
from signerd.core.store.tables import core
from signerd.core.store.tables.core import refunds
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError
from signerd.text.values import iso

_SKEW = 10 * MINUTE  # between this host's clock and the chain's


class Refund(NamedTuple):
    purchase: int
    transaction: str
    chain_id: int
    asset: Address
    wallet: Address
    payment: int
    cost: Money

    @property
    def place(self) -> Place:
        return Place(self.chain_id, self.asset, self.wallet)


class Refunded(NamedTuple):
    payment: Payment  # the one that has its purchase's figure, as it now stands
    cost: Money
    new: bool
    senders: frozenset[Address] | None = None  # of the deposit, if it was checked against the chain


def find(tx: Transaction, *conditions: ColumnElement[bool]) -> list[Refund]:
    return [Refund(*row) for row in tx.session.execute(select(refunds).where(*conditions))]


def apply(
    tx: Transaction, actor: Actor, payment_id: int, transaction: str, cost: Money | None, nodes: Collection[int]
) -> Refunded:
    """With no `cost`, as much as it can. On a network that is among `nodes`, the books must have the deposit."""
    actor.require(Right.ADMINISTER)
    payment, own = _spending(tx, payment_id)
    earlier = find(tx, refunds.c.purchase == payment.purchase)
    if same := next((each for each in earlier if each.transaction == transaction), None):
        if cost not in (None, same.cost):
            raise SignerdError(f"That transaction has already refunded {format_money(same.cost)} of this purchase.")
        return Refunded(payment, same.cost, new=False)
    _require_ended(tx, payment, own)
    limits = {"this purchase has spent": payment.spent}
    if deposits := _deposits(tx, payment, transaction, payment.chain_id in nodes):
        limits["is left of that transfer"] = _left_of(tx, payment.place, deposits)
    cost = min(limits.values()) if cost is None else cost
    for what, most in limits.items():
        if cost > most or not most:
            raise SignerdError(f"A refund cannot exceed what {what}, which is {format_money(most)}.")
    if not cost:
        raise SignerdError("A refund must be more than zero.")
    tx.session.execute(
        insert(refunds), Refund(payment.purchase, transaction, *payment.place, payment.id, cost)._asdict()
    )
    total = cost + sum(each.cost for each in earlier)
    entry = PaymentRefunded(
        agent=payment.agent,
        payment=payment.id,
        purchase=payment.purchase,
        transaction=transaction,
        cost=cost,
        refunded=total,
        checked=bool(deposits),
    )
    tx.record(actor, entry)
    senders = frozenset(each.sender for each in deposits if each.sender) if deposits else None
    return Refunded(payments.refund(tx, payment, total), cost, True, senders)


def _spending(tx: Transaction, payment_id: int) -> tuple[Payment, list[Payment]]:
    """Given any payment of a purchase, the one that has its figure, and all of them."""
    if (named := payments.get(tx, payment_id)) is None:
        if payment_id <= checkpoint.newest(tx).last_payment:
            raise NotFound(f"Payment {payment_id} is archived, and can no longer be refunded.")
        raise NotFound(f"There is no payment {payment_id}. To list them: signerd payments")
    own = payments.find(tx, core.payments.c.purchase == named.purchase)
    if (payment := next((each for each in own if each.purchase_spent is not None), None)) is None:
        raise SignerdError(f"Payment {named.id} is {named.state} and counts as nothing spent, so it has no refund.")
    return payment, own


def _require_ended(tx: Transaction, payment: Payment, own: list[Payment]) -> None:
    """Or the budget would come back while the seller could still collect."""
    until = max((each.valid_before * 1000 for each in own if each.state in ("reserved", "signed")), default=0)
    is_being_signed = any(each.state == "reserved" for each in own)
    if payment.state != "settled" and (until > tx.now or is_being_signed):
        raise SignerdError(
            f"Payment {payment.id} is not known to have settled, and can be spent until {iso(until)}. "
            "Run this again once it has settled or run out."
        )


def _deposits(tx: Transaction, payment: Payment, transaction: str, has_node: bool) -> list[Movement]:
    if not (found := holdings.deposits_in(tx, payment.place, transaction)):
        if has_node:
            raise NotFound(
                f"The books have no deposit of this payment's token to {payment.wallet} on "
                f"{network_name(payment.chain_id)} in that transaction. If it is recent, wait until its block is "
                "final, and run: signerd reconcile"
            )
        return []
    if not (found := [each for each in found if each.sender not in tx.registry.wallets]):
        raise SignerdError("That transfer came from one of signerd's own wallets, so it is not a refund.")
    paid = holdings.use_of(tx, payment.place, payment.nonce, payment.scheme)
    if found[0].block < paid.block if paid else found[0].at < payment.at - _SKEW:
        raise SignerdError(f"That transfer came before payment {payment.id}, so it is not its refund.")
    return found


def _left_of(tx: Transaction, place: Place, deposits: list[Movement]) -> Money:
    decimals = next(each.decimals for each in holdings.every(tx, place.chain_id) if each.place == place)
    given = find(tx, place.rows_of(refunds), refunds.c.transaction == deposits[0].transaction)
    return max(sum(int(each.amount) for each in deposits) * UNIT // 10**decimals - sum(e.cost for e in given), 0)
