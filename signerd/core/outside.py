"""Spending that signerd did not authorize: what the chain shows, what an operator enters by hand, and the alarm."""

import hashlib
import json
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import func, insert, select

from policy.address import Address
from policy.assets import Asset, network_id, network_name
from policy.freezes import Freeze
from policy.money import MAX_MONEY, UNIT, Money
from policy.origin import Origin
from policy.quoting import listed, quote
from policy.window import DAY
from signerd.core import customers, forgotten_purchases, freezes, payments, wallets
from signerd.core.accounts import account
from signerd.core.actors import SIGNERD, Actor, Right
from signerd.core.archives import archived_facts
from signerd.core.archives.unseen_transfers import MATCH_WITHIN
from signerd.core.holdings import Event, Holding, Place
from signerd.core.payments import Payment
from signerd.core.schemes.upto import PERMIT2
from signerd.core.store.entries import SpendingAssigned, SpendingExplained, SpendingOutside, SpendingSuspected
from signerd.core.store.tables import core
from signerd.core.store.tables.core import alarms, records
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError
from signerd.text import values
from signerd.text.values import iso

_COLUMN = core.payments.c


class Record(NamedTuple):
    id: str
    payment: int
    terms: str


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


def awaited(tx: Transaction, place: Place) -> list[Payment]:
    """What was entered by hand and has not been seen on the chain, oldest first."""
    entered = _COLUMN.id.in_(select(records.c.payment)), _COLUMN.resolved_at.is_(None)
    return payments.find(tx, *entered, payments.is_from(place), order=[_COLUMN.id])


def unexplained(tx: Transaction, since: int) -> list[Payment]:
    """Transfers from that time on that reconciliation counted and no operator has explained, newest first."""
    found = _COLUMN.at >= since, _COLUMN.outside, _COLUMN.agent == core.purchases.c.wallet, ~_COLUMN.assigned
    # The journal's index finds these few rows among any number of payments.
    entries = select(core.journal.c.payment).where(core.journal.c.kind == "spending.outside")
    return payments.find(tx, _COLUMN.id.in_(entries), *found, _COLUMN.id.not_in(select(records.c.payment)))


def record(tx: Transaction, actor: Actor, given: ManualPayment) -> tuple[Payment, bool]:
    """Counts it whatever the budgets say. Returns its row, and False if that was counted already."""
    actor.require(Right.ADMINISTER)
    place = Place(given.asset.chain_id, given.asset.address, account(tx, given.agent).wallet.address)
    terms = json.dumps([given.agent, given.cost, *place, given.payee, given.origin, given.transaction])
    if earlier := _get_record(tx, given.id):
        if earlier.terms != terms or not (payment := payments.get(tx, earlier.payment)):
            raise SignerdError(
                f"The id {given.id!a} is payment {earlier.payment}, which has other terms. Choose another --id."
            )
        return payment, False
    has_archived_id = archived_facts.has_record(tx, given.id)
    if has_archived_id or (given.transaction and archived_facts.has_outside(tx, given.transaction)):
        raise SignerdError("That id or transaction is counted already, in a month that is archived.")
    if given.at is not None and given.at < tx.state.archived_before:
        raise SignerdError("--at is in a month that is archived. Leave it out to count the payment from now.")
    amount, remainder = divmod(given.cost * 10**given.asset.decimals, UNIT)
    if remainder:
        raise SignerdError(f"{given.asset.symbol} has {given.asset.decimals} decimals. Round the amount to that.")
    if given.at is not None and given.at > tx.now:
        raise SignerdError("--at is in the future. Leave it out to count the payment from now.")
    at = tx.now if given.at is None else given.at
    if counted := _already_counted(tx, place, given, amount, at):
        tx.record(actor, SpendingExplained(agent=given.agent, payment=counted.id, request_id=given.id))
    payment = counted or _add(tx, actor, place, given, amount, at)
    _add_record(tx, Record(given.id, payment.id, terms))
    return payment, counted is None


def assign(
    tx: Transaction, actor: Actor, transaction: str, agent: str | None, customer: str | None = None
) -> list[tuple[Payment, bool]]:
    """Says whose a transaction's outside spending is, or that it is nobody's. With each row, whether that is news."""
    actor.require(Right.ADMINISTER)
    if not (found := payments.find(tx, core.IS_OUTSIDE, _COLUMN.transaction == transaction, order=[_COLUMN.at])):
        if archived_facts.has_outside(tx, transaction):
            raise SignerdError("That transaction's spending is archived, and can no longer be assigned.")
        raise NotFound(
            "No outside spending is booked for that transaction. If it is recent, wait until its block is final, and "
            "run: signerd reconcile. To list what is booked: signerd payments --outside"
        )
    name = agent and account(tx, agent).name
    if customer is not None and not (name and customers.get(tx, name, customer).number):
        raise NotFound(f"That agent has no customer {quote(customer)}.")
    if not (own := [each for each in found if not name or name in tx.registry.answerable(each.wallet)]):
        agents = listed(set(tx.registry.answerable(found[0].wallet)), 5)
        raise SignerdError(f"That money left {found[0].wallet}, which is the wallet of {agents} and not of {name}.")
    return [_assign(tx, actor, each, name or each.wallet, customer) for each in own]


