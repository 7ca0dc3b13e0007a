"""`signerd backup` and `restore`, with a real daemon."""

import base64
import json
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest

from signerd.backup import restore
from signerd.core import actors, daemons, operators
from signerd.core.actors import Actor, Caller
from signerd.core.gate import steps
from signerd.core.store.entries import StoreConfirmed
from signerd.home.folder import Home
from tests.support.denials import denied
from tests.support.desk import request
from tests.support.fleet import fleet_policy
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text


def ready(folder, *init):
    signer = RunningSigner(folder, "--softhsm", *init)
    signer.add_agent()
    signer.apply(policy_text())
    return signer


def pay(client, request_id):
    return client.authorize(url=f"{SHOP}/{request_id}", header=challenge(), request_id=request_id)


def refusal(signer, *arguments, **options):
    ran = signer.cli(*arguments, check=False, **options)
    assert ran.code == 1, ran
    return ran.err


def frozen(signer, *where):
    return [freeze["subject"] for freeze in signer.json("status", *where)["freezes"]]


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A signer that no test changes, and its backup."""
    signer = ready(tmp_path_factory.mktemp("saved"))
    with signer.store().write() as tx:
        operators.save(tx, operators.Operator("ada", actors.Role.ADMIN, tx.now, None, 0))
    signer.cli("backup", signer.folder / "backup")
    return signer, signer.folder / "backup"


@pytest.fixture
def rebuilt(saved, tmp_path):
    """The options that name a folder restored from it."""
    signer, backup = saved
    signer.cli("restore", backup, "--home", tmp_path / "new")
    return "--home", tmp_path / "new"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_host_lost_under_load_is_rebuilt_without_a_new_credential(tmp_path, kind, request):
    def location():
        return ["--store", request.getfixturevalue("postgres_server").new_database()] if kind == "postgres" else []

    with ready(tmp_path, *location()).start() as signer, signer.client() as client:
        first, done = pay(client, "first"), Event()
        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(lambda: [pay(client, f"load-{n}") for n, _ in enumerate(iter(done.is_set, True))])
            try:
                made = json.loads(signer.shell("backup", tmp_path, "--json").out)
            finally:
                done.set()
        assert made["ok"] and 1 < made["payments"] <= 1 + len(load.result())
        forgotten, later = pay(client, "forgotten"), signer.cli("audit", "head").out
        assert "A daemon is using the store" in refusal(signer, "restore", made["file"], *location())
        signer.stop(signal.SIGKILL)

        shutil.move(signer.home, tmp_path / "lost")
        assert "Device keys and PINs are not in a backup" in signer.cli("restore", made["file"], *location()).out
        shutil.copytree(tmp_path / "lost/softhsm", signer.home / "softhsm")
        assert signer.json("audit", "verify", "--head", made["head"])["ok"]
        assert signer.cli("audit", "verify", "--head", later, check=False).code == 1
        assert len(signer.journal("store.restored")) == 1
        with signer.start().client() as again:
            with denied("frozen.all"):
                pay(again, "first")
            signer.cli("restore", "confirm", input="y\n")
            assert pay(again, "first").header_value == first.header_value
            # The token contract would refuse to pay this a second time.
            assert nonce(pay(again, "forgotten")) == nonce(forgotten)


def nonce(payment):
    return json.loads(base64.b64decode(payment.header_value))["payload"]["authorization"]["nonce"]


def test_only_confirming_lifts_the_freeze(saved, rebuilt):
    signer, _ = saved
    assert "signerd restore confirm" in refusal(signer, "unfreeze", *rebuilt)
    shown = signer.cli("restore", "confirm", *rebuilt, input="n\n", check=False)
    for part in ('max_payment = "1.00"', signer.json("credential", "list")[0]["id"], "ada", "serials"):
        assert part in shown.out
    assert "Still frozen" in refusal(signer, "restore", "confirm", *rebuilt, input="")
    assert frozen(signer, *rebuilt) == ["restored"]
    signer.cli("restore", "confirm", "--yes", *rebuilt)
    assert frozen(signer, *rebuilt) == []


def test_a_restore_ends_every_task_and_keeps_what_teams_spent_and_their_freezes(fleet):
    parent = fleet.open_task("ann")
    child = fleet.open_task("ann", parent)
    fleet.pay("ann", task=child)
    fleet.cli("freeze", "--team", "red")
    fleet.cli("backup", fleet.folder / "backup")
    assert len(fleet.journal("task.ended")) == 0
    fleet.cli("restore", fleet.folder / "backup")
    fleet.cli("restore", "confirm", "--yes")
    assert fleet.pay("bob").tag == "frozen.team"
    fleet.cli("unfreeze", "--team", "red")
    assert [fleet.pay("ann", task=task).tag for task in (parent, child)] == ["task.ended"] * 2
    fleet.apply(fleet_policy().replace('"50.00"', '"0.01"'))
    assert fleet.pay("bob").tag == "budget.team"
    assert fleet.json("audit", "verify")["ok"]


def test_a_restore_keeps_customers_as_they_were_and_says_what_to_repeat(fleet):
    def customers():
        return [(each["name"], each["state"], each["budgets"][0]["spent"]) for each in fleet.json("customers")]

    def pay(name):
        with closing(fleet.store()) as store, store.write() as tx:
            own = next(key for key, each in tx.registry.credentials.items() if "ann" in each.agents)
            reserved = steps.reserve(tx, request(agent="ann", by=Caller(own, customer=name)), "daemon")
            steps.commit(tx, reserved, bytes(65))

    fleet.apply(fleet_policy(customers='{ budgets.month = "1.00" }'))
    pay("acme")
    fleet.cli("freeze", "--customer", "ann/acme")
    fleet.cli("backup", saved := fleet.folder / "saved.db")
    pay("later")
    fleet.cli("restore", saved, "--yes")
    said = fleet.cli("restore", "confirm", "--yes", "--no-wait").out
    assert "Have the gateway set again" in said and "customer ann/acme" in said
    assert customers() == [("acme", "frozen", "0.01")]


def test_a_backup_used_as_the_store_does_not_sign(saved, tmp_path):
    signer, backup = saved
    assert backup.stat().st_mode & 0o077 == 0
    assert [path.name for path in backup.parent.glob("*backup*")] == ["backup"]
    signer.cli("restore", backup, "--files-only", "--home", tmp_path)
    assert not (tmp_path / "signerd.db").exists()
    shutil.copy(backup, tmp_path / "signerd.db")
    assert (frozen(signer, "--home", tmp_path), frozen(signer)) == (["restored"], [])
    assert signer.json("audit", "verify", "--home", tmp_path)["ok"]


def test_the_replaced_store_loses_nothing_even_if_it_is_open(saved, rebuilt):
    signer, backup = saved
    home = rebuilt[1]
    held = Home(home).open_store()
    with held.write() as tx:
        tx.record(Actor.shell("only in the log"), StoreConfirmed())
    assert (home / "signerd.db-wal").stat().st_size
    signer.cli("restore", backup, *rebuilt)
    signer.cli("freeze", "researcher", *rebuilt)
    with held.read() as tx:
        assert [freeze.subject for freeze in tx.registry.freezes] == ["restored", "researcher"]
    held.close()
    assert signer.json("audit", "verify", *rebuilt)["ok"]
    assert "only in the log" not in signer.cli("audit", "export", *rebuilt).out

    kept = min(home.glob("signerd.db.retired-*"))
    signer.cli("restore", kept, *rebuilt)
    assert "only in the log" in signer.cli("audit", "export", *rebuilt).out
    assert frozen(signer, *rebuilt) == ["restored"]


def test_a_daemon_that_starts_during_a_restore_stops_it(saved, rebuilt, monkeypatch):
    signer, backup = saved
    store, prepare = Home(rebuilt[1]).open_store(), restore._prepare

    def prepare_slowly(*arguments):
        prepare(*arguments)
        with store.write() as tx:
            daemons.announce(tx, daemons.Daemon("late", "1", tx.wall + 5000, {}))

    monkeypatch.setattr(restore, "_prepare", prepare_slowly)
    assert "(late)" in refusal(signer, "restore", backup, *rebuilt)
    assert not [*rebuilt[1].glob("*retired*"), *rebuilt[1].glob(".*")]


@pytest.mark.parametrize("left", [{"": b"junk" * 4096}, {"": b""}, {"-wal": b"junk" * 4096}, {}])
def test_a_damaged_or_missing_store_does_not_stop_a_restore(saved, tmp_path, left):
    signer, backup = saved
    signer.cli("restore", backup, "--files-only", "--home", tmp_path)
    for part, content in left.items():
        (tmp_path / f"signerd.db{part}").write_bytes(content)
    signer.cli("restore", backup, "--home", tmp_path)
    assert signer.json("audit", "verify", "--home", tmp_path)["ok"]
    kept = [path.read_bytes() for path in tmp_path.glob("*retired*")]
    assert len(kept) == len(left) and all(kept[0].startswith(content) for content in left.values())


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[::-1]])
def test_a_bad_file_replaces_nothing(saved, tmp_path, spoil):
    signer, backup = saved
    (tmp_path / "bad").write_bytes(spoil(backup.read_bytes()))
    before = signer.journal()
    assert "bad cannot be restored" in refusal(signer, "restore", tmp_path / "bad")
    assert signer.journal() == before


def test_a_backup_that_fails_its_audit_is_not_restored_unasked(saved, tmp_path):
    signer, backup = saved
    edited, new = shutil.copy(backup, tmp_path / "edited"), ("--home", tmp_path / "new")
    sql(edited, "DELETE FROM freezes")
    assert "fails its audit" in refusal(signer, "restore", edited, *new)
    signer.cli("restore", edited, "--no-audit", *new)
    assert frozen(signer, *new) == ["restored"]
    sql(tmp_path / "new/signerd.db", "DELETE FROM journal WHERE seq = 2")
    assert "Entry 2 was removed" in refusal(signer, "backup", tmp_path / "again", *new)
    assert (tmp_path / "again").exists()


def test_another_signer_is_not_replaced(saved, fleet):
    other = fleet
    assert "another signer" in refusal(other, "restore", saved[1])
    (other.home / "ca.pem").unlink()
    assert "another signer" in refusal(other, "restore", saved[1])


def test_a_backup_overwrites_nothing(saved):
    signer, backup = saved
    assert "not overwritten" in refusal(signer, "backup", backup)
    assert "cannot be written" in refusal(signer, "backup", backup.parent / "absent/file")


def test_a_live_database_is_neither_overwritten_nor_frozen_by_a_drill(fleet, tmp_path, postgres_server):
    signer, drill = fleet, ("--home", tmp_path / "drill")
    signer.cli("store", "move", postgres_server.new_database())
    signer.cli("backup", tmp_path / "backup")
    for where in ((), drill):
        assert "never overwritten" in refusal(signer, "restore", tmp_path / "backup", *where)
    signer.cli("restore", tmp_path / "backup", "--store", "signerd.db", *drill)
    assert (frozen(signer), frozen(signer, *drill)) == ([], ["restored"])

    old = signer.store()
    signer.cli("restore", tmp_path / "backup", "--store", postgres_server.new_database())
    assert frozen(signer) == ["restored"]
    with old.read() as tx:
        assert [freeze.subject for freeze in tx.registry.freezes] == ["retired"]


def test_a_replaced_authority_does_not_stop_a_restore(saved, rebuilt):
    signer, backup = saved
    signer.cli("authority", "replace", "--yes", *rebuilt)
    newer = (rebuilt[1] / "ca.key").read_text()
    assert "signerd authority replace" in signer.cli("restore", backup, *rebuilt).err
    assert (rebuilt[1] / "ca.key").read_text() == newer
