"""The store as a SQLite file."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import reduce
from operator import add
from pathlib import Path

from sqlalchemy import Integer, LargeBinary, QueuePool, Table, cast, create_engine, func, or_, select, text, tuple_

from signerd.core.store.database import LOCK_TIMEOUT, Database, give_up_after, time_left
from signerd.core.store.session import Session
from signerd.errors import StoreError

_POLL = 0.001
_LOG_BYTES = 4 * 2**20
_PRAGMAS = (
    "wal_autocheckpoint=0",  # see _checkpoint
    "journal_mode=WAL",
    f"journal_size_limit={_LOG_BYTES}",
    "synchronous=FULL",
    "fullfsync=ON",
    "checkpoint_fullfsync=ON",
    "foreign_keys=ON",
    "secure_delete=ON",
    "cache_size=-16000",
)

_DAMAGED = "It is damaged. Keep the file, and restore a backup: a new store would forget what was spent."
_ADVICE = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_FULL: "Nothing is signed until there is room on its disk.",
    sqlite3.SQLITE_IOERR: "Nothing is signed until it works. Check that its disk is sound and has room.",
    sqlite3.SQLITE_READONLY: "Nothing is signed until this account can write to it and to its folder.",
    sqlite3.SQLITE_CANTOPEN: "Check that this account can read and write it and its folder.",
}


class _Replaced(StoreError):
    pass


class _Connection(sqlite3.Connection):
    inode: int
    log: Path


class Sqlite(Database):
    driver_error = sqlite3.Error
    space = text(
        "SELECT (page_count - freelist_count) * page_size, freelist_count * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self.engine = create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=QueuePool,
            max_overflow=-1,
            pool_use_lifo=True,
            paramstyle="named",
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
        )

    def begin(self, session: Session, write: bool) -> None:
        connection = session.connection.connection.driver_connection
        assert isinstance(connection, _Connection)
        if connection.inode != self._inode():
            # SQLite would go on writing to the deleted file, where no record outlives this process.
            raise _Replaced(f"The store {self.path} was replaced while it was open. Try again.")
        if write:
            with self._turnstile():
                self._until_free(session.command, "BEGIN IMMEDIATE")
                if self._checkpoint(connection.log):
                    # Only a transaction that begins after a checkpoint starts the log over.
                    session.command("ROLLBACK")
                    self._until_free(session.command, "BEGIN IMMEDIATE")
        else:
            session.command("BEGIN")

    def time(self, session: Session) -> int:
        return time.time_ns() // 1_000_000

    def is_stale(self, error: BaseException) -> bool:
        return isinstance(error, _Replaced)

    def advice(self, error: BaseException) -> str:
        return _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF) or super().advice(error)

    @contextmanager
    def at_rest(self) -> Iterator[bool]:
        """Holds the write lock, and says whether the file alone is the whole store. A reader can keep it from that.

        Afterwards every connection reads the file anew.
        """
        with self.transaction(write=True) as session:
            yield (is_whole := self._write_back())
            if is_whole:
                session.command("PRAGMA shrink_memory")
                session.command("PRAGMA application_id = 0")  # any commit empties the others' caches

    def rewrite_long_rows(self, tables: Iterable[Table]) -> None:
        """Moves each row that overflows its page to free pages, which must have been cleared.

        Without `secure_delete`, its last page kept whatever was there before. So a store needs this only once.
        """
        with self.transaction(write=False) as session:
            if session.execute(text("PRAGMA user_version")).scalar():
                return
        for table in tables:
            key = list(table.primary_key)
            size = reduce(add, (func.coalesce(func.length(cast(column, LargeBinary)), 0) for column in table.c))
            # A page holds a row of about 4,000 bytes, or a key of about 1,000.
            is_long = size > (3000 if isinstance(key[0].type, Integer) else 900)
            with self.transaction(write=False) as session:
                found = list(map(tuple, session.execute(select(*key).where(is_long))))
            for start in range(0, len(found), 8):
                some = or_(*(tuple_(*key) == each for each in found[start : start + 8]))
                with self.transaction(write=True) as session:
                    session.command("PRAGMA defer_foreign_keys = ON")
                    if rows := [row._asdict() for row in session.execute(select(table).where(some))]:
                        session.execute(table.delete().where(some))
                        session.execute(table.insert(), rows)
        with self.transaction(write=True) as session:
            session.command("PRAGMA user_version = 1")

    def empty_log(self) -> bool:
        """Returns False if a reader or a writer is in the way.

        This kind of checkpoint takes the write lock itself. The turnstile leaves it nobody to race: see `_checkpoint`.
        """
        with suppress(sqlite3.Error), closing(self._connect()) as own, give_up_after(LOCK_TIMEOUT), self._turnstile():
            self._until_free(own.execute, "BEGIN IMMEDIATE")
            is_whole = self._write_back()
            own.execute("ROLLBACK")
            own.execute("PRAGMA busy_timeout = 10")
            return is_whole and not own.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        return False

    def _checkpoint(self, log: Path) -> bool:
        """Writes a long log back, while the caller holds the write lock. Returns whether all of it was.

        Before 3.51.3, SQLite can corrupt a file if one connection checkpoints while another writes. Its automatic
        checkpoint runs after the lock is given up, and a FULL one goes on without the lock if that is taken. The one
        at closing is safe: it runs only under a lock that shuts out every other connection.
        """
        # A full disk fails the write that follows, which says so.
        with suppress(OSError, sqlite3.Error):
            return log.stat().st_size > _LOG_BYTES and self._write_back()
        return False

    def _write_back(self) -> bool:
        with closing(self._connect()) as other:
            busy, frames, written = other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            return bool(not busy and frames == written)

    def _connect(self) -> _Connection:
        inode = self._inode()
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        connection = sqlite3.connect(
            uri, uri=True, timeout=0.25, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        connection.inode, connection.log = inode, Path(f"{self.path.resolve()}-wal")
        with give_up_after(LOCK_TIMEOUT):
            for pragma in _PRAGMAS:
                self._until_free(connection.execute, f"PRAGMA {pragma}")
        return connection

    def _inode(self) -> int:
        try:
            return self.path.stat().st_ino
        except OSError as error:
            raise StoreError(
                f"The store {self.path} cannot be opened: {error.strerror}. Put it back or restore a backup: "
                "a new store would forget what was spent."
            ) from error

    def _until_free(self, execute: Callable[[str], object], sql: str) -> None:
        while True:
            try:
                execute(sql)
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                if time_left() <= 0:
                    raise StoreError(f"Another process holds the lock on the store {self.path}.") from error
                time.sleep(_POLL)

    @contextmanager
    def _turnstile(self) -> Iterator[None]:
        """Whoever waits for the lock holds this, so a busy daemon cannot take the lock twice in a row past `freeze`."""
        try:
            descriptor = os.open(self.path.parent, os.O_RDONLY)
        except OSError as error:
            raise StoreError(f"The store's folder {self.path.parent} cannot be opened: {error.strerror}.") from error
        try:
            # It only keeps the queue fair: one who is stuck in it must not keep others from the lock.
            give_up = time.monotonic() + time_left() / 2
            while time.monotonic() < give_up:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(_POLL)
            yield
        finally:
            os.close(descriptor)
