"""Running totals for budgets, so that a decision costs the same however long the history is.

A total is built from the payments when it is first needed, and may be dropped at any time. One that exists is kept
exact: it is the sum of its tally's counted payments from its tail on. The tail trails the window's start, so a total
can only be too high, and it is advanced when that could matter.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, delete, func, insert, or_, select, update

from policy import budgets
from policy.budgets import Budget, TotalKey, Usage
from policy.model import Policy
from signerd.store.session import Prepared, Session
from signerd.store.tables.core import agents, payments, totals

COUNTED = ("reserved", "signed", "settled")
# Written as what it is not, which keeps a planner from walking the index on `state` instead of a narrower one.
IS_COUNTED = (payments.c.state != "voided") & (payments.c.state != "expired") & (payments.c.state != "cancelled")

_END_OF_TIME = 2**62
_MAX_LAG = 10_000  # a tail further behind is advanced anyway, so that no single advance is long
_MAX_WALK = 2_000  # `frees_at` looks at no more payments than this

_READ = Prepared(select(totals.c.tail, totals.c.spent, totals.c.payments).where(totals.c.tally == bindparam("key")))
_INSERT = Prepared(insert(totals))
_UPDATE = Prepared(
    update(totals)
    .where(totals.c.tally == bindparam("key"))
    .values(tail=bindparam("new_tail"), spent=bindparam("new_spent"), payments=bindparam("new_payments"))
)


@dataclass(slots=True)
class Total:
    tail: int
    spent: int
    payments: int


@lru_cache(maxsize=8192)
def key(tally: TotalKey) -> str:
    return " ".join([tally.window.key, *("*" if part is None else str(part) for part in tally[1:])])


class Totals:
    """The totals as one transaction sees them. One that only reads saves nothing."""

    def __init__(
        self,
        session: Session,
        policy: Callable[[], Policy],
        now: int,
        known: dict[TotalKey, Total | None],
        writing: bool,
    ) -> None:
        self.known = known
        self._session = session
        self._policy = policy
        self._now = now
        self._writing = writing
        self._changed: dict[TotalKey, Total] = {}

    def usage(self, tally: TotalKey) -> Usage:
        return self._within(tally, 0)

    def ceiling(self, tally: TotalKey) -> Usage:
        return self._within(tally, _MAX_LAG)

    def recount(self, tally: TotalKey, start: int, end: int = _END_OF_TIME) -> Usage:
        """From the payments themselves."""
        rows = self._rows(_sums(_shape(tally)), tally, start, end)
        kept = [row for row in rows if tally.category is None or self._category(row[2]) == tally.category]
        return Usage(sum(int(row[0] or 0) for row in kept), sum(row[1] for row in kept))

    def frees_at(self, budget: Budget, needed: int) -> int | None:
        tally, last = budget.tally, None
        for at, cost, origin in self._rows(_oldest(_shape(tally)), tally, tally.window.start(self._now), _END_OF_TIME):
            if tally.category is None or self._category(origin) == tally.category:
                last = at
                needed -= 1 if budget.is_rate else cost
                if needed <= 0:
                    break
        return None if last is None else tally.window.leaves(last)

    def count(self, tallies: Iterable[TotalKey], at: int, cost: int, sign: int) -> None:
        """Adds a payment or, with a sign of -1, releases it."""
        for tally in tallies:
            if (total := self._stored(tally)) and at >= total.tail:
                total.spent += sign * cost
                total.payments += sign
                self._changed[tally] = total

    def drop(self, keep: Iterable[TotalKey] = ()) -> None:
        self.flush()
        self.known.clear()
        kept = set(map(key, keep))
        stale = [{"key": name} for name in self._session.execute(select(totals.c.tally)).scalars() if name not in kept]
        if stale:
            self._session.execute(delete(totals).where(totals.c.tally == bindparam("key")), stale)

    def flush(self) -> None:
        if self._changed:
            rows = (
                {"key": key(tally), "new_tail": total.tail, "new_spent": total.spent, "new_payments": total.payments}
                for tally, total in self._changed.items()
            )
            self._session.run_many(_UPDATE, rows)
            self._changed = {}

    def _within(self, tally: TotalKey, lag: int) -> Usage:
        start = tally.window.start(self._now)
        total = self._stored(tally) or self._build(tally, start)
        if start - total.tail > lag:
            gone = self.recount(tally, total.tail, start) if total.payments else Usage(0, 0)
            total.tail, total.spent, total.payments = start, total.spent - gone.spent, total.payments - gone.payments
            self._changed[tally] = total
        return Usage(total.spent, total.payments)

    def _stored(self, tally: TotalKey) -> Total | None:
        if tally not in self.known:
            rows = self._session.rows(_READ, key=key(tally))
            self.known[tally] = Total(*rows[0]) if rows else None
        return self.known[tally]

    def _build(self, tally: TotalKey, start: int) -> Total:
        total = self.known[tally] = Total(start, *self.recount(tally, start))
        if self._writing:
            row = {"tally": key(tally), "tail": start, "spent": total.spent, "payments": total.payments}
            self._session.run(_INSERT, row)
        return total

    def _rows(self, statement: Prepared, tally: TotalKey, start: int, end: int) -> list[Any]:
        return self._session.rows(
            statement, start=start, end=end, agent=tally.agent, origin=tally.origin, allowance=tally.allowance
        )

    def _category(self, origin: Any) -> str | None:
        payee = self._policy().pins.get(origin)
        return payee.category if payee else None


def lasting(policy: Policy) -> Iterator[TotalKey]:
    """The totals worth keeping when this policy comes into force: those over the most payments."""
    for budget in budgets.shared_budgets(policy):
        yield budget.tally
    for agent in policy.agents.values():
        for budget in (*budgets.own_budgets(agent), *budgets.allowance_budgets(agent)):
            yield budget.tally
    for payee in policy.payees.values():
        for window in payee.budgets:
            yield TotalKey(window, origin=payee.origin)


_Select = Select[*tuple[Any, ...]]
_Shape = tuple[bool, bool, bool, bool]


def _shape(tally: TotalKey) -> _Shape:
    return tally.agent is not None, tally.origin is not None, tally.category is not None, tally.allowance is not None


def _matching(statement: _Select, shape: _Shape) -> _Select:
    by_agent, by_origin, _, by_allowance = shape
    conditions: list[ColumnElement[bool]] = [
        payments.c.at >= bindparam("start"),
        payments.c.at < bindparam("end"),
        IS_COUNTED,
    ]
    if by_agent:
        wallet = select(agents.c.wallet).where(agents.c.name == bindparam("agent")).scalar_subquery()
        conditions.append(or_(payments.c.agent == bindparam("agent"), payments.c.agent == wallet))
    if by_origin:
        conditions.append(payments.c.origin == bindparam("origin"))
    if by_allowance:
        conditions.append(payments.c.allowance == bindparam("allowance"))
    return statement.where(*conditions)


@lru_cache
def _sums(shape: _Shape) -> Prepared:
    sums: _Select = select(func.sum(payments.c.cost), func.count())
    if shape[2]:
        sums = sums.add_columns(payments.c.origin).group_by(payments.c.origin)
    return Prepared(_matching(sums, shape))


@lru_cache
def _oldest(shape: _Shape) -> Prepared:
    oldest: _Select = select(payments.c.at, payments.c.cost, payments.c.origin)
    return Prepared(_matching(oldest, shape).order_by(payments.c.at).limit(_MAX_WALK))
