"""Which rows may leave the store, and taking them out.

Rows are chosen on a snapshot and written to a file as records. Each `remove_` function is given records that were
read back from that file, and takes out only rows that are still exactly so. One that has changed stays for a later
run. Each call leaves budgets, statements and the audit right.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Row,
    Text,
    bindparam,
    delete,
    exists,
    literal_column,
    select,
)

from policy.scopes import task_key
from policy.window import HOUR
from signerd.core import approvals, denials, holdings, purchases, tasks
from signerd.core.actors import Actor, Right
from signerd.core.archives import archived_facts, sums, unseen_transfers
from signerd.core.archives.checkpoint import Seal, resealing
from signerd.core.gate.request import exported_id
from signerd.core.holdings import Holding, Movement, Place
from signerd.core.payments import Payment
from signerd.core.purchases import RENEWABLE
from signerd.core.store.pages import pages
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction

# A row as an archive has it, by the names of its columns.
Record = dict[str, Any]

# Entries that stay for good, because signerd or its audit reads them.
KEPT_KINDS = frozenset(
    {
        *("policy.applied", "authority.replaced", "credential.issued", "credential.revoked"),
        *("agent.added", "agent.rotated", "agent.removed", "treasury.added", "spending.suspected", "alarm.cleared"),
        *("sweep.signed", "transfer.signed", "permit.signed", "payment.refunded", "spending.forgotten"),
        *("clock.redated", "store.restored", "store.archiving", "store.archived"),
    }
)
# Entries that stay for as long as the row that they name, besides those that name a payment.
_OF_A_ROW = {"approval": core.approvals.c.id, "task": core.tasks.c.id}
# A payment's row and this entry of it leave together. Its others may lie on either side of the checkpoint.
FIRST_OF_A_PAYMENT = "payment.signed", "spending.outside"
# A signature is money, and a hash with no key would let the reader of an archive try out queries and bodies.
_UNWRITTEN = {"signature", "permit_signature", "route", "request", "request_key"}

_HAS_PARENT = core.tasks.c.parent != literal_column("''")  # as its index has it
_KEY = bindparam("key", type_=Text)
_FREE_TASK = Prepared(
    select(core.tasks).where(
        core.tasks.c.id == _KEY,
        ~core.IS_UNENDED,
        *(~exists().where(table.c.task == _KEY) for table in (core.payments, core.approvals)),
        ~exists().where(core.tasks.c.parent == _KEY, _HAS_PARENT).correlate(None),
    )
)
_DELETE_TASK = Prepared(delete(core.tasks).where(core.tasks.c.id == _KEY))
_MOVEMENT = [key == bindparam(key.name) for key in core.movements.primary_key]
_GET_MOVEMENT = Prepared(select(core.movements).where(*_MOVEMENT))
_DELETE_MOVEMENT = Prepared(delete(core.movements).where(*_MOVEMENT))


class Cut(NamedTuple):
    before: int
    through: int  # the last entry of the archive
    told: int  # the last entry that every channel has got
    nodes: Collection[int]  # the networks that have one


class _Purchase(NamedTuple):
    row: Record
    payments: list[Record]
    approvals: list[Record]
    records: list[Record]  # of `signerd payments record`

    def as_written(self) -> Record:
        parts = {name: list(map(_written, getattr(self, name))) for name in self._fields[1:]}
        return _written(self.row) | parts


def payments_of(purchase: Record, own: Iterable[Record]) -> list[Payment]:
    whole = (purchase | each for each in own)
    return [Payment(**{name: each[name] for name in Payment._fields if name in each}) for each in whole]


def end_overdue(tx: Transaction, actor: Actor) -> bool:
    """What a daemon's heartbeat does, since none may be running. Returns whether there may be more."""
    actor.require(Right.ADMINISTER)
    head = tx.journal.head
    approvals.end_overdue(tx)
    tasks.end_overdue(tx)
    return tx.journal.head != head


