"""Promise 9 for the store."""

import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import insert, select

from signerd.core.store import schema
from signerd.core.store.copying import every_table
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.tables.core import policies, transfers, wallets
from signerd.errors import SignerdError, StoreError, Unavailable
from tests.simulation.devices import owners_signature
from tests.support.desk import Desk


def test_empty_store_is_an_error_and_no_fresh_budget(new_database):
    with pytest.raises(StoreError, match="empty"):
        schema.make_current(new_database())


def test_missing_store_is_not_made_anew(tmp_path):
    with pytest.raises(StoreError, match="restore a backup"):
        schema.make_current(Sqlite(tmp_path / "gone.db"))
    assert not list(tmp_path.iterdir())


def test_nothing_is_signed_into_a_file_that_was_deleted(tmp_path):
    (path := tmp_path / "store.db").touch()
    desk = Desk(Sqlite(path))
    reserved = desk.reserve()
    path.unlink()
    with pytest.raises(StoreError):
        desk.commit(reserved)


@pytest.mark.parametrize("column", ["journal_seq", "last_payment", "time", "policy_id"])
def test_a_state_that_is_no_number_is_called_damage(tmp_path, column):
    (path := tmp_path / "store.db").touch()
    desk = Desk(Sqlite(path))
    with closing(sqlite3.connect(path)) as other, other:
        other.execute(f"UPDATE state SET {column} = 'x'")
    with pytest.raises(StoreError, match="damaged"):
        desk.pay()


def test_store_is_never_created_over_another(desk):
    with pytest.raises(SignerdError, match="not empty"):
        schema.create(desk.database)


def test_an_older_store_learns_which_policies_were_signed_with_a_byte_order_mark(new_database, monkeypatch):
    signatures = [owners_signature("\ufeff# text"), owners_signature("# text"), "damaged", None]
    with new_database().transaction(write=True) as session:
        with monkeypatch.context() as older:
            older.setattr(schema, "REVISION", "0002")
            schema.migrate(session)
        for number, signature in enumerate(signatures, 1):
            row = {"hash": "", "text": "# text", "currency": "USD", "at": 0, "actor": "shell"}
            session.execute(insert(policies).values(**row, id=number, signature=signature))
        schema.migrate(session)
        assert session.execute(select(policies.c.mark).order_by(policies.c.id)).scalars().all() == [
            "\ufeff",
            "",
            "",
            "",
        ]


def test_an_older_store_keeps_its_sweeps_and_its_alarms(new_database, monkeypatch):
    robbed, other = "0x" + "1" * 40, "0x" + "2" * 40
    with new_database().transaction(write=True) as session:
        with monkeypatch.context() as older:
            older.setattr(schema, "REVISION", "0002")
            schema.migrate(session)
        session.command(f"INSERT INTO wallets VALUES ('{robbed}', 'hsm', 'a', 0), ('{other}', 'hsm', 'b', 0)")
        session.command(f"INSERT INTO alarms VALUES ('8453 {robbed} 0xabc')")
        session.command(f"INSERT INTO sweeps VALUES ('0x01', 8453, 'token', '{robbed}', 'ann', 'safe', '25', 99)")
        schema.migrate(session)
        assert dict(session.execute(select(wallets.c.address, wallets.c.alarmed)).all()) == {robbed: True, other: False}
        assert session.execute(select(transfers)).all() == [("0x01", "25", 99, 8453, "token", robbed, "safe", None)]


def test_store_of_a_newer_release_is_refused(desk):
    desk.do(lambda tx: tx.session.command("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StoreError, match="newer signerd"):
        schema.make_current(desk.database)


def test_policy_that_was_edited_in_the_store_is_not_used(desk):
    desk.do(lambda tx: tx.session.command("UPDATE policies SET text = replace(text, '1.00', '9.00')"))
    desk.restart()
    with pytest.raises(Unavailable, match="hash"):
        desk.pay()


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_migrations_make_the_tables_that_the_code_uses(desk):
    metadata = every_table()[0].metadata
    with desk.store.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.session.connection), metadata) == []


def test_sqlite_commit_waits_for_the_disk(tmp_path):
    (path := tmp_path / "store.db").touch()
    with Desk(Sqlite(path)).store.write() as tx:
        assert tx.session.connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL
