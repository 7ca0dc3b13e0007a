"""What an event on the chain means for the books. No node is called here, and applying one twice changes nothing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import tuple_

from policy.assets import Asset, network_id
from policy.money import UNIT, Money
from policy.order import EXACT
from signerd.core import balances, holdings, outside, payments, permits, transfers
from signerd.core.actors import SIGNERD, Actor, Right
from signerd.core.archives import archived_facts, unseen_transfers
from signerd.core.balances import Seen
from signerd.core.holdings import Event, Holding, Movement, MovementKind, Place
from signerd.core.payments import Payment
from signerd.core.schemes import SCHEMES
from signerd.core.schemes.upto import PERMIT2
from signerd.core.store.entries import (
    ChainAccepted,
    PaymentCancelled,
    PaymentExpired,
    PaymentSettled,
    SpendingConfirmed,
)
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction

_COLUMN, _PURCHASE = core.payments.c, core.purchases.c


@dataclass
class RoundReport:
    settled: int = 0
    expired: int = 0
    cancelled: int = 0
    disputed: list[Payment] = field(default_factory=list)  # settled, although the seller said that they failed
    outside: list[Payment] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    lasting: list[str] = field(default_factory=list)  # the problems that are on record
    final_block: int | None = None


_ENTRIES = {"settled": PaymentSettled, "expired": PaymentExpired, "cancelled": PaymentCancelled}


def overdue(tx: Transaction, chain_id: int, seconds: int, after: Payment | None, limit: int) -> list[Payment]:
    """A page of the signed payments that ran out before that time, oldest first."""
    order, last = [_COLUMN.valid_before, _COLUMN.id], (after.valid_before, after.id) if after else (0, 0)
    signed = _COLUMN.state == "signed", _COLUMN.chain_id == chain_id
    later = _COLUMN.valid_before.between(last[0], seconds - 1), tuple_(*order) > last
    return payments.find(tx, *signed, *later, limit=limit, order=order)


def metered_after(tx: Transaction, place: Place, seconds: int) -> list[Payment]:
    """The metered payments that were good after that time, and whose outcome is not booked."""
    live = _COLUMN.state == "signed", _COLUMN.valid_before > seconds, _COLUMN.facilitator.is_not(None)
    return payments.find(tx, *live, payments.is_from(place), order=[_COLUMN.valid_before])


def largest_signed(tx: Transaction, chain_id: int, seconds: int) -> dict[Place, dict[str, int]]:
    """For each nonce with a signature that was good after that time, the largest amount. Only one can settle."""
    columns = _COLUMN.asset, _PURCHASE.wallet, _PURCHASE.nonce, _COLUMN.amount
    live = _COLUMN.state == "signed", _COLUMN.valid_before > seconds, _COLUMN.chain_id == chain_id
    found: dict[Place, dict[str, int]] = defaultdict(dict)
    for asset, wallet, nonce, amount in tx.session.execute(payments.WHOLE.with_only_columns(*columns).where(*live)):
        amounts = found[Place(chain_id, asset, wallet)]
        amounts[nonce] = max(amounts.get(nonce, 0), int(amount))
    return found


def apply_event(tx: Transaction, holding: Holding, event: Event, freeze: bool, report: RoundReport) -> None:
    """For an event in a final block."""
    if event.kind == "approval":  # it moves nothing, so there is nothing to book
        report.alarms += filter(None, [warn_of(tx, holding, event, freeze)])
        return
    if is_booked(tx, event):
        return
    event = _with_nonce(tx, event)
    attempts = _attempts(tx, event)
    kind, payment = _explain(tx, event, attempts)
    if entered := _archived_record(tx, event, kind, payment or attempts):
        kind, event = "outside", event._replace(nonce=entered)
    elif kind == "payment" and payment and payment.state == "signed":
        cost = min(-(-event.amount * UNIT // 10**holding.decimals), payment.cost)
        proved = (event.amount, cost) if payment.is_metered and not event.inferred else None
        _resolve(tx, payment, "settled", event.time * 1000, event.transaction, report, proved)
    elif kind == "outside" and payment and payment.resolved_at is None:
        payments.set_evidence(tx, payment, event.transaction, event.time * 1000)
        tx.record(SIGNERD, SpendingConfirmed(agent=payment.agent, payment=payment.id, transaction=event.transaction))
    elif kind == "outside" and not payment:
        counted = outside.count(tx, holding, event)
        report.outside.append(counted)
        if not _was_alarmed(tx, event):
            outside.alarm(tx, event.place, event.transaction, counted.reason, freeze)
    elif kind == "other" and (message := warn_of(tx, holding, event, freeze)):
        report.alarms.append(message)
    where = *event.place, event.block, event.position, event.kind == "in", event.time * 1000
    sender = event.other if event.kind == "in" else None
    movement = Movement(*where, kind, str(event.amount), event.transaction, event.nonce, sender, event.scheme)
    holdings.add_movement(tx, movement)
    # A reserved attempt is left to the gate. If it comes to be signed, `expire` finds this movement.
    for attempt in attempts:
        if attempt.state == "signed" and not (payment and attempt.id == payment.id):
            _release(tx, attempt, movement, report)


def is_alarming(tx: Transaction, event: Event) -> bool:
    """Whether it shows that someone else can spend from the wallet, even if only to the wallet itself."""
    if event.kind not in ("out", "approval") or not event.amount or _is_earlier(tx, event) or is_booked(tx, event):
        return False
    if event.kind == "approval":
        if event.time * 1000 < (tx.registry.wallets[event.place.wallet].upgraded_at or 0):
            return False  # an operator was free to give one then
        return event.other != PERMIT2 or not permits.could_be_mined(tx, event.place, event.amount, event.time)
    if event.other == event.place.wallet and permits.could_carry(tx, event.place, event.amount, event.time):
        return False
    event = _with_nonce(tx, event)
    kind, payment = _explain(tx, event, attempts := _attempts(tx, event))
    return kind in ("outside", "other") and payment is None and not _archived_record(tx, event, kind, attempts)


def warn_of(tx: Transaction, token: Holding | Asset, event: Event, freeze: bool) -> str | None:
    """Books nothing, so it is safe for a block that may yet be replaced. Returns the alarm, if it raised one."""
    if not is_alarming(tx, event) or _was_alarmed(tx, event):
        return None
    message = outside.describe(tx, token, event)
    return message if outside.suspect(tx, event.place, event.transaction, message, freeze) else None


def expire(tx: Transaction, payment: Payment, spent: bool, time: int, report: RoundReport) -> bool:
    """Given its nonce's state in a final block past validBefore. Returns False if the log that tells why is missing."""
    if not spent:
        _resolve(tx, payment, "expired", time * 1000, None, report)
    elif movement := holdings.use_of(tx, payment.place, payment.nonce, payment.scheme):
        _release(tx, payment, movement, report)
    else:
        return False
    return True


