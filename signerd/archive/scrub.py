"""Clears what deleted rows have left in SQLite's files.

`secure_delete` zeroes a row where it stands, but not the copies that SQLite left behind when it moved rows between
pages, and earlier releases did not set it. Only VACUUM would clear those, under one long lock. So this zeroes the bytes
that https://www.sqlite.org/fileformat2.html says are unused: in free pages, and between the cells of other pages.

That is safe only while all of this holds:

- The file has passed SQLite's own check, so what its pages call unused is unused.
- It looks without a lock, but writes only what it has found again under the write lock, in the file that is locked,
  with nothing waiting in the log. So every reader's snapshot is the file itself, and no checkpoint has work to do.
- Its descriptor is never closed, and the commit that follows empties every connection's cache.
- No byte that has a meaning is written. So a kill harms nothing, and nor does a power cut, on a disk that leaves the
  bytes beside a write alone. SQLite's log needs that of a disk too: https://www.sqlite.org/psow.html
"""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from signerd.core.store.copying import every_table
from signerd.core.store.pages import Progress
from signerd.core.store.sqlite import Sqlite
from signerd.errors import SignerdError

PATIENCE = 60.0  # seconds, for readers that began before the last commit
_AT_ONCE = 128  # pages
_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}  # by the first byte of a page with cells
# Most pages have some old offsets of cells in their unused bytes, and those never look like this.
_TEXT = re.compile(rb"[\x20-\xff]{3}")

Span = tuple[int, bytes]  # where it starts in the file, and what it holds

# Closing any descriptor of a file drops all of this process's locks on it, SQLite's too. So these stay open.
_descriptors: dict[tuple[int, int], int] = {}


class _File:
    def __init__(self, database: Sqlite) -> None:
        self._database, found = database, database.path.stat()
        if (key := (found.st_dev, found.st_ino)) not in _descriptors:
            _descriptors[key] = os.open(database.path, os.O_RDWR)
        self.descriptor = _descriptors[key]
        header = os.pread(self.descriptor, 100, 0)
        self.page_size = 65536 if (size := int.from_bytes(header[16:18])) == 1 else size
        if header[20] or any(header[52:56]):
            raise SignerdError("Its pages are not laid out as signerd makes them, as after PRAGMA auto_vacuum.")

    @property
    def pages(self) -> int:
        return os.fstat(self.descriptor).st_size // self.page_size

    def page(self, number: int) -> Span:
        start = (number - 1) * self.page_size
        return start, os.pread(self.descriptor, self.page_size, start)

    def trunks(self) -> list[int]:
        """The free pages that list the others."""
        found: list[int] = []
        at, most = 32, self.pages
        while 0 < (number := int.from_bytes(os.pread(self.descriptor, 4, at))) <= most and len(found) < most:
            found.append(number)
            at = (number - 1) * self.page_size
        return found

    def free_under(self, trunk: int) -> Iterator[Span]:
        start, page = self.page(trunk)
        end = 8 + 4 * int.from_bytes(page[4:8])
        yield start + end, page[end:]
        leaves, most = (int.from_bytes(page[at : at + 4]) for at in range(8, min(end, len(page)), 4)), self.pages
        yield from (self.page(leaf) for leaf in leaves if 1 < leaf <= most)

    def between_cells(self, numbers: Iterable[int], pages: int) -> Iterator[Span]:
        for start, page in map(self.page, numbers):
            # Every other kind of page in use begins with the number of a page, or with zero.
            if not page or page[0] not in _HEADER_SIZES or int.from_bytes(page[:4]) <= pages:
                continue
            block, cells, content = (int.from_bytes(page[at : at + 2]) for at in (1, 3, 5))
            gap = _HEADER_SIZES[page[0]] + 2 * cells
            yield start + gap, page[gap : content or 65536]
            while block:
                following, size = (int.from_bytes(page[at : at + 2]) for at in (block, block + 2))
                yield start + block + 4, page[block + 4 : block + size]
                block = following if following > block else 0

    def zero(self, spans: Iterable[Span]) -> None:
        for start, held in spans:
            if _TEXT.search(held):
                os.pwrite(self.descriptor, bytes(len(held)), start)

    def at_rest(self, work: Callable[[], object]) -> None:
        def attempt() -> bool:
            with self._database.at_rest() as is_whole:
                if not os.path.samestat(os.fstat(self.descriptor), self._database.path.stat()):
                    raise SignerdError("It was replaced meanwhile, as by a restore.")
                if is_whole:
                    work()
            return is_whole

        _patiently(attempt)


def scrub(database: Sqlite, progress: Progress) -> None:
    try:
        file = _File(database)
        trunks: list[int] = []
        file.at_rest(lambda: trunks.extend(file.trunks()))
        # Free pages come first: one that is put to use meanwhile is then found among the others.
        for trunk in trunks:
            if _has_text(file.free_under(trunk)):
                file.at_rest(partial(_zero_free, file, trunk))
        database.rewrite_long_rows(every_table())
        file.at_rest(lambda: None)
        pages = file.pages
        found = (number for number in range(2, pages + 1) if _has_text(file.between_cells([number], pages)))
        while batch := list(islice(found, _AT_ONCE)):
            file.at_rest(partial(_zero_between_cells, file, batch))
            progress("Clearing", batch[-1], pages)
        os.fsync(file.descriptor)
        _patiently(database.empty_log)
    except (SignerdError, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise SignerdError(
            f"All is archived, but {database.name} may still hold some of its words. {cause} Run this again."
        ) from error


def _zero_free(file: _File, trunk: int) -> None:
    if trunk in file.trunks():
        file.zero(file.free_under(trunk))


def _zero_between_cells(file: _File, numbers: list[int]) -> None:
    file.zero(file.between_cells(numbers, file.pages))


def _has_text(spans: Iterable[Span]) -> bool:
    return any(_TEXT.search(held) for _, held in spans)


def _patiently(attempt: Callable[[], bool]) -> None:
    give_up = time.monotonic() + PATIENCE
    while not attempt():
        if time.monotonic() > give_up:
            raise SignerdError("Another process is in a long read of it, such as a backup.")
        time.sleep(0.05)