class Choice:
    """What may leave, on one snapshot. Ask for its purchases first: those that stay keep their tasks and movements."""

    def __init__(self, tx: Transaction, cut: Cut) -> None:
        self.stayed = 0
        self._tx, self._cut = tx, cut
        self._books = {each.place: each for each in holdings.every(tx)}
        self._held_jobs: set[str] = set()
        self._held_purchases: set[int] = set()
        # A channel that is behind can end the archive before its month does.
        left_out = select(journal.c.at).where(journal.c.seq == cut.through + 1)
        self._whole_until = min(cut.before, tx.session.execute(left_out).scalar() or cut.before)
        self._is_over = lru_cache(maxsize=4096)(self._job_is_over)

    def purchases(self) -> Iterator[Record]:
        tx, column = self._tx, core.purchases.c
        for page in pages(tx.session, select(column.id).where(column.at < self._cut.before), column.id):
            found = _load(tx, [row.id for row in page])
            later = self._with_later_entries(found)
            for each in found:
                jobs = {tasks.job_of(tx, row["task"]) or "" for row in (*each.payments, *each.approvals)} - {""}
                is_free = each.row["id"] not in later and _has_ended(tx, each, self._cut.before)
                if is_free and all(map(self._is_over, jobs)) and not self._is_undecided(each):
                    yield each.as_written()
                else:
                    self.stayed += 1
                    self._held_jobs |= jobs
                    self._held_purchases.add(each.row["id"])
            tx.tasks.clear()

    def tasks(self) -> Iterator[Record]:
        """Each before its parent."""
        tx, column = self._tx, core.tasks.c
        old = select(core.tasks).where(column.seq <= self._cut.through, core.IS_JOB, ~core.IS_UNENDED)
        for page in pages(tx.session, old, column.seq):
            for job in page:
                if job.id not in self._held_jobs and self._is_over(job.id):
                    yield from (_written(row._asdict()) for rows in reversed(self._levels(job.id)) for row in rows)
                    yield _written(job._asdict())

    def movements(self) -> Iterator[Record]:
        """Only those of payments are many. The balance that was last checked must include them."""
        tx, column, before = self._tx, core.movements.c, self._cut.before
        old = select(core.movements).where(column.kind == "payment", column.at < before)
        for page in pages(tx.session, old, *core.movements.primary_key):
            for row in page:
                paid = purchases.under(tx, row.nonce or "")
                is_held = any(each.at >= before or each.id in self._held_purchases for each in paid)
                holding = self._books.get(Place(*row[:3]))
                if not is_held and (holding is None or row.block <= holding.checked_block):
                    yield row._asdict()

    def _with_later_entries(self, found: Sequence[_Purchase]) -> set[int]:
        """Those that began after the archive's end, or of which a channel has yet to hear."""
        cut, run = self._cut, self._tx.session.execute
        by_payment = {row["id"]: each.row["id"] for each in found for row in each.payments}
        by_nonce = {each.row["nonce"]: each.row["id"] for each in found if each.approvals}
        later = {each.row["id"] for each in found for row in each.approvals if row["seq"] > cut.through}
        for column, owners in ((journal.c.payment, by_payment), (journal.c.nonce, by_nonce)):
            for some in _batched(list(owners)):
                entries = select(column, journal.c.seq, journal.c.kind).where(column.in_(some))
                for key, seq, kind in run(entries.where(journal.c.seq + 0 > cut.through)):
                    if seq > cut.told or kind in FIRST_OF_A_PAYMENT:
                        later.add(owners[key])
        return later

    def _is_undecided(self, purchase: _Purchase) -> bool:
        """Whether a node has yet to say what became of it."""
        for each in payments_of(purchase.row, purchase.payments):
            if each.chain_id not in self._cut.nodes:
                continue
            holding = self._books.get(each.place)
            if each.state == "signed" and not _is_past_deciding(each, holding):
                return True
            if (
                unseen_transfers.is_entered(each)
                and holding
                and holding.checked_at < each.at + unseen_transfers.MATCH_WITHIN
            ):
                return True
        return False

    def _job_is_over(self, job: str) -> bool:
        """A job leaves whole, so none that went on into the months that stay does."""
        tx, cut = self._tx, self._cut
        if (ended_at := tasks.chain(tx, job)[0].ended_at) is None:
            return False
        if ended_at < self._whole_until:
            return True
        below = [row for rows in self._levels(job) for row in rows]
        later = [
            select(table.c.task).where(table.c.task.in_(some), table.c.at + 0 >= cut.before).limit(1)
            for some in _batched([job, *(row.id for row in below)])
            for table in (core.payments, core.approvals)
        ]
        has_gone_on = any(row.seq > cut.through for row in below) or any(tx.session.execute(e).first() for e in later)
        return not has_gone_on

    def _levels(self, job: str) -> list[list[Row[*tuple[Any, ...]]]]:
        """The tasks below it, by their depth."""
        levels, parents, column = [], [job], core.tasks.c
        while parents:
            below = (select(core.tasks).where(column.parent.in_(some), _HAS_PARENT) for some in _batched(parents))
            levels.append([row for each in below for row in self._tx.session.execute(each)])
            parents = [row.id for row in levels[-1]]
        return levels