def enter_difference(tx: Transaction, holding: Holding, block: int, at: int, balance: int, excess: int) -> bool:
    """So that statements add up. It changes no payment and no budget. Returns False if a replica was first."""
    if first := holdings.mark_checked(tx, holding, block, at, balance):
        position = -tx.journal.head.seq  # no log has it
        where = *holding.place, block, position, excess > 0, at
        holdings.add_movement(tx, Movement(*where, "unexplained", str(abs(excess)), ""))
    return first


def accept_difference(tx: Transaction, actor: Actor, place: Place, message: str) -> None:
    """Journals an operator's word for a difference that has just been entered."""
    actor.require(Right.ADMINISTER)
    tx.record(actor, ChainAccepted(network=network_id(place.chain_id), wallet=place.wallet, message=message))


def accept_other_chain(tx: Transaction, actor: Actor, group: Sequence[Holding], block: int, block_hash: str) -> None:
    """Takes the books of these holdings back to a block that the node has."""
    actor.require(Right.ADMINISTER)
    for each in group:
        holdings.go_back(tx, each, block, block_hash)
        balances.forget(tx, each.place)
    tx.record(actor, ChainAccepted(network=network_id(group[0].chain_id), block=block))


def accept_missing_logs(
    tx: Transaction, actor: Actor, until: Mapping[Place, int], message: str, block: int | None = None
) -> None:
    """No log is expected any more for a payment from before that time. Such payments stay counted."""
    actor.require(Right.ADMINISTER)
    for place, at in until.items():
        holdings.mark_skipped(tx, place, at)
    tx.record(actor, ChainAccepted(network=network_id(next(iter(until)).chain_id), block=block, message=message))


def warn_of_fall(tx: Transaction, seen: Seen, first: int, last: int, evidence: str, message: str, freeze: bool) -> bool:
    """The alarm for a balance that fell between two blocks. Returns False if a replica has raised it already."""
    if balances.alarmed_block(tx, seen.place) > first or not outside.suspect(tx, seen.place, evidence, message, freeze):
        return False
    balances.save(tx, [seen])
    balances.mark_alarmed(tx, seen.place, last)
    return True


def is_booked(tx: Transaction, event: Event) -> bool:
    log = event.place, event.block, event.position, event.kind == "in", event.transaction
    return holdings.has_movement(tx, *log) or archived_facts.has_movement(tx, *log)


