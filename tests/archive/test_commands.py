"""`signerd archive` as an operator runs it, and what every report then says."""

import csv
import json
import subprocess
import time
from datetime import UTC, datetime

import pyrage
import pytest

from signerd.core.store.sqlite import Sqlite
from signerd.drafting.replay.run import replay
from signerd.text.values import month_period, parse_month
from signerd_client import Denied
from tests.support.archiving import DAY, END_OF_JANUARY, archive
from tests.support.console import Office
from tests.support.desk import HOUR, START
from tests.support.fleet import Fleet, fleet_policy
from tests.support.traffic import Traffic, pay


def month_of(at):
    return f"{datetime.fromtimestamp(at // 1000, UTC):%Y-%m}"


NOW = time.time_ns() // 10**6
THEN = NOW - 70 * DAY
OLD = month_of(THEN)
KEPT = month_of(month_period(parse_month(OLD), "UTC")[1])


def lacking(signer, *arguments):
    ran = signer.cli(*arguments, "--json", check=False)
    assert ran.code == 3 and "archived" in ran.err
    return json.loads(ran.out)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A signer that has paid 70 days ago, and now."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sqlite, "time", lambda *_: THEN)
        signer = Fleet(tmp_path_factory.mktemp("old"))
        job = signer.open_task("ann", name="nightly")
        signer.head = signer.pay("ann", 20_000, job, request_id="order-of-old", labels={"a": "b"}, reason="zebra").head
        for _ in range(150):
            signer.pay("bob", 200, reason="zebra")
        signer.pay("cy", 600_000)
    signer.cli("clock", "accept")
    signer.pay("ann")
    return signer


@pytest.fixture
def signer(old, tmp_path):
    with old.copy(tmp_path / "signer") as twin:
        yield twin


def test_every_command_says_when_it_reaches_into_archived_time(signer, tmp_path):
    def sums():
        return signer.cli("statement", "--month", OLD, "--by", "team,agent,customer,payee", "--csv")

    before, folder = sums(), tmp_path / "new folder"
    assert "archived" not in signer.cli("payments").err and signer.json("payments")[0]["archived_before"] is None
    assert "Wrote and verified" in signer.cli("archive", "--before", KEPT, folder).out
    assert "nothing to archive" in signer.cli("archive", "--before", KEPT, folder).out
    assert sums() == before and "0.03" in before.out
    edge = f"{KEPT}-01T00:00:00Z"

    for command in (
        *("payments", "payments --team red", "approvals --all", "task list --all", "audit export"),
        *("audit verify", "policy replay --since 90d", "policy suggest --since 90d", f"statement --month {OLD}"),
        f"statement --month {OLD} --by job",
    ):
        assert "archived" in "".join(signer.cli(*command.split())[1:]), command
    for command in ("payments --month " + month_of(NOW), "statement", "policy replay", "task list"):
        assert "archived" not in "".join(signer.cli(*command.split())[1:]), command
    assert (ran := signer.cli("task", "show", "nightly", check=False)).code == 1 and "archived" in ran.err

    for command in (f"payments --month {OLD}", "payments --agent cy", "approvals --all", "task list --all"):
        assert lacking(signer, *command.split()) == [], command
    assert [each["archived_before"] for each in lacking(signer, "payments")] == [edge]
    assert [each["archived_before"] for each in signer.json("payments", "--limit", 1)] == [None]
    listed, events = (signer.cli(*command, check=False) for command in (["payments", "--csv"], ["events"]))
    assert [row["archived_before"] for row in csv.DictReader(listed.out.splitlines())] == [edge]
    assert (listed.code, events.code) == (3, 3) and "archived" in events.err
    replayed = lacking(signer, "policy", "replay", "--since", "90d")
    assert (replayed["archived_before"], replayed["since"], replayed["requests"]) == (edge, edge, 1)
    for keys in ("task", "job", "label", "label:a", "customer,task"):
        report = signer.json("statement", "--month", OLD, "--by", keys)
        assert (report["archived_before"], report["total"]["spent"]) == (edge, "0.05")
        assert [line[keys.split(",")[-1]] for line in report["lines"]] == ["(archived)"]

    assert signer.cli("audit", "verify", "--head", signer.head, check=False).code == 1
    assert "from the first entry" in signer.cli("audit", "verify", "--head", signer.head, "--archives", folder).out


def test_bad_input_is_named_and_changes_nothing(signer, tmp_path):
    (tmp_path / "file").touch()
    for arguments, cause in (
        (["--before", "last year", tmp_path], "not a month"),
        (["--before", month_of(NOW + 32 * DAY), tmp_path], "are over"),
        (["--before", KEPT, tmp_path / "file"], "cannot be used as a folder"),
        (["--before", KEPT, tmp_path, "--encrypt-to", "age1nothing"], "public key"),
    ):
        assert cause in signer.cli("archive", *arguments, check=False).err
    assert len(signer.json("payments")) == 152


