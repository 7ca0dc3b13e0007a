"""Finding payments, journal entries and approvals, newest first. A page starts after the last row of the one before."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Table, Text, false, func, literal, literal_column, or_, select, tuple_

from policy.model import Task
from policy.money import Money
from signerd.core.store import approvals, payments
from signerd.core.store.approvals import Approval
from signerd.core.store.journal import canonical
from signerd.core.store.payments import Payment
from signerd.core.store.tables import core
from signerd.core.store.tables.console import IS_OUTSIDE, IS_SAID_TO_HAVE_FAILED
from signerd.core.store.tables.core import has_nonce, journal
from signerd.core.store.task_changes import is_paid_within
from signerd.core.store.transaction import Transaction
from signerd.queries.following import Recorded, recorded

DENIALS = "payment.denied", "denials.counted", "sign_in.denied"

_PAYMENT = core.payments.c
_FEW = 5_000
# Adding to the column keeps a planner from sorting all that the index on `state` finds.
_STATE = _PAYMENT.state + literal_column("''", Text)
_NEWEST = [_PAYMENT.at.desc(), _PAYMENT.id.desc()]

_Conditions = list[ColumnElement[bool]]


class Seller(NamedTuple):
    origins: tuple[str, ...] = ()
    address: str = ""


@dataclass(frozen=True)
class Query:
    """A row must match every field that is set, and any one value of a tuple."""

    agents: tuple[str, ...] = ()
    team: str = ""
    task: Task | None = None
    seller: Seller | None = None
    nonces: tuple[str, ...] | None = None
    since: int | None = None
    until: int | None = None
    state: str = ""  # of a payment, or "outside", "disputed" or "pending"
    kinds: tuple[str, ...] = ()  # of an entry
    code: str = ""  # of an entry


class Total(NamedTuple):
    spent: Money
    payments: int  # whether or not they count


def find_payments(tx: Transaction, query: Query, before: int | None, size: int) -> list[Payment]:
    """The indexes on agent and origin are in the order of time, so the pages are too."""
    conditions = _of_payments(tx, query)
    if before is not None:
        last = payments.get(tx, before)
        at = last.at if last else 0
        place = tuple_(_PAYMENT.at, _PAYMENT.id) < tuple_(literal(at, BigInteger), literal(before, BigInteger))
        conditions += [_PAYMENT.at <= at, place]
    return payments.find(tx, *conditions, order=_NEWEST, limit=size)


def total(tx: Transaction, query: Query, most: int | None) -> Total:
    """Of the newest `most` that match, or of all."""
    rows = select(_PAYMENT.purchase_spent).where(*_of_payments(tx, query))
    found = (rows.order_by(*_NEWEST).limit(most) if most else rows).subquery()
    spent, count = tx.session.execute(select(func.sum(found.c.purchase_spent), func.count())).one()
    return Total(int(spent or 0), count)


def origins_named(tx: Transaction, name: str) -> tuple[str, ...]:
    """Those that were pinned under that name at their first or last payment. It takes a few steps for each origin."""
    found = []
    origin: str | None = ""
    while origin := tx.session.execute(select(func.min(_PAYMENT.origin)).where(_PAYMENT.origin > origin)).scalar():
        one = select(_PAYMENT.payee_name).where(_PAYMENT.origin == origin).limit(1)
        if any(tx.session.execute(one.order_by(end)).scalar() == name for end in (_PAYMENT.at.desc(), _PAYMENT.at)):
            found.append(origin)
    return tuple(found)


def find_entries(tx: Transaction, query: Query, before: int | None, size: int) -> list[Recorded]:
    conditions = _common(journal, query) + ([journal.c.code == query.code] if query.code else [])
    fields = _entry_fields(query)
    # The text can also match inside an agent's labels, so what it finds is checked again below.
    conditions += [or_(*(_holds(name, value) for name, value in either)) for either in fields]
    if query.nonces is not None:
        paid = select(_PAYMENT.id).where(_is_under(query.nonces))
        numbers = select(journal.c.seq).where(journal.c.nonce.in_(query.nonces))
        conditions.append(journal.c.seq.in_(numbers.union(select(journal.c.seq).where(journal.c.payment.in_(paid)))))
    found: list[Recorded] = []
    for kind in query.kinds or [None]:  # one at a time, so that each follows the index
        of_kind, last, count = [*conditions, *([journal.c.kind == kind] if kind else [])], before, 0
        statement = select(journal.c.entry, journal.c.hash).where(*of_kind).order_by(journal.c.seq.desc()).limit(size)
        while count < size:
            rows = tx.session.execute(statement if last is None else statement.where(journal.c.seq < last))
            page = [recorded(*row) for row in rows]
            kept = [each for each in page if all(any(each.get(n) == v for n, v in either) for either in fields)]
            found += kept
            if len(page) < size:
                break
            last, count = page[-1]["seq"], count + len(kept)
    return sorted(found, key=lambda each: -each["seq"])[:size]


def find_approvals(tx: Transaction, query: Query, before: int | None, size: int) -> list[Approval]:
    """By seller, team and task as the entry that asked for each has them."""
    column = core.approvals.c
    conditions = _common(core.approvals, query) + ([column.seq < before] if before else [])
    if query.nonces is not None:
        conditions.append(column.nonce.in_(query.nonces))
    if query.task:
        conditions.append(column.task == query.task.id)
    if seller := query.seller:
        conditions.append(column.origin.in_(seller.origins) | (column.payee == seller.address))
    if query.team:
        asked = select(journal.c.seq).where(journal.c.kind == "approval.requested", _holds("team", query.team))
        conditions.append(column.seq.in_(asked))
    return approvals.find(tx, *conditions, limit=size)


def story(tx: Transaction, nonce: str, payment_ids: list[int], most: int = 100) -> list[Recorded]:
    """What the journal says of one request id, oldest first. Of a long story, the beginning and the end."""
    seqs = sorted(
        seq
        for about in (journal.c.nonce == nonce, journal.c.payment.in_(payment_ids))
        for seq in tx.session.execute(select(journal.c.seq).where(about)).scalars()
    )
    kept = seqs if len(seqs) <= most else seqs[: most // 2] + seqs[-most // 2 :]
    statement = select(journal.c.entry, journal.c.hash).where(journal.c.seq.in_(kept)).order_by(journal.c.seq)
    return [recorded(*row) for row in tx.session.execute(statement)]


def kinds(tx: Transaction) -> list[str]:
    """One step through the index for each, where DISTINCT would read it all."""
    found = [""]
    while kind := tx.session.execute(select(func.min(journal.c.kind)).where(journal.c.kind > found[-1])).scalar():
        found.append(kind)
    return found[1:]


def _common(table: Table, query: Query) -> _Conditions:
    found: _Conditions = [table.c.agent.in_(query.agents)] if query.agents else []
    found += [] if query.since is None else [table.c.at >= query.since]
    return found + ([] if query.until is None else [table.c.at < query.until])


def _of_payments(tx: Transaction, query: Query) -> _Conditions:
    found = _common(core.payments, query) + _in_state(tx, query.state)
    if query.team:
        found.append(_PAYMENT.team == query.team)
    if query.task:
        found.append(is_paid_within(query.task))
    if query.nonces is not None:
        found.append(_is_under(query.nonces))
    if seller := query.seller:
        found.append(_PAYMENT.payee == seller.address if seller.address else _PAYMENT.origin.in_(seller.origins))
    return found


def _is_under(nonces: tuple[str, ...]) -> ColumnElement[bool]:
    found = select(core.purchases.c.id).where(or_(false(), *map(has_nonce, nonces))).correlate(None)
    return _PAYMENT.purchase.in_(found)


def _in_state(tx: Transaction, state: str) -> _Conditions:
    special: dict[str, _Conditions] = {
        "": [],
        "outside": [IS_OUTSIDE],
        "disputed": [IS_SAID_TO_HAVE_FAILED, _STATE == "settled"],
        "pending": [_STATE == "signed", _PAYMENT.seller_success.is_(None), _PAYMENT.seller_transaction.is_not(None)],
    }
    if state in special:
        return special[state]
    ids = select(_PAYMENT.id).where(_PAYMENT.state == state).correlate(None)
    many = tx.session.execute(ids.offset(_FEW).limit(1)).first()
    return [_STATE.in_([state]) if many else _PAYMENT.id.in_(ids)]


def _entry_fields(query: Query) -> list[list[tuple[str, str]]]:
    """An entry must have one field of each list."""
    found = [[("team", query.team)]] if query.team else []
    found += [[("task", query.task.id)]] if query.task else []
    if seller := query.seller:
        found.append([("payee", seller.address)] if seller.address else [("origin", each) for each in seller.origins])
    return found


def _holds(name: str, value: str) -> ColumnElement[Any]:
    return journal.c.entry.contains(canonical({name: value})[1:-1], autoescape=True)
