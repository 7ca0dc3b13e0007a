"""The overview's spending and denials, kept in memory so that a look reads only what changed since the last one.

Payments are summed in blocks of consecutive ids. A block is read again when one of its payments may have changed.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, literal_column, or_, select

from policy.money import Money
from policy.window import MINUTE
from signerd.core.store.tables.core import journal, payments
from signerd.core.store.transaction import Transaction
from signerd.queries.denials import OWN_CAUSE, cause_of
from signerd.queries.journal import Mark, changed_payments, has_text
from signerd.queries.payments import Query, sum_by

BLOCK = 5_000
SLOT = 15 * MINUTE  # midnight falls between two slots in every time zone

# A literal, because PostgreSQL does not see that two parameters make the same expression.
_PAID_IN = (payments.c.at // literal_column(str(SLOT), payments.c.at.type)).label("slot")
_DENIED_IN = journal.c.at // literal_column(str(SLOT), journal.c.at.type)


class Summary(NamedTuple):
    spent: list[Money]  # for each period
    payments: int
    payees: Counter[str]  # by origin
    agents: Counter[tuple[str, str]]  # by the team that the payment recorded, and agent
    denials: Counter[str]  # by cause


class _Sums(NamedTuple):
    by_origin: list[tuple[int, str, Money, int]]  # slot, origin, spent, payments
    by_agent: list[tuple[int, tuple[str, str], Money]]


class Activity:
    """For one thread at a time, and for a first period that moves forward."""

    def __init__(self) -> None:
        self._mark: Mark | None = None
        self._first = 0
        self._blocks: dict[int, _Sums] = {}
        self._denials: Counter[tuple[int, str]] = Counter()

    def summary(self, tx: Transaction, starts: Sequence[int]) -> Summary:
        """Of the periods that begin at these times. All but the first begin with a slot, and the last has no end."""
        first = -(-starts[0] // SLOT)
        self._catch_up(tx, first)
        # The first slot is cut by the start, and is read each time.
        cut = _sums(tx, Query(since=starts[0], until=first * SLOT))
        kept = self._blocks.values()
        by_slot: Counter[int] = Counter()
        found = Summary([], 0, Counter(), Counter(), Counter())
        count = 0
        for slot, origin, spent, number in chain(
            cut.by_origin, (row for sums in kept for row in sums.by_origin if row[0] >= first)
        ):
            by_slot[slot] += spent
            found.payees[origin] += spent
            count += number
        for _, who, spent in chain(cut.by_agent, (row for sums in kept for row in sums.by_agent if row[0] >= first)):
            found.agents[who] += spent
        denied_in_cut = _denials(tx, journal.c.at >= starts[0], journal.c.at < first * SLOT)
        for (_, cause), number in chain(denied_in_cut, self._denials.items()):
            found.denials[cause] += number
        edges = [start // SLOT for start in starts] + [max([starts[-1] // SLOT, *by_slot]) + 1]
        periods = [sum(by_slot[slot] for slot in range(edges[i], edges[i + 1])) for i in range(len(starts))]
        return found._replace(spent=periods, payments=count)

    def _catch_up(self, tx: Transaction, first: int) -> None:
        changed = changed_payments(tx, self._mark) if first >= self._first else None
        since = first * SLOT
        if changed is None or self._mark is None:
            oldest = tx.session.execute(select(func.min(payments.c.id + 0)).where(payments.c.at >= since)).scalar()
            stale = set(range(oldest // BLOCK, tx.state.last_payment // BLOCK + 1) if oldest else ())
            blocks, denials, news = {}, Counter[tuple[int, str]](), _denials(tx, journal.c.at >= since)
        else:
            stale = {payment.id // BLOCK for payment in changed}
            blocks, denials = dict(self._blocks), self._denials.copy()
            news = _denials(tx, journal.c.seq > self._mark.head.seq, by_time=False)
        for block in stale:
            blocks[block] = _sums(tx, Query(ids=range(block * BLOCK, (block + 1) * BLOCK)))
        for key, number in news:
            denials[key] += number
        self._blocks = {n: sums for n, sums in blocks.items() if sums.by_origin and sums.by_origin[-1][0] >= first}
        self._denials = Counter({key: number for key, number in denials.items() if key[0] >= first})
        self._mark, self._first = Mark.of(tx), first


def _sums(tx: Transaction, query: Query) -> _Sums:
    origins = sum_by(tx, query, _PAID_IN, payments.c.origin)
    by_origin = sorted((each.key.slot, each.key.origin, each.spent, each.purchases) for each in origins)
    agents = sum_by(tx, query, _PAID_IN, payments.c.team, payments.c.agent)
    return _Sums(by_origin, [(each.key.slot, (each.key.team or "", each.key.agent), each.spent) for each in agents])


def _denials(
    tx: Transaction, *conditions: ColumnElement[bool], by_time: bool = True
) -> Iterable[tuple[tuple[int, str], int]]:
    """By slot and cause. Those that were journaled as a count stand at the time of that entry."""
    run, found = tx.session.execute, [*conditions]
    if by_time:
        # With the agents named, the index of denials serves a range of time.
        found += [journal.c.agent.in_(list(tx.registry.accounts)), journal.c.code.is_not(None)]
    kind = journal.c.kind + "" if by_time else journal.c.kind
    found.append(kind == "payment.denied")
    # A label can look like a tag, so the few that may have a cause of their own are read.
    to_read = or_(*(has_text("tag", tag) for tag in OWN_CAUSE))
    plain = select(_DENIED_IN, journal.c.code, func.count()).where(*found, ~to_read)
    rows = [((slot, code), count) for slot, code, count in run(plain.group_by(_DENIED_IN, journal.c.code))]
    for others in ([*found, to_read], [*conditions, journal.c.kind == "denials.counted"]):
        for slot, code, text in run(select(_DENIED_IN, journal.c.code, journal.c.entry).where(*others)):
            if code:
                entry = json.loads(text)
                rows.append(((slot, cause_of(entry)), entry.get("count", 1)))
    return rows
