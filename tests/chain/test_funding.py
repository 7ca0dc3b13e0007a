"""`fund`, the treasury and `agent rotate`, with money on a chain."""

import csv
import json
import shlex
import sys
import time
from contextlib import closing

import pytest

from signerd.admin.funding import wanted_by_agent
from signerd.admin.mounted import apply_policy
from signerd.cli import sending
from signerd.core.actors import Actor
from signerd.core.gate.recovery import WalletKey
from signerd.core.mandates import in_force
from signerd.home.folder import Home
from tests.support.chain import USDC
from tests.support.fake_ledger import FakeLedger
from tests.support.official import Official
from tests.support.signer import policy_text, unused_port
from tests.support.treasury import FUNDS, RECOVERY, policy

pytestmark = pytest.mark.slow

DOLLAR = 1_000_000
SEND = "fund", "--send", "--yes"


def add_treasury(signer, *options, dollars=1000):
    signer.wallets["treasury"] = address = signer.json("treasury", "add", *options)["address"]
    signer.chain.mint(address, dollars * DOLLAR)
    return address


def needs(signer, *options):
    lines = signer.json("fund", *options)["wallets"]
    return {line["agents"][-1]: line["skipped"] or line["needs"] for line in lines}


def held(signer, *names):
    return [signer.chain.balance(signer.wallets.get(name, name)) / DOLLAR for name in names]


def quiet(signer):
    """Whether neither the alarm nor the books object to what has happened."""
    signer.reconcile(mine=False)
    return not (signer.reconcile()["outside"] or signer.journal("spending.suspected") or signer.frozen())


def test_shared_limits_are_divided_in_proportion():
    def wanted(top, **keys):
        text = policy_text("abc", top=top, **keys)
        for name in "ab" if "teams" in top else "":
            text = text.replace(f"[agents.{name}]", f'[agents.{name}]\nteam = "red"')
        policy = in_force.parse(text, "policy.toml")
        return [each / DOLLAR for each in wanted_by_agent(policy, policy.agents.values(), 7).values()]

    day = '{ "24h" = "5.00" }'
    team = '[teams.red]\nbudgets = { day = "%s" }'
    assert wanted("", budgets='{ "24h" = "5.00", month = "20.00" }') == [20] * 3
    assert wanted("", budgets=day, approval='{ at = "1", budgets = { "7d" = "9" } }') == [44] * 3
    assert wanted(team % "4", budgets=day) == [14, 14, 35]
    assert wanted('budgets = { "7d" = "31.50" }\n' + team % "4", budgets=day) == [7, 7, 17.5]
    assert wanted('budgets = { month = "1.50" }', budgets=day) == [1] * 3  # enough for one payment