def _assign(tx: Transaction, actor: Actor, payment: Payment, agent: str, customer: str | None) -> tuple[Payment, bool]:
    if payment.assigned and (payment.agent, payment.customer) == (agent, customer):
        return payment, False
    team, labels = _team_and_labels(tx, agent)
    sources = json.loads(payment.label_sources)
    typed = {key: value for key, value in json.loads(payment.labels).items() if key not in sources}
    its_own = dict(customers.get(tx, agent, customer).labels) if customer else {}
    sources = dict.fromkeys(its_own, "customer") | dict.fromkeys(labels, "policy")
    whose = {"labels": json.dumps(typed | its_own | labels), "label_sources": json.dumps(sources)}
    changed = payments.assign(tx, payment, agent, team=team, customer=customer, **whose)
    entry = SpendingAssigned(
        agent=agent,
        customer=customer,
        payment=payment.id,
        transaction=payment.transaction or "",
        previous=payment.agent,
        nobody=changed.is_nobodys or None,
    )
    tx.record(actor, entry)
    return changed, True


def record_for(tx: Transaction, event: Event) -> Payment | None:
    """A record that names neither the transaction nor the payee explains nothing: a thief could match its amount."""
    alike = [each for each in awaited(tx, event.place) if each.amount == str(event.amount)]
    named = [each for each in alike if each.transaction == event.transaction and each.payee in ("", event.other)]
    near = [
        each
        for each in alike
        if not each.transaction and each.payee == event.other and abs(each.at - event.time * 1000) <= MATCH_WITHIN
    ]
    return next(iter(named + near), None)