def remove_purchases(tx: Transaction, actor: Actor, number: int, written: Sequence[Record]) -> int:
    """Like the others, it returns how many it took out."""
    actor.require(Right.ADMINISTER)
    with resealing(tx, number) as (archive, seal):
        by_id = {each["id"]: each for each in written}
        same = (each for each in _load(tx, list(by_id)) if each.as_written() == by_id[each.row["id"]])
        found = [each for each in same if _has_ended(tx, each, archive.before)]
        added: dict[sums.Terms, sums.Figures] = {}
        for each in found:
            own = payments_of(each.row, each.payments)
            archived_facts.note_purchase(tx, seal, each.row["nonce"], each.row["received"], own)
            unseen_transfers.note(tx, seal, own)
            for record in each.records:
                archived_facts.note_record(tx, seal, record["id"])
            sums.move_in_totals(tx, own)
            sums.add_purchase(added, own)
        sums.save(tx, seal, added)

        ids, paid = [each.row["id"] for each in found], [row["id"] for each in found for row in each.payments]
        asked = [row for each in found for row in each.approvals]
        _remove_entries(tx, seal, journal.c.payment, paid, FIRST_OF_A_PAYMENT)
        _remove_entries(tx, seal, journal.c.seq, [row["seq"] for row in asked], ["approval.requested"])
        _delete(tx, core.approvals.c.id, [row["id"] for row in asked])
        _delete(tx, core.records.c.id, [row["id"] for each in found for row in each.records])
        for table in (core.payments, core.unfinished, core.job_links):
            _delete(tx, table.c.purchase, ids)
        _delete(tx, core.purchases.c.id, ids)
    return len(found)


def remove_tasks(tx: Transaction, actor: Actor, number: int, written: Sequence[Record]) -> int:
    actor.require(Right.ADMINISTER)
    opened = []
    with resealing(tx, number) as (archive, seal):
        for record in written:
            row = tx.session.rows(_FREE_TASK, key=record["id"])
            if not row or dict(zip(core.tasks.c.keys(), row[0], strict=True)) != record or record["seq"] > archive.seq:
                continue
            task = tasks.from_row(*row[0])
            if task.name and not task.parent:
                archived_facts.note_task(tx, seal, task.agent, task.customer, task.name)
            tx.totals.forget(task_key(task))
            tx.session.run(_DELETE_TASK, {"key": task.id})
            opened.append(task.seq)
        _remove_entries(tx, seal, journal.c.seq, opened, ["task.opened"])
    return len(opened)


def remove_movements(tx: Transaction, actor: Actor, number: int, written: Sequence[Record]) -> int:
    actor.require(Right.ADMINISTER)
    with resealing(tx, number) as (_, seal):
        found = []
        for record in written:
            movement = Movement(**record)
            is_same = list(map(tuple, tx.session.rows(_GET_MOVEMENT, **record))) == [movement]
            if is_same and not purchases.under(tx, movement.nonce or ""):
                tx.session.run(_DELETE_MOVEMENT, record)
                archived_facts.note_movement(tx, seal, movement)
                found.append(movement)
        sums.save_movements(tx, seal, found)
    return len(found)


def remove_entries(tx: Transaction, actor: Actor, number: int, seqs: Sequence[int]) -> int:
    """Given oldest first, so that no freeze is left without the entry that lifted it."""
    actor.require(Right.ADMINISTER)
    with resealing(tx, number) as (archive, seal):
        found = unneeded_entries(tx, [seq for seq in seqs if seq <= archive.seq])
        denied = defaultdict(list)
        for row in found:
            seal.remove("entries", (row.hash, row.entry))
            if row.code and (entry := json.loads(row.entry))["tag"] not in denials.NOT_PROBES:
                for customer in {None, row.customer}:
                    denied[row.agent, customer].append((min(entry.get("until", row.at), row.at), entry.get("count", 1)))
        for (agent, customer), times in denied.items():
            archived_facts.note_denials(tx, seal, agent, customer, times)
        _delete(tx, journal.c.seq, [row.seq for row in found])
    return len(found)