def test_the_plan_counts_shared_wallets_and_what_sellers_can_still_take(signer, provider):
    signer.settle(signer.pay(amount=DOLLAR))
    signer.pay(amount=DOLLAR // 2)
    assert needs(signer) == {"researcher": "26.50", "writer": "60.00"}
    assert needs(signer, "editor", "--days", "2") == {"writer": "10.00"}
    rows = list(csv.reader(signer.cli("fund", "researcher", "--csv").out.splitlines()))
    header = ["token_type", "token_address", "receiver", "amount", "id"]
    assert rows == [header, ["erc20", USDC, signer.wallet, "26.50", ""]]
    assert "signerd treasury add" in signer.cli(*SEND, check=False).err

    add_treasury(signer)
    provider.reply = 502, b""
    failed = [signer.cli(*command, check=False) for command in (SEND, ("fund", "--csv"))]
    assert [ran.code for ran in failed] == [1, 1] and failed[1].out == ""
    signer.node()
    assert needs(signer) == {"researcher": "35.00", "writer": "70.00"}
    assert signer.cli(*SEND, check=False).code == 1 and signer.journal("transfer.signed") == []


def test_a_fleet_is_funded_with_one_confirmation_and_no_alarm(signer):
    fleet = [f"a{number}" for number in range(100)]
    (signer.home / "policy.toml").write_text(policy_text(fleet, budgets='{ "24h" = "1.00" }'))
    apply_policy(Home(signer.home), Actor.shell("test"), lambda _: None)
    treasury = add_treasury(signer)
    assert signer.cli("fund", "--send", input="n\n", check=False).code == 1 and not signer.journal("transfer.signed")

    with Official(signer.chain) as official:
        command = "fund", "--send", "--facilitator", official.facilitator_url
        assert signer.cli(*command, input="y\n").out.count("says that it sent 7.00 USDC") == 100
        assert "nothing to send" in signer.cli(*command).out

    assert set(needs(signer).values()) == {"0.00"} and held(signer, treasury) == [300]
    assert quiet(signer)
    assert not any(treasury in warning for warning in signer.json("status")["warnings"])
    (line,) = (each for each in signer.json("statement")["wallets"] if each["wallet"] == treasury)
    assert (line["agents"], line["moved"], line["swept"]) == (["(treasury)"], "700.00", "0.00")
    assert line["closing"] == "300.00"


def test_funding_pays_once_however_often_it_is_signed(on_each_store, monkeypatch):
    signer = on_each_store
    add_treasury(signer)
    first = signer.json(*SEND)["transfers"]
    assert set(needs(signer).values()) == {"0.00"}  # so a multisig does not pay it too
    signer.settle(signer.pay(amount=DOLLAR))
    second = signer.json(*SEND)["transfers"]
    assert [bool(signer.send(call)) for call in (*first, *second)] == [True, True, False, False]
    assert held(signer, "researcher", "writer") == [34, 70]

    with Official(signer.chain) as official, monkeypatch.context() as patch:
        settle = sending.settle
        patch.setattr(sending, "settle", lambda *arguments: (settle(*arguments), sys.exit(9)))
        assert signer.cli(*SEND, "--facilitator", official.facilitator_url, check=False).code == 9
    assert signer.json(*SEND)["transfers"] == []
    assert held(signer, "researcher", "treasury") == [35, 914] and quiet(signer)


def test_a_node_that_is_behind_causes_no_second_payment(signer, provider, monkeypatch):
    add_treasury(signer)
    behind = signer.head()
    assert signer.send(signer.json(*SEND, "researcher")["transfers"][0])
    signer.json(*SEND, "researcher", "--days", "8")
    monkeypatch.setattr("signerd.chain.node.Node.start", lambda node, now: node.block(behind))
    assert not signer.send(signer.json(*SEND, "researcher")["transfers"][0])


def test_a_short_treasury_and_a_dead_facilitator_say_what_is_left(signer):
    add_treasury(signer, dollars=70)
    ran = signer.cli(*SEND, "--json", check=False)
    assert [call["value"] for call in json.loads(ran.out)["transfers"]] == ["60.00"] and "Send 15.00 USDC" in ran.err
    signer.chain.mint(signer.wallets["treasury"], 15 * DOLLAR)
    ran = signer.cli(*SEND, "--facilitator", f"http://127.0.0.1:{unused_port()}", check=False)
    assert ran.code == 1 and "1 transfer unsigned" in ran.err


def test_an_overdrawn_wallet_whose_budget_is_now_zero_stops_no_plan(signer):
    add_treasury(signer)
    signer.pay(amount=DOLLAR)
    assert signer.send(*signer.json("sweep", "researcher"))
    signer.apply(policy(budgets='{ "24h" = "0" }'))
    assert needs(signer) == {"researcher": "1.00", "writer": "0.00"}


def test_no_frozen_or_robbed_wallet_is_funded(signer, monkeypatch):
    add_treasury(signer)
    signer.cli("freeze", "researcher", "editor")
    assert needs(signer) == {"researcher": "frozen", "writer": "25.00"}
    signer.node(outside_spending="notify")
    signer.transfer(DOLLAR, agent="writer")
    signer.reconcile(check=False)
    assert needs(signer)["writer"] == "alarm" and signer.json(*SEND)["transfers"] == []
    signer.cli("alarm", "clear", "writer")
    signer.reconcile(check=False)
    assert needs(signer)["writer"] == "26.00"

    sign = WalletKey.sign
    monkeypatch.setattr(WalletKey, "sign", lambda *arguments: (signer.shell("freeze"), sign(*arguments))[1])
    for _ in ("while the device signs", "from the start"):
        ran = signer.cli(*SEND, check=False)
        assert "Everything is frozen" in ran.err and "data" not in ran.out
    assert signer.journal("transfer.signed") == []


@pytest.mark.parametrize("command", [SEND, ("fund", "--csv")])
def test_a_theft_that_no_daemon_has_seen_is_not_made_good(signer, command):
    add_treasury(signer)
    signer.transfer(FUNDS)
    ran = signer.cli(*command)
    assert signer.wallet not in [entry["payee"] for entry in signer.journal("transfer.signed")]
    assert f"{signer.wallet},35.00" not in ran.out and "theft alarm" in ran.err
    assert signer.frozen() == {"researcher"}


def test_a_theft_from_the_treasury_raises_the_alarm_and_stops_only_funding(signer):
    signer.apply(policy('budgets = { "7d" = "1000" }'))
    add_treasury(signer)
    assert "--replace" in signer.cli("treasury", "add", check=False).err
    signer.transfer(100 * DOLLAR, agent="treasury")
    signer.reconcile(check=False)
    assert [entry["wallet"] for entry in signer.journal("spending.suspected")] == [signer.wallets["treasury"]]
    assert [each["cost"] for each in signer.json("payments", "--outside")] == ["100.00"]
    assert (signer.json("status")["budgets"][0]["spent"], signer.frozen()) == ("0.00", set())
    assert [each["outside"] for each in signer.json("statement")["wallets"] if each["out"] != "0.00"] == ["100.00"]
    assert "theft alarm" in signer.cli(*SEND, check=False).err
    assert "treasury is under a theft alarm" in " ".join(signer.json("status")["warnings"])
    assert "treasury is under a theft alarm" in signer.cli("doctor", check=False).out

    add_treasury(signer, "--replace", dollars=0)
    assert all(map(signer.send, signer.json(*SEND)["transfers"]))
    assert signer.send(signer.json("sweep", "treasury")[0])
    assert held(signer, "researcher", "writer", RECOVERY) == [35, 70, 815]


def test_a_ledger_can_be_the_treasury_and_take_an_agents_key(signer):
    with FakeLedger() as ledger:
        signer.cli("device", "add", "ledger", "--ledger-tcp", ledger.tcp)
        add_treasury(signer, "--device", "ledger")
        rotated = signer.json("agent", "rotate", "researcher", "--device", "ledger")
        assert signer.send(rotated["transfers"][0])
        ledger.person = "rejects"
        assert "2 transfers unsigned" in signer.cli(*SEND, check=False).err
        ledger.person = "approves"
        assert all(map(signer.send, signer.json(*SEND)["transfers"]))
        checks = signer.cli("doctor", check=False).out
    assert "2 keys with the pinned address" in checks
    assert held(signer, rotated["address"], "researcher", "writer") == [35, 0, 70] and quiet(signer)


def test_rotation_leaves_enough_for_unfinished_purchases_and_moves_the_rest(on_each_store):
    signer = on_each_store
    signer.settle(signer.pay())
    collected, cancelled = signer.pay(amount=DOLLAR), signer.pay(amount=DOLLAR // 2)
    with Official(signer.chain) as official:
        new = signer.json("agent", "rotate", "researcher", "--facilitator", official.facilitator_url)["address"]
    assert held(signer, "researcher", new) == [1.5, 8.25] and signer.settle(collected)
    assert signer.json("fund")["retired"][0]["kept"] == "0.50"

    assert signer.send(*signer.json("cancel", "researcher")) and not signer.settle(cancelled)
    (rest,) = json.loads(signer.cli(*SEND, "--json", check=False).out)["transfers"]
    assert signer.send(rest) and held(signer, "researcher", new) == [0, 8.75]
    assert quiet(signer) and signer.spent() == "1.25"
    assert [signer.line()[key] for key in ("agents", "moved", "swept")] == [["researcher"], "8.75", "0.00"]
    rows = csv.DictReader(signer.cli("statement", "--csv").out.splitlines())
    assert [(row["out_moved"], row["out_swept"]) for row in rows if row["name"] == signer.wallet] == [("8.75", "0.00")]

    with signer.store().read() as tx:
        wallet = tx.registry.wallets[new]
    with closing(WalletKey(Home(signer.home).device_specs()[wallet.device], wallet)) as key:
        signer.keys = {"researcher": key}
        assert signer.settle(signer.pay())
    signer.chain.mint(signer.wallet, DOLLAR)
    signer.transfer(DOLLAR)
    assert signer.reconcile(check=False)["outside"] and signer.frozen() == set()
    assert len(signer.json("payments", "--agent", "researcher")) == 5


def test_after_an_alarm_all_moves_at_once_unless_the_wallet_is_shared(signer):
    payment = signer.pay()
    signer.transfer(DOLLAR)
    signer.reconcile(check=False)
    rotated = signer.json("agent", "rotate", "researcher")
    assert signer.send(rotated["transfers"][0]) and not signer.settle(payment)
    assert held(signer, rotated["address"]) == [9] and signer.frozen() == {"researcher"}

    assert signer.json("agent", "rotate", "writer", "--stolen")["transfers"] == []
    assert needs(signer) == {"researcher": "frozen", "writer": "35.00", "editor": "alarm"}
    signer.node()
    ran = signer.cli("agent", "rotate", "editor")
    command = shlex.split(ran.err.partition("To move it: signerd")[2].replace("AMOUNT", "10"))
    assert signer.send(*signer.json(*command))
    assert signer.chain.balance(signer.json("agent", "list")[0]["address"]) == FUNDS


def test_a_restore_says_which_keys_it_forgot_and_no_id_is_paid_twice(signer):
    signer.cli("backup", signer.folder / "backup")
    assert signer.settle(signer.pay("order"))
    rotated = signer.json("agent", "rotate", "researcher")
    assert signer.send(rotated["transfers"][0])
    treasury = add_treasury(signer)

    told = signer.cli("restore", signer.folder / "backup").out
    refused = signer.cli("restore", "confirm", "--yes", check=False)
    commands = [line for line in refused.err.splitlines() if line.startswith("  signerd")]
    assert len(commands) == 2 and all(command in told for command in commands)
    assert [signer.json(*shlex.split(each)[1:])["address"] for each in commands] == [rotated["address"], treasury]

    assert "signerd reconcile" in signer.cli("restore", "confirm", "--yes", check=False).err
    signer.warp(int(time.time()) + 900)
    signer.reconcile(check=False)
    assert rotated["address"] in signer.cli("restore", "confirm", "--yes").out
    assert (signer.reserve("order").tag, signer.spent()) == ("request.settled", "0.25")
