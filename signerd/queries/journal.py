"""Reading the journal: what is new since an earlier look, and the entries that match a filter."""

import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, FromClause, Table, bindparam, case, false, func, or_, select, true

from policy.model import Task
from policy.window import DAY
from signerd.core import approvals, payments, tasks
from signerd.core.archives import checkpoint
from signerd.core.payments import Payment
from signerd.core.store.entries import ClockRedated, TaskEnded
from signerd.core.store.journal import Head, canonical
from signerd.core.store.pages import pages
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction
from signerd.queries.payments import Query, every_task_within, has_nonce, is_paid_within, tasks_within

# An entry of the journal as it was written, and its `hash`.
Recorded = dict[str, Any]

DENIALS = "payment.denied", "denials.counted", "sign_in.denied"
_PAYMENT = core.payments.c
_OF_APPROVAL = [f"approval.{step}" for step in ("repeated", "endorsed", "withdrawn", "approved", "denied", "ended")]
_OF_APPROVAL += ["approval.granted", "approval.grant_ended"]
_OF_TASK = ["task.opened", "task.reopened", "task.ended"]
_TEAM_OF_TASK = Prepared(select(_PAYMENT.team).where(_PAYMENT.task == bindparam("task")).order_by(_PAYMENT.at).limit(1))
_Conditions = list[ColumnElement[bool]]
_Fields = dict[str, Collection[str | None]]
_MOST_CHANGES = 20_000
_PAGE = 1_000
_FEW_VALUES = 20  # of one field, up to which the database looks for each in every entry


class Mark(NamedTuple):
    """How far a reader has come."""

    head: Head
    last_payment: int
    seal: str  # it changes as rows leave for an archive, of which no entry tells

    @classmethod
    def of(cls, tx: Transaction) -> Self:
        return cls(
            tx.journal.head, tx.state.last_payment, checkpoint.newest(tx).seal if tx.state.archived_before else ""
        )


def recorded(entry: str, entry_hash: str) -> Recorded:
    return {**json.loads(entry), "hash": entry_hash}


def entry(tx: Transaction, seq: int) -> Recorded | None:
    """None if it is archived."""
    return next((each for each in entries_after(tx, seq - 1, 1) if each["seq"] == seq), None)


def head_at(tx: Transaction, seq: int) -> Head:
    return Head(seq, tx.session.execute(select(journal.c.hash).where(journal.c.seq == seq)).scalar_one())


def first_since(tx: Transaction, after: int, at: int) -> tuple[int, int] | None:
    """The number and time of the first entry after that one which is from that time on."""
    found = select(journal.c.seq, journal.c.at).where(journal.c.seq > after, journal.c.at >= at)
    return next(((row.seq, row.at) for row in tx.session.execute(found.order_by(journal.c.seq).limit(1))), None)


def first_of_kind(tx: Transaction, after: int, kind: str) -> int | None:
    return tx.session.execute(
        select(func.min(journal.c.seq)).where(journal.c.kind == kind, journal.c.seq > after)
    ).scalar()


def entries_after(tx: Transaction, seq: int, most: int) -> list[Recorded]:
    """Oldest first."""
    statement = select(journal.c.entry, journal.c.hash).where(journal.c.seq > seq).order_by(journal.c.seq).limit(most)
    return [recorded(*row) for row in tx.session.execute(statement)]


def of_kinds(tx: Transaction, after: int, kinds: Collection[str], code: str | None = None) -> Iterator[Recorded]:
    """Oldest first."""
    statement = select(journal.c.seq, journal.c.entry, journal.c.hash).where(journal.c.kind.in_(kinds))
    for page in pages(tx.session, statement.where(journal.c.code == code), journal.c.seq, start=after + 1):
        yield from (recorded(row.entry, row.hash) for row in page)


