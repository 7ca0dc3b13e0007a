"""A SQLite file that only this process knows of, while a backup is made or read."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import StaticPool, create_engine

from signerd.core.store.session import Session
from signerd.core.store.sqlite import Sqlite
from signerd.errors import StoreError


class WorkingCopy(Sqlite):
    """It has one connection and no log, so it is whole after each commit, and works even with its name removed.

    Whoever keeps it syncs it. A failed transaction ends it.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.file = path.open("r+b", buffering=0)
        self._connection = sqlite3.connect(path, isolation_level=None)
        for pragma in ("journal_mode=MEMORY", "synchronous=OFF", "foreign_keys=ON", "cache_size=-64000"):
            self._connection.execute(f"PRAGMA {pragma}")
        self.engine = create_engine(
            "sqlite://",
            creator=lambda: self._connection,
            poolclass=StaticPool,
            paramstyle="named",
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
        )

    def begin(self, session: Session, write: bool) -> None:
        session.command("BEGIN")

    def advice(self, error: BaseException) -> str:
        return "Check that the disk is sound and has room for a copy of the store."

    def check(self) -> None:
        """That a file from outside is a whole store."""
        try:
            if self._connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
            if not self._connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'journal_nonce'").fetchone():
                raise sqlite3.DatabaseError("it is empty or is another program's")
        except sqlite3.Error as error:
            raise _unreadable(self.name, error) from error

    def move_to(self, path: Path) -> None:
        if self.path.exists():
            shutil.move(self.path, path)
            return
        self.file.seek(0)
        with path.open("wb") as target:
            shutil.copyfileobj(self.file, target)

    def close(self) -> None:
        self._connection.close()
        self.file.close()


def copy_file(source: Path, target: Path) -> None:
    """Through SQLite, since a store's own file may have commits in the log beside it."""
    try:
        reading = sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)
        with closing(reading), closing(sqlite3.connect(target)) as copy:
            reading.backup(copy)
    except sqlite3.Error as error:
        raise _unreadable(str(source), error) from error


def _unreadable(name: str, error: sqlite3.Error) -> StoreError:
    return StoreError(
        f"{name} cannot be restored: {error}. Give a file as `signerd backup` wrote it: whole, and not compressed."
    )
