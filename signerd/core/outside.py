"""Spending that signerd did not authorize: counting it, and raising the alarm."""

import json
from dataclasses import replace

from policy.address import Address
from policy.assets import Asset, network_id, network_name
from policy.freezes import Freeze
from policy.money import MAX_MONEY, UNIT
from policy.origin import Origin
from policy.window import DAY
from signerd.chain.events import Event
from signerd.core import freezes
from signerd.core.store import outside, payments
from signerd.core.store.entries.chain import SpendingOutside, SpendingSuspected
from signerd.core.store.holdings import Holding, Place
from signerd.core.store.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.text.values import iso

ACTOR = "signerd"


def count(tx: Transaction, holding: Holding, event: Event) -> Payment:
    """Books a final transfer against all the wallet's agents, at the time of its block."""
    origins = _origins(tx, event.other)
    payment = blank_payment(tx, event.place, event.place.wallet, event.time * 1000)._replace(
        request_id=f"{event.transaction}:{event.position}",
        # With the nonce on record, a request that a restore forgot cannot be signed and counted again.
        nonce=event.nonce or "",
        # So that it also counts against the budgets for that payee and its category.
        origin=origins[0] if len(origins) == 1 else Origin(""),
        payee=event.other,
        payee_name=tx.policy.pins[origins[0]].name if len(origins) == 1 else None,
        amount=str(event.amount),
        cost=min(-(-event.amount * UNIT // 10**holding.decimals), MAX_MONEY),
        reason=describe(tx, holding, event),
        transaction=event.transaction,
        resolved_at=event.time * 1000,
    )
    payment = payments.add_outside(tx, payment)
    entry = journal_entry(payment)
    tx.record(ACTOR, replace(entry, nonce=event.nonce, message=payment.reason, restored_at=_forgotten(tx, event)))
    return payment


def describe(tx: Transaction, token: Holding | Asset, event: Event) -> str:
    chain_id, _, wallet = event.place
    words = (
        f"{tokens(event.amount, token.decimals)} {token.symbol} went from {wallet} to {event.other} on "
        f"{network_name(chain_id)} in transaction {event.transaction}, which signerd has no record of signing."
    )
    if restored := _forgotten(tx, event):
        words += f" It may be this signer's own payment, forgotten in the restore of {iso(restored)}."
    return words


def alarm(tx: Transaction, place: Place, evidence: str, message: str, freeze: bool) -> bool:
    """Freezes the wallet's agents. Returns False, having done nothing, if this evidence was seen before."""
    if not outside.add_alarm(tx, place, evidence):
        return False
    for each in tx.registry.accounts.values():
        if freeze and each.wallet.address == place.wallet and each.removed_at is None:
            freezes.put(tx, ACTOR, Freeze("agent", each.name), message)
    return True


def suspect(tx: Transaction, place: Place, evidence: str, message: str, freeze: bool) -> bool:
    """The alarm for what is not booked, or not yet."""
    if raised := alarm(tx, place, evidence, message, freeze):
        where = {"wallet": place.wallet, "network": network_id(place.chain_id), "asset": place.asset}
        tx.record(ACTOR, SpendingSuspected(**where, message=message))
    return raised


def blank_payment(tx: Transaction, place: Place, agent: str, at: int) -> Payment:
    """With the team and the labels that the policy gives the agent or, for a wallet, all of its agents alike."""
    sharing = [
        each.name for each in tx.registry.accounts.values() if each.wallet.address == agent and each.removed_at is None
    ]
    limits = [tx.policy.agents.get(name) for name in sharing or [agent]]
    teams = {each.team if each else None for each in limits}
    labels = dict(sorted(set.intersection(*(set(each.labels.items() if each else ()) for each in limits))))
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
        team=teams.pop() if len(teams) == 1 else None,
        labels=json.dumps(labels),
        label_sources=json.dumps(dict.fromkeys(labels, "policy")),
    )


def journal_entry(payment: Payment) -> SpendingOutside:
    return SpendingOutside(
        payment=payment.id,
        agent=payment.agent,
        wallet=payment.wallet,
        cost=payment.cost,
        amount=payment.amount,
        payee=payment.payee,
        origin=payment.origin or None,
        network=network_id(payment.chain_id),
        asset=payment.asset,
        transaction=payment.transaction,
        decided_at=payment.at,
        team=payment.team,
        labels=json.loads(payment.labels) or None,
    )


def tokens(amount: int, decimals: int) -> str:
    """Base units as a decimal number, with nothing rounded."""
    whole, fraction = divmod(abs(amount), 10**decimals)
    return f"{'-' if amount < 0 else ''}{whole}.{f'{fraction:0{decimals}d}'.rstrip('0'):0<2}"


def _origins(tx: Transaction, address: Address) -> list[Origin]:
    return [payee.origin for payee in tx.policy.payees.values() if address in (payee.pay_to or ())]


def _forgotten(tx: Transaction, event: Event) -> int | None:
    """The time of a restore that may have lost the record of this authorization. No stranger gets that excuse."""
    if event.other != tx.policy.recovery_address and not _origins(tx, event.other):
        return None
    restored = outside.last_restore(tx)
    if not event.nonce or not restored:
        return None
    validity = max((agent.max_validity for agent in tx.policy.agents.values()), default=0)
    return restored if event.time * 1000 <= restored + max(validity, DAY) else None
