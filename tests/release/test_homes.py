"""A home, a backup, an export and the credentials of each released format all open whole."""

import copy
import json
import re
import shutil
import subprocess
import time
from contextlib import closing
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from signerd.core import evidence
from signerd.core.holdings import Event, Place
from signerd.core.store.clock_watch import ClockWatch
from signerd.core.store.postgres import Postgres
from signerd.core.store.sqlite import Sqlite
from signerd_client import InvalidRequest, Unauthenticated
from tests.release.released import FORMATS, ReleasedSigner, SignerFrom, python_in, released_client, released_code
from tests.release.story import MAPS, NEWS, YEARS, buy
from tests.support.signer import SHOP, STRANGER, USDC, challenge, eventually, policy_text
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

# Of the moment, not of the store.
PASSING = {"lag_seconds", "daemons", "warnings", "warning"}


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture(params=FORMATS, ids="format {}".format)
def format(request):
    return request.param


@pytest.fixture
def empty_database(request, kind):
    return lambda: request.getfixturevalue("postgres_server").new_database() if kind == "postgres" else None


@pytest.fixture
def signer(kind, format, empty_database, tmp_path):
    with ReleasedSigner(tmp_path, kind, empty_database(), format) as released:
        yield released


def as_released(today, was):
    """What is printed today, without the keys that have been added, and with what is passing as it was."""
    if isinstance(was, dict) and isinstance(today, dict):
        return {key: was[key] if key in PASSING else as_released(today[key], was[key]) for key in was if key in today}
    if isinstance(was, list) and isinstance(today, list) and len(today) == len(was):
        return list(map(as_released, today, was))
    return today


def assert_same(signer, command):
    wanted = signer.said[command]
    if restarted := next((each for each in signer.said["payments"] if each["request_id"] == "restarted"), None):
        wanted = corrected(command, wanted, restarted["task"])
    assert as_released(signer.json(*command.split()), wanted) == wanted, command


# Format 2 counted the renewals of `renewed` and `restarted` in full, all of them the analyst's at the shop.
TWICE = Decimal("0.75") + Decimal("0.08")


def corrected(command, said, restarted_in):
    """What format 2 said, with each purchase counted once, and its `spent` on its earliest signature."""
    said = copy.deepcopy(said)

    def take_off(line, amount=TWICE, purchases=2):
        for key, sign in (("spent", -1), ("unsettled", -1), ("left", 1)):
            if key in line:
                line[key] = str(Decimal(line[key]) + sign * amount)
        if isinstance(line.get("payments"), int):
            line["payments"] -= purchases

    def named(lines, *names):
        return [line for line in lines if line["name"] in names]

    if command == "status":
        for holder in (said, *named(said["agents"], "analyst"), *named(said["teams"], "research")):
            take_off(holder["budgets"][0])
    elif command.startswith("payments"):
        spent = {"renewed": "0.75", "restarted": "0.08", "approved-requote": "1.40", "reserved": "0.00"}
        spent |= {"requoted-down": "0.33", "requoted-up": "0.26"}
        for request_id, figure in spent.items():
            for number, payment in enumerate(each for each in said[::-1] if each["request_id"] == request_id):
                payment["spent"] = "0.00" if number else figure
    elif command.startswith("statement") and "--by" in command:
        take_off(said["total"])
        own = [line for line in said["lines"] if line["agent"] == "analyst"]
        take_off(next(line for line in own if line["task"] == "(none)"), Decimal("0.75"), 1)
        said["lines"] = [line for line in said["lines"] if line["task"] != restarted_in]
        for line in said["lines"]:  # whose words they are is a field of its own now
            line["purpose"] = re.sub(r" \((the task's opener's|a worker's) words\)$", "", line["purpose"])
    elif command.startswith("statement"):
        names = "research", "analyst", "shop", "cost_center=r-and-d", "desk=markets"
        take_off(said["wallets"][0])
        for line in named([each for key in said if key.startswith("by_") for each in said[key]], *names):
            take_off(line)
    return said


def spent(client):
    return Decimal(next(each.spent for each in client.status().budgets if each.scope == "agent researcher"))


def nonce(signer, request_id):
    return next(each["nonce"] for each in signer.said["payments"] if each["request_id"] == request_id)


def test_a_home_says_what_it_said_and_keeps_its_journal(signer):
    states = {each["state"] for each in signer.said["payments"]}
    assert states == {"reserved", "signed", "voided", "settled", "expired", "cancelled"}
    for command in signer.said:
        if command != "audit head":  # an upgrade may add entries
            assert_same(signer, command)
    assert signer.json("audit", "verify", "--head", signer.said["audit head"]["head"])["ok"]
    assert signer.json("audit", "verify", "--file", signer.export)["ok"]
    assert signer.cli("audit", "export").out.startswith(signer.export.read_text())


