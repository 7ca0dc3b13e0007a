"""The store as a SQLite file."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import QueuePool, create_engine

from signerd.errors import StoreError
from signerd.store.database import LOCK_TIMEOUT, Database
from signerd.store.session import Session

_POLL = 0.001


class _Connection(sqlite3.Connection):
    inode: int


class Sqlite(Database):
    driver_error = sqlite3.Error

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
        )

    def begin(self, session: Session, write: bool) -> None:
        connection = session.connection.connection.driver_connection
        assert isinstance(connection, _Connection)
        if connection.inode != self._inode():
            # SQLite would go on writing to the deleted file, where no record outlives this process.
            self.engine.dispose()
            raise StoreError(f"The store {self.path} was replaced while it was open. Try again.")
        if write:
            self._lock(session)
        else:
            session.command("BEGIN")

    def time(self, session: Session) -> int:
        return time.time_ns() // 1_000_000

    def _connect(self) -> _Connection:
        inode = self._inode()
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        connection = sqlite3.connect(
            uri, uri=True, timeout=0.25, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        connection.inode = inode
        deadline = time.monotonic() + LOCK_TIMEOUT
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "cache_size=-16000"):
            self._until_free(connection.execute, f"PRAGMA {pragma}", deadline)
        return connection

    def _inode(self) -> int:
        try:
            return self.path.stat().st_ino
        except OSError as error:
            raise StoreError(
                f"The store {self.path} cannot be opened: {error.strerror}. Put it back or restore a backup: "
                "a new store would forget what was spent."
            ) from error

    def _lock(self, session: Session) -> None:
        deadline = time.monotonic() + LOCK_TIMEOUT
        with self._turnstile():
            self._until_free(session.command, "BEGIN IMMEDIATE", deadline)

    def _until_free(self, execute: Callable[[str], object], sql: str, deadline: float) -> None:
        while True:
            try:
                execute(sql)
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                if time.monotonic() > deadline:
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
            give_up = time.monotonic() + LOCK_TIMEOUT / 2
            while time.monotonic() < give_up:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(_POLL)
            yield
        finally:
            os.close(descriptor)