def count(tx: Transaction, holding: Holding, event: Event) -> Payment:
    """Books a final transfer against all the wallet's agents, at the time of its block."""
    origins = _origins(tx, event.other)
    payment = _blank_payment(tx, event.place, event.place.wallet, event.time * 1000)._replace(
        request_id=f"{event.transaction}:{event.position}",
        # With the nonce on record, a request that a restore forgot cannot be signed and counted again.
        nonce=event.nonce or "",
        scheme=event.scheme,
        # So that it also counts against the budgets for that payee and its category.
        origin=origins[0] if len(origins) == 1 else Origin(""),
        payee=event.other,
        payee_name=tx.unchecked_policy.pins[origins[0]].name if len(origins) == 1 else None,
        amount=str(event.amount),
        cost=min(-(-event.amount * UNIT // 10**holding.decimals), MAX_MONEY),
        reason=describe(tx, holding, event),
        transaction=event.transaction,
        resolved_at=event.time * 1000,
    )
    payment = payments.add_outside(tx, payment)
    entry = _journal_entry(payment)
    tx.record(SIGNERD, replace(entry, nonce=event.nonce, message=payment.reason, restored_at=_forgotten(tx, event)))
    # Whatever the policy says of this payee, since the backup's may be from before it allowed metered payments.
    if not event.nonce and _restore_after(tx, event):
        forgotten_purchases.note(tx, event)
    if payment.wallet in tx.registry.treasuries:  # which has no budget
        return _assign(tx, SIGNERD, payment, payment.wallet, None)[0]
    return payment


def describe(tx: Transaction, token: Holding | Asset, event: Event) -> str:
    chain_id, _, wallet = event.place
    amount = f"{values.tokens(event.amount, token.decimals)} {token.symbol}"
    went, allowed = f"{amount} went from {wallet} to {event.other}", f"{wallet} allowed {event.other} to move {amount}"
    words = (
        f"{allowed if event.kind == 'approval' else went} on {network_name(chain_id)} in transaction "
        f"{event.transaction}, which signerd has no record of signing."
    )
    if restored := _forgotten(tx, event):
        words += f" It may be this signer's own payment, forgotten in the restore of {iso(restored)}."
    return words


def alarm(tx: Transaction, place: Place, evidence: str, message: str, freeze: bool) -> bool:
    """Marks the wallet and freezes its agents. Returns False, having done nothing, for evidence seen before."""
    if not _add_alarm(tx, place, evidence):
        return False
    for each in tx.registry.users(place.wallet) if freeze else ():
        freezes.put(tx, SIGNERD, Freeze("agent", each.name), message)
    wallets.set_alarm(tx, place.wallet, True)
    return True


def suspect(tx: Transaction, place: Place, evidence: str, message: str, freeze: bool) -> bool:
    """The alarm for what is not booked, or not yet."""
    if raised := alarm(tx, place, evidence, message, freeze):
        where = {"wallet": place.wallet, "network": network_id(place.chain_id), "asset": place.asset}
        tx.record(SIGNERD, SpendingSuspected(**where, message=message))
    return raised


def _get_record(tx: Transaction, record_id: str) -> Record | None:
    return next((Record(*row) for row in tx.session.execute(select(records).where(records.c.id == record_id))), None)


def _add_record(tx: Transaction, record: Record) -> None:
    tx.session.execute(insert(records), record._asdict())


def _unexplained_of(tx: Transaction, place: Place, amount: int, payee: Address | None) -> list[Payment]:
    """Those of this amount that reconciliation counted and no record has claimed, newest first."""
    conditions = [core.IS_OUTSIDE, _COLUMN.amount == str(amount), payments.is_from(place)]
    conditions += [_COLUMN.payee == payee] if payee else []
    return payments.find(tx, *conditions, _COLUMN.id.not_in(select(records.c.payment)))


def _add_alarm(tx: Transaction, place: Place, evidence: str) -> bool:
    """Returns False if this evidence has raised one before."""
    key = " ".join([str(place.chain_id), place.wallet, evidence])
    if tx.session.execute(select(alarms).where(alarms.c.evidence == key)).first():
        return False
    tx.session.execute(insert(alarms).values(evidence=key))
    return True


def _last_restore(tx: Transaction) -> int | None:
    journal = core.journal.c
    at = tx.session.execute(select(func.max(journal.at)).where(journal.kind == "store.restored")).scalar()
    return int(at) if at else None


def _already_counted(tx: Transaction, place: Place, given: ManualPayment, amount: int, at: int) -> Payment | None:
    alike = _unexplained_of(tx, place, amount, given.payee)
    if given.transaction:
        return next((each for each in alike if each.transaction == given.transaction), None)
    return next((each for each in alike if given.payee and abs(each.at - at) <= MATCH_WITHIN), None)


def _add(tx: Transaction, actor: Actor, place: Place, given: ManualPayment, amount: int, at: int) -> Payment:
    blank, pinned = _blank_payment(tx, place, given.agent, at), tx.unchecked_policy.pins.get(given.origin or Origin(""))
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
    entry = _journal_entry(payment)
    tx.record(
        actor,
        replace(entry, by_hand=True, request_id=given.id, reason=given.reason or None),
    )
    return payment


def _team_and_labels(tx: Transaction, agent: str) -> tuple[str | None, dict[str, str]]:
    """Those that the policy gives the agent or, for a wallet, all of its agents alike."""
    sharing = [
        each.name for each in tx.registry.accounts.values() if each.wallet.address == agent and each.removed_at is None
    ]
    limits = [tx.unchecked_policy.agents.get(name) for name in sharing or [agent]]
    teams = {each.team if each else None for each in limits}
    labels = dict(sorted(set.intersection(*(set(each.labels.items() if each else ()) for each in limits))))
    return teams.pop() if len(teams) == 1 else None, labels


def _blank_payment(tx: Transaction, place: Place, agent: str, at: int) -> Payment:
    team, labels = _team_and_labels(tx, agent)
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
        team=team,
        labels=json.dumps(labels),
        label_sources=json.dumps(dict.fromkeys(labels, "policy")),
    )


def _journal_entry(payment: Payment) -> SpendingOutside:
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


def _origins(tx: Transaction, address: Address) -> list[Origin]:
    return [payee.origin for payee in tx.unchecked_policy.payees.values() if address in (payee.pay_to or ())]


def _forgotten(tx: Transaction, event: Event) -> int | None:
    """The time of a restore that may have lost the record of this authorization. No stranger gets that excuse."""
    is_own = event.other == tx.unchecked_policy.recovery_address or event.other in tx.registry.wallets
    is_permit = event.kind == "approval" and event.other == PERMIT2 and bool(tx.unchecked_policy.metered)
    is_payment = (event.nonce or _may_be_metered(tx, event)) and (is_own or _origins(tx, event.other))
    return _restore_after(tx, event) if is_permit or is_payment else None


def _may_be_metered(tx: Transaction, event: Event) -> bool:
    """A settlement shows no nonce if it went through another contract than the proxy."""
    policy = tx.unchecked_policy
    is_hidden = event.kind == "out" and not event.nonce
    return is_hidden and any(forgotten_purchases.is_of(policy.payees[name], event.other) for name in policy.metered)


def _restore_after(tx: Transaction, event: Event) -> int | None:
    """The time of the last restore, if what made this event can have been signed before it."""
    if not (restored := _last_restore(tx)):
        return None
    validity = max((agent.max_validity for agent in tx.unchecked_policy.agents.values()), default=0)
    return restored if event.time * 1000 <= restored + max(validity, DAY) else None
