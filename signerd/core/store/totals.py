"""Running totals for budgets, so that a decision costs the same however long the history is.

A total is built from the payments when it is first needed, and may be dropped at any time. One that exists is kept
exact: it counts each purchase once, as the largest of its key's counted payments from the tail on. The tail trails the
window's start, so a total can only be too high, and it is advanced when that could matter.

Archived payments count through their sums, each of which is like one payment at the end of its slot.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Integer,
    Select,
    Table,
    Text,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    literal_column,
    null,
    or_,
    select,
    union_all,
    update,
)

from policy import scopes
from policy.budgets import Counted, ScopeKey, TotalKey, Usage, usage_of
from policy.model import Policy
from policy.origin import Origin
from policy.window import Window, parse_window
from signerd.core.store.session import Prepared, Session
from signerd.core.store.tables.archived import sums
from signerd.core.store.tables.core import NET_COST, agents, payments, rotations, totals

_END_OF_TIME = 2**62
_MAX_LAG = 10_000  # a tail further behind is advanced anyway, so that no single advance is long
_MAX_WALK = 2_000  # `walk` looks at no more payments than this
# Most customers have fewer payments than this in a window. Adding those up again is cheaper than a row for each.
_WORTH_A_ROW = 20

_ZERO = literal_column("0", Integer)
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
    has_row: bool = True


# These four are the only code that knows how the store spells a total's name and a payment's scopes.
@lru_cache(maxsize=8192)
def name_of(key: TotalKey) -> str:
    length, calendar, timezone, since = key.window
    span = f"since {since}" if since else f"{calendar}@{timezone}" if calendar else f"{length}ms"
    fields = [span, key.agent, key.origin, key.scope and str(key.scope), key.allowance, key.members]
    return json.dumps(fields if key.customer is None else [*fields, key.customer])


def key_of(name: str) -> TotalKey | None:
    """The reverse of `name_of`. None for a name that it never gave."""
    try:
        span, agent, origin, scope, *rest = json.loads(name)
        if span.startswith("since "):
            window = Window(0, since=int(span.removeprefix("since ")))
        else:
            window = parse_window(*span.split("@", 1)) if "@" in span else Window(int(span.removesuffix("ms")))
        key = TotalKey(window, agent, origin, scope and ScopeKey(*scope.split(":", 1)), *rest)
        return key if name_of(key) == name else None
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def scopes_text(keys: Collection[ScopeKey]) -> str:
    return "\n".join(["", *sorted(map(str, keys)), ""]) if keys else ""


@lru_cache(maxsize=8192)
def scopes_in(text: str) -> frozenset[ScopeKey]:
    """The reverse of `scopes_text`."""
    return frozenset(ScopeKey(*line.partition(":")[::2]) for line in text.split("\n") if line)


class Held(NamedTuple):
    """A payment that a total holds."""

    id: int
    purchase: int
    at: int
    cost: int
    chain_id: int
    valid_before: int
    state: str
    seller_success: bool | None
    facilitator: str | None  # of a metered one


class Totals:
    """The totals as one transaction sees them. One that only reads saves nothing.

    `scopes_now` gives the keys of the scopes that cover a payment's agent and origin under the policy in force.
    """

    def __init__(
        self,
        session: Session,
        scopes_now: Callable[[str, Origin, int], Collection[ScopeKey]],
        now: int,
        known: dict[TotalKey, Total | None],
        writing: bool,
        archived_before: int,
    ) -> None:
        self._archived_before = archived_before
        self.known = known
        self._session = session
        self._scopes_now = scopes_now
        self._now = now
        self._writing = writing
        self._changed: dict[TotalKey, Total] = {}

    @property
    def known_to_reader(self) -> dict[TotalKey, Total | None]:
        """For a query to fill or empty. A writer's totals are closed to it, since the gate decides by them."""
        if self._writing:
            raise ValueError("This query needs a transaction that only reads.")
        return self.known

    def usage(self, key: TotalKey) -> Usage:
        return self._within(key, 0)

    def ceiling(self, key: TotalKey) -> Usage:
        return self._within(key, _MAX_LAG)

    def recount(self, key: TotalKey, start: int, end: int = _END_OF_TIME) -> Usage:
        """From the payments themselves."""
        rows = self._rows(_sums(_shape(key)), key, start, end)
        if start < self._archived_before:
            rows += self._rows(_archived(_shape(key)), key, start, end)
        spent, count = sum(int(row[0] or 0) for row in rows), sum(int(row[1]) for row in rows)
        if any(row[2] for row in rows):
            by_purchase = defaultdict(list)
            for purchase, at, cost, *_ in self._rows(_overlapping(_shape(key)), key, start, end):
                by_purchase[purchase].append(Counted(at, cost, [key]))
            for signatures in by_purchase.values():
                whole, later = usage_of(signatures, key, start), usage_of(signatures, key, end)
                spent, count = spent + whole.spent - later.spent, count + whole.payments - later.payments
        return Usage(spent, count)

    def walk(self, key: TotalKey, newest: bool = False) -> tuple[list[Held], int | None]:
        """Its oldest payments or its newest, and the time of the last payment that was looked at."""
        start = key.window.start(self._now)
        rows = self._all_rows(_walk(_shape(key), newest), key, start, _END_OF_TIME)
        if start < self._archived_before and not newest:
            rows += self._all_rows(_walk_archived(_shape(key)), key, start, _END_OF_TIME)
            rows = sorted(rows, key=lambda row: Held(*row[: len(Held._fields)]).at)[:_MAX_WALK]
        found = [Held(*row[: len(Held._fields)]) for row in rows if self._holds(key, row)]
        return found, Held(*rows[-1][: len(Held._fields)]).at if rows else None

    def change(self, before: Sequence[Counted], after: Sequence[Counted]) -> None:
        """Takes one purchase's counted payments, as they were and as they are."""
        for key in {key for each in (*before, *after) for key in each.keys}:
            if total := self._stored(key):
                old, new = usage_of(before, key, total.tail), usage_of(after, key, total.tail)
                if old != new:
                    total.spent += new.spent - old.spent
                    total.payments += new.payments - old.payments
                    self._changed[key] = total

    def forget(self, key: TotalKey) -> None:
        self.known.pop(key, None)
        self._changed.pop(key, None)
        self._session.run(_DELETE, {"key": name_of(key)})

    def drop(self, keep: Callable[[TotalKey], bool] = lambda _: False) -> None:
        self.flush()
        self.known.clear()
        # Customers' are too many to look at in turn, and each is soon built again. Only theirs have a seventh field.
        self._session.execute(delete(totals).where(totals.c.name.like('%, "", "%"]')))
        names = self._session.execute(select(totals.c.name)).scalars().all()
        self._session.run_many(_DELETE, [{"key": name} for name in names if not ((key := key_of(name)) and keep(key))])

    def follow(self, policy: Policy) -> None:
        """For a new policy. It keeps the totals over the most payments, where it leaves their meaning as it was."""
        budgets = [*scopes.shared_budgets(policy)]
        budgets += [budget for team in policy.teams.values() for budget in scopes.team_budgets(team)]
        for agent in policy.agents.values():
            budgets += [*scopes.own_budgets(agent), *scopes.allowance_budgets(agent)]
        keys = [TotalKey(window, origin=payee.origin) for payee in policy.payees.values() for window in payee.budgets]
        lasting = {*keys, *(budget.key for budget in budgets)}
        self.drop(keep=lambda key: key in lasting or bool(key.window.since))

    def flush(self) -> None:
        updates = []
        for key, total in self._changed.items():
            if total.has_row:
                figures = {"new_tail": total.tail, "new_spent": total.spent, "new_payments": total.payments}
                updates.append({"key": name_of(key), **figures})
            else:
                self._insert(key, total)
        if updates:
            self._session.run_many(_UPDATE, updates)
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
        total = Total(start, *self.recount(key, start), has_row=False)
        if self._writing and key.origin and not total.payments:
            return total  # an agent can name any number of origins, and each would leave a row
        self.known[key] = total
        if self._writing:
            self._insert(key, total)
        return total

    def _insert(self, key: TotalKey, total: Total) -> None:
        if key.customer is None or total.payments >= _WORTH_A_ROW:
            row = {"name": name_of(key), "tail": total.tail, "spent": total.spent, "payments": total.payments}
            self._session.run(_INSERT, row)
            total.has_row = True

    def _rows(self, statement: Prepared, key: TotalKey, start: int, end: int) -> list[Any]:
        return [row for row in self._all_rows(statement, key, start, end) if self._holds(key, row)]

    def _all_rows(self, statement: Prepared, key: TotalKey, start: int, end: int) -> list[Any]:
        scope = scopes_text([key.scope] if key.scope else [])
        fields = {"agent": key.agent, "origin": key.origin, "allowance": key.allowance, "scope": scope}
        return self._session.rows(statement, start=start, end=end, customer=key.customer, **fields)

    def _holds(self, key: TotalKey, row: Any) -> bool:
        """For a scope's key, the row ends in its agent, origin and outside time, and whether it recorded that scope."""
        return key.scope is None or row[-1] or key.scope in self._scopes_now(*row[-4:-1])


