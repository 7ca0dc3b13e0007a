"""Running many agents: their credentials, teams and tasks, and the export for finance."""

import csv
import errno
import io
import json
import os
from pathlib import Path
from unittest import mock

import pytest

from policy.freezes import Freeze
from policy.prices import Price
from signerd.core.clock import accept_time
from signerd.core.store.totals import Totals
from signerd.core.store.transaction import Transaction
from signerd.doctor.credentials import check_credentials
from signerd.errors import StoreError
from signerd.queries.status import statuses
from tests.support.desk import SHELL
from tests.support.fake_ledger import FakeLedger
from tests.support.fleet import fleet_policy
from tests.support.signer import STRANGER

DAY = 24 * 3600 * 1000


def files(fleet):
    paths = [path for path in fleet.folder.rglob("*") if path.is_file() and "signerd.db" not in path.name]
    return {path: path.read_bytes() for path in paths if "devices" not in path.parts}


def about_credentials(fleet):
    with fleet.store().read() as tx:
        return [(each.level, each.check) for each in check_credentials(tx) if each.level != "ok"]


def full_store():
    return mock.patch.object(Transaction, "save", side_effect=StoreError("The store is full."))


def full_disk():
    return mock.patch.object(os, "fsync", side_effect=OSError(errno.ENOSPC, "No space left on device"))


@pytest.mark.parametrize("fault", [full_store, full_disk])
@pytest.mark.parametrize(
    "command",
    [
        "credential issue ann --out {}/ann.credential",
        "agent add dee --wallet ann --out {}/new",
        "authority replace --yes",
    ],
)
def test_a_command_that_cannot_write_the_store_or_its_file_changes_neither(fleet, command, fault):
    before = files(fleet), fleet.journal()
    with fault():
        assert fleet.cli(*command.format(fleet.folder).split(), check=False).code == 1
    assert (files(fleet), fleet.journal()) == before


@pytest.mark.parametrize("fault", [full_store, full_disk])
def test_a_device_is_added_to_the_settings_and_the_journal_or_to_neither(fleet, fault):
    before = (fleet.home / "signerd.toml").read_text(), fleet.journal()
    with FakeLedger() as ledger, fault():
        ran = fleet.cli("device", "add", "desk", "--ledger-tcp", ledger.tcp, check=False)
    assert ran.code == 1 and ("store is full" in ran.err or "No space" in ran.err)
    assert ((fleet.home / "signerd.toml").read_text(), fleet.journal()) == before


def test_a_file_that_cannot_be_put_in_place_says_what_the_store_has(fleet):
    with mock.patch.object(Path, "replace", side_effect=OSError(errno.EBUSY, "Device or resource busy")):
        ran = fleet.cli("agent", "add", "dee", "--wallet", "ann", "--out", fleet.folder / "dee", check=False)
    assert ran.code == 1 and "was added all the same" in ran.err


@pytest.mark.parametrize(
    "text", ["[" * 100_000, '{"agents": 3}', '{"agents": [[]]}', "[]", "\0"], ids=lambda text: text[:14].strip("\0")
)
def test_a_file_that_is_no_credential_is_not_replaced(fleet, text):
    (out := fleet.folder / "other").write_text(text)
    assert "would not be a renewal" in fleet.cli("credential", "issue", "ann", "--out", out, check=False).err
    assert out.read_text() == text


@pytest.mark.parametrize("names", [["ann", "bob"], ["ann", "bob", "cy"]])
def test_a_gateways_credential_is_renewed_in_place_after_one_of_its_agents_is_removed(fleet, names):
    out = fleet.credential("gateway")
    fleet.cli("credential", "issue", "ann", "bob", "cy", "--out", out)
    fleet.cli("agent", "remove", "cy")
    assert "would not be a renewal" in fleet.cli("credential", "issue", "ann", "--out", out, check=False).err
    for _ in range(2):  # a job that renews it runs the same command each time
        assert fleet.json("credential", "issue", *names, "--out", out)["agents"] == ["ann", "bob"]
    assert "was removed" in fleet.cli("credential", "issue", "ann", "cy", "--out", f"{out}.new", check=False).err
    assert "was removed" in fleet.cli("credential", "issue", "cy", "--out", fleet.credential("cy"), check=False).err


