"""`signerd archive`. For each month in turn:

1. Write all that may leave to a file, from one snapshot.
2. Read the file back, and check it.
3. Begin the archive in the store, and take out what the file holds, a few rows in each transaction.

A run takes out only what is in the file that it has just checked. So it needs nothing from an earlier run, whether
that was killed, wrote to another folder or is still at work.
"""

import json
import secrets
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import groupby, islice
from pathlib import Path
from typing import IO, Any, NamedTuple
from zoneinfo import ZoneInfo

from policy.window import midnight
from signerd.admin.writing import act
from signerd.archive import files, scrub
from signerd.audit import archives as audit
from signerd.audit import stored_rows
from signerd.audit.hash_chain import Chain, entry_line
from signerd.audit.report import AuditReport
from signerd.audit.verify import verify_store
from signerd.core.actors import Actor
from signerd.core.archives import checkpoint, choosing, removing
from signerd.core.archives.checkpoint import Archive, Seal
from signerd.core.archives.choosing import Choice, Cut
from signerd.core.clock import is_disputed
from signerd.core.freezes import RESTORED, RETIRED, in_place
from signerd.core.holdings import node_states
from signerd.core.store import schema
from signerd.core.store.pages import Progress, unwatched
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError
from signerd.files import drafted, make_folder
from signerd.notify.destinations import Destination, first_unsent, forget_removed
from signerd.queries import journal
from signerd.queries.statement import this_month
from signerd.review import stored_votes
from signerd.text.values import counted, month_period

# Each kind of line, how it leaves the store, and how many in one transaction. That takes no longer than a payment.
_REMOVALS: dict[str, tuple[Callable[..., int], int]] = {
    "purchase": (removing.remove_purchases, 2),
    "task": (removing.remove_tasks, 4),
    "movement": (removing.remove_movements, 5),
    "entry": (removing.remove_entries, 20),
}


class Job(NamedTuple):
    store: Store
    actor: Actor
    month: date  # the first that stays
    folder: Path
    scratch: Path  # for what is not encrypted yet
    recipients: Sequence[Any] = ()
    nodes: Sequence[int] = ()
    channels: Sequence[Destination] = ()
    progress: Progress = unwatched


@dataclass
class Written:
    archive: Archive
    path: Path
    counts: Counter[str]  # of its lines, by kind


@dataclass
class Outcome:
    written: list[Written] = field(default_factory=list)
    stayed: int = 0  # purchases
    warnings: list[str] = field(default_factory=list)


class _NothingToMove(Exception):
    pass


def archive(job: Job, on_written: Callable[[Written], None] = lambda _: None) -> Outcome:
    outcome = Outcome()
    with job.store.read() as tx:
        before = _check(tx, job)
        if not (last := checkpoint.newest(tx)).finished:
            outcome.warnings.append(f"The run that wrote {last.name} did not finish. Keep that file too.")
    make_folder(job.folder)
    while act(job.store, job.actor, removing.end_overdue):
        pass
    with job.store.write(uses_policy=False) as tx:
        stored_votes.prune(tx)
    forget_removed(job.store, job.channels)
    is_last = False
    while not is_last:
        try:
            is_last = _one_month(job, before, outcome, on_written)
        except _NothingToMove:
            break
    with job.store.read() as tx:
        known = checkpoint.every(tx)
        signer = tx.state.signer_id
    if not outcome.written and not last.finished:
        act(job.store, job.actor, checkpoint.finish, last.number)
    outcome.warnings += _strays(job.folder, signer, known)
    if known and isinstance(job.store.database, Sqlite):
        scrub.scrub(job.store.database, job.progress)
    return outcome


