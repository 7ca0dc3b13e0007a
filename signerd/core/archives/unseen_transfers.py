"""Archived payments whose transfers no node had seen, and whose logs would show no nonce of theirs.

Those are metered payments, and ones that an operator entered. A node that comes later may find such a transfer, which
is then neither theft nor counted again. Each payment excuses one: its nonce goes into that transfer's movement.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from policy.order import EXACT, UPTO
from policy.window import DAY, SECOND
from signerd.core import holdings
from signerd.core.archives import archived_facts, packed
from signerd.core.archives.checkpoint import Seal
from signerd.core.holdings import Event
from signerd.core.payments import Payment
from signerd.core.store.transaction import Transaction

MATCH_WITHIN = 7 * DAY  # between a record that names no transaction and its transfer
_WEEK = 7 * DAY // SECOND  # one payee's are filed by week, so that no list grows without end
_NEVER = 2**40


class _Terms(NamedTuple):
    """The tightest sorts first. Times are in seconds."""

    most: int
    until: int
    least: int
    since: int
    nonce: int


def is_entered(payment: Payment) -> bool:
    """By hand, with enough to know its transfer by, and that has not been seen."""
    return bool(payment.outside and payment.resolved_at is None and (payment.payee or payment.transaction))


def note(tx: Transaction, seal: Seal, own: Iterable[Payment]) -> None:
    for each in own:
        at, amount, marks = each.at // SECOND, int(each.amount), []
        if each.state == "signed" and each.is_metered:
            # The chain's clock may be behind the signer's.
            kind, terms = "metered", _Terms(amount, each.valid_before - 1, 0, at - 3600, int(each.nonce, 16))
        elif is_entered(each):
            near = MATCH_WITHIN // SECOND
            kind, terms = "entered", _Terms(amount, at + near, amount, max(at - near, 0), int(each.nonce, 16))
            if each.transaction:
                terms, marks = terms._replace(since=0, until=_NEVER), [each.transaction]
        else:
            continue
        for mark in marks or range(terms.since // _WEEK, terms.until // _WEEK + 1):
            key = archived_facts.key_of(tx, kind, *each.place, each.payee, mark)
            packed.change(tx, seal, key, partial(_with, terms))


def as_metered(tx: Transaction, event: Event) -> Event | None:
    """With the nonce of a metered payment that allows it, if it shows none."""
    if event.kind != "out" or event.nonce or not tx.state.archived_before:
        return None
    nonce = _unused(tx, event, "metered", [(event.other, event.time // _WEEK)])
    return event._replace(nonce=nonce, scheme=UPTO, inferred=True) if nonce else None


def record_of(tx: Transaction, event: Event) -> str | None:
    """The nonce of an entered payment that explains it, by the rules of `outside.record_for`."""
    filed = (event.other, event.transaction), ("", event.transaction), (event.other, event.time // _WEEK)
    return _unused(tx, event, "entered", filed)


def _unused(tx: Transaction, event: Event, kind: str, filed: Iterable[tuple[str, str | int]]) -> str | None:
    for payee, mark in filed:
        numbers = archived_facts.recall(tx, kind, *event.place, payee, mark) or []
        for terms in map(_Terms._make, sorted(archived_facts.grouped(numbers, len(_Terms._fields)))):
            nonce = f"0x{terms.nonce:064x}"
            fits = terms.least <= event.amount <= terms.most and terms.since <= event.time <= terms.until
            if fits and not any(holdings.use_of(tx, event.place, nonce, scheme) for scheme in (EXACT, UPTO)):
                return nonce
    return None


def _with(terms: _Terms, old: list[int]) -> list[int]:
    return [*old, *terms]