def unneeded_entries(tx: Transaction, seqs: Sequence[int]) -> list[Row[*tuple[Any, ...]]]:
    """Those of them that are not kept for good, and are about no row that is still in the store."""
    is_paid = exists().where(core.payments.c.id == journal.c.payment)
    rows = tx.session.execute(select(journal).where(journal.c.seq.in_(seqs), ~is_paid)).all()
    rows = [row for row in rows if row.kind not in KEPT_KINDS]
    for field, column in _OF_A_ROW.items():
        named = {row.seq: json.loads(row.entry).get(field) for row in rows if row.kind.partition(".")[0] == field}
        if named:
            stored = set(tx.session.execute(select(column).where(column.in_(set(named.values())))).scalars())
            rows = [row for row in rows if named.get(row.seq) not in stored]
    return rows


def _has_ended(tx: Transaction, purchase: _Purchase, before: int) -> bool:
    """Whether nothing of it is from a later month, and none of it can still be spent, renewed, polled or approved."""
    for each in payments_of(purchase.row, purchase.payments):
        # A clock that was set back has redated the row, but not the times of its signature and its block.
        stamps = each.valid_before * 1000, each.resolved_at or 0, sums.slot_of(each) + RENEWABLE
        if each.state == "reserved" or each.at >= before or max(stamps) >= tx.now:
            return False
    return all(
        row["at"] < before
        and max(row["expires_at"], (row["ended_at"] or 0) + RENEWABLE * bool(row["used_with"])) < tx.now
        for row in purchase.approvals
    )


def _is_past_deciding(payment: Payment, holding: Holding | None) -> bool:
    """Its nonce was spent in blocks that the books go without, or a round since its end would have expired it."""
    if holding is None or holding.checked_at < payment.valid_before * 1000 + HOUR:
        return False
    return payment.at < max(holding.first_at, holding.skipped_until or 0)


def _load(tx: Transaction, ids: Sequence[int]) -> list[_Purchase]:
    found = _rows(tx, core.purchases.c.id, ids)
    own = [found[key][0] for key in ids if key in found]
    paid = _rows(tx, core.payments.c.purchase, ids)
    asked = _rows(tx, core.approvals.c.nonce, [row["nonce"] for row in own])
    outside = {key: rows[0]["id"] for key, rows in paid.items() if rows[0]["outside"]}
    entered = _rows(tx, core.records.c.payment, list(outside.values()))
    # Outside spending can have the nonce of another purchase.
    return [
        _Purchase(row, paid[key], [], entered[outside[key]])
        if (key := row["id"]) in outside
        else _Purchase(row, paid[key], asked[row["nonce"]], [])
        for row in own
    ]


def _rows(tx: Transaction, column: Column[Any], keys: Sequence[Any]) -> dict[Any, list[Record]]:
    """By that column."""
    found, names = defaultdict(list), column.table.c.keys()
    flags = [each.name for each in column.table.c if isinstance(each.type, Boolean)]
    for some in _batched(keys):
        for row in sorted(tx.session.rows(_selecting(column, len(some)), **_numbered(some)), key=itemgetter(0)):
            record = dict(zip(names, row, strict=True))
            record |= {name: bool(record[name]) for name in flags if record[name] is not None}
            found[record[column.name]].append(record)
    return found


def _written(row: Record) -> Record:
    record = {name: value for name, value in row.items() if name not in _UNWRITTEN}
    if "request_id" in row:
        record["request_id"] = exported_id(row["request_id"], row["nonce"])
    return record


def _remove_entries(
    tx: Transaction, seal: Seal, column: Column[Any], keys: Sequence[int], kinds: Sequence[str]
) -> None:
    found = [row for rows in _rows(tx, column, keys).values() for row in rows if row["kind"] in kinds]
    for row in found:
        seal.remove("entries", (row["hash"], row["entry"]))
    _delete(tx, journal.c.seq, [row["seq"] for row in found])


def _delete(tx: Transaction, column: Column[Any], keys: Sequence[Any]) -> None:
    for some in _batched(keys):
        tx.session.run(_deleting(column, len(some)), _numbered(some))


@lru_cache(maxsize=256)
def _selecting(column: Column[Any], count: int) -> Prepared:
    return Prepared(select(column.table).where(_is_among(column, count)))


@lru_cache(maxsize=256)
def _deleting(column: Column[Any], count: int) -> Prepared:
    return Prepared(delete(column.table).where(_is_among(column, count)))


def _is_among(column: Column[Any], count: int) -> ColumnElement[bool]:
    return column.in_([bindparam(name) for name in _numbered(range(count))])


def _numbered(keys: Iterable[Any]) -> dict[str, Any]:
    return {f"key{number}": key for number, key in enumerate(keys)}


def _batched(keys: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """A statement can have only so many values."""
    return (keys[at : at + 500] for at in range(0, len(keys), 500))