def latest(tx: Transaction, kinds: Collection[str], before: int, most: int) -> list[Recorded]:
    """Newest first."""
    found: list[Recorded] = []
    for kind in kinds:  # one at a time, so that each is a short walk of the index
        statement = select(journal.c.entry, journal.c.hash).where(journal.c.kind == kind, journal.c.seq < before)
        found += [recorded(*row) for row in tx.session.execute(statement.order_by(journal.c.seq.desc()).limit(most))]
    return sorted(found, key=lambda each: -each["seq"])[:most]


def policy_text(tx: Transaction, policy_hash: str) -> str | None:
    """Of the policy that an entry names."""
    statement = select(core.policies.c.text).where(core.policies.c.hash == policy_hash).limit(1)
    return tx.session.execute(statement).scalar()


def changed_payments(tx: Transaction, since: Mark | None) -> list[Payment] | None:
    """All that may count differently than at that mark. None if it is quicker, or necessary, to start afresh."""
    if since is None or tx.journal.head.seq - since.head.seq > _MOST_CHANGES or Mark.of(tx).seal != since.seal:
        return None
    if tx.session.execute(select(journal.c.hash).where(journal.c.seq == since.head.seq)).scalar() != since.head.hash:
        return None  # the store was restored
    redated = select(journal.c.seq).where(journal.c.kind == ClockRedated.KIND, journal.c.seq > since.head.seq)
    if tx.session.execute(redated.limit(1)).first():
        return None
    column = core.payments.c
    named = select(journal.c.payment).where(journal.c.seq > since.head.seq)
    found: list[Payment] = []
    # A reservation has no entry yet. And a change to one signature can change what its purchase's others count for.
    for changed in (column.id.in_(named), column.id > since.last_payment):
        found += payments.find(tx, column.purchase.in_(select(column.purchase).where(changed).correlate(None)))
    return found


def find_entries(tx: Transaction, query: Query, before: int | None, size: int) -> list[Recorded]:
    conditions = of_agents_and_time(journal, query) + ([journal.c.code == query.code] if query.code else [])
    fields = _entry_fields(tx, query)
    for name, values in fields.items():
        if None not in values and len(values) <= _FEW_VALUES:
            conditions.append(or_(*(_may_have(name, str(value)) for value in values)))
    conditions += [has_text("tag", query.tag)] if query.tag else []
    conditions += [query.words.may_be_in(journal.c.entry)] if query.words else []
    if task := query.task:
        conditions += [journal.c.agent == task.agent, journal.c.seq >= task.seq]
        conditions += [_may_be_of(tx, task)] if len(fields["task"]) > _FEW_VALUES else []
    if query.nonces is not None:
        paid = select(_PAYMENT.id).where(has_nonce(query.nonces))
        numbers = select(journal.c.seq).where(journal.c.nonce.in_(query.nonces))
        conditions.append(journal.c.seq.in_(numbers.union(select(journal.c.seq).where(journal.c.payment.in_(paid)))))
    found: list[Recorded] = []
    for kind in query.kinds or [None]:  # one at a time, so that each follows the index
        of_kind, last, count = [*conditions, *([journal.c.kind == kind] if kind else [])], before, 0
        statement = select(journal.c.entry, journal.c.hash).where(*of_kind).order_by(journal.c.seq.desc()).limit(size)
        while count < size:
            rows = tx.session.execute(statement if last is None else statement.where(journal.c.seq < last))
            page = [recorded(*row) for row in rows]
            kept = [each for each in page if _has(tx, each, fields) and _is_wanted(each, query)]
            found += kept
            if len(page) < size:
                break
            last, count = page[-1]["seq"], count + len(kept)
    return sorted(found, key=lambda each: -each["seq"])[:size]


def every_entry(tx: Transaction, query: Query) -> Iterator[Recorded]:
    """Newest first, page after page."""
    before = None
    while page := find_entries(tx, query, before, _PAGE):
        yield from page
        if len(page) < _PAGE:
            return
        before = page[-1]["seq"]


def ending_of(tx: Transaction, task: Task) -> Recorded | None:
    after = journal.c.kind == TaskEnded.KIND, journal.c.seq > task.seq, has_text("task", task.id)
    found = select(journal.c.entry, journal.c.hash).where(*after).order_by(journal.c.seq).limit(1)
    return next((recorded(*row) for row in tx.session.execute(found)), None) if task.ended_at else None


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


