"""Reading payments: the one filter, the one pager and the one sum that every list, statement and page shares.

To filter by something new, add a field to `Query` and its line to `_MATCHES`. Any column can be a key of `sum_by`.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    BindParameter,
    ColumnElement,
    Row,
    Select,
    Text,
    and_,
    bindparam,
    false,
    func,
    literal,
    literal_column,
    or_,
    select,
    tuple_,
)

from policy.model import Task
from policy.money import Money
from policy.window import DAY
from signerd.core import payments
from signerd.core.holdings import Place
from signerd.core.payments import Payment
from signerd.core.store.pages import PAGE
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.tables.core import IS_OUTSIDE, IS_SAID_TO_HAVE_FAILED
from signerd.core.store.transaction import Transaction

_COLUMN = core.payments.c
_NEWEST = [_COLUMN.at.desc(), _COLUMN.id.desc()]
# Adding to the column keeps a planner from sorting all that the index on `state` finds.
_STATE = _COLUMN.state + literal_column("''", Text)
_FEW = 5_000  # payments in one state, up to which that sort is quicker than a walk through time
_FEW_TASKS = 500  # whose ids are written into one statement


class Seller(NamedTuple):
    origins: tuple[str, ...] = ()
    address: str = ""


@dataclass(frozen=True)
class Query:
    """A payment, entry or approval must match every field that is set, and any one value of a tuple."""

    agents: tuple[str, ...] | None = None  # a wallet's address stands for its outside spending
    team: str | None = None  # as it was at the time
    customer: str | None = None  # of any of those agents
    task: Task | None = None  # for payments, with the tasks below it
    seller: Seller | None = None
    nonces: tuple[str, ...] | None = None
    since: int | None = None
    until: int | None = None  # the first moment that is left out
    # Of a payment:
    ids: range | None = None
    state: str | None = None
    labels: Mapping[str, str] | None = None
    outside: bool = False
    disputed: bool = False  # it settled, though the seller said that it failed
    pending: bool = False  # the seller named a transaction, and no result
    # Of an entry:
    kinds: tuple[str, ...] = ()
    code: str = ""


class Sum(NamedTuple):
    key: Row[*tuple[Any, ...]]  # begins with the values that it was grouped by, under their columns' names
    spent: Money
    purchases: int  # those that have spent anything
    payments: int  # whether or not they count


def find_payments(tx: Transaction, query: Query, before: int | None, size: int) -> list[Payment]:
    """A page, newest first, that starts after the payment with the id `before`. The indexes have that order."""
    conditions = _conditions(tx, query)
    if before is not None:
        last = payments.get(tx, before)
        at = last.at if last else 0
        place = tuple_(_COLUMN.at, _COLUMN.id) < tuple_(literal(at, BigInteger), literal(before, BigInteger))
        conditions += [_COLUMN.at <= at, place]
    return payments.find(tx, *conditions, order=_NEWEST, limit=size)


def every_payment(tx: Transaction, query: Query, most: int | None = None) -> Iterator[Payment]:
    """Page after page. `most` is how many the caller will read, which keeps a short list to a short page."""
    size, before = min(most or PAGE, PAGE), None
    while page := find_payments(tx, query, before, size):
        yield from page
        if len(page) < size:
            return
        before = page[-1].id


def sum_by(tx: Transaction, query: Query, *keys: ColumnElement[Any], newest: int | None = None) -> Iterator[Sum]:
    """What purchases have spent, in each group that has spent anything. `newest` keeps it to so many payments.

    A purchase's figure stands on one of its payments, as `payments.restated` decides, so no sum has it twice.
    """
    rows = select(*keys, _COLUMN.purchase_spent).where(*_conditions(tx, query))
    if any(core.purchases.c.contains_column(key) for key in keys):
        rows = rows.join_from(core.payments, core.purchases, _COLUMN.purchase == core.purchases.c.id)
    *groups, spent = (rows.order_by(*_NEWEST).limit(newest) if newest else rows).subquery().c
    sums = select(*groups, func.sum(spent), func.count(spent), func.count())
    if keys:
        sums = sums.group_by(*groups).having(func.count(spent) > 0)
    if keys and not query.task:  # a list of tasks asks for many short sums, and a cursor for each would slow it
        sums = sums.execution_options(yield_per=PAGE)
    return (Sum(row, int(row[-3] or 0), row[-2], row[-1]) for row in tx.session.execute(sums))


def paces(tx: Transaction) -> dict[Place, Money]:
    """What each wallet's purchases spend in a day: as in the last day, or the week's average if that is more."""
    found: dict[Place, Money] = {}
    keys = _COLUMN.chain_id, _COLUMN.asset, core.purchases.c.wallet, _COLUMN.outside
    for days in (1, 7):
        for each in sum_by(tx, Query(since=tx.now - days * DAY), *keys):
            if not each.key.outside:
                place = Place(*each.key[:3])
                found[place] = max(found.get(place, 0), each.spent // days)
    return found


def total(tx: Transaction, query: Query, newest: int | None = None) -> Sum:
    (found,) = sum_by(tx, query, newest=newest)
    return found


def origins_named(tx: Transaction, name: str) -> tuple[str, ...]:
    """Those that were pinned under that name at their first or last payment. It takes a few steps for each origin."""
    found = []
    origin: str | None = ""
    while origin := tx.session.execute(select(func.min(_COLUMN.origin)).where(_COLUMN.origin > origin)).scalar():
        one = select(_COLUMN.payee_name).where(_COLUMN.origin == origin).limit(1)
        if any(tx.session.execute(one.order_by(end)).scalar() == name for end in (_COLUMN.at.desc(), _COLUMN.at)):
            found.append(origin)
    return tuple(found)


def tasks_within(tx: Transaction, task_id: str) -> list[str]:
    """That task's id and those of the tasks below it. A longer list is cut one past `_FEW_TASKS`."""
    return [found for (found,) in tx.session.rows(_FIRST_WITHIN, task=task_id)]


