"""What happened, in the order in which the gate decided it.

A payment enters the journal when it is signed, but counts from when it was reserved. So payments are taken in the
order of their rows, and merged by time with the rest of the journal.
"""

import heapq
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from policy.quoting import quote
from policy.window import parse_duration
from signerd.audit.hash_chain import ParsedEntry, parse_entry
from signerd.audit.payments import entries_by_payment
from signerd.core import clock
from signerd.core.payments import Payment, PaymentState
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries import replay

ENDINGS: dict[str, PaymentState] = {
    "payment.voided": "voided",
    "payment.expired": "expired",
    "payment.cancelled": "cancelled",
    "payment.settled": "settled",
}
COUNTED_DENIALS = "denials.counted"
REFUNDED, ASSIGNED = "payment.refunded", "spending.assigned"

# Within one millisecond the order is not recorded. Any other guess would turn a verdict at the edge of a budget.
_ENDING, _RESERVATION, _UNSIGNED = range(3)


class Event(NamedTuple):
    at: int
    rank: int
    entry: ParsedEntry | None  # none for a reservation that was never signed
    payment: Payment | None = None


def events(tx: Transaction, start: int) -> Iterator[Event]:
    others = (
        Event(entry["at"], _ENDING if entry["kind"] in ENDINGS else _UNSIGNED, entry)
        for entry in _entries(tx, start, [*ENDINGS, REFUNDED, ASSIGNED, "payment.denied", "approval.requested"])
    )
    return heapq.merge(_reservations(tx, start), others, _counted_denials(tx, start), key=lambda event: event[:2])


def _reservations(tx: Transaction, start: int) -> Iterator[Event]:
    redatings = clock.redatings(tx)
    for page in replay.payment_pages(tx, start):
        entries = entries_by_payment(tx, page[0].id, page[-1].id)
        for payment in page:
            entry = next(iter(entries.get(payment.id, ())), None)
            if entry and entry["kind"] == "payment.voided" and entry["at"] <= payment.at:
                continue  # its release would come first
            at = clock.dated(entry["at"], entry["seq"], redatings) if entry and payment.outside else payment.at
            # Corrections follow at their own time.
            payment = payment._replace(refunded=0, proved_cost=None)
            if entry and payment.assigned:
                payment = payment._replace(agent=entry["agent"], customer=None, assigned=False, scopes="")
            yield Event(at, _RESERVATION, entry if entry and entry["kind"] == "payment.signed" else None, payment)


def _counted_denials(tx: Transaction, start: int) -> list[Event]:
    """A count is journaled late, and has the times of its first and last denial only. The rest go with the last."""
    found = [
        Event(at, _UNSIGNED, entry | {"count": count})
        for entry in _entries(tx, start, [COUNTED_DENIALS])
        for at, count in ((entry["since"], 1), (entry["until"], entry["count"] - 1))
        if count and at >= start and "code" in entry  # those of sign-ins have no code
    ]
    return sorted(found, key=lambda event: event.at)


def _entries(tx: Transaction, start: int, kinds: Collection[str]) -> Iterator[ParsedEntry]:
    redatings = clock.redatings(tx)
    for number, text in replay.entries(tx, start, kinds):
        if (entry := parse_entry(text)) is None:
            raise SignerdError(f"Journal entry {number} cannot be read. Check the store: signerd audit verify")
        for name in entry.keys() & {"at", "since", "until"} if redatings else ():
            entry[name] = clock.dated(entry[name], number, redatings)
        yield entry


def parse_since(text: str, now: int, timezone: str) -> int:
    """A length of time, or an ISO 8601 date or time, which is in the policy's time zone unless it names an offset."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        try:
            return now - parse_duration(text)
        except ValueError as error:
            raise SignerdError(f"--since: {error} Or give a date, as in 2027-01-31.") from None
    start = int((moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(timezone))).timestamp() * 1000)
    if start > now:
        raise SignerdError(f"--since: {quote(text)} is in the future. Give an earlier date, or a length such as 7d.")
    return max(start, 0)