def _was_alarmed(tx: Transaction, event: Event) -> bool:
    """By the fall in the balance, before its log was seen. A second freeze would undo an operator's `unfreeze`."""
    return event.block <= balances.alarmed_block(tx, event.place)


def _with_nonce(tx: Transaction, event: Event) -> Event:
    """A nonce that was used nearby is this transfer's if signerd signed these very terms under it."""
    if event.nearby_nonce:
        paired = event._replace(nonce=event.nearby_nonce)
        if _explain(tx, paired, _attempts(tx, paired))[0] in ("payment", "sweep"):
            return paired
    return unseen_transfers.as_metered(tx, event) or event


def _attempts(tx: Transaction, event: Event) -> list[Payment]:
    """Each token and each scheme has nonces of its own."""
    signed = payments.signatures(tx, event.nonce) if event.nonce else []
    return [each for each in signed if (each.place, each.scheme) == (event.place, event.scheme)]


def _explain(tx: Transaction, event: Event, attempts: list[Payment]) -> tuple[MovementKind, Payment | None]:
    """Its kind, and the row that accounts for it."""
    if event.kind != "out":
        return ("deposit" if event.kind == "in" else "cancellation"), None
    alike = [
        each for each in attempts if SCHEMES[each.scheme].accounts_for(each.authorization, event.other, event.amount)
    ]
    if settled := next((each for each in alike if each.state == "settled"), None):
        if settled.is_metered and settled.transaction != event.transaction and settled.proved_cost is None:
            return "outside", None  # its nonce was inferred for another transfer, and excuses only one
        return ("outside" if settled.outside else "payment"), settled
    if live := [each for each in alike if each.state == "signed" and event.time < each.valid_before]:
        # Logs do not say which it was. The earliest that could have been keeps the purchase in its month.
        return "payment", live[0]
    if archived_facts.accounts_for(tx, event):
        return "payment", None
    if _is_transfer(tx, event):
        return "sweep", None
    if recorded := outside.record_for(tx, event):
        return "outside", recorded
    if not event.amount or event.other == event.place.wallet or _is_earlier(tx, event):
        return "other", None
    # Money that goes where funding or a rotation would send it is not spent. It still raises the alarm.
    heirs = (each for each in tx.registry.accounts.values() if event.place.wallet in each.retired)
    funds = event.place.wallet in tx.registry.treasuries and event.other in tx.registry.wallets
    if funds or any(event.other in each.addresses for each in heirs):
        return "other", None
    return "outside", None


def _archived_record(tx: Transaction, event: Event, kind: MovementKind, known: object) -> str | None:
    """Its nonce, for a transfer of which nothing in the store is `known`."""
    return unseen_transfers.record_of(tx, event) if kind in ("outside", "other") and not known else None


def _is_transfer(tx: Transaction, event: Event) -> bool:
    signed = transfers.under(tx, event.nonce) if event.nonce and event.scheme == EXACT else []
    return any(
        (each.place, each.payee, each.amount) == (event.place, event.other, str(event.amount)) for each in signed
    )


def _is_earlier(tx: Transaction, event: Event) -> bool:
    """An adopted key has a past."""
    return event.time < tx.registry.wallets[event.place.wallet].at // 1000


def _release(tx: Transaction, payment: Payment, movement: Movement, report: RoundReport) -> None:
    """Its nonce went to something else, so it can never be spent."""
    if movement.kind == "payment" or (movement.kind == "outside" and payment.valid_before * 1000 <= movement.at):
        _resolve(tx, payment, "expired", movement.at, None, report)
    else:
        _resolve(tx, payment, "cancelled", movement.at, movement.transaction, report)


def _resolve(
    tx: Transaction,
    payment: Payment,
    state: Literal["settled", "expired", "cancelled"],
    at: int,
    transaction: str | None,
    report: RoundReport,
    proved: tuple[int, Money] | None = None,
) -> None:
    if not (moved := payments.move(tx, payment, state)):
        return
    payments.set_evidence(tx, payment, transaction, at)
    disputed = state == "settled" and payment.seller_success is not None and not payment.seller_success
    entry = _ENTRIES[state](agent=payment.agent, payment=payment.id, transaction=transaction, disputed=disputed or None)
    if proved:
        payments.prove(tx, moved, *proved)
        entry.amount, entry.cost = str(proved[0]), proved[1]
    tx.record(SIGNERD, entry)
    setattr(report, state, getattr(report, state) + 1)
    if disputed:
        report.disputed.append(payment._replace(state=state, transaction=transaction, resolved_at=at))
