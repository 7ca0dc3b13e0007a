"""Running totals for budgets, so that a decision costs the same however long the history is.

A total is built from the payments when it is first needed, and may be dropped at any time. One that exists is kept
exact: it is the sum of its key's counted payments from its tail on. The tail trails the window's start, so a total
can only be too high, and it is advanced when that could matter.
"""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, delete, func, insert, literal_column, or_, select, update

from policy import scopes
from policy.budgets import TotalKey, Usage
from policy.model import Policy
from policy.origin import Origin
from signerd.store.session import Prepared, Session
from signerd.store.tables.core import agents, payments, totals

COUNTED = ("reserved", "signed", "settled")
# Written as what it is not, which keeps a planner from walking the index on `state` instead of a narrower one.
IS_COUNTED = (
    (payments.c.state != "voided")
    & (payments.c.state != "expired")
    & (payments.c.state != "cancelled")
    & (func.coalesce(payments.c.charge, 1) != 0)
)
# What a counted payment counts for.
CHARGE = func.coalesce(payments.c.charge, payments.c.cost)

_END_OF_TIME = 2**62
_MAX_LAG = 10_000  # a tail further behind is advanced anyway, so that no single advance is long
_MAX_WALK = 2_000  # `oldest` looks at no more payments than this

_NAMED = totals.c.name == bindparam("key")
_READ = Prepared(select(totals.c.tail, totals.c.spent, totals.c.payments).where(_NAMED))
_INSERT = Prepared(insert(totals))
_DELETE = Prepared(delete(totals).where(_NAMED))
_UPDATE = Prepared(
    update(totals)
    .where(_NAMED)
    .values(tail=bindparam("new_tail"), spent=bindparam("new_spent"), payments=bindparam("new_payments"))
)


@dataclass(slots=True)
class Total:
    tail: int
    spent: int
    payments: int


@lru_cache(maxsize=8192)
def name_of(key: TotalKey) -> str:
    return json.dumps([key.window.key, *key[1:]])


class Totals:
    """The totals as one transaction sees them. One that only reads saves nothing.

    `scopes_now` gives the keys of the scopes that cover a payment's agent and origin under the policy in force.
    """

    def __init__(
        self,
        session: Session,
        scopes_now: Callable[[str, Origin], Collection[str]],
        now: int,
        known: dict[TotalKey, Total | None],
        writing: bool,
    ) -> None:
        self.known = known
        self._session = session
        self._scopes_now = scopes_now
        self._now = now
        self._writing = writing
        self._changed: dict[TotalKey, Total] = {}

    def usage(self, key: TotalKey) -> Usage:
        return self._within(key, 0)

    def ceiling(self, key: TotalKey) -> Usage:
        return self._within(key, _MAX_LAG)

    def recount(self, key: TotalKey, start: int, end: int = _END_OF_TIME) -> Usage:
        """From the payments themselves."""
        rows = self._rows(_sums(_shape(key)), key, start, end)
        return Usage(sum(int(row[0] or 0) for row in rows), sum(row[1] for row in rows))

    def oldest(self, key: TotalKey) -> list[tuple[int, int]]:
        """The time and charge of the first payments that will leave the window."""
        return [row[:2] for row in self._rows(_oldest(_shape(key)), key, key.window.start(self._now), _END_OF_TIME)]

    def count(self, keys: Iterable[TotalKey], at: int, change: Usage) -> None:
        """Adds a payment or, with a negative change, releases it."""
        for key in keys:
            if (total := self._stored(key)) and at >= total.tail:
                total.spent += change.spent
                total.payments += change.payments
                self._changed[key] = total

    def forget(self, key: TotalKey) -> None:
        self.known.pop(key, None)
        self._changed.pop(key, None)
        self._session.run(_DELETE, {"key": name_of(key)})

    def drop(self, keep: Callable[[str], bool] = lambda _: False) -> None:
        self.flush()
        self.known.clear()
        names = self._session.execute(select(totals.c.name)).scalars().all()
        self._session.run_many(_DELETE, [{"key": name} for name in names if not keep(name)])

    def follow(self, policy: Policy) -> None:
        """For a new policy. It keeps the totals over the most payments, where it leaves their meaning as it was."""
        budgets = [*scopes.shared_budgets(policy)]
        budgets += [budget for team in policy.teams.values() for budget in scopes.team_budgets(team)]
        for agent in policy.agents.values():
            budgets += [*scopes.own_budgets(agent), *scopes.allowance_budgets(agent)]
        keys = [TotalKey(window, origin=payee.origin) for payee in policy.payees.values() for window in payee.budgets]
        lasting = set(map(name_of, [*keys, *(budget.key for budget in budgets)]))
        self.drop(keep=lambda name: name in lasting or name.startswith('["since '))

    def flush(self) -> None:
        if self._changed:
            rows = (
                {"key": name_of(key), "new_tail": total.tail, "new_spent": total.spent, "new_payments": total.payments}
                for key, total in self._changed.items()
            )
            self._session.run_many(_UPDATE, rows)
            self._changed = {}

    def _within(self, key: TotalKey, lag: int) -> Usage:
        start = key.window.start(self._now)
        total = self._stored(key) or self._build(key, start)
        if start - total.tail > lag:
            gone = self.recount(key, total.tail, start) if total.payments else Usage(0, 0)
            total.tail, total.spent, total.payments = start, total.spent - gone.spent, total.payments - gone.payments
            self._changed[key] = total
        return Usage(total.spent, total.payments)

    def _stored(self, key: TotalKey) -> Total | None:
        if key not in self.known:
            rows = self._session.rows(_READ, key=name_of(key))
            self.known[key] = Total(*rows[0]) if rows else None
        return self.known[key]

    def _build(self, key: TotalKey, start: int) -> Total:
        total = Total(start, *self.recount(key, start))
        if self._writing and key.origin and not total.payments:
            return total  # an agent can name any number of origins, and each would leave a row
        self.known[key] = total
        if self._writing:
            row = {"name": name_of(key), "tail": start, "spent": total.spent, "payments": total.payments}
            self._session.run(_INSERT, row)
        return total

    def _rows(self, statement: Prepared, key: TotalKey, start: int, end: int) -> list[Any]:
        fields = {"agent": key.agent, "origin": key.origin, "allowance": key.allowance, "scope": f"\n{key.scope}\n"}
        rows = self._session.rows(statement, start=start, end=end, **fields)
        return [row for row in rows if key.scope is None or row[4] or key.scope in self._scopes_now(row[2], row[3])]


_Select = Select[*tuple[Any, ...]]
_Shape = tuple[bool, bool, bool, bool]
# Unlike LIKE, this tells upper from lower case on both databases.
_RECORDED = func.replace(payments.c.scopes, bindparam("scope"), literal_column("''")) != payments.c.scopes


def _shape(key: TotalKey) -> _Shape:
    return key.agent is not None, key.origin is not None, key.scope is not None, key.allowance is not None


def _matching(statement: _Select, shape: _Shape) -> _Select:
    by_agent, by_origin, by_scope, by_allowance = shape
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
    if by_scope:
        statement = statement.add_columns(payments.c.agent, payments.c.origin, _RECORDED)
    return statement.where(*conditions)


@lru_cache
def _sums(shape: _Shape) -> Prepared:
    sums = _matching(select(func.sum(CHARGE), func.count()), shape)
    return Prepared(sums.group_by(literal_column("3, 4, 5")) if shape[2] else sums)


@lru_cache
def _oldest(shape: _Shape) -> Prepared:
    return Prepared(_matching(select(payments.c.at, CHARGE), shape).order_by(payments.c.at).limit(_MAX_WALK))
