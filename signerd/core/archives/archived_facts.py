"""What the gate, the rules and the books remember of archived requests, and how each is noted.

Each is a few numbers under a keyed hash, so no id, name or path stays. A store with no archive is asked nothing.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import func, select

from policy.order import Authorization
from signerd.core.archives import packed
from signerd.core.archives.checkpoint import Seal
from signerd.core.holdings import Event, Movement, Place
from signerd.core.payments import Payment
from signerd.core.schemes import SCHEMES
from signerd.core.store.entries import ClockRedated
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction

RECENT_COSTS = 5
_DENIAL_TIMES = 16  # for each buyer. Older denials count as if they had come with the oldest of these
_MARK = 2**24


def has_purchase(tx: Transaction, nonce: str) -> bool:
    return recall(tx, "nonce", nonce) is not None


def has_task(tx: Transaction, agent: str, customer: str | None, name: str) -> bool:
    """For an outermost task. No other can be named once its job has ended."""
    return recall(tx, "task", agent, customer, name) is not None


def has_record(tx: Transaction, record_id: str) -> bool:
    return recall(tx, "record", record_id) is not None


def has_outside(tx: Transaction, transaction: str) -> bool:
    return recall(tx, "outside", transaction) is not None


def has_paid(tx: Transaction, customer: str, route: int) -> bool:
    return recall(tx, "paid", customer, route) is not None


def has_movement(tx: Transaction, place: Place, block: int, position: int, incoming: bool, transaction: str) -> bool:
    return not incoming and recall(tx, "movement", *place, block, position, transaction) is not None


def accounts_for(tx: Transaction, event: Event) -> bool:
    """Whether a signature that was archived undecided allowed this transfer. A stolen key can sign other terms."""
    asked = Authorization(event.place.wallet, event.other, 0, 0, 0, event.nonce or "")
    return any(
        SCHEMES[event.scheme].accounts_for(replace(asked, value=amount), event.other, event.amount)
        for mark, amount, valid_before in grouped(recall(tx, "nonce", event.nonce) or [], 3)
        if event.time < valid_before and mark == _mark(tx, event.scheme, event.place, event.other)
    )


def last_permit_for(tx: Transaction, place: Place, amount: int) -> int:
    """When the last permit for that amount which a payment carried ran out, in seconds, or 0."""
    return max(recall(tx, "permit for", *place, amount) or [0])


def largest_permit_under(tx: Transaction, place: Place, nonce: int) -> int:
    """Its cost, or -1."""
    return max(recall(tx, "permit under", *place, nonce) or [-1])


def last_bought(tx: Transaction, request: int, since: int, for_job: bool) -> int | None:
    """`for_job` leaves out what another job has received."""
    times = recall(tx, "request", request) if since < tx.state.archived_before else None
    if not times:
        return None
    return _in_the_past(tx, times[-1 if for_job else 0]) or None


def costs(tx: Transaction, route: int) -> list[tuple[int, ...]]:
    """The id and the cost of its last few counted payments."""
    return grouped(recall(tx, "route", route) or [], 2)


def denials_since(tx: Transaction, agent: str, customer: str | None, since: int) -> int:
    numbers = recall(tx, "denials", agent, customer) if since < tx.state.archived_before else None
    return sum(count for at, count in grouped(numbers or [], 2) if _in_the_past(tx, at) >= since)


def note_purchase(tx: Transaction, seal: Seal, nonce: str, received: bool, own: Sequence[Payment]) -> None:
    note = partial(_note, tx, seal)
    spendable = {
        (_mark(tx, each.scheme, each.place, each.payee), each.authorization.value): each.valid_before
        for each in sorted(own, key=lambda each: each.valid_before)
        if each.state == "signed"  # one that settled is known by its movement
    }
    if nonce:
        terms = [number for key, valid_before in spendable.items() for number in (*key, valid_before)]
        packed.change(tx, seal, key_of(tx, "nonce", nonce), lambda old: old + terms)
    for each in own:
        if each.outside and each.transaction:
            note("outside", each.transaction)
        if each.permit_signature and each.permit_nonce is not None:
            for_amount = key_of(tx, "permit for", *each.place, int(each.amount))
            packed.change(tx, seal, for_amount, partial(_highest, each.valid_before))
            under_nonce = key_of(tx, "permit under", *each.place, int(each.permit_nonce))
            packed.change(tx, seal, under_nonce, partial(_highest, each.cost))
        if each.outside or not each.counts:
            continue
        packed.change(tx, seal, key_of(tx, "route", each.route), partial(_with_cost, each))
        packed.change(tx, seal, key_of(tx, "request", each.request), partial(_with_time, each, received))
        if each.customer and (each.state == "settled" or each.seller_success in (None, True)):
            note("paid", each.customer, each.route)


def note_movement(tx: Transaction, seal: Seal, movement: Movement) -> None:
    _note(tx, seal, "movement", *movement[:3], movement.block, movement.position, movement.transaction)


def note_record(tx: Transaction, seal: Seal, record_id: str) -> None:
    _note(tx, seal, "record", record_id)


def note_task(tx: Transaction, seal: Seal, agent: str, customer: str | None, name: str) -> None:
    _note(tx, seal, "task", agent, customer, name)


def note_denials(tx: Transaction, seal: Seal, agent: str, customer: str | None, new: list[tuple[int, int]]) -> None:
    """`new` are times and counts."""

    def merged(old: list[int]) -> list[int]:
        every = sorted([*grouped(old, 2), *new])
        oldest, later = every[: 1 - _DENIAL_TIMES], every[1 - _DENIAL_TIMES :]
        first = [oldest[-1][0], sum(count for _, count in oldest)] if oldest else []
        return first + [number for pair in later for number in pair]

    packed.change(tx, seal, key_of(tx, "denials", agent, customer), merged)


def _highest(new: int, old: list[int]) -> list[int]:
    return [max([new, *old])]


def _with_cost(payment: Payment, old: list[int]) -> list[int]:
    newest = sorted([*grouped(old, 2), (payment.id, payment.cost)])[-RECENT_COSTS:]
    return [number for pair in newest for number in pair]


def _with_time(payment: Payment, received: bool, old: list[int]) -> list[int]:
    """When it was last bought and, if that differs, when last in a way that counts against another job."""
    last, for_job = (old[0], old[-1]) if old else (0, 0)
    last = max(last, payment.at)
    if not (payment.task and received):
        for_job = max(for_job, payment.at)
    return [last] if last == for_job else [last, for_job]


def _in_the_past(tx: Transaction, at: int) -> int:
    """A time that a wrong clock gave, taken back as `clock accept` does with those in rows."""
    if at <= tx.now:
        return at
    redated = select(func.max(journal.c.at)).where(journal.c.kind == ClockRedated.KIND)
    return tx.session.execute(redated).scalar() or tx.now


def recall(tx: Transaction, *parts: object) -> list[int] | None:
    return packed.get(tx, key_of(tx, *parts)) if tx.state.archived_before else None


def _note(tx: Transaction, seal: Seal, *parts: object) -> None:
    packed.change(tx, seal, key_of(tx, *parts), lambda _: [])


def key_of(tx: Transaction, *parts: object) -> int:
    text, secret = json.dumps(parts).encode(), bytes.fromhex(tx.state.secret)
    return int.from_bytes(hashlib.blake2b(text, key=secret, digest_size=8).digest(), signed=True)


def _mark(tx: Transaction, scheme: str, place: Place, payee: str) -> int:
    return key_of(tx, "terms", scheme, *place, payee) % _MARK


def grouped(numbers: list[int], size: int) -> list[tuple[int, ...]]:
    return [tuple(numbers[at : at + size]) for at in range(0, len(numbers), size)]