def is_paid_within(tx: Transaction, task: Task) -> ColumnElement[bool]:
    """Selects the payments of that task and of those below it."""
    # Unless it is given the ids, PostgreSQL expects a hundred tasks, and reads every payment rather than the index.
    ids = tasks_within(tx, task.id)
    return _COLUMN.task.in_(ids if len(ids) <= _FEW_TASKS else _within(task.id))


def _within(task_id: str | BindParameter[str]) -> Select[str]:
    task = core.tasks.c
    found = select(task.id).where(task.id == task_id).cte(recursive=True, nesting=True)
    found = found.union_all(select(task.id).where(task.parent == found.c.id, task.parent != literal_column("''")))
    return select(found.c.id)


def has_nonce(nonces: tuple[str, ...]) -> ColumnElement[bool]:
    found = select(core.purchases.c.id).where(or_(false(), *map(core.has_nonce, nonces))).correlate(None)
    return _COLUMN.purchase.in_(found)


def _has_label(key: str, value: str) -> ColumnElement[bool]:
    """Unlike LIKE, this tells upper from lower case on both databases. A quote inside a label follows a backslash."""
    pair = json.dumps({key: value})[1:-1]
    return or_(*(func.replace(_COLUMN.labels, start + pair, "") != _COLUMN.labels for start in ("{", ", ")))


_FIRST_WITHIN = Prepared(_within(bindparam("task")).limit(_FEW_TASKS + 1))
_MATCHES: dict[str, Callable[[Any], ColumnElement[bool]]] = {
    "agents": _COLUMN.agent.in_,
    "team": lambda team: _COLUMN.team == team,
    "customer": lambda customer: _COLUMN.customer == customer,
    "labels": lambda labels: and_(*(_has_label(*each) for each in labels.items())),
    "seller": lambda seller: _COLUMN.payee == seller.address if seller.address else _COLUMN.origin.in_(seller.origins),
    "nonces": has_nonce,
    "since": lambda since: _COLUMN.at >= since,
    "until": lambda until: _COLUMN.at < until,
    "ids": lambda ids: _COLUMN.id.between(ids[0], ids[-1]),
    "outside": lambda _: IS_OUTSIDE,
    "disputed": lambda _: IS_SAID_TO_HAVE_FAILED & (_STATE == "settled"),
    "pending": lambda _: (
        (_STATE == "signed") & _COLUMN.seller_success.is_(None) & _COLUMN.seller_transaction.is_not(None)
    ),
}


def _conditions(tx: Transaction, query: Query) -> list[ColumnElement[bool]]:
    given = {name: value for name, value in vars(query).items() if value is not None and value is not False}
    found = [matches(given[name]) for name, matches in _MATCHES.items() if name in given]
    if query.task:
        found.append(is_paid_within(tx, query.task))
    if query.state:
        ids = select(_COLUMN.id).where(_COLUMN.state == query.state).correlate(None)
        many = tx.session.execute(ids.offset(_FEW).limit(1)).first()
        found.append(_STATE.in_([query.state]) if many else _COLUMN.id.in_(ids))
    return found