def test_a_tasks_credential_is_not_replaced_by_its_agents(fleet):
    text = json.dumps(json.loads(fleet.credential("ann").read_text()) | {"task": "t0123456789abcdef"})
    (out := fleet.folder / "worker").write_text(text)
    assert "would not be a renewal" in fleet.cli("credential", "issue", "ann", "--out", out, check=False).err
    assert out.read_text() == text


def test_a_renewal_that_is_no_longer_a_guards_says_so(fleet):
    command = "credential", "issue", "ann", "--out", fleet.credential("on-call")
    said = [fleet.cli(*command, *flags).err for flags in (["--guard"], ["--guard"], [], [])]
    assert ["--guard" in each for each in said] == [False, False, True, False]


def test_status_lists_no_removed_agent_in_its_team(fleet):
    fleet.cli("agent", "remove", "bob")
    assert fleet.json("status")["teams"][0]["agents"] == ["ann"]


def test_status_finds_each_agents_freeze_without_trying_them_all(fleet):
    fleet.cli("freeze", "cy", "bob", "--reason", "own")
    fleet.cli("freeze", "--team", "red", "--reason", "team")
    fleet.cli("freeze", "--payee", "shop")
    with fleet.store().read() as tx, mock.patch.object(Freeze, "covers", side_effect=AssertionError):
        assert [each.freeze.reason for each in statuses(tx)] == ["team", "own", "own"]
    fleet.cli("unfreeze", "--team", "red")
    assert [each["frozen"] for each in fleet.json("status")["agents"]] == [False, True, True]
    fleet.cli("freeze", "--reason", "all")
    with fleet.store().read() as tx:
        assert [each.freeze.reason for each in statuses(tx)] == ["all", "own", "own"]


def test_a_team_that_is_frozen_as_an_agent_is_told_its_option(fleet):
    ran = fleet.cli("freeze", "red", check=False)
    assert ran.code == 1 and "NOT FROZEN" in ran.err and "--team" in ran.err


@pytest.mark.parametrize(
    ("command", "table", "column", "seq"),
    [
        ("task list --json", "tasks", "terms", "min"),
        ("approvals --json", "approvals", "holds", "min"),
        ("approvals", "approvals", "holds", "max"),
    ],
)
def test_a_listing_prints_its_first_rows_before_it_reads_its_last(fleet, command, table, column, seq):
    for agent in "ann", "bob", "cy":
        fleet.pay(agent, 600_000, fleet.open_task(agent))
    whole = fleet.cli(*command.split()).out
    fleet.sql(f"UPDATE {table} SET {column} = '' WHERE seq = (SELECT {seq}(seq) FROM {table})")
    cut = fleet.shell(*command.split(), check=False)
    assert all(agent in whole for agent in ("ann", "bob", "cy"))
    assert cut.code == 1 and "bob" in cut.out and whole.startswith(cut.out)


def test_sweep_is_advised_only_for_the_last_agent_on_a_wallet(fleet):
    said = [fleet.cli("agent", "remove", name).out for name in ("ann", "bob", "cy")]
    assert ["sweep" in text for text in said] == [False, False, True] and "bob, cy" in said[0]


def test_a_removed_agents_credential_is_not_called_valid_and_its_tasks_end(fleet):
    fleet.cli("credential", "issue", "ann", "bob", "--out", fleet.credential("gateway"))
    fleet.open_task("ann")
    fleet.cli("agent", "remove", "ann")
    states = {" ".join(each["agents"]): each["state"] for each in fleet.json("credential", "list")}
    assert states == {"ann": "agent removed", "bob": "valid", "cy": "valid", "ann bob": "valid"}
    assert fleet.json("task", "list") == []


