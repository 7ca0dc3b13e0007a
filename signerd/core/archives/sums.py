"""The sums that stand in for archived payments and movements, in budgets and statements.

A sum keeps all that a scope or a statement can tell payments apart by, but for tasks and labels. So it serves under
any later policy. It has the last moment of its slot, which is at most a day long: a window that cuts through a slot
counts all of it. No time zone's month begins within one.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from operator import add
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, insert, select, update

from policy.money import Money
from policy.window import DAY, HOUR, MINUTE
from signerd.core import payments
from signerd.core.archives.checkpoint import Seal
from signerd.core.holdings import Movement, Place
from signerd.core.payments import Payment
from signerd.core.store.entries import ClockRedated
from signerd.core.store.session import Prepared
from signerd.core.store.tables.archived import outflows, sums
from signerd.core.store.tables.core import journal
from signerd.core.store.totals import scopes_text
from signerd.core.store.transaction import Transaction
from signerd.text.values import month_period

_QUARTER = 15 * MINUTE  # every time zone's offset is a multiple of it
_EAST, _WEST = 14 * HOUR, 12 * HOUR  # the furthest offsets
_NEVER = 2**62


class Terms(NamedTuple):
    slot: int
    agent: str
    wallet: str
    customer: str | None
    team: str | None
    origin: str
    payee: str
    payee_name: str | None
    chain_id: int
    asset: str
    scopes: str
    allowance: bool
    outside: bool
    kind: str  # settled, unsettled or recorded
    left_by: int  # the start of the period in which the money left its wallet


class Figures(NamedTuple):
    cost: Money = 0  # in budgets
    counted: int = 0
    spent: Money = 0  # in statements
    purchases: int = 0


SEALED = (*Terms._fields, "key", "epoch", *Figures._fields)

_ONE = sums.c.slot == bindparam("of_slot"), sums.c.key == bindparam("of_key")
_GET = Prepared(select(*sums.c[Figures._fields]).where(*_ONE))
_INSERT = Prepared(insert(sums))
_UPDATE = Prepared(update(sums).where(*_ONE).values({name: bindparam(f"new_{name}") for name in Figures._fields}))
_EPOCH = Prepared(select(func.max(journal.c.seq)).where(journal.c.kind == ClockRedated.KIND))


def period_of(at: int) -> tuple[int, int]:
    """The start and end of a stretch of time around it in which no time zone's month begins."""
    return _period(at // _QUARTER * _QUARTER)


def slot_of(payment: Payment) -> int:
    """Whom outside spending counts for depends on its very time."""
    return payment.at if payment.outside else min(period_of(payment.at)[1], (payment.at // DAY + 1) * DAY) - 1


def add_purchase(found: dict[Terms, Figures], own: Sequence[Payment]) -> None:
    """Adds one purchase's payments to `found`. From any slot on, its shares add up to its largest signature."""
    shares = [(each, Figures(spent=each.spent, purchases=1)) for each in own if each.purchase_spent is not None]
    for alike in _counted_alike(own):
        largest = None
        for each in sorted(alike, key=lambda each: -each.at):
            shares.append((each, Figures(max(each.net_cost - (largest or 0), 0), int(largest is None))))
            largest = max(largest or 0, each.net_cost)
    for each, share in shares:
        terms = _terms(each)
        found[terms] = Figures(*map(add, found.get(terms, Figures()), share))


def move_in_totals(tx: Transaction, own: Sequence[Payment]) -> None:
    """A running total must hold a purchase for as long as its sums will."""
    tx.totals.change(payments.counted(tx, own), [])
    for alike in _counted_alike(own):
        slotted = (each._replace(at=slot_of(each), task=None, scopes=_lasting_scopes(each)) for each in alike)
        tx.totals.change([], payments.counted(tx, slotted))


def save(tx: Transaction, seal: Seal, found: Mapping[Terms, Figures]) -> None:
    epoch = tx.session.rows(_EPOCH)[0][0] or 0
    for terms, figures in found.items():
        hashed = hashlib.blake2b(json.dumps([*terms, epoch]).encode(), digest_size=8)
        key = int.from_bytes(hashed.digest(), signed=True)
        if rows := tx.session.rows(_GET, of_slot=terms.slot, of_key=key):
            seal.remove("sums", (*terms, key, epoch, *rows[0]))
            figures = Figures(*map(add, rows[0], figures))
            new = {f"new_{name}": value for name, value in figures._asdict().items()}
            tx.session.run(_UPDATE, {"of_slot": terms.slot, "of_key": key, **new})
        else:
            tx.session.run(_INSERT, dict(zip(SEALED, (*terms, key, epoch, *figures), strict=True), at=terms.slot))
        seal.add("sums", (*terms, key, epoch, *figures))


def save_movements(tx: Transaction, seal: Seal, moved: Iterable[Movement]) -> None:
    grouped = defaultdict(list)
    for each in moved:
        grouped[Place(*each[:3]), period_of(each.at)[0]].append(each)
    for (place, at), own in grouped.items():
        one = place.rows_of(outflows), outflows.c.at == at
        amount = sum(int(each.amount) for each in own)
        statement: Any = insert(outflows).values(**place._asdict(), at=at)
        if old := tx.session.execute(select(outflows).where(*one)).first():
            seal.remove("outflows", old)
            amount, statement = amount + int(old.amount), update(outflows).where(*one)
        tx.session.execute(statement.values(amount=str(amount)))
        seal.add("outflows", (*place, at, str(amount)))


def _terms(payment: Payment) -> Terms:
    is_entered = payment.outside and payment.resolved_at is None
    left_by = period_of(payment.resolved_at)[0] if payment.resolved_at else 0
    made: dict[str, Any] = {
        "slot": slot_of(payment),
        "scopes": _lasting_scopes(payment),
        "allowance": bool(payment.allowance),
        "outside": bool(payment.outside),
        "kind": "recorded" if is_entered else "settled" if payment.state == "settled" else "unsettled",
        "left_by": _NEVER if payment.state == "signed" else left_by,
    }
    return Terms(*(made[name] if name in made else getattr(payment, name) for name in Terms._fields))


def _counted_alike(own: Iterable[Payment]) -> Iterable[list[Payment]]:
    """A purchase that was signed under several sets of scopes counts once for each, which is never too little."""
    found = defaultdict(list)
    for each in own:
        if each.counts:
            found[_lasting_scopes(each), bool(each.allowance)].append(each)
    return found.values()


def _lasting_scopes(payment: Payment) -> str:
    return scopes_text([key for key in payment.scope_keys if key.kind != "task"])


@lru_cache(maxsize=1024)
def _period(quarter: int) -> tuple[int, int]:
    month = datetime.fromtimestamp((quarter + _EAST) // 1000, UTC).date().replace(day=1)
    start, end = month_period(month, "UTC")
    return (quarter, quarter + _QUARTER) if quarter < start + _WEST else (start + _WEST, end - _EAST)
