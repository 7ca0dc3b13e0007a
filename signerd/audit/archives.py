"""Checks the checkpoint against the journal, and archives' files against both."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import sub
from pathlib import Path
from typing import IO, Any, Self

from policy.quoting import printable
from signerd.archive import files
from signerd.audit import stored_rows
from signerd.audit.hash_chain import Chain, ParsedEntry, split_line
from signerd.audit.report import AuditReport
from signerd.core import purchases
from signerd.core.archives import archived_facts, choosing, sums
from signerd.core.archives.checkpoint import Archive, Seal
from signerd.core.archives.rows import payments_of
from signerd.core.archives.sums import Figures, Terms
from signerd.core.clock import Redating, dated
from signerd.core.store.entries import (
    CustomerAdded,
    CustomerChanged,
    FreezeLifted,
    FreezePut,
    StoreArchived,
    StoreArchiving,
)
from signerd.core.store.journal import Head
from signerd.core.store.pages import Progress
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries import journal

_PARTS = {
    "entries": "The entries that the store keeps from archived months",
    "sums": "The sums of archived payments",
    "outflows": "The sums of archived movements",
    "keys": "The archived request ids, task names and prices",
}
_SUBJECTS = {
    **dict.fromkeys((FreezePut.KIND, FreezeLifted.KIND), ("scope", "subject")),
    **dict.fromkeys((CustomerAdded.KIND, CustomerChanged.KIND), ("agent", "customer")),
}


@dataclass(frozen=True)
class Shelf:
    """Where the files are."""

    folders: Sequence[Path]
    identity: Path | None = None
    first_month: str = ""  # the archives of earlier months were deleted on purpose


class Standing:
    """The last entry about each freeze and each customer. The audit and a replay need it, unless it lifts a freeze."""

    def __init__(self) -> None:
        self.last: dict[tuple[str, ...], tuple[int, bool]] = {}  # its number, and whether it is needed

    @classmethod
    def of_store(cls, tx: Transaction, customers_through: int) -> Self:
        found = cls()
        for kind, fields in _SUBJECTS.items():
            for entry in journal.of_kinds(tx, 0, [kind]):
                if "customer" not in fields or entry["seq"] <= customers_through:
                    found.add(entry)
        return found

    def add(self, entry: Mapping[str, Any]) -> None:
        """In any order."""
        if fields := _SUBJECTS.get(entry["kind"]):
            subject = *fields, *(str(entry.get(name)) for name in fields)
            self.last[subject] = max(
                self.last.get(subject, (0, False)), (entry["seq"], entry["kind"] != FreezeLifted.KIND)
            )


class Checkpoint:
    """Is given each entry in turn, and checks what the store says of its archives."""

    def __init__(self, known: Sequence[Archive]) -> None:
        self.seal = Seal()
        self._known = known
        self._begun: list[ParsedEntry] = []
        self._finished: dict[object, object] = {}

    def add(self, entry: ParsedEntry) -> None:
        if entry["kind"] == StoreArchiving.KIND:
            self._begun.append(entry)
        elif entry["kind"] == StoreArchived.KIND:
            # A second seal for one archive would need no file to back it.
            number = entry.get("archive")
            self._finished[number] = None if number in self._finished else entry.get("seal")

    def check(self, tx: Transaction, redatings: Sequence[Redating], report: AuditReport) -> None:
        def wrong(subject: int | str, message: str) -> None:
            report.add("checkpoint.edited", subject, message)

        if len(self._begun) != len(self._known):
            wrong("archives", f"The journal has {len(self._begun)} archives, and the store lists {len(self._known)}.")
            return
        for archive, entry in zip(self._known, self._begun, strict=True):
            if not archive.is_begun_by(entry) or archive.finished != (archive.number in self._finished):
                wrong(archive.number, f"Archive {archive.number} differs from entry {entry['seq']}, which began it.")
        if report.ok and tx.state.archived_before != max((each.before for each in self._known), default=0):
            wrong("state", "The store differs from the journal in how far it is archived.")
        last = self._known[-1] if self._known else Archive(finished=False)
        try:
            stored = Seal.parse(last.seal)
        except (ValueError, TypeError, AttributeError, RecursionError):
            stored = None
        if stored is None or (last.finished and stored.digest != self._finished.get(last.number)):
            wrong(last.number, f"The seal of archive {last.number} is not the one that the journal has.")
            return
        self._add_tables(tx, redatings, report)
        for part, title in _PARTS.items():
            if self.seal.of(part) != stored.of(part):
                wrong(part, f"{title} do not match the checkpoint: one was edited, removed or added.")

    def _add_tables(self, tx: Transaction, redatings: Sequence[Redating], report: AuditReport) -> None:
        for row in stored_rows.rows(tx, "archived_sums"):
            self.seal.add("sums", [row[name] for name in sums.SEALED])
            slot, epoch = row["slot"], row["epoch"]
            if isinstance(slot, int) and isinstance(epoch, int) and row["at"] != dated(slot, epoch, redatings):
                report.add("checkpoint.edited", "sums", "A sum of archived payments is filed under another time.")
        for part, rows in (
            ("outflows", stored_rows.rows(tx, "archived_outflows")),
            ("keys", stored_rows.rows(tx, "archived_keys")),
        ):
            for row in rows:
                self.seal.add(part, list(row.values()))


def follow(
    file: IO[bytes],
    archive: Archive,
    chain: Chain,
    report: AuditReport,
    on_entry: Callable[[tuple[str, str], ParsedEntry | None], None] = lambda *_: None,
    on_purchase: Callable[[str], None] = lambda _: None,
) -> None:
    """Reads one file, and takes the chain through its entries."""
    digest, cause = hashlib.sha256(), "it was edited, or is another archive under that name"
    try:
        for text in files.read(file):
            digest.update(text.encode())
            if parts := split_line(text.rstrip("\n")):
                on_entry(parts, chain.add(*parts))
            elif files.kind_of(text) == "purchase":
                on_purchase(text)
    except files.Unreadable as error:
        cause = str(error)
        digest.update(b"unreadable")
    title = f"Archive {archive.number}, {printable(archive.name)},"
    if digest.hexdigest() != archive.digest:
        report.add("archive.edited", archive.number, f"{title} is not the file that was written: {cause}.")
    elif report.ok:
        chain.end()
        if report.head != archive.through:
            report.add("archive.edited", archive.number, f"{title} does not end where the journal goes on.")


def check_files(
    known: Sequence[Archive],
    shelf: Shelf | None,
    saved: Head | None,
    report: AuditReport,
    progress: Progress,
    tx: Transaction | None = None,
) -> None:
    """Follows the chain back through them, if they are at hand. With a store, checks what it remembers too."""
    if shelf:
        _follow_all(known, shelf, saved, report, progress, tx)
    if saved and 0 < saved.seq <= report.after:
        if saved.seq < report.after:
            how = "Give the archive that has it" if shelf else "To check it, add --archives FOLDER"
            report.add("head.archived", saved.seq, f"The head given is of entry {saved.seq}, which is archived. {how}.")
        elif saved not in (each.through for each in known):
            report.add("journal.rewritten", saved.seq, f"Entry {saved.seq} is not the one that the head names.")


def _follow_all(
    known: Sequence[Archive],
    shelf: Shelf,
    saved: Head | None,
    report: AuditReport,
    progress: Progress,
    tx: Transaction | None,
) -> None:
    for folder in shelf.folders:
        if not folder.is_dir():
            raise SignerdError(
                f"--archives: there is no folder {folder}. Give the one that `signerd archive` wrote to."
            )
    first = next((index for index, each in enumerate(known) if each.month >= shelf.first_month), len(known))
    recount = _Recount(tx, whole=not first) if tx else None
    # Newest first: a purchase that changed while it was archived is in a later file too, and that one counts.
    for index in reversed(range(first, len(known))):
        archive, after = known[index], (known[index - 1] if index else Archive()).through
        if (path := files.find(shelf.folders, archive.name)) is None:
            report.add(
                "archive.missing", archive.number, f"Archive {archive.number}, {printable(archive.name)}, is missing."
            )
            continue
        own = AuditReport(head=after)
        chain = Chain(own, saved if saved and after.seq < saved.seq <= archive.seq else None)
        with files.opened(path, shelf.identity) as file:
            if recount:
                recount.follow(file, archive, chain, own)
            else:
                follow(file, archive, chain, own)
        for problem in own.problems:
            report.add(*problem)
        progress("Archives", len(known) - index, len(known) - first)
    if recount and report.ok:
        recount.check(report)
    report.after = known[first - 1].seq if first else 0


class _Recount:
    """Works out from the files what the store should remember, in case its checkpoint was forged and journaled."""

    def __init__(self, tx: Transaction, whole: bool) -> None:
        self._tx, self._is_whole = tx, whole
        self._seen = bytearray(tx.state.last_purchase // 8 + 1)
        self._sums: dict[Terms, Figures] = {}
        self._payments = Seal()  # by their entries, less those of the purchases
        self._standing = Standing()
        self._problems: dict[str, str] = {}  # the first for each part
        self._stored: Iterator[stored_rows.Row] = iter(())
        self._next: stored_rows.Row | None = None

    def follow(self, file: IO[bytes], archive: Archive, chain: Chain, report: AuditReport) -> None:
        self._stored = (row for page in stored_rows.entry_pages(self._tx, report.head.seq, archive.seq) for row in page)
        self._next = next(self._stored, None)
        follow(file, archive, chain, report, self._add_entry, self._add_purchase)

    def check(self, report: AuditReport) -> None:
        stored = Standing.of_store(self._tx, self._tx.journal.head.seq).last
        for subject, (seq, is_needed) in self._standing.last.items():
            if is_needed and stored.get(subject, (0,))[0] < seq:
                self._note_lost(seq)
        if self._is_whole:
            for row in stored_rows.rows(self._tx, "archived_sums"):
                terms, figures = (tuple(row[name] for name in kind._fields) for kind in (Terms, Figures))
                self._sums[Terms(*terms)] = Figures(*map(sub, self._sums.get(Terms(*terms), Figures()), figures))
            if any(map(any, self._sums.values())):
                self._problems["sums"] = "The store's sums are not those of the payments in the archives."
            if self._payments.sums["entries"]:
                self._problems["payments"] = "The payments that have left the store are not those of the journal."
        for part, message in self._problems.items():
            report.add("checkpoint.forged", part, message)

    def _add_entry(self, line: tuple[str, str], entry: ParsedEntry | None) -> None:
        if entry is None:
            return
        seq, kind = entry["seq"], entry["kind"]
        if (row := self._next) and row["seq"] == seq:
            self._next = next(self._stored, None)
            if (row["hash"], row["entry"]) != line:
                self._problems.setdefault("entries", f"Entry {seq} differs between the store and its archive.")
        elif kind in choosing.KEPT_KINDS:
            self._note_lost(seq)
        elif kind in choosing.FIRST_OF_A_PAYMENT:
            self._count(entry.get("payment"), entry, 1)
        self._standing.add(entry)

    def _add_purchase(self, text: str) -> None:
        with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):  # its digest will not match
            record = files.record_in(text)
            byte, bit = divmod(number := record["id"], 8)
            is_stored = any(each.id == number for each in purchases.under(self._tx, record["nonce"]))
            if is_stored or self._seen[byte] >> bit & 1:
                return
            self._seen[byte] |= 1 << bit
            sums.add_purchase(self._sums, payments_of(record, record["payments"]))
            for each in record["payments"]:
                self._count(each["id"], each, 0 if each["state"] == "voided" else -1)
            if record["nonce"] and not archived_facts.has_purchase(self._tx, record["nonce"]):
                self._problems.setdefault("keys", f"Purchase {number} is archived, and its id would be paid again.")

    def _count(self, number: object, terms: Mapping[str, Any], times: int) -> None:
        self._payments.add("entries", (number, terms.get("cost"), terms.get("amount")), times)

    def _note_lost(self, seq: int) -> None:
        self._problems.setdefault("entries", f"Entry {seq} should have stayed in the store, and is gone.")