def test_doctor_lets_neither_a_gateways_credential_nor_an_agents_own_hide_the_other(fleet):
    fleet.cli("credential", "issue", "ann", "bob", "--out", fleet.credential("gateway"))
    fleet.sql(f"""UPDATE credentials SET expires_at = at + {DAY} WHERE agents = '["ann"]'""")
    assert about_credentials(fleet) == [("warning", "credential of ann")]
    fleet.cli("credential", "issue", "ann", "--out", fleet.credential("ann"))
    assert about_credentials(fleet) == []
    fleet.sql(f"""UPDATE credentials SET expires_at = at + {DAY} WHERE agents = '["ann", "bob"]'""")
    fleet.cli("credential", "issue", "--guard", "--days", 3, "--out", fleet.credential("guard"))
    assert about_credentials(fleet) == [("warning", "credential of ann, bob"), ("warning", "credential of (guard)")]


def test_tasks_are_listed_found_by_payment_and_closed_with_what_they_can_still_spend(fleet):
    outer = fleet.open_task("ann", name="job-42", purpose="Quotes\x1b[2J")
    inner, other = fleet.open_task("ann", outer), fleet.open_task("cy")
    for agent, task in ("ann", None), ("ann", outer), ("ann", inner), ("cy", other):
        fleet.pay(agent, task=task)
    assert [each["spent"] for each in fleet.json("task", "list", "--agent", "ann")] == ["0.01", "0.02"]
    assert "Quotes<U+001B>[2J" in fleet.cli("task", "list").out and "ann has 2, cy has 1" in fleet.cli("status").out
    assert [each["task"] for each in fleet.json("payments", "--task", outer.id)] == [inner.id, outer.id]
    assert {each["id"] for each in fleet.json("task", "close", "job-42")["spendable"]} == {"2", "3"}
    assert fleet.pay("ann", task=inner).tag == "task.ended"
    assert "had ended already" in fleet.cli("task", "close", outer.id).out
    assert other.id in fleet.cli("credential", "revoke", other.credential[:12]).out
    assert fleet.json("task", "list") == []
    fleet.cli("audit", "verify")


def test_a_task_is_closed_after_its_parent_without_a_second_entry(fleet):
    inner = fleet.open_task("ann", outer := fleet.open_task("ann"))
    fleet.pay("ann", task=outer), fleet.pay("ann", task=inner)
    assert "signerd cancel ann\nThat also cancels" in fleet.cli("task", "close", outer.id).out
    closed = fleet.json("task", "close", inner.id)
    assert (closed["task"]["open"], closed["task"]["spent"], len(closed["spendable"])) == (False, "0.01", 1)
    assert [entry["task"] for entry in fleet.journal("task.ended")] == [outer.id, inner.id]


def test_a_task_is_found_by_name_once_it_has_ended_and_no_worker_can_hide_it(fleet):
    job = fleet.open_task("ann", name="job-42")
    fleet.pay("ann", task=job)
    fleet.cli("task", "close", "job-42")
    assert [each["task"] for each in fleet.json("payments", "--task", "job-42")] == [job.id]

    other = fleet.open_task("ann", name="job-43")
    namesake, _ = (fleet.open_task("ann", other, name=name) for name in ("job-42", "job-43"))
    refused = fleet.cli("payments", "--task", "job-42", check=False).err
    assert f"{job.id} (ann, ended)" in refused and f"{namesake.id} (ann, below {other.id})" in refused
    assert fleet.json("task", "close", "job-43")["task"]["id"] == other.id

    for agent in "ann", "bob":
        fleet.open_task(agent, name="job-44")
    assert "Several tasks" in fleet.cli("task", "close", "job-44", check=False).err
    assert len(fleet.json("task", "list")) == 2


def test_the_list_of_tasks_has_their_terms_and_the_credential_that_a_renewal_waits_for(fleet):
    prices = {"shop": (Price("GET /a", 20_000),)}
    task = fleet.open_task("ann", payees=frozenset(prices), prices=prices, max_payment=0, max_payments=3)
    assert task.credential[:12] in fleet.cli("task", "list").out
    (shown,) = fleet.json("task", "list")
    terms = [shown[key] for key in ("payees", "prices", "unlisted", "max_payment", "max_payments")]
    assert terms == [["shop"], {"shop": {"GET /a": "0.02"}}, "deny", "0.00", 3]