_Select = Select[*tuple[Any, ...]]
_Shape = tuple[bool, bool, bool, bool, bool]


def outside_at(table: Table = payments) -> ColumnElement[Any]:
    """Whom outside spending counts for depends on its time. All other payments have 0, and so can be grouped."""
    return case((table.c.outside, table.c.at), else_=literal_column("0"))


OUTSIDE_AT = outside_at()


def _shape(key: TotalKey) -> _Shape:
    by_customer = key.customer is not None
    return key.agent is not None, key.origin is not None, key.scope is not None, key.allowance is not None, by_customer


def _matching(statement: _Select, shape: _Shape, table: Table = payments) -> _Select:
    """The counted payments from `start` on. For a scope, it adds the four columns that `_holds` reads."""
    by_agent, by_origin, by_scope, by_allowance, by_customer = shape
    conditions: list[ColumnElement[bool]] = [table.c.at >= bindparam("start")]
    conditions += [payments.c.counts] if table is payments else []
    if by_customer:
        conditions += [table.c.customer == bindparam("customer"), table.c.agent == bindparam("agent")]
    elif by_agent:
        conditions += _of_agent(bindparam("agent", type_=Text), table)
    if by_origin:
        # Adding "" keeps a planner on the customer's index.
        conditions.append((table.c.origin + "" if by_customer else table.c.origin) == bindparam("origin"))
    if by_allowance:
        conditions.append(table.c.allowance == bindparam("allowance"))
    if by_scope:
        # Unlike LIKE, this tells upper from lower case on both databases.
        recorded = func.replace(table.c.scopes, bindparam("scope"), literal_column("''")) != table.c.scopes
        statement = statement.add_columns(table.c.agent, table.c.origin, outside_at(table), recorded)
    return statement.where(*conditions)


