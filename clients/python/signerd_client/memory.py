"""Keeps small records for a while: in this process, or in a file for commands that end before their purchase does."""

from __future__ import annotations

import json
import logging
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

_log = logging.getLogger("signerd_client")

_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS records (
    key TEXT, name TEXT, value TEXT, expires REAL, holder INTEGER, PRIMARY KEY (key, name)
);
CREATE INDEX IF NOT EXISTS expiry ON records (expires);
"""


class Record(NamedTuple):
    name: str
    value: Any
    expires: float
    #: The process that is working on it, or 0.
    holder: int

    @property
    def held(self) -> bool:
        if not self.holder or os.name != "posix":
            return bool(self.holder)
        try:
            os.kill(self.holder, 0)
        except OSError:
            return False
        return True


class _Result(NamedTuple):
    rows: list[Any]
    changed: int


def _execute(database: sqlite3.Connection, statement: str, values: tuple[object, ...]) -> _Result:
    cursor = database.execute(statement, values)
    return _Result(cursor.fetchall(), cursor.rowcount)


class Memory:
    """Several records, each with its own name, can share a key. Safe for threads and for processes."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None

    @classmethod
    def on_disk(cls) -> Memory:
        folder = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (never raises)
        return cls(Path(folder, "signerd-client", "purchases.db"))

    def put(self, key: str, name: str, value: Mapping[str, Any], expires: float, *, hold: bool = False) -> None:
        self._run("DELETE FROM records WHERE expires <= ?", time.time())
        holder = os.getpid() if hold else 0
        self._run("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", key, name, json.dumps(value), expires, holder)

    def find(self, key: str, name: str | None = None) -> list[Record]:
        """Oldest first."""
        query = "SELECT name, value, expires, holder FROM records WHERE key = ? AND expires > ?"
        query, names = (query, ()) if name is None else (f"{query} AND name = ?", (name,))
        rows = self._run(f"{query} ORDER BY rowid", key, time.time(), *names).rows
        return [Record(name, json.loads(value), expires, holder) for name, value, expires, holder in rows]

    def hold(self, key: str, record: Record) -> bool:
        """False if another took it after it was found."""
        statement = "UPDATE records SET holder = ? WHERE key = ? AND name = ? AND holder = ?"
        return self._run(statement, os.getpid(), key, record.name, record.holder).changed > 0

    def drop(self, key: str, name: str) -> bool:
        """False if it was gone already."""
        return self._run("DELETE FROM records WHERE key = ? AND name = ?", key, name).changed > 0

    def _run(self, statement: str, *values: object) -> _Result:
        with self._lock:
            try:
                return _execute(self._open(), statement, values)
            except (sqlite3.Error, OSError) as error:
                if self._path is None:
                    raise
                # Raising could cost an answer that has been paid for.
                _log.warning(
                    "Cannot use %s (%s), so unfinished purchases are forgotten when this process ends. Retry them "
                    "by request id, or set XDG_STATE_HOME to a folder that can be written.",
                    self._path,
                    error,
                )
                self._path = self._database = None
                return _execute(self._open(), statement, values)

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            if self._path:
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._path.touch(0o600)
            database = sqlite3.connect(self._path or ":memory:", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, database.close)
            database.executescript(_SCHEMA)
            self._database = database
        return self._database