def of_agents_and_time(table: Table, query: Query) -> _Conditions:
    found: _Conditions = [table.c.agent.in_(query.agents)] if query.agents else []
    found += [] if query.since is None else [table.c.at >= query.since]
    return found + ([] if query.until is None else [table.c.at < query.until])


def _entry_fields(tx: Transaction, query: Query) -> _Fields:
    """An entry must have one of the values of each."""
    found: _Fields = {} if query.team is None else {"team": [query.team or None]}
    found |= {"customer": [query.customer]} if query.customer else {}
    found |= {"task": every_task_within(tx, query.task)} if query.task else {}
    if seller := query.seller:
        found |= {"payee": [seller.address]} if seller.address else {"origin": seller.origins}
    return found


def _may_have(name: str, value: str) -> ColumnElement[bool]:
    """Selects more than `_has` accepts, since the text can also match inside an agent's labels."""
    asked = journal.alias()
    request = select(asked.c.seq).where(
        asked.c.nonce == journal.c.nonce, asked.c.kind + "" == "approval.requested", has_text(name, value, asked)
    )
    paid = select(_PAYMENT[name]).where(_PAYMENT.id == journal.c.payment)
    # CASE spares most entries both look-ups.
    inherits = case(
        (journal.c.kind.in_(_OF_APPROVAL), request.limit(1).scalar_subquery().is_not(None)),
        (journal.c.kind.in_(_OF_TASK), true() if name in ("team", "customer") else false()),
        (journal.c.kind != "payment.signed", paid.scalar_subquery() == value),
    )
    return has_text(name, value) | inherits


def _may_be_of(tx: Transaction, job: Task) -> ColumnElement[bool]:
    """For one with many tasks. Only the chain's evidence comes long after its credentials have expired."""
    paid = journal.c.payment.in_(select(_PAYMENT.id).where(is_paid_within(tx, job)))
    names_its_task = journal.c.payment.is_(None) | (journal.c.kind + "" == "payment.repeated")
    return paid | (names_its_task & (journal.c.at <= job.expires_at + DAY))


def _has(tx: Transaction, entry: Recorded, fields: _Fields) -> bool:
    known = entry if fields.keys() <= entry.keys() else _inherited(tx, entry) | entry
    return all(known.get(name) in values for name, values in fields.items())


def _is_wanted(entry: Recorded, query: Query) -> bool:
    if query.words:
        texts = [entry.get(name) for name in ("method", "reason", "request_id", "customer", "transaction")]
        url = entry.get("origin", "") + entry.get("path", "")
        if not query.words.are_in([url, *texts], entry.get("labels", {})):
            return False
    return query.accepts is None or query.accepts(entry)


def _inherited(tx: Transaction, about: Recorded) -> dict[str, Any]:
    """The team, customer, task and seller of the approval, task or payment that an entry tells of."""
    if about["kind"] in _OF_APPROVAL and (approval := approvals.get(tx, about["approval"])):
        return entry(tx, approval.seq) or {}
    if about["kind"] in _OF_TASK:
        whose = {"customer": own.customer if (own := tasks.get(tx, about["task"])) else None}
        for task in tasks_within(tx, about["task"]):
            if paid := tx.session.rows(_TEAM_OF_TASK, task=task):
                return whose | {"team": paid[0][0]}
        # Only a payment records a team, so a task that has none goes with its agent.
        agent = policy.agents.get(about["agent"]) if (policy := tx.counting_policy) else None
        return whose | {"team": agent and agent.team}
    payment = payments.get(tx, about["payment"]) if "payment" in about and about["kind"] != "payment.signed" else None
    return payment._asdict() if payment else {}


def has_text(name: str, value: str, table: FromClause = journal) -> ColumnElement[Any]:
    return table.c.entry.contains(canonical({name: value})[1:-1], autoescape=True)