def test_a_jump_of_the_clock_that_no_daemon_has_seen_stops_it(signer, tmp_path, monkeypatch):
    monkeypatch.setattr(Sqlite, "time", lambda *_: NOW + 400 * DAY)
    ran = signer.cli("archive", "--before", month_of(NOW + 300 * DAY), tmp_path / "out", check=False)
    assert "jumped forward" in ran.err and len(signer.json("payments")) == 152


def test_backups_from_before_and_after_are_restored_and_no_archive_is_overwritten(signer, tmp_path):
    identity, folder = pyrage.x25519.Identity.generate(), tmp_path / "archives"
    (key := tmp_path / "key").write_text(str(identity))
    signer.cli("backup", tmp_path / "before")
    for backup in ("after", "again"):
        (written,) = signer.json("archive", "--before", KEPT, folder, "--encrypt-to", identity.to_public())["archives"]
        assert (written["number"], written["purchases"]) == (1, 152) and written["file"].endswith(".jsonl.gz.age")
        signer.cli("backup", tmp_path / backup)
        assert b"zebra" not in (tmp_path / backup).read_bytes()
        signer.cli("restore", tmp_path / ("before" if backup == "after" else "after"))
        assert "Nothing was archived" in signer.cli("archive", "--before", KEPT, folder, check=False).err
        signer.cli("restore", "confirm", "--yes")
    assert signer.pay("ann", request_id="order-of-old").tag == "request.archived"
    assert signer.json("audit", "verify", "--archives", folder, "--identity", key)["ok"]
    assert "does not list 1 file" in signer.cli("archive", "--before", KEPT, folder).err


@pytest.mark.slow
def test_it_runs_beside_a_daemon_whose_gateway_is_told_what_is_archived(signer, tmp_path):
    signer.start()
    with Traffic([signer.credential("bob")] * 2) as traffic:
        traffic.wait_for_more()
        subprocess.run(signer.command("archive", "--before", KEPT, tmp_path / "out"), check=True, capture_output=True)
        traffic.wait_for_more()
    with signer.client("ann") as client:
        with pytest.raises(Denied, match="archived"):
            pay(client, "order-of-old")
        edge = int(datetime.fromisoformat(f"{KEPT}-01T00:00Z").timestamp())
        page = client.payments(month=OLD)
        assert (page, page.archived_before, client.payments(month=month_of(NOW)).archived_before) == ([], edge, 0)
        bills = [client.spending(OLD, by=key) for key in ("payee", "task")]
        assert [(each.total.spent, each.archived_before) for each in bills] == [("0.02", 0), ("0.02", edge)]
    assert len(lacking(signer, "payments")) == 1 + len({each.signature for each in traffic.received})
    assert signer.json("audit", "verify", "--archives", tmp_path / "out")["ok"]
    assert [path.name for path in signer.home.glob("signerd.db*") if b"zebra" in path.read_bytes()] == []


def test_a_replay_counts_archived_spending(signer, tmp_path):
    signer.cli("archive", "--before", KEPT, tmp_path / "out")
    (draft := tmp_path / "draft.toml").write_text(fleet_policy(budgets='{ "365d" = "0.025" }'))
    assert [cause["tag"] for cause in signer.json("policy", "replay", draft)["causes"]] == ["budget.agent"]


def test_a_denial_in_a_task_that_is_archived_can_be_replayed(local, tmp_path):
    local.wait(END_OF_JANUARY - START - HOUR // 2)
    job = local.open_task(life="1h")
    local.wait(2 * HOUR)
    assert local.pay(by=job).tag == "task.ended"
    local.wait(2 * DAY)
    archive(local, tmp_path)
    with local.store.read() as tx:
        report = replay(tx, tx.policy, END_OF_JANUARY)
    assert (report.requests, report.kept) == (1, 1)


def test_the_console_says_it_on_every_page_that_reaches_there(local, tmp_path):
    office = Office(local, tmp_path)
    job = local.open_task(name="nightly")
    old = local.paid(by=job).payment
    local.wait(END_OF_JANUARY - START - HOUR)
    long = local.open_task(name="long", life="6d")
    local.paid(by=long)
    local.wait(3 * DAY)
    local.paid()
    browser = office.local()
    assert 'id="archived"' not in browser.get("/?span=30d").text
    archive(local, tmp_path / "out")
    for path in (
        "/payments",
        "/journal",
        "/approvals",
        "/tasks",
        "/search?q=nightly",
        "/?span=30d",
        f"/tasks/{long.task}",
    ):
        assert 'id="archived"' in (page := browser.get(path)).text and page.status_code == 200, path
    for path in ("/payments?since=2027-02-01", "/tasks?state=open", "/", "/freezes"):
        assert 'id="archived"' not in (page := browser.get(path)).text and page.status_code == 200, path
    for path in (f"/payments/{old.id}", f"/tasks/{job.task}"):
        assert "are archived" in (page := browser.get(path)).text and page.status_code == 404
    for path in ("/payments.csv", "/journal.csv"):
        download = browser.get(path)
        marks = {row["archived_before"] for row in csv.DictReader(download.text.splitlines())}
        assert marks == {"2027-02-01T00:00:00Z"} and "archived-before" in download.headers["content-disposition"]
