"""Reading payments: the one filter, the one pager and the one sum that every list, statement and page shares.

To filter by something new, add a field to `Query` and its line to `_MATCHES`. Any column can be a key of `sum_by`.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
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
    exists,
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
from signerd.queries import archived
from signerd.queries.search_words import Words, joined

_COLUMN = core.payments.c
_NEWEST = [_COLUMN.at.desc(), _COLUMN.id.desc()]
# Adding to the column keeps a planner from sorting all that the index on `state` finds.
_STATE = _COLUMN.state + literal_column("''", Text)
_FEW = 5_000  # payments in one state, up to which that sort is quicker than a walk through time
FEW_TASKS = 500  # whose ids are written into one statement
SEARCHED = 100_000  # the payments in which a search looks for words, unless it is told to look in all


class Seller(NamedTuple):
    origins: tuple[str, ...] = ()
    address: str = ""


@dataclass(frozen=True)
class Query:
    """A payment, entry or approval must match every field that is set, and any one value of a tuple."""

    agents: tuple[str, ...] | None = None  # a wallet's address stands for its outside spending
    team: str | None = None  # as it was at the time, and empty for none
    customer: str | None = None  # of any of those agents
    task: Task | None = None  # with the tasks below it
    words: Words | None = None
    seller: Seller | None = None
    nonces: tuple[str, ...] | None = None
    since: int | None = None
    until: int | None = None  # the first moment that is left out
    # Of a payment:
    ids: range | None = None
    tasks: tuple[str, ...] | None = None  # by id, without those below them
    state: str | None = None
    labels: Mapping[str, str] | None = None
    outside: bool = False
    unexplained: bool = False  # outside spending that no operator has recorded or assigned
    disputed: bool = False  # it settled, though the seller said that it failed
    pending: bool = False  # the seller named a transaction, and no result
    # Of an entry:
    kinds: tuple[str, ...] = ()
    code: str = ""
    tag: str = ""
    accepts: Callable[[dict[str, Any]], bool] | None = None  # asked about each that the rest has selected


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
    # A list of tasks asks for many short sums, and a cursor for each would slow it.
    if keys and not (query.task or query.tasks):
        sums = sums.execution_options(yield_per=PAGE)
    return (Sum(row, int(row[-3] or 0), row[-2], row[-1]) for row in tx.session.execute(sums))


def paces(tx: Transaction) -> dict[Place, Money]:
    """What each wallet's purchases spend in a day: as in the last day, or the week's average if that is more."""
    found: dict[Place, Money] = {}
    keys = _COLUMN.chain_id, _COLUMN.asset, core.purchases.c.wallet, _COLUMN.outside
    for days in (1, 7):
        query, spent = Query(since=tx.now - days * DAY), Counter[Place]()
        summed = archived.spent_by(tx, query, *(archived.SUMS[key.name] for key in keys))
        for key, money in [*(each[:2] for each in sum_by(tx, query, *keys)), *((row, row.spent) for row in summed)]:
            if not key.outside:
                spent[Place(*key[:3])] += int(money)
        found |= {place: max(found.get(place, 0), money // days) for place, money in spent.items()}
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
    """That task's id and those of the tasks below it. A longer list is cut one past `FEW_TASKS`."""
    return [found for (found,) in tx.session.rows(_FIRST_WITHIN, task=task_id)]


def every_task_within(tx: Transaction, task: Task) -> frozenset[str]:
    return frozenset(tx.session.execute(_within(task.id)).scalars())


def is_paid_within(tx: Transaction, task: Task, column: ColumnElement[str] = _COLUMN.task) -> ColumnElement[bool]:
    """Selects the payments of that task and of those below it, or their rows in the table of `column`."""
    # Unless it is given the ids, PostgreSQL expects a hundred tasks, and reads every payment rather than the index.
    ids = tasks_within(tx, task.id)
    return column.in_(ids if len(ids) <= FEW_TASKS else _within(task.id))


def spent_by(task_id: ColumnElement[str], since: int = 0) -> ColumnElement[Any]:
    """What `sum_by` gives for that one task, for a statement that sorts by it. It reads only an index."""
    own = select(func.coalesce(func.sum(_COLUMN.purchase_spent), 0)).where(_COLUMN.task == task_id)
    return (own.where(_COLUMN.at >= since) if since else own).scalar_subquery()


def searched_since(tx: Transaction, query: Query) -> int | None:
    """The time from which on its words are looked for, or None if that leaves out no payment."""
    if query.words is None or query.words.hash:
        return None
    times = select(_COLUMN.at).where(*_conditions(tx, replace(query, words=None))).order_by(_COLUMN.at.desc())
    edge = tx.session.execute(times.offset(SEARCHED - 1).limit(2)).scalars().all()
    return edge[0] if edge[1:] else None


def paying_tasks(tx: Transaction, query: Query, most: int | None) -> list[str]:
    """Those of the payments that match, the last to pay first."""
    # Adding "" keeps a planner on the index of time.
    task = _COLUMN.task + literal_column("''", Text)
    found = select(task).where(*_conditions(tx, query), task.is_not(None)).group_by(task)
    return list(tx.session.execute(found.order_by(func.max(_COLUMN.at).desc()).limit(most)).scalars())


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


def _has_words(words: Words) -> ColumnElement[bool]:
    if named := words.hash:
        refunded = _COLUMN.purchase.in_(select(core.refunds.c.purchase).where(core.refunds.c.transaction == named))
        claimed = func.lower(_COLUMN.seller_transaction) == named
        return or_(_COLUMN.transaction == named, claimed, refunded, has_nonce((named,)))
    own = core.purchases.alias()
    request_id = select(own.c.request_id).where(own.c.id == _COLUMN.purchase).scalar_subquery()
    texts = _COLUMN["method", "reason", "labels", "customer", "transaction", "seller_transaction"]
    return words.stand_in(joined(_COLUMN.origin + _COLUMN.path, request_id, *texts))


def _is_unexplained(_: bool) -> ColumnElement[bool]:
    """As `outside.unexplained` finds them."""
    of_a_wallet = _COLUMN.agent.in_(select(core.wallets.c.address))
    return IS_OUTSIDE & of_a_wallet & ~_COLUMN.assigned & ~exists().where(core.records.c.payment == _COLUMN.id)


_FIRST_WITHIN = Prepared(_within(bindparam("task")).limit(FEW_TASKS + 1))
_MATCHES: dict[str, Callable[[Any], ColumnElement[bool]]] = {
    "agents": _COLUMN.agent.in_,
    "team": lambda team: func.coalesce(_COLUMN.team, "") == team,
    "tasks": _COLUMN.task.in_,
    "words": _has_words,
    "customer": lambda customer: _COLUMN.customer == customer,
    "labels": lambda labels: and_(*(_has_label(*each) for each in labels.items())),
    "seller": lambda seller: _COLUMN.payee == seller.address if seller.address else _COLUMN.origin.in_(seller.origins),
    "nonces": has_nonce,
    "since": lambda since: _COLUMN.at >= since,
    "until": lambda until: _COLUMN.at < until,
    "ids": lambda ids: _COLUMN.id.between(ids[0], ids[-1]),
    "outside": lambda _: IS_OUTSIDE,
    "unexplained": _is_unexplained,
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
