"""The journal as JSON Lines, and checking such a file with no store."""

import itertools
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter

from signerd.archive import files
from signerd.audit import stored_rows
from signerd.audit.archives import Shelf, check_files
from signerd.audit.hash_chain import Chain, entry_line, split_line
from signerd.audit.report import AuditReport
from signerd.core.archives import checkpoint
from signerd.core.archives.checkpoint import Archive
from signerd.core.store.entries import StoreArchiving
from signerd.core.store.journal import Head
from signerd.core.store.pages import PAGE, Progress, unwatched
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.files import MAX_TEXT

_LISTED = "number", "month", "name", "digest", "before", "seq", "hash", "last_payment"
_HIGHEST = 2**63 - 1
_SHAPE = 'Each line must be {"hash":"...","entry":{...}} exactly as `signerd audit export` wrote it, not reformatted.'


def lines(tx: Transaction, progress: Progress = unwatched) -> Iterator[str]:
    """If there are archives, the first line lists them, and the entries go on from the last."""
    if known := checkpoint.every(tx):
        yield files.line("archives", [{name: getattr(each, name) for name in _LISTED} for each in known])
    for page in stored_rows.entry_pages(tx, known[-1].seq if known else 0, _HIGHEST):
        yield from map(entry_line, page)
        progress("Journal", page[-1]["seq"], tx.state.journal_seq)


def verify_file(
    path: Path, saved: Head | None = None, progress: Progress = unwatched, shelf: Shelf | None = None
) -> AuditReport:
    numbered = _read(path, progress)
    first = list(islice(numbered, 1))
    known = _archives_in(path, first.pop()[1]) if first and files.kind_of(first[0][1]) == "archives" else []
    report, is_begun = AuditReport.after_archives(known), not known
    chain = Chain(report, saved)
    for number, line in itertools.chain(first, numbered):
        if parts := split_line(line):
            entry = chain.add(*parts)
            is_begun = is_begun or bool(entry and entry["kind"] == StoreArchiving.KIND and known[-1].is_begun_by(entry))
        elif report.head.seq:
            chain.add_unreadable(f"Line {number} is not an entry: it was edited or cut short.")
        else:
            raise SignerdError(f"{path}, line {number}: this is not an exported journal. {_SHAPE}")
    if not report.head.seq and report.ok:
        raise SignerdError(f"{path} holds no entries. Write it again: signerd audit export --out FILE")
    chain.end()
    if not is_begun:
        report.add("checkpoint.edited", known[-1].number, "No entry has the archive that the file says it follows.")
    check_files(known, shelf, saved, report, progress)
    return report


def _archives_in(path: Path, line: str) -> list[Archive]:
    try:
        return TypeAdapter(dict[str, list[Archive]]).validate_json(line)["archives"]
    except ValueError:
        raise SignerdError(f"{path}: its first line does not list archives as `signerd audit export` does.") from None


def _read(path: Path, progress: Progress) -> Iterator[tuple[int, str]]:
    try:
        size, done = path.stat().st_size, 0
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_TEXT), ""), 1):
                if len(line) == MAX_TEXT:
                    raise SignerdError(f"{path}, line {number}: longer than the limit of {MAX_TEXT // 2**20} MB.")
                if line.strip():
                    yield number, line.strip()
                done += len(line)
                if number % PAGE == 0:
                    progress("Journal", done, size)
    except OSError as error:
        raise SignerdError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise SignerdError(f"{path} is not UTF-8 text. Write it again: signerd audit export --out FILE") from error