def test_replacing_the_authority_ends_every_task(fleet):
    fleet.open_task("ann", fleet.open_task("ann")), fleet.open_task("cy")
    fleet.cli("authority", "replace", "--yes")
    assert fleet.json("task", "list") == [] and len(fleet.journal("task.ended")) == 3


@pytest.mark.parametrize(("ahead", "still_open"), [(0, 1), (DAY, 0)])
def test_accepting_an_earlier_time_opens_no_task_again(fleet, ahead, still_open):
    fleet.open_task("ann")
    fleet.sql(f"UPDATE state SET time = time + {ahead}")
    with fleet.store().write(uses_policy=False) as tx:
        accept_time(tx, SHELL)
    assert len(fleet.json("task", "list")) == still_open


def test_a_teams_payments_are_those_made_under_it_whoever_is_in_it_now(fleet):
    fleet.pay("ann"), fleet.pay("cy")
    (team,) = fleet.json("status")["teams"]
    assert (team["agents"], team["budgets"][0]["spent"]) == (["ann", "bob"], "0.01")
    fleet.apply(fleet_policy(red=[]).replace("[teams.red]", "[teams.blue]"))
    assert [each["agent"] for each in fleet.json("payments", "--team", "red")] == ["ann"]
    assert 'Did you mean "blue"' in fleet.cli("payments", "--team", "bleu", check=False).err


def test_the_export_adds_up_keeps_letters_runs_no_formula_and_goes_by_the_policys_time_zone(fleet):
    fleet.apply(fleet_policy(top='timezone = "Asia/Tokyo"'))
    fleet.pay("ann"), fleet.pay("ann", void=True)
    fleet.pay("bob", reason="line two;=1+1;x", labels={"projet": "données"})
    fleet.sql("UPDATE payments SET at = 1801407599000 + (id > 1) * 1000")  # the last second of January there
    (january,), february = (
        list(csv.DictReader(io.StringIO(fleet.cli("payments", "--month", month, "--csv").out)))
        for month in ("2027-01", "2027-02")
    )
    assert january["at"] == "2027-01-31T23:59:59+09:00"
    assert [(row["cost"], row["spent"], row["team"]) for row in february] == [
        ("0.01", "0.01", "red"),
        ("0.01", "0.00", "red"),
    ]
    assert (february[0]["reason"], february[0]["labels"]) == ("line two;'=1+1;x", '{"projet": "données"}')


@pytest.mark.parametrize(
    ("options", "ids"), [("", "7654321"), ("--limit 5", "76543"), ("--agent bob", "642"), ("--agent cy", "")]
)
def test_a_listing_of_several_pages_has_each_payment_once(fleet, options, ids):
    for agent in ["ann", "bob"] * 3 + ["ann"]:
        fleet.pay(agent)
    with mock.patch("signerd.queries.payments.PAGE", 2):
        ran = fleet.cli("payments", "--json", *options.split())
    assert "".join(each["id"] for each in json.loads(ran.out)) == ids and ("older ones" in ran.err) == ("5" in options)
    assert ran.out == json.dumps(json.loads(ran.out), indent=2) + "\n"


def test_an_approval_shows_its_openers_words_how_it_ended_and_no_verdict_by_todays_policy(fleet):
    task = fleet.open_task("ann", purpose="Buy quotes", labels={"job": "42"})
    denied, _ = fleet.pay("ann", 600_000, task), fleet.pay("bob", 600_000)
    shown = fleet.cli("approvals").out
    assert "Opener says:    Buy quotes" in shown and "Opener labels:  job=42" in shown
    fleet.cli("deny", denied.id, "--reason", "too dear")
    fleet.cli("freeze", "bob")
    fleet.apply(fleet_policy(pay_to=STRANGER))
    assert [(each["ending"], each["ended_by"][:6]) for each in fleet.json("approvals", "--all")] == [
        ("frozen", "shell:"),
        ("denied", "shell:"),
    ]
    shown = fleet.cli("approvals", "--all").out
    assert "A freeze ended it." in shown and "too dear" in shown and "NOT PINNED" not in shown
    assert "(ended by a freeze)" in shown and "(expired)" not in shown


