"""`signerd store move`."""

import shutil

import psycopg

from signerd.core import freezes
from signerd.core.store import copying
from signerd.errors import SignerdError
from signerd.home import running
from tests.support.denials import denied
from tests.support.desk import SHELL
from tests.support.fleet import fleet_policy
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text, unused_port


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
            with denied("budget.agent"):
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
        with signer.start().client() as client, denied("frozen.all"):
            pay(client, "first")


def test_a_refused_move_changes_nothing(fleet, tmp_path, postgres_server, monkeypatch):
    signer, url, taken = fleet, postgres_server.new_database(), postgres_server.new_database()
    with psycopg.connect(taken) as connection:
        connection.execute("CREATE TABLE other (id int)")
    copy_tables, store = copying.copy_tables, signer.store()

    def copy_during_a_freeze(*arguments):
        copy_tables(*arguments)
        freezes.freeze(store, SHELL, [freezes.Freeze("all")])

    def refusal(where):
        said = signer.cli("store", "move", where, check=False).err
        assert "is unchanged and still works" in said and "Nothing is signed" not in said
        return said

    assert "not empty" in refusal(taken)
    assert "postgresql://" in refusal("other.db")
    assert "does not exist" in refusal(f"{url}_absent")
    assert "Check the URL" in refusal(url.replace(str(postgres_server.port), str(unused_port())))
    said = signer.cli("init", "--softhsm", "--store", f"{url}_absent", "--home", tmp_path / "new", check=False).err
    assert "No signer was made" in said and "Nothing is signed" not in said
    with monkeypatch.context() as patch:
        patch.setattr(copying, "copy_tables", copy_during_a_freeze)
        assert "changed while it was copied" in refusal(url)
    assert "Nothing is frozen now" in signer.cli("unfreeze").out
    with store.write() as tx:
        tx.session.command("DELETE FROM journal WHERE seq = 2")
    assert "Entry 2 was removed" in signer.cli("store", "move", url, check=False).err
    assert is_empty(url) and signer.json("status")["freezes"] == []


def test_a_move_keeps_tasks_and_teams_with_what_they_spent(fleet, postgres_server):
    task = fleet.open_task("ann", max_payments=2)
    fleet.pay("ann", task=task)
    fleet.cli("store", "move", postgres_server.new_database())
    assert fleet.pay("ann", task=task).payment.team == "red"
    assert fleet.pay("ann", task=task).tag == "budget.task"
    fleet.apply(fleet_policy().replace('"50.00"', '"0.02"'))
    assert fleet.pay("bob").tag == "budget.team"
    assert fleet.json("audit", "verify")["ok"]


def test_neither_a_move_nor_a_restore_passes_a_daemon_that_the_store_does_not_list(fleet):
    fleet.cli("backup", fleet.folder / "backup")
    with running.announced(fleet.home, "signerd.db"):
        for command in (["store", "move", "postgresql://127.0.0.1:1/none"], ["restore", fleet.folder / "backup"]):
            assert "A daemon is using" in fleet.cli(*command, check=False).err


def test_a_move_cut_off_at_its_last_step_is_not_a_dead_end(fleet, postgres_server, monkeypatch):
    signer, url = fleet, postgres_server.new_database()

    def fail(*_):
        raise SignerdError("The server went away.")

    with monkeypatch.context() as patch:
        patch.setattr("signerd.core.store.postgres.Postgres.commit", fail)
        assert "signerd restore" in signer.cli("store", "move", url, check=False).err
    assert is_empty(url)
    signer.cli("restore", signer.home / "signerd.db", "--store", url)
    signer.cli("restore", "confirm", "--yes")
    assert not is_empty(url) and signer.json("status")["freezes"] == []