def _of_agent(name: ColumnElement[str], table: Table) -> list[ColumnElement[bool]]:
    """Its own payments, and the outside spending of its wallets. `Account.had_left` has the one exception."""
    present, left = select(agents.c.wallet).where(agents.c.name == name), rotations.c
    names = union_all(select(name), present, select(left.wallet).where(left.agent == name).correlate(None))
    had_left = exists().where(left.agent == name, left.wallet == table.c.agent, left.shared, left.at < table.c.at)
    return [table.c.agent.in_(names), or_(table.c.agent == name, ~had_left)]


@lru_cache
def _sums(shape: _Shape) -> Prepared:
    """The cost and number of those that count alone, and the number of the others."""
    alone = ~payments.c.overlapping
    figures = func.sum(NET_COST).filter(alone), func.count().filter(alone), func.count().filter(~alone)
    found = _matching(select(*figures), shape).where(payments.c.at < bindparam("end"))
    return Prepared(found.group_by(literal_column("4, 5, 6, 7")) if shape[2] else found)


@lru_cache
def _overlapping(shape: _Shape) -> Prepared:
    """For each purchase that has one of those others before `end`, its later payments too."""
    in_range = _matching(select(payments.c.purchase), (*shape[:2], False, *shape[3:]))
    in_range = in_range.where(payments.c.at < bindparam("end"), payments.c.overlapping).correlate(None)
    own = select(payments.c.purchase, payments.c.at, NET_COST).where(payments.c.purchase.in_(in_range))
    # Agent, customer and origin are the same throughout a purchase. Leaving them out keeps a planner on its index.
    return Prepared(_matching(own.where(~payments.c.retired), (False, False, *shape[2:4], False)))


@lru_cache
def _walk(shape: _Shape, newest: bool) -> Prepared:
    held = _matching(select(*(NET_COST if name == "cost" else payments.c[name] for name in Held._fields)), shape)
    return Prepared(held.order_by(payments.c.at.desc() if newest else payments.c.at).limit(_MAX_WALK))


@lru_cache
def _archived(shape: _Shape) -> Prepared:
    """As `_sums`. None of these overlap."""
    figures = func.sum(sums.c.cost), func.coalesce(func.sum(sums.c.counted), _ZERO), _ZERO
    found = _matching(select(*figures), shape, sums).where(sums.c.at < bindparam("end"))
    return Prepared(found.group_by(literal_column("4, 5, 6, 7")) if shape[2] else found)


@lru_cache
def _walk_archived(shape: _Shape) -> Prepared:
    """Each sum as a settled purchase of its own."""
    ended = _ZERO, literal_column("'settled'", Text), null(), null()
    held = _matching(select(sums.c.slot, *sums.c["key", "at", "cost", "chain_id"], *ended), shape, sums)
    return Prepared(held.order_by(sums.c.at).limit(_MAX_WALK))
