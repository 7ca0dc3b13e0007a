"""Spending that signerd did not authorize: counting it, entering it by hand, and raising the alarm."""

import hashlib
import json
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, insert, select, update

from policy.address import Address
from policy.assets import Asset, network_id, network_name
from policy.freezes import Freeze
from policy.money import MAX_MONEY, UNIT, Money
from policy.origin import Origin
from policy.window import DAY
from signerd.admin import freezes
from signerd.admin.accounts import account
from signerd.chain.token import Event
from signerd.errors import SignerdError
from signerd.store import payments
from signerd.store.holdings import Holding, Place
from signerd.store.payments import Payment
from signerd.store.tables import core
from signerd.store.tables.chain import alarms, records
from signerd.store.transaction import Transaction
from signerd.text.values import iso

ACTOR = "signerd"
MATCH_WITHIN = 7 * DAY  # between a record that names no transaction and its transfer

_PAYMENTS = core.payments.c


class Entry(NamedTuple):
    """A payment as an operator describes it."""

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


def count(tx: Transaction, holding: Holding, event: Event) -> Payment:
    """Books a final transfer against all the wallet's agents, at the time of its block."""
    origins = _origins(tx, event.other)
    payment = _row(tx, event.place, event.place.wallet, event.time * 1000)._replace(
        request_id=f"{event.transaction}:{event.position}",
        # With the nonce on record, a request that a restore forgot cannot be signed and counted again.
        nonce=event.nonce or "",
        # So that it also counts against the budgets for that payee and its category.
        origin=origins[0] if len(origins) == 1 else Origin(""),
        payee=event.other,
        amount=str(event.amount),
        cost=min(-(-event.amount * UNIT // 10**holding.decimals), MAX_MONEY),
        reason=describe(tx, holding, event),
        transaction=event.transaction,
        resolved_at=event.time * 1000,
    )
    details = {"origin": payment.origin or None, "restored_at": _forgotten(tx, event)}
    _add(tx, ACTOR, payment, nonce=event.nonce, message=payment.reason, **details)
    return payment


def describe(tx: Transaction, holding: Holding, event: Event) -> str:
    words = (
        f"{tokens(event.amount, holding.decimals)} {holding.symbol} went from {holding.wallet} to {event.other} on "
        f"{network_name(holding.chain_id)} in transaction {event.transaction}, which signerd has no record of signing."
    )
    if restored := _forgotten(tx, event):
        words += f" It may be this signer's own payment, forgotten in the restore of {iso(restored)}."
    return words


def alarm(tx: Transaction, place: Place, evidence: str, message: str, freeze: bool) -> bool:
    """Freezes the wallet's agents. Returns False, having done nothing, if this evidence was seen before."""
    key = " ".join([str(place.chain_id), place.wallet, evidence])
    if tx.session.execute(select(alarms).where(alarms.c.evidence == key)).first():
        return False
    tx.session.execute(insert(alarms).values(evidence=key))
    for each in tx.registry.accounts.values():
        if freeze and each.wallet.address == place.wallet and each.removed_at is None:
            freezes.put(tx, ACTOR, Freeze("agent", each.name), message)
    return True


def suspect(tx: Transaction, place: Place, evidence: str, message: str, freeze: bool) -> bool:
    """The alarm for what is not booked, or not yet."""
    if raised := alarm(tx, place, evidence, message, freeze):
        where = {"wallet": place.wallet, "network": network_id(place.chain_id), "asset": place.asset}
        tx.record_untyped("spending.suspected", ACTOR, **where, message=message)
    return raised


def record(tx: Transaction, actor: str, entry: Entry) -> tuple[Payment, bool]:
    """Counts it whatever the budgets say. Returns its row, and False if that was counted already."""
    place = Place(entry.asset.chain_id, entry.asset.address, account(tx, entry.agent).wallet.address)
    terms = json.dumps([entry.agent, entry.cost, *place, entry.payee, entry.origin, entry.transaction])
    if earlier := tx.session.execute(select(records).where(records.c.id == entry.id)).first():
        if earlier.terms != terms:
            raise SignerdError(
                f"The id {entry.id!a} is payment {earlier.payment}, which has other terms. Choose another --id."
            )
        return payments.find(tx, _PAYMENTS.id == earlier.payment)[0], False
    amount, remainder = divmod(entry.cost * 10**entry.asset.decimals, UNIT)
    if remainder:
        raise SignerdError(f"{entry.asset.symbol} has {entry.asset.decimals} decimals. Round the amount to that.")
    if entry.at is not None and entry.at > tx.now:
        raise SignerdError(f"{iso(entry.at)} is in the future. Leave out --at to count the payment from now.")
    at = tx.now if entry.at is None else entry.at
    payment = _already_counted(tx, place, entry, amount, at)
    if new := payment is None:
        payment = _row(tx, place, entry.agent, at)._replace(
            request_id=entry.id,
            nonce="0x" + hashlib.sha256(f"record {entry.id}".encode()).hexdigest(),
            origin=entry.origin or Origin(""),
            payee=entry.payee or Address(""),
            amount=str(amount),
            cost=entry.cost,
            reason=entry.reason,
            labels=json.dumps(entry.labels),
            transaction=entry.transaction,
        )
        details = {"origin": entry.origin, "reason": entry.reason or None, "labels": entry.labels or None}
        _add(tx, actor, payment, request_id=entry.id, by_hand=True, **details)
    else:
        assert payment
        tx.record_untyped("spending.explained", actor, agent=entry.agent, payment=payment.id, request_id=entry.id)
    tx.session.execute(insert(records).values(id=entry.id, payment=payment.id, terms=terms))
    return payment, new


def awaited(tx: Transaction, place: Place, *conditions: ColumnElement[bool]) -> list[Payment]:
    """What was entered by hand and has not been seen on the chain, oldest first."""
    entered = _PAYMENTS.id.in_(select(records.c.payment)), _PAYMENTS.resolved_at.is_(None)
    return payments.find(tx, *entered, place.rows_of(core.payments), *conditions, order=[_PAYMENTS.id])


def record_for(tx: Transaction, event: Event) -> Payment | None:
    """A record that names neither the transaction nor the payee explains nothing: a thief could match its amount."""
    alike = awaited(tx, event.place, _PAYMENTS.amount == str(event.amount))
    named = [each for each in alike if each.transaction == event.transaction and each.payee in ("", event.other)]
    near = [
        each
        for each in alike
        if not each.transaction and each.payee == event.other and abs(each.at - event.time * 1000) <= MATCH_WITHIN
    ]
    return next(iter(named + near), None)


def confirm(tx: Transaction, payment: Payment, event: Event) -> None:
    seen = {"transaction": event.transaction, "resolved_at": event.time * 1000}
    tx.session.execute(update(core.payments).where(_PAYMENTS.id == payment.id).values(**seen))
    tx.record_untyped(
        "spending.confirmed", ACTOR, agent=payment.agent, payment=payment.id, transaction=event.transaction
    )


def tokens(amount: int, decimals: int) -> str:
    """Base units as a decimal number, with nothing rounded."""
    whole, fraction = divmod(abs(amount), 10**decimals)
    return f"{'-' if amount < 0 else ''}{whole}.{f'{fraction:0{decimals}d}'.rstrip('0'):0<2}"


def _already_counted(tx: Transaction, place: Place, entry: Entry, amount: int, at: int) -> Payment | None:
    here = place.rows_of(core.payments)
    unclaimed = _PAYMENTS.id.not_in(select(records.c.payment))
    # The index on agent and time finds the rows that reconciliation made.
    conditions = [_PAYMENTS.agent == place.wallet, _PAYMENTS.amount == str(amount), here, unclaimed]
    if entry.payee:
        conditions.append(_PAYMENTS.payee == entry.payee)
    if entry.transaction:
        conditions.append(_PAYMENTS.transaction == entry.transaction)
    elif entry.payee:
        conditions.append(_PAYMENTS.at.between(at - MATCH_WITHIN, at + MATCH_WITHIN))
    else:
        return None
    return next(iter(payments.find(tx, *conditions, limit=1)), None)


def _origins(tx: Transaction, address: Address) -> list[Origin]:
    return [payee.origin for payee in tx.policy.payees.values() if address in (payee.pay_to or ())]


def _forgotten(tx: Transaction, event: Event) -> int | None:
    """The time of a restore that may have lost the record of this authorization. No stranger gets that excuse."""
    if event.other != tx.policy.recovery_address and not _origins(tx, event.other):
        return None
    journal = core.journal.c
    restored = tx.session.execute(select(func.max(journal.at)).where(journal.kind == "store.restored")).scalar()
    if not event.nonce or not restored:
        return None
    validity = max((agent.max_validity for agent in tx.policy.agents.values()), default=0)
    return int(restored) if event.time * 1000 <= restored + max(validity, DAY) else None


def _row(tx: Transaction, place: Place, agent: str, at: int) -> Payment:
    return Payment(
        id=payments.next_id(tx),
        at=min(at, tx.now),
        state="settled",
        agent=agent,
        wallet=place.wallet,
        request_id="",
        nonce="",
        origin=Origin(""),
        method="",
        path="",
        chain_id=place.chain_id,
        asset=place.asset,
        payee=Address(""),
        amount="0",
        cost=0,
        valid_before=0,
        policy_hash=tx.state.policy_hash,
        outside=True,
    )


def _add(tx: Transaction, actor: str, payment: Payment, **details: Any) -> None:
    payments.add(tx, payment)
    tx.record_untyped(
        "spending.outside",
        actor,
        payment=payment.id,
        agent=payment.agent,
        wallet=payment.wallet,
        cost=payment.cost,
        amount=payment.amount,
        payee=payment.payee,
        network=network_id(payment.chain_id),
        asset=payment.asset,
        transaction=payment.transaction,
        decided_at=payment.at,
        **details,
    )