def test_a_home_is_archived_and_its_statement_stays(signer, tmp_path, monkeypatch):
    newest = signer.json("payments")[0]["at"]
    later = datetime.fromisoformat(newest) + timedelta(days=62)
    for database in (Sqlite, Postgres):
        monkeypatch.setattr(database, "time", lambda *_: int(later.timestamp() * 1000))
    monkeypatch.setattr(ClockWatch, "fault", lambda *_: None)  # that time stands still
    asked = "statement", "--month", newest[:7], "--by", "team,agent,payee"
    before = signer.json(*asked)
    assert signer.json("archive", "--before", f"{later:%Y-%m}", tmp_path / "out")["archives"][0]["purchases"]
    assert signer.json(*asked) == before and before["lines"]
    head = signer.said["audit head"]["head"]
    assert signer.json("audit", "verify", "--head", head, "--archives", tmp_path / "out")["ok"]


def test_a_home_goes_on_signing_and_forgets_no_answer(signer):
    signer.start()
    with signer.client() as researcher, signer.client("gateway") as gateway, signer.client("revoked") as revoked:
        eventually(lambda: signer.json("payments")[0]["state"] == "voided")  # the reservation of a dead daemon
        before = spent(researcher)
        wallets = {each["name"]: each["address"] for each in signer.said["agent list --all"]}
        assert buy(researcher, "new", 20_000).authorization.payer == wallets["researcher"]
        assert spent(researcher) == before + Decimal("0.02")

        assert buy(researcher, "settled", 250_000).tag == "request.settled"
        assert buy(researcher, "ran-out", 310_001).tag == "request.other_terms"
        assert buy(researcher, "ran-out", 310_000).authorization.nonce == nonce(signer, "ran-out")
        assert buy(researcher, "reserved", 200_000).authorization.nonce == nonce(signer, "reserved")
        again = buy(gateway.for_agent("writer"), "lasting", 500_000, timeout=YEARS)
        assert (again.repeated, again.signature) == (True, signer.signatures["lasting"])

        approvals = {each["request_id"]: each["id"] for each in signer.said["approvals --all"]}
        assert buy(researcher, "denied", 1_200_000).tag == "approval.denied"
        assert buy(researcher, "pending", 1_100_000).approval_id == approvals["pending"]
        assert buy(researcher, "approved", 1_500_000).cost == "1.50"

        assert buy(gateway.for_agent("paused"), "new", 10_000).tag == "frozen.agent"
        assert buy(gateway.for_agent("retired"), "new", 10_000).tag == "agent.removed"
        assert buy(researcher, "map", 10_000, **MAPS).tag == "frozen.payee"
        with pytest.raises(Unauthenticated):
            revoked.status()
        with signer.client("guard") as guard:
            guard.freeze(payee="news")
        assert buy(researcher, "news", 10_000, **NEWS).tag == "frozen.payee"

    said = released_client(signer.credential(), OLD_PROGRAM, f"{SHOP}/v1/old", challenge(), challenge(1_000_000))
    assert json.loads(said) == ["0.01", True, "old", "PA_OVER_REQUEST_CAP", "pending", "PA_FROZEN"]
    assert signer.json("audit", "verify")["ok"]


# The states of each request id's payments, oldest first.
SIGNED_AGAIN = {
    "renewed": ["signed", "signed"],
    "renewed-after-expiry": ["expired", "signed"],
    "renewed-and-settled": ["expired", "settled"],
    "renewal-voided": ["signed", "voided"],
    "voided-then-signed": ["voided", "signed"],
    "restarted": ["signed", "signed"],
    "requoted-up": ["signed", "signed"],
    "requoted-down": ["signed", "signed"],
    "approved-requote": ["signed", "signed"],
    "first-quote-settled": ["settled", "expired"],
    "requote-settled": ["expired", "settled"],
}


@pytest.mark.parametrize("format", [2])
def test_renewals_requotes_tasks_teams_and_the_owner_still_hold(signer):
    for request_id, states in SIGNED_AGAIN.items():
        assert [each["state"] for each in signer.said["payments"][::-1] if each["request_id"] == request_id] == states
    with signer.start().client("gateway") as gateway:
        analyst, researcher = gateway.for_agent("analyst"), gateway.for_agent("researcher")
        for request_id, amount in {"renewed-after-expiry": 140_000, "requoted-up": 260_000}.items():
            again = buy(analyst, request_id, amount, timeout=YEARS)
            assert (again.repeated, again.signature) == (True, signer.signatures[request_id])
        assert buy(analyst, "requoted-down", 240_000, timeout=YEARS).signature == signer.signatures["requoted-down"]
        assert buy(analyst, "requoted-up", 270_000).tag == "request.other_terms"
        requote = buy(analyst, "requoted-up", 270_000, requote=True, max_amount="0.27")
        assert requote.authorization.nonce == nonce(signer, "requoted-up")
        assert buy(analyst, "renewed", 750_000).authorization.nonce == nonce(signer, "renewed")
        for request_id in ("voided", "voided-then-signed", "renewal-voided"):
            assert buy(researcher, request_id, 200_000).authorization.nonce == nonce(signer, request_id)
        for request_id, amount in {"renewed-and-settled": 150_000, "requote-settled": 130_000}.items():
            assert buy(analyst, request_id, amount).tag == "request.settled"

        with pytest.raises(InvalidRequest, match="ended"):
            analyst.open_task(budget="0.50", task_id="first-try")
        with analyst.open_task(budget="0.50") as task:
            assert buy(task, "restarted", 80_000).authorization.nonce == nonce(signer, "restarted")
            assert buy(task, "in-task", 60_000, timeout=YEARS).delivered
            assert buy(task, "renewed", 750_000).tag == "request.other_task"
        assert buy(gateway.for_agent("intern"), "new", 10_000).tag == "frozen.team"

    draft = signer.folder / "unsigned.toml"
    draft.write_text(signer.said["policy show"]["text"].replace("serial = ", "serial = 10"))
    assert "owner" in signer.cli("policy", "apply", draft, "--yes", check=False).err
    assert signer.json("audit", "verify")["ok"]


