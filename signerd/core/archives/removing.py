"""Takes archived rows out of the store.

Rows are chosen on a snapshot and written to a file as records. Each `remove_` function is given records that were
read back from that file, and takes out only rows that are still exactly so. One that has changed stays for a later
run. Each call leaves budgets, statements and the audit right.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, Text, bindparam, delete, exists, select

from policy.scopes import task_key
from signerd.core import approvals, denials, purchases, tasks
from signerd.core.actors import Actor, Right
from signerd.core.archives import archived_facts, sums, unseen_transfers
from signerd.core.archives.checkpoint import Seal, resealing
from signerd.core.archives.choosing import FIRST_OF_A_PAYMENT, HAS_PARENT, has_ended, unneeded_entries
from signerd.core.archives.rows import Record, delete_by, load_purchases, payments_of, rows_by
from signerd.core.holdings import Movement
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction

_KEY = bindparam("key", type_=Text)
_FREE_TASK = Prepared(
    select(core.tasks).where(
        core.tasks.c.id == _KEY,
        ~core.IS_UNENDED,
        *(~exists().where(table.c.task == _KEY) for table in (core.payments, core.approvals)),
        ~exists().where(core.tasks.c.parent == _KEY, HAS_PARENT).correlate(None),
    )
)
_DELETE_TASK = Prepared(delete(core.tasks).where(core.tasks.c.id == _KEY))
_MOVEMENT = [key == bindparam(key.name) for key in core.movements.primary_key]
_GET_MOVEMENT = Prepared(select(core.movements).where(*_MOVEMENT))
_DELETE_MOVEMENT = Prepared(delete(core.movements).where(*_MOVEMENT))


def end_overdue(tx: Transaction, actor: Actor) -> bool:
    """What a daemon's heartbeat does, since none may be running. Returns whether there may be more."""
    actor.require(Right.ADMINISTER)
    head = tx.journal.head
    approvals.end_overdue(tx)
    tasks.end_overdue(tx)
    return tx.journal.head != head


def remove_purchases(tx: Transaction, actor: Actor, number: int, written: Sequence[Record]) -> int:
    """Like the others, it returns how many it took out."""
    actor.require(Right.ADMINISTER)
    with resealing(tx, number) as (archive, seal):
        by_id = {each["id"]: each for each in written}
        same = (each for each in load_purchases(tx, list(by_id)) if each.as_written() == by_id[each.row["id"]])
        found = [each for each in same if has_ended(tx, each, archive.before)]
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
        delete_by(tx, core.approvals.c.id, [row["id"] for row in asked])
        delete_by(tx, core.records.c.id, [row["id"] for each in found for row in each.records])
        for table in (core.payments, core.unfinished, core.job_links):
            delete_by(tx, table.c.purchase, ids)
        delete_by(tx, core.purchases.c.id, ids)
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
        delete_by(tx, journal.c.seq, [row.seq for row in found])
    return len(found)


def _remove_entries(
    tx: Transaction, seal: Seal, column: Column[Any], keys: Sequence[int], kinds: Sequence[str]
) -> None:
    found = [row for rows in rows_by(tx, column, keys).values() for row in rows if row["kind"] in kinds]
    for row in found:
        seal.remove("entries", (row["hash"], row["entry"]))
    delete_by(tx, journal.c.seq, [row["seq"] for row in found])