def _check(tx: Transaction, job: Job) -> int:
    """Returns the moment before which all is archived."""
    _check_clock(tx)
    if stale := in_place(tx, RETIRED) or in_place(tx, RESTORED):
        raise SignerdError(f"Nothing was archived. {stale.reason}")
    if job.month > (present := this_month(tx)):
        raise SignerdError(
            f"--before: only whole months that are over can be archived. Give {present:%Y-%m} or earlier."
        )
    if not schema.is_intact(job.store.database, tx.session):
        raise SignerdError(
            f"The store {job.store.database.name} is damaged, so nothing was archived. Restore a backup."
        )
    # What is wrong now could no longer be found once it has gone into the sums.
    if not (found := verify_store(tx, None, job.progress)).ok:
        raise SignerdError(f"The store fails its audit, so nothing was archived. {found.problems[0].message}")
    return midnight(job.month, tx.unchecked_policy.timezone)


def _check_clock(tx: Transaction) -> None:
    """One that is ahead would have it take live signatures, tasks and approvals for ended."""
    doubt = tx.state.clock_fault
    if watch := tx.store.watch:
        doubt = doubt or watch.fault(tx.wall, tx.state.time, tx.state.boots)
    if is_disputed(tx):
        doubt = doubt or "An agent's clock was far behind the signer's."
    if doubt:
        raise SignerdError(f"Nothing was archived. {doubt} Check the time, then run: signerd clock accept")


def _one_month(job: Job, before: int, outcome: Outcome, on_written: Callable[[Written], None]) -> bool:
    """Returns whether it was the last."""
    with ExitStack() as stack:
        with job.store.read() as tx:
            last = checkpoint.newest(tx)
            new, cut, is_last = _plan(tx, job, last, before, outcome)
            choice, standing, counts = Choice(tx, cut), _Standing(tx, cut.through), Counter[str]()
            path = job.folder / f"{new.name}{files.SUFFIXES[bool(job.recipients)]}"
            drafts = f".{tx.state.signer_id}_{new.number:04}_"
            with _unless_overtaken(job.store, last), drafted(path, drafts) as draft:
                lines = _counting(_lines(tx, last, new, choice, standing), counts)
                file = files.workfile(draft, bool(job.recipients), job.scratch)
                stack.callback(_close, file)
                digest = files.write(file, draft, lines, job.recipients)
                new, outcome.stayed = new._replace(digest=digest), choice.stayed
                if counts.keys() <= {"archive", "earlier"} and not _has_unneeded(tx, last, standing):
                    raise _NothingToMove
                seal = _read_back(file, last, new, path)
        try:
            act(job.store, job.actor, checkpoint.begin, new, seal)
        except checkpoint.Overtaken:
            path.unlink()
            raise
        for stale in job.folder.glob(f"{drafts}*"):  # of a run that was killed, or that this one has overtaken
            shutil.rmtree(stale, ignore_errors=True)
        outcome.written.append(written := Written(new, path, counts))
        on_written(written)
        _remove(job, file, written, standing)
    act(job.store, job.actor, checkpoint.finish, new.number)
    return is_last


@contextmanager
def _unless_overtaken(store: Store, last: Archive) -> Iterator[None]:
    """The run that was first has removed this one's draft."""
    try:
        yield
    except SignerdError as error:
        with store.read() as tx:
            if checkpoint.newest(tx).number != last.number:
                raise checkpoint.Overtaken from error
        raise


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk it fails again, and would hide the first error
        file.close()