def test_a_home_that_the_released_code_makes_now_goes_on_under_todays(tmp_path):
    with SignerFrom(released_code(), tmp_path) as signer:
        where = [*python_in(signer.source), "-c", "import signerd, policy, hardware; print(signerd, policy, hardware)"]
        assert subprocess.check_output(where, text=True).count(str(released_code())) == 3
        signer.add_agent()
        signer.apply(policy_text())
        with signer.start().client() as client:
            before = buy(client, "across", 10_000)
        signer.stop()
        signer.source = ROOT
        with signer.start().client() as client:
            assert buy(client, "across", 10_000).signature == before.signature
        assert signer.json("audit", "verify")["ok"]


OLD_PROGRAM = """
import asyncio, json, sys
from signerd_client import AsyncSigner, Denied, Pending, Signer

url, cheap, large = sys.argv[1:]
signer = Signer.from_file()

def refusal(**more):
    try:
        signer.authorize(url=url, request_id="refused", **more)
    except (Denied, Pending) as answer:
        return answer

async def repeat():
    async with AsyncSigner.from_file() as other:
        return await other.authorize(url=url, request_id="old", header=cheap)

assert signer.inspect(url=url, header=cheap).allowed and signer.status().active
payment = signer.authorize(url=url, request_id="old", header=cheap)
signer.report_settlement(payment.receipt.payment_id, success=True)
said = [payment.cost, asyncio.run(repeat()).repeated, signer.payments()[0].request_id]
said += [refusal(header=cheap, max_amount="0.001").code, signer.wait_for_approval(refusal(header=large).approval_id, 0)]
signer.freeze()
print(json.dumps([*said, refusal(header=cheap).code]))
"""


def test_a_backup_is_restored_on_a_new_host(signer, empty_database):
    keys = shutil.move(signer.home / "softhsm", signer.folder)
    shutil.rmtree(signer.home)
    database = empty_database()
    signer.cli("restore", signer.backup, *(["--store", database] if database else []))
    shutil.move(keys, signer.home)
    signer.move_in(database)
    assert all(agent["frozen"] for agent in signer.json("status")["agents"])
    signer.cli("restore", "confirm", "--yes")

    reserved = signer.said["payments"][0]  # which a restore gives back
    reserved |= {"state": "voided", "spent": "0.00"}
    for command in ("payments", "agent list --all", "credential list", "operator list", "policy show"):
        assert_same(signer, command)
    assert signer.json("audit", "verify")["ok"]
    with signer.start().client() as researcher:
        assert buy(researcher, "settled", 250_000).tag == "request.settled"
        assert buy(researcher, "ran-out", 310_000).authorization.nonce == nonce(signer, "ran-out")


def test_a_sqlite_home_moves_into_postgres(format, postgres_server, tmp_path):
    signer = ReleasedSigner(tmp_path, format=format)
    signer.cli("store", "move", postgres_server.new_database())
    assert_same(signer, "status")
    assert signer.json("audit", "verify", "--head", signer.said["audit head"]["head"])["ok"]


def test_a_void_that_the_release_half_committed_is_repaired(tmp_path):
    signer = ReleasedSigner(tmp_path, "half-voided", format=1)
    assert signer.json("audit", "verify", "--head", signer.said["audit head"]["head"])["ok"]
    signer.cli("backup", tmp_path / "new.backup")
    (researcher,) = [each for each in signer.json("status")["agents"] if each["name"] == "researcher"]
    assert researcher["budgets"][0]["spent"] == "1.28"  # 0.25 + 0.12 + 0.40 + 0.31 + 0.20, without the void of 0.20


def test_an_allowance_from_before_the_upgrade_raises_no_alarm(tmp_path):
    with ReleasedSigner(tmp_path) as signer, closing(signer.store()) as store, store.read() as tx:
        wallet = min(tx.registry.wallets.values(), key=lambda each: each.at)
        place, times = Place(84532, USDC, wallet.address), (wallet.at // 1000 + 1, int(time.time()) + 1)
        given = [Event(place, 1, 0, at, "0x01", "approval", STRANGER, 1, None) for at in times]
        assert [evidence.is_alarming(tx, each) for each in given] == [False, True]
