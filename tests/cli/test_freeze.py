"""`signerd freeze` and `unfreeze`: whom they hold, and that they never claim more than they did."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from unittest import mock

import pytest

from signerd.admin import kill_switch
from signerd.core import freezes, payments
from signerd.core.actors import Actor, Kind, Role
from signerd.home import running
from signerd_client import Denied
from tests.support.desk import SHELL, request
from tests.support.fleet import fleet_policy
from tests.support.signer import PAYEE, SHOP, STRANGER, challenge


def frozen(signer, store="signerd.db"):
    with closing(sqlite3.connect(signer.home / store)) as database:
        return sorted(database.execute("SELECT kind, subject FROM freezes"))


def point_at_a_copy(signer):
    with (
        closing(sqlite3.connect(signer.home / "signerd.db")) as old,
        closing(sqlite3.connect(signer.home / "copy.db")) as new,
    ):
        old.backup(new)
    signer.configure(top='store = "copy.db"')


def test_several_agents_are_frozen_together_or_not_at_all(fleet):
    assert "NOT FROZEN" in fleet.cli("freeze", "ann", "bbo", check=False).err
    assert frozen(fleet) == []
    fleet.pay("ann"), fleet.pay("cy")
    report = fleet.json("freeze", "ann", "bob")
    assert [each["subject"] for each in report["freezes"]] == ["ann", "bob"]
    assert [each["agent"] for each in report["spendable"]] == ["ann"]
    assert fleet.cli("unfreeze", "ann", "cy", check=False).code == 1 and len(frozen(fleet)) == 2
    assert fleet.cli("unfreeze", "ann", "bob").out.count("Lifted the freeze on agent") == 2


def test_no_edit_lifts_a_teams_freeze_and_whoever_joins_is_held(fleet):
    fleet.pay("ann"), fleet.pay("cy")
    assert [each["agent"] for each in fleet.json("freeze", "--team", "red")["spendable"]] == ["ann"]
    fleet.apply(fleet_policy(red=["cy"]))
    fleet.apply(fleet_policy(red=[]).replace("[teams.red]", "[teams.blue]"))
    assert {fleet.pay(name).tag for name in ("ann", "bob", "cy")} == {"frozen.team"}
    fleet.cli("audit", "verify")
    fleet.cli("unfreeze", "--team", "red")
    assert fleet.pay("ann").payment.state == "signed"


def test_an_agent_that_has_left_a_frozen_team_is_shown_with_the_freeze_that_holds_it(fleet):
    fleet.cli("freeze", "--team", "red")
    fleet.apply(fleet_policy().replace("red", "blue"))
    assert "The freeze on team red holds ann, bob." in fleet.cli("status").out
    for typed in ["ann"], ["--team", "blue"]:
        assert "signerd unfreeze --team red" in fleet.cli("unfreeze", *typed, check=False).err
    assert "--team" not in fleet.cli("unfreeze", "cy", check=False).err


def test_of_two_quotes_for_one_purchase_only_the_dearer_is_in_what_can_still_be_spent(fleet):
    order = {"request_id": "order", "order": request(agent="ann").order}
    fleet.pay("ann", 30_000, **order), fleet.pay("ann", 20_000, **order, requote=True)
    fleet.pay("bob")
    assert "3 earlier signatures, for 0.04 in all" in fleet.cli("freeze").out


def test_one_who_joins_a_team_while_it_is_being_frozen_is_held(fleet):
    store = fleet.store()
    with store.read() as tx:
        wanted = kill_switch.targets(tx, team="red")
    fleet.apply(fleet_policy(red=["cy"]))
    freezes.freeze(store, SHELL, wanted)
    assert fleet.pay("cy").tag == "frozen.team"


@pytest.mark.parametrize("typed", ["api.shop.exmaple", "https://shop.example/v1", PAYEE.lower()[:-1] + "0"])
def test_a_payee_that_matches_nothing_is_frozen_with_a_warning_that_names_the_nearest_pin(fleet, typed):
    ran = fleet.cli("freeze", "--payee", typed)
    assert "matches no pin" in ran.err and f"shop ({SHOP})" in ran.err and len(frozen(fleet)) == 1
    assert "can still be spent" not in ran.out


def test_a_payee_that_is_pinned_gets_no_warning(fleet):
    assert [fleet.cli("freeze", "--payee", typed).err for typed in ("shop", "api.shop.example", PAYEE)] == [""] * 3
    assert "nearest" not in fleet.cli("freeze", "--payee", STRANGER).err


def test_a_second_freeze_keeps_its_new_reason_and_one_without_keeps_the_old(fleet):
    for reason in ("looping", "hijacked", ""):
        fleet.cli("freeze", "ann", "--reason", reason)
    assert [entry["reason"] for entry in fleet.journal("freeze")] == ["looping", "hijacked"]
    assert "hijacked" in fleet.cli("unfreeze", "ann").out


def test_an_agents_repeated_freeze_takes_no_lock_and_loads_no_other_agents_signatures(fleet):
    fleet.pay("ann"), fleet.pay("bob")
    store, wanted = fleet.store(), [freezes.Freeze("agent", "ann")]
    freezes.freeze(store, SHELL, wanted, "mine")
    with fleet.store().write(), mock.patch.object(payments, "Payment", wraps=payments.Payment) as loaded:
        (made,), spendable, _ = freezes.freeze(
            store, Actor(Kind.CREDENTIAL, "0", Role.AGENT, {"ann"}), wanted, "its own"
        )
    assert (made.reason, [each.agent for each in spendable], loaded.call_count) == ("mine", ["ann"], 1)


DAMAGE = [
    "UPDATE credentials SET agents = '{'",
    "DELETE FROM wallets",
    "UPDATE approvals SET holds = '{'",
    "UPDATE approvals SET reason = CAST(x'ff' AS TEXT)",
    "UPDATE payments SET cost = 'much', labels = '{'",
    "UPDATE policies SET text = '['",
    "INSERT INTO freezes VALUES ('agent', 'ann', '', '{', '', '', 0, '[]')",
]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_row_that_a_freeze_does_not_need_does_not_stop_it(fleet, damage):
    fleet.pay("ann"), fleet.pay("ann", 600_000)
    fleet.sql(damage)
    assert fleet.cli("freeze", "ann").out.startswith("Frozen: agent ann.")
    assert fleet.json("freeze")["frozen"]["kind"] == "all"
    assert frozen(fleet) == [("agent", "ann"), ("all", "")]


@pytest.mark.parametrize("damage", ["DELETE FROM state", "UPDATE state SET time = 'late'", "DROP TABLE freezes"])
def test_a_store_that_cannot_take_a_freeze_says_not_frozen(fleet, damage):
    fleet.sql(damage)
    ran = fleet.cli("freeze", check=False)
    assert ran.code == 1 and "NOT FROZEN" in ran.err and not ran.out


@pytest.mark.parametrize("store", ['"a\\u0000b"', "3", '""', '"' + "x" * 5000 + '"', '"ftp://host"'])
def test_a_store_that_cannot_be_found_says_not_frozen(fleet, store):
    fleet.configure(top=f"store = {store}")
    assert "NOT FROZEN" in fleet.cli("freeze", check=False).err
    assert fleet.cli("status", check=False).code == 1


def test_no_command_ends_in_a_traceback_on_a_damaged_row(fleet):
    fleet.sql("UPDATE credentials SET agents = '{'")
    ran = fleet.shell("credential", "list", check=False)
    assert ran.code == 1 and ran.err.startswith("error: ") and "damaged" in ran.err and ran.err.count("\n") == 1


@pytest.mark.slow
def test_a_freeze_stops_a_daemon_whose_settings_now_name_a_copy_of_its_store(fleet):
    with fleet.start(), fleet.client("ann") as client:
        point_at_a_copy(fleet)
        assert "Each is frozen" in fleet.cli("freeze").err
        with pytest.raises(Denied) as denied:
            client.authorize(header=challenge(), url=f"{SHOP}/1", request_id="1")
        assert denied.value.tag == "frozen.all" and frozen(fleet, "copy.db") == [("all", "")]
    fleet.cli("unfreeze")  # killed, so its file is left and its lock is not


def test_no_change_is_reported_while_a_daemon_signs_from_another_store(fleet):
    credential = fleet.json("credential", "list")[0]["id"]
    approval, task = fleet.pay("ann", 600_000), fleet.open_task("ann")
    point_at_a_copy(fleet)
    before = fleet.journal()
    commands = ["agent remove ann", f"credential revoke {credential}", f"deny {approval.id}", f"task close {task.id}"]
    with running.announced(fleet.home, "signerd.db"):
        for command in [*commands, "policy apply --yes", "authority replace --yes", "agent add dee --no-credential"]:
            ran = fleet.cli(*command.split(), check=False)
            assert ran.code == 1 and "signs from the store" in ran.err, command
        assert "signs from the store" in fleet.cli("status").err
        assert "signs from the store" in fleet.cli("doctor", check=False).out
    assert fleet.journal() == before


def test_another_spelling_of_the_daemons_store_is_the_same_store(fleet):
    with running.announced(fleet.home, str(fleet.home / "softhsm/../signerd.db")):
        assert fleet.cli("freeze").err == fleet.cli("unfreeze").err == ""
    assert running.is_same(fleet.home, "postgresql://me:old@host/db", "postgresql://me:new@host/db")
    assert not running.is_same(fleet.home, "postgresql://me@host/db", "postgresql://me@host/copy")


def test_a_freeze_reaches_the_daemon_past_settings_that_are_not_toml(fleet):
    fleet.configure(top="not toml")
    with running.announced(fleet.home, "signerd.db"):
        assert "not valid TOML" in fleet.cli("freeze").err
    assert frozen(fleet) == [("all", "")]


def test_a_freeze_that_misses_the_daemons_store_says_not_frozen(fleet):
    with running.announced(fleet.home, "gone.db"):
        ran = fleet.cli("freeze", check=False)
    assert ran.code == 1 and "NOT FROZEN" in ran.err and frozen(fleet) == [("all", "")]


def test_freeze_waits_for_no_library_that_it_does_not_need(fleet):
    arguments = [sys.executable, "-X", "importtime", *fleet.command("freeze")[1:]]
    imported = {
        line.rpartition("|")[2].strip()
        for line in subprocess.run(arguments, capture_output=True, text=True).stderr.splitlines()
    }
    slow = {"pydantic", "cryptography", "grpc", "rich", "alembic", "Crypto", "sqlalchemy.dialects.postgresql"}
    assert "sqlalchemy" in imported and imported & slow == set()
