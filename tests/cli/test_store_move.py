"""`signerd store move`."""

import shutil

import psycopg
import pytest

from signerd.admin import freezes
from signerd.backup import move
from signerd.errors import SignerdError
from signerd_client import Denied
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text


def pay(client, request_id):
    return client.authorize(url=f"{SHOP}/{request_id}", header=challenge(600_000), request_id=request_id)


def is_empty(url):
    with psycopg.connect(url) as connection:
        return not connection.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").fetchall()


def test_a_move_forgets_nothing_and_the_old_file_cannot_sign(tmp_path, postgres_server):
    url = postgres_server.new_database()
    with RunningSigner(tmp_path) as signer:
        signer.add_agent()
        signer.apply(policy_text(budgets='{ "24h" = "1.00" }'))
        signer.configure(top="# a note of the operator's")
        with signer.start().client() as client:
            first = pay(client, "first")
        assert "A daemon is using" in signer.cli("store", "move", url, check=False).err
        signer.stop()
        before, head, settings = signer.journal(), signer.json("audit", "head")["head"], signer.home / "signerd.toml"
        old_settings = settings.read_text()

        signer.cli("store", "move", url)
        assert url in settings.read_text() and "# a note of the operator's" in settings.read_text()
        assert signer.journal() == [*before, *signer.journal("store.moved")]
        assert signer.json("audit", "verify", "--head", head)["ok"]
        with signer.start().client() as client:
            assert pay(client, "first").header_value == first.header_value
            with pytest.raises(Denied, match="budget"):
                pay(client, "second")
        signer.stop()
        assert "in PostgreSQL already" in signer.cli("store", "move", url, check=False).err

        settings.write_text(old_settings)
        assert "cannot be opened" in signer.cli("status", check=False).err
        for kept in signer.home.glob("signerd.db.retired-*"):
            shutil.copy(kept, signer.home / ("signerd.db" + kept.name.partition("Z")[2]))
        for command in (
            ["unfreeze"],
            ["restore", "confirm", "--yes"],
            ["store", "move", postgres_server.new_database()],
        ):
            assert signer.cli(*command, check=False).code == 1
        with signer.start().client() as client, pytest.raises(Denied, match="frozen"):
            pay(client, "first")


def test_a_refused_move_changes_nothing(tmp_path, postgres_server, monkeypatch):
    signer, url, taken = RunningSigner(tmp_path), postgres_server.new_database(), postgres_server.new_database()
    with psycopg.connect(taken) as connection:
        connection.execute("CREATE TABLE other (id int)")
    copy_tables, store = move.copy_tables, signer.store()

    def copy_during_a_freeze(*arguments):
        copy_tables(*arguments)
        freezes.freeze(store, "operator", [freezes.Freeze("all")])

    assert "not empty" in signer.cli("store", "move", taken, check=False).err
    assert "postgresql://" in signer.cli("store", "move", "other.db", check=False).err
    with monkeypatch.context() as patch:
        patch.setattr(move, "copy_tables", copy_during_a_freeze)
        assert "changed while it was copied" in signer.cli("store", "move", url, check=False).err
    assert "Nothing is frozen now" in signer.cli("unfreeze").out
    with store.write() as tx:
        tx.session.command("DELETE FROM journal WHERE seq = 2")
    assert "Entry 2 was removed" in signer.cli("store", "move", url, check=False).err
    assert is_empty(url) and signer.json("status")["freezes"] == []


def test_a_move_cut_off_at_its_last_step_is_not_a_dead_end(tmp_path, postgres_server, monkeypatch):
    signer, url = RunningSigner(tmp_path), postgres_server.new_database()

    def fail(*_):
        raise SignerdError("The server went away.")

    with monkeypatch.context() as patch:
        patch.setattr("signerd.store.postgres.Postgres.commit", fail)
        assert "signerd restore" in signer.cli("store", "move", url, check=False).err
    assert is_empty(url)
    signer.cli("restore", signer.home / "signerd.db", "--store", url)
    signer.cli("restore", "confirm", "--yes")
    assert not is_empty(url) and signer.json("status")["freezes"] == []
