"""The journal as JSON Lines, and checking such a file with no store."""

import re
from collections.abc import Iterator
from pathlib import Path

from signerd.audit import stored_rows
from signerd.audit.hash_chain import Chain
from signerd.audit.report import AuditReport
from signerd.core.store.journal import Head
from signerd.core.store.pages import PAGE, Progress, unwatched
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.files import MAX_TEXT

_LINE = re.compile(r'\{"hash":"([0-9a-f]{64})","entry":(.*)\}')
_SHAPE = 'Each line must be {"hash":"...","entry":{...}} exactly as `signerd audit export` wrote it, not reformatted.'


def lines(tx: Transaction, progress: Progress = unwatched) -> Iterator[str]:
    """Each holds an entry byte for byte as it was hashed."""
    for page in stored_rows.row_pages(tx, "journal"):
        yield from (f'{{"hash":"{row["hash"]}","entry":{row["entry"]}}}\n' for row in page)
        progress("Journal", page[-1]["seq"], tx.state.journal_seq)


def verify_file(path: Path, saved: Head | None = None, progress: Progress = unwatched) -> AuditReport:
    report = AuditReport()
    chain = Chain(report, saved)
    for number, line in _read(path, progress):
        if match := _LINE.fullmatch(line):
            chain.add(match[1], match[2])
        elif report.head.seq:
            chain.add_unreadable(f"Line {number} is not an entry: it was edited or cut short.")
        else:
            raise SignerdError(f"{path}, line {number}: this is not an exported journal. {_SHAPE}")
    if not report.head.seq and report.ok:
        raise SignerdError(f"{path} holds no entries. Write it again: signerd audit export --out FILE")
    chain.end()
    return report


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