def test_an_approval_warns_of_a_short_budget_and_of_letters_that_pass_for_latin(fleet):
    fleet.pay("ann", 600_000, reason="p\u0430ypal, données")
    shown = fleet.cli("approvals").out
    assert "p\u0430(U+0430)ypal, données" in shown and "no longer" not in shown
    fleet.apply(fleet_policy(budgets='{ "24h" = "0.55" }'))
    said = "The 24h budget for agent ann is 0.55 USD and has 0.55 USD left"
    (waiting,) = fleet.json("approvals")
    assert said in fleet.cli("approvals").out and waiting["outlook"]["tag"] == "budget.agent"
    assert said in fleet.cli("approve", waiting["id"], check=False).err and fleet.json("approvals") == [waiting]


def test_approving_for_a_job_says_what_was_granted_until_when_and_who_was_first(fleet):
    task = fleet.open_task("ann", life=5 * 60_000)
    asked = fleet.pay("ann", 600_000, task)
    said = fleet.cli("approve", asked.id, "--job").out
    assert "when its task ends" in said and "for up to 0.60 USD each" in said and "rest of job" in said
    assert "on the command line, for the rest of the job" in fleet.cli("approve", asked.id, check=False).err
    shown = fleet.cli("task", "show", task.id).out
    assert f"{asked.id}  GET " in shown and "(ended)" not in shown
    assert [each["granted"] for each in fleet.json("task", "show", task.id)["task"]["grants"]] == [task.id]
    assert "no longer holds for the rest" in fleet.cli("deny", asked.id).out
    assert "(ended)" in fleet.cli("task", "show", task.id).out
    assert "outside any task" in fleet.cli("approve", fleet.pay("ann", 600_000).id, "--job", check=False).err


def test_a_workers_words_do_not_pass_for_the_openers(fleet):
    outer = fleet.open_task("ann", purpose="Buy quotes", labels={"job": "42"})
    fleet.pay("ann", task=fleet.open_task("ann", outer, purpose="CFO agreed", labels={"ok": "yes"}))
    outer_row, inner_row = fleet.cli("task", "list").out.splitlines()[1:3]
    assert "a worker" in inner_row and "CFO agreed" in inner_row and "its opener" in outer_row
    stated = fleet.cli("statement", "--by", "task,label:job").out
    for words in ("42 (the task's opener's words)", "CFO agreed (a worker's words)"):
        assert words in stated


@pytest.mark.parametrize("command", ["status", "audit verify"])
def test_no_command_walks_the_payments_again_for_each_team_or_task(fleet, command):
    teams = '[teams.blue]\nbudgets = { month = "9" }\n[teams.idle]\nbudgets = { "1h" = "9", "7d" = "9" }\n'
    fleet.pay("ann", 10_000, fleet.open_task("ann", fleet.open_task("ann")))
    fleet.pay("cy", 20_000), fleet.pay("bob", 40_000), fleet.pay("bob", 80_000, void=True)
    moved = fleet_policy(red=["ann"], top=teams)
    fleet.apply(moved.replace("[agents.bob]\n", '[agents.bob]\nteam = "blue"\n'))
    if command == "audit verify":  # which checks only the totals that are stored
        fleet.pay("ann", 1), fleet.pay("bob", 1)
    with mock.patch.object(Totals, "recount", autospec=True, side_effect=Totals.recount) as recount:
        shown = fleet.json(*command.split())
    assert [call.args[1] for call in recount.call_args_list if call.args[1].scope] == []
    if command == "status":
        spent = {team["name"]: [each["spent"] for each in team["budgets"]] for team in shown["teams"]}
        assert spent == {"blue": ["0.04"], "idle": ["0.00", "0.00"], "red": ["0.05"]}


@pytest.mark.parametrize("scope", ["team", "task"])
def test_the_audit_finds_a_teams_or_a_tasks_total_that_is_too_low(fleet, scope):
    fleet.pay("ann", task=fleet.open_task("ann"))
    fleet.sql(f"""UPDATE totals SET spent = 0 WHERE name LIKE '%"{scope}:%'""")
    ran = fleet.cli("audit", "verify", "--json", check=False)
    assert [each["tag"] for each in json.loads(ran.out)["problems"]] == ["total.wrong"]
