"""SQLite writes its log back only while nobody can write, and still keeps it short."""

import sqlite3
from contextlib import closing

import pytest

from signerd.core.store import sqlite
from signerd.core.store.sqlite import Sqlite

ROW = "INSERT INTO notes VALUES (zeroblob(1000000))"


@pytest.fixture
def database(tmp_path):
    (tmp_path / "db").touch()
    with closing(Sqlite(tmp_path / "db")) as opened:
        write(opened, "CREATE TABLE notes (note)")
        yield opened


def write(database, sql=ROW):
    with database.transaction(write=True) as session:
        session.command(sql)


def test_every_checkpoint_runs_under_the_write_lock_and_the_log_stays_short(database, monkeypatch):
    execute, written_back = sqlite._Connection.execute, 0

    def watched(connection, sql):
        nonlocal written_back
        before = database.path.stat().st_size
        if "wal_checkpoint" in sql:
            with closing(sqlite3.connect(database.path, timeout=0)) as other, pytest.raises(sqlite3.OperationalError):
                other.execute("BEGIN IMMEDIATE")
        cursor = execute(connection, sql)
        if "wal_checkpoint" in sql:
            written_back += database.path.stat().st_size - before
        return cursor

    monkeypatch.setattr(sqlite._Connection, "execute", watched)
    first = database.path.stat().st_size
    for _ in range(16):
        write(database)
        assert database.path.with_name("db-wal").stat().st_size < 6 * 2**20
    assert database.path.stat().st_size - first == written_back > 10**7


def test_a_connection_that_closes_beside_a_write_writes_nothing_back(database):
    other = Sqlite(database.path)
    write(other)
    before = database.path.stat().st_size
    with database.transaction(write=True):
        other.close()
        assert database.path.stat().st_size == before
    database.close()
    assert database.path.stat().st_size > 10**6
