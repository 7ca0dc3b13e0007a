"""Spending and denials over time, kept in memory so that a page reads only what changed since the last one.

Payments are summed in blocks of consecutive ids. A block is read again when the journal names one of its payments.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Text, func, literal_column, select

from policy.money import Money
from policy.window import DAY, MINUTE
from signerd.store.tables.core import journal, payments
from signerd.store.transaction import Store, Transaction

BLOCK = 5_000
KEPT = 31 * DAY
SLOT = 15 * MINUTE  # midnight falls between two slots in every time zone

# A literal, because PostgreSQL does not see that two parameters make the same expression.
_PAID_IN = payments.c.at // literal_column(str(SLOT), payments.c.at.type)
_DENIED_IN = journal.c.at // literal_column(str(SLOT), journal.c.at.type)


class Sum(NamedTuple):
    slot: int
    origin: str
    cost: Money
    payments: int


class Summary(NamedTuple):
    spent: list[Money]  # for each period
    payments: int
    payees: Counter[str]  # cost by origin
    denials: Counter[str]  # by code


class Activity:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._forget()

    def summary(self, store: Store, starts: Sequence[int]) -> Summary:
        """Of the periods that begin at these times. The last one has no end."""
        # The snapshot is taken under the lock, so that none is older than the one before.
        with self._lock, store.read() as tx:
            self._catch_up(tx)
            first, last = starts[0] // SLOT, starts[-1] // SLOT
            by_slot: dict[int, int] = defaultdict(int)
            payees: dict[str, int] = defaultdict(int)
            count = 0
            recent = (sums for sums in self._blocks.values() if sums[-1].slot >= first)
            for slot, origin, cost, number in chain.from_iterable(recent):
                if slot >= first:
                    by_slot[slot] += cost
                    payees[origin] += cost
                    count += number
            denials: Counter[str] = Counter()
            for (slot, code), number in self._denials.items():
                if slot >= first:
                    denials[code] += number
        edges = [start // SLOT for start in starts] + [max([last, *by_slot]) + 1]
        spent = [sum(by_slot.get(slot, 0) for slot in range(edges[i], edges[i + 1])) for i in range(len(starts))]
        return Summary(spent, count, Counter(payees), denials)

    def is_busy(self) -> bool:
        if free := self._lock.acquire(timeout=2):
            self._lock.release()
        return not free

    def _forget(self) -> None:
        self._blocks: dict[int, list[Sum]] = {}
        self._denials: Counter[tuple[int, str]] = Counter()
        self._head = (0, "")
        self._last_payment = 0

    def _catch_up(self, tx: Transaction) -> None:
        run, head, since = tx.session.execute, tx.journal.head, tx.now - KEPT
        # A journal that is shorter or differs was restored.
        if run(select(journal.c.hash).where(journal.c.seq == self._head[0])).scalar() != self._head[1]:
            self._forget()
        if self._head == head:
            return
        news = journal.c.seq > self._head[0]
        stale = set(range((self._last_payment + 1) // BLOCK, tx.state.last_payment // BLOCK + 1))
        if self._head[0]:
            changed = run(select(journal.c.payment).where(news)).scalars()
            stale.update(payment // BLOCK for payment in changed if payment)
        else:
            oldest = run(select(func.min(payments.c.id + 0)).where(payments.c.at >= since)).scalar()
            stale = {block for block in stale if oldest and block >= oldest // BLOCK}
        blocks = {**self._blocks, **{block: self._read(tx, block) for block in stale}}
        denied = select(_DENIED_IN, journal.c.code, func.count()).group_by(_DENIED_IN, journal.c.code)
        rows = run(denied.where(journal.c.kind == "payment.denied", news, journal.c.at >= since)).all()
        self._denials.update({(slot, code): number for slot, code, number in rows})
        self._denials = Counter({key: number for key, number in self._denials.items() if key[0] >= since // SLOT})
        self._blocks = {block: sums for block, sums in blocks.items() if sums and sums[-1].slot >= since // SLOT}
        self._head, self._last_payment = head, tx.state.last_payment

    def _read(self, tx: Transaction, block: int) -> list[Sum]:
        table = payments.c
        # Adding to the column keeps a planner off the index on `state`.
        left = (table.state + literal_column("''", Text)).in_(("signed", "settled"))
        rows = tx.session.execute(
            select(_PAID_IN, table.origin, func.sum(table.cost), func.count())
            .where(table.id.between(block * BLOCK, (block + 1) * BLOCK - 1), left)
            .group_by(_PAID_IN, table.origin)
            .order_by(_PAID_IN)
        )
        return [Sum(slot, origin, int(cost), number) for slot, origin, cost, number in rows]