def _plan(tx: Transaction, job: Job, last: Archive, before: int, outcome: Outcome) -> tuple[Archive, Cut, bool]:
    """The next archive, what bounds it, and whether no other follows."""
    timezone = tx.unchecked_policy.timezone
    unsent, channel = first_unsent(tx, job.channels) or (tx.journal.head.seq + 1, "")
    told = unsent - 1
    oldest = journal.first_since(tx, last.seq, 0)
    at = min(oldest[1] if oldest else before, before - 1)
    month = datetime.fromtimestamp(at // 1000, ZoneInfo(timezone)).date().replace(day=1)
    end = month_period(month, timezone)[1]
    later = journal.first_since(tx, last.seq, end)
    through = later[0] - 1 if later else tx.journal.head.seq
    if is_held_up := told < through:
        outcome.warnings.append(f"{channel.capitalize()} has yet to get entry {unsent}, so all from there on stays.")
    through = max(min(through, told), last.seq)
    head = journal.head_at(tx, through) if through > last.seq else last.through
    number = last.number + 1
    # A store that was restored gives the same numbers again.
    name = f"{tx.state.signer_id}_{number:04}_{month:%Y-%m}_{secrets.token_hex(3)}"
    new = Archive(number, f"{month:%Y-%m}", name, "", end, *head, tx.state.last_payment)
    nodes = {*job.nodes, *(each.chain_id for each in node_states(tx))}
    return new, Cut(end, through, told, nodes), is_held_up or end >= before


class _Standing:
    def __init__(self, tx: Transaction, through: int) -> None:
        self._seqs = {seq for seq, is_needed in audit.Standing.of_store(tx, through).last.values() if is_needed}

    def may_leave(self, seq: int, kind: str) -> bool:
        return kind not in choosing.KEPT_KINDS and seq not in self._seqs


def _lines(tx: Transaction, last: Archive, new: Archive, choice: Choice, standing: _Standing) -> Iterator[str]:
    """In the order in which they leave the store."""
    heading = {"format": files.FORMAT, "signer": tx.state.signer_id, "number": new.number, "month": new.month}
    yield files.line("archive", heading | {"after": str(last.through), "head": str(new.through)})
    for kind, records in (("purchase", choice.purchases), ("task", choice.tasks), ("movement", choice.movements)):
        yield from (files.line(kind, record) for record in records())
    for page in stored_rows.entry_pages(tx, 0, new.seq):
        for row in page:
            if row["seq"] > last.seq:
                yield entry_line(row)
            elif standing.may_leave(row["seq"], row["kind"]):
                yield f'{{"earlier":{entry_line(row).rstrip()}}}\n'


def _counting(lines: Iterable[str], counts: Counter[str]) -> Iterator[str]:
    for text in lines:
        counts[files.kind_of(text)] += 1
        yield text


def _has_unneeded(tx: Transaction, last: Archive, standing: _Standing) -> bool:
    """Whether an earlier run has left entries behind that can go now."""
    pages = stored_rows.entry_pages(tx, 0, last.seq)
    chosen = ([row["seq"] for row in page if standing.may_leave(row["seq"], row["kind"])] for page in pages)
    return any(choosing.unneeded_entries(tx, seqs) for seqs in chosen)


def _read_back(file: IO[bytes], last: Archive, new: Archive, path: Path) -> Seal:
    """Returns the seal of its entries."""
    report, seal = AuditReport(head=last.through), Seal()
    audit.follow(file, new, Chain(report, None), report, on_entry=lambda row, _: seal.add("entries", row))
    if not report.ok:
        raise SignerdError(f"{path} did not read back as it was written, so nothing left the store. Check its disk.")
    return seal


def _remove(job: Job, file: IO[bytes], written: Written, standing: _Standing) -> None:
    done, number = 0, written.archive.number

    def removals() -> Iterator[tuple[str, Any]]:
        nonlocal done
        for done, text in enumerate(files.read(file)):  # noqa: B007
            if (kind := files.kind_of(text)) in _REMOVALS:
                yield kind, files.record_in(text)
            elif kind != "archive":
                entry = (json.loads(text) if kind == files.ENTRY else files.record_in(text))["entry"]
                if standing.may_leave(entry["seq"], entry["kind"]):
                    yield "entry", entry["seq"]

    for kind, records in groupby(removals(), lambda each: each[0]):
        remove, most = _REMOVALS[kind]
        while batch := [record for _, record in islice(records, most)]:
            act(job.store, job.actor, remove, number, batch)
            job.progress(f"Archiving {written.archive.month}", done, written.counts.total())


def _strays(folder: Path, signer: str, known: Sequence[Archive]) -> list[str]:
    names = {each.name for each in known}
    found = sorted(each.name for each in folder.glob(f"{signer}_*") if each.name.partition(".")[0] not in names)
    if not found:
        return []
    return [
        f"The store does not list {counted(len(found), 'file')} in {folder}, such as {found[0]}. Each is from a run "
        "that stopped before it took anything out, or from before a restore."
    ]
