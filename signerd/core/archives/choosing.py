"""Which rows may leave the store for an archive. It changes nothing."""

import json
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Row, exists, literal_column, select

from policy.window import HOUR
from signerd.core import holdings, purchases, tasks
from signerd.core.archives import sums, unseen_transfers
from signerd.core.archives.rows import Record, WholePurchase, as_written, batched, load_purchases, payments_of
from signerd.core.holdings import Holding, Place
from signerd.core.payments import Payment
from signerd.core.purchases import RENEWABLE
from signerd.core.store.pages import pages
from signerd.core.store.tables import core
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction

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

HAS_PARENT = core.tasks.c.parent != literal_column("''")  # as its index has it


class Cut(NamedTuple):
    before: int
    through: int  # the last entry of the archive
    told: int  # the last entry that every channel has got
    nodes: Collection[int]  # the networks that have one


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
            found = load_purchases(tx, [row.id for row in page])
            later = self._with_later_entries(found)
            for each in found:
                jobs = {tasks.job_of(tx, row["task"]) or "" for row in (*each.payments, *each.approvals)} - {""}
                is_free = each.row["id"] not in later and has_ended(tx, each, self._cut.before)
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
                    yield from (as_written(row._asdict()) for rows in reversed(self._levels(job.id)) for row in rows)
                    yield as_written(job._asdict())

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

    def _with_later_entries(self, found: Sequence[WholePurchase]) -> set[int]:
        """Those that began after the archive's end, or of which a channel has yet to hear."""
        cut, run = self._cut, self._tx.session.execute
        by_payment = {row["id"]: each.row["id"] for each in found for row in each.payments}
        by_nonce = {each.row["nonce"]: each.row["id"] for each in found if each.approvals}
        later = {each.row["id"] for each in found for row in each.approvals if row["seq"] > cut.through}
        for column, owners in ((journal.c.payment, by_payment), (journal.c.nonce, by_nonce)):
            for some in batched(list(owners)):
                entries = select(column, journal.c.seq, journal.c.kind).where(column.in_(some))
                for key, seq, kind in run(entries.where(journal.c.seq + 0 > cut.through)):
                    if seq > cut.told or kind in FIRST_OF_A_PAYMENT:
                        later.add(owners[key])
        return later

    def _is_undecided(self, purchase: WholePurchase) -> bool:
        """Whether a node has yet to say what became of it."""
        for each in payments_of(purchase.row, purchase.payments):
            if each.chain_id not in self._cut.nodes:
                continue
            holding = self._books.get(each.place)
            if each.state == "signed" and not _is_past_deciding(each, holding):
                return True
            matched_by = each.at + unseen_transfers.MATCH_WITHIN
            if unseen_transfers.is_entered(each) and holding and holding.checked_at < matched_by:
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
            for some in batched([job, *(row.id for row in below)])
            for table in (core.payments, core.approvals)
        ]
        has_gone_on = any(row.seq > cut.through for row in below) or any(tx.session.execute(e).first() for e in later)
        return not has_gone_on

    def _levels(self, job: str) -> list[list[Row[*tuple[Any, ...]]]]:
        """The tasks below it, by their depth."""
        levels, parents, column = [], [job], core.tasks.c
        while parents:
            below = (select(core.tasks).where(column.parent.in_(some), HAS_PARENT) for some in batched(parents))
            levels.append([row for each in below for row in self._tx.session.execute(each)])
            parents = [row.id for row in levels[-1]]
        return levels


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


def has_ended(tx: Transaction, purchase: WholePurchase, before: int) -> bool:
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
