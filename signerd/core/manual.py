"""Payments that an operator made without signerd and enters by hand."""

import hashlib
import json
from dataclasses import replace
from typing import NamedTuple

from policy.address import Address
from policy.assets import Asset
from policy.money import UNIT, Money
from policy.origin import Origin
from policy.window import DAY
from signerd.chain.events import Event
from signerd.core.accounts import account
from signerd.core.outside import blank_payment, journal_entry
from signerd.core.store import outside, payments
from signerd.core.store.entries.chain import SpendingExplained
from signerd.core.store.holdings import Place
from signerd.core.store.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError

MATCH_WITHIN = 7 * DAY  # between a record that names no transaction and its transfer


class ManualPayment(NamedTuple):
    id: str
    agent: str
    cost: Money
    asset: Asset
    payee: Address | None
    origin: Origin | None
    transaction: str | None
    at: int | None
    reason: str
    labels: dict[str, str]


def record(tx: Transaction, actor: str, given: ManualPayment) -> tuple[Payment, bool]:
    """Counts it whatever the budgets say. Returns its row, and False if that was counted already."""
    place = Place(given.asset.chain_id, given.asset.address, account(tx, given.agent).wallet.address)
    terms = json.dumps([given.agent, given.cost, *place, given.payee, given.origin, given.transaction])
    if earlier := outside.get_record(tx, given.id):
        if earlier.terms != terms or not (payment := payments.get(tx, earlier.payment)):
            raise SignerdError(
                f"The id {given.id!a} is payment {earlier.payment}, which has other terms. Choose another --id."
            )
        return payment, False
    amount, remainder = divmod(given.cost * 10**given.asset.decimals, UNIT)
    if remainder:
        raise SignerdError(f"{given.asset.symbol} has {given.asset.decimals} decimals. Round the amount to that.")
    if given.at is not None and given.at > tx.now:
        raise SignerdError("--at is in the future. Leave it out to count the payment from now.")
    at = tx.now if given.at is None else given.at
    if counted := _already_counted(tx, place, given, amount, at):
        tx.record(actor, SpendingExplained(agent=given.agent, payment=counted.id, request_id=given.id))
    payment = counted or _add(tx, actor, place, given, amount, at)
    outside.add_record(tx, outside.Record(given.id, payment.id, terms))
    return payment, counted is None


def record_for(tx: Transaction, event: Event) -> Payment | None:
    """A record that names neither the transaction nor the payee explains nothing: a thief could match its amount."""
    alike = [each for each in outside.awaited(tx, event.place) if each.amount == str(event.amount)]
    named = [each for each in alike if each.transaction == event.transaction and each.payee in ("", event.other)]
    near = [
        each
        for each in alike
        if not each.transaction and each.payee == event.other and abs(each.at - event.time * 1000) <= MATCH_WITHIN
    ]
    return next(iter(named + near), None)


def _already_counted(tx: Transaction, place: Place, given: ManualPayment, amount: int, at: int) -> Payment | None:
    alike = outside.unexplained_of(tx, place, amount, given.payee)
    if given.transaction:
        return next((each for each in alike if each.transaction == given.transaction), None)
    return next((each for each in alike if given.payee and abs(each.at - at) <= MATCH_WITHIN), None)


def _add(tx: Transaction, actor: str, place: Place, given: ManualPayment, amount: int, at: int) -> Payment:
    blank, pinned = blank_payment(tx, place, given.agent, at), tx.policy.pins.get(given.origin or Origin(""))
    payment = blank._replace(
        request_id=given.id,
        nonce="0x" + hashlib.sha256(f"record {given.id}".encode()).hexdigest(),
        origin=given.origin or Origin(""),
        payee=given.payee or Address(""),
        amount=str(amount),
        cost=given.cost,
        reason=given.reason,
        labels=json.dumps(given.labels | json.loads(blank.labels)),
        payee_name=pinned.name if pinned else None,
        transaction=given.transaction,
    )
    payment = payments.add_outside(tx, payment)
    entry = journal_entry(payment)
    tx.record(
        actor,
        replace(entry, by_hand=True, request_id=given.id, reason=given.reason or None),
    )
    return payment
