"""`cancel` and `sweep`, with the transactions that they print."""

import json
from contextlib import closing

import pytest

from policy.verdict import Code
from signerd.core.gate.recovery import WalletKey
from signerd.core.store.transaction import Transaction
from signerd.errors import StoreError
from signerd.home.folder import Home
from tests.support.fake_ledger import FakeLedger
from tests.support.official import Official
from tests.support.provider import Provider
from tests.support.signer import STRANGER, policy_text, unused_port
from tests.support.treasury import AGENTS, FUNDS, RECOVERY, policy

pytestmark = pytest.mark.slow


def test_cancel_makes_the_sellers_settlement_revert(on_each_store):
    signer = on_each_store
    gone, payment, others = signer.pay(), signer.pay("order"), signer.pay(agent="writer")
    signer.settle(gone)
    signer.cli("freeze", "researcher")

    (call,) = signer.json("cancel", "researcher")

    assert [entry["payment"] for entry in signer.journal("cancel.signed")] == [payment.id]
    assert call["data"][-128:-64] not in json.dumps(signer.journal())
    signer.reconcile()
    assert signer.spent() == "0.50"  # a signed cancellation proves nothing
    transaction = signer.send(call)
    assert transaction and signer.settle(payment) is None and signer.settle(others)
    signer.cli("unfreeze", "researcher")
    signer.reconcile()
    assert (signer.states(), signer.rows()[1].transaction) == (["settled", "cancelled", "settled"], transaction)
    assert (signer.spent(), signer.frozen()) == ("0.25", set())
    assert signer.reserve("order").code is Code.REPLAY_DETECTED
    assert "nothing to cancel" in signer.cli("cancel", "researcher").out


def test_cancel_and_sweep_need_no_node_and_no_living_agent(signer, provider):
    payment = signer.pay()
    signer.cli("agent", "remove", "researcher")
    provider.reply = 502, b""

    assert signer.send(signer.json("cancel", "researcher")[0])
    assert "--amount" in signer.cli("sweep", "researcher", check=False).err
    signer.node()
    assert "--amount" in signer.cli("sweep", "researcher", check=False).err
    assert signer.send(signer.json("sweep", "researcher", "--amount", "4")[0])

    assert signer.settle(payment) is None
    assert signer.chain.balance(RECOVERY) == 4_000_000


def test_sweep_empties_the_wallet_and_raises_no_alarm(on_each_store):
    signer = on_each_store
    ran = signer.cli("sweep", "writer", "--json")
    assert "signerd freeze editor" in ran.err

    assert signer.send(json.loads(ran.out)[0])

    signer.reconcile(mine=False)
    signer.reconcile()
    assert (signer.chain.balance(RECOVERY), signer.chain.balance(signer.wallets["writer"])) == (FUNDS, 0)
    assert (signer.frozen(), signer.spent("writer"), signer.rows()) == (set(), "0.00", [])
    assert signer.journal("sweep.signed")[0]["payee"] == RECOVERY
    assert "nothing to sweep" in signer.cli("sweep", "writer").out


def test_nonce_of_a_sweep_does_not_hide_a_theft(signer):
    signer.forge(FUNDS, STRANGER, signer.json("sweep", "researcher")[0]["nonce"])
    assert len(signer.reconcile()["outside"]) == 1


def test_sweep_through_a_facilitator_needs_no_gas_and_survives_its_failure(signer):
    dead = f"http://127.0.0.1:{unused_port()}"
    ran = signer.cli("sweep", "writer", "--facilitator", dead, "--json", check=False)
    assert ran.code == 1 and "above yourself" in ran.err and signer.send(json.loads(ran.out)[0])

    with Official(signer.chain) as official:
        (sent,) = signer.json("sweep", "researcher", "--facilitator", official.facilitator_url + "/")
        again = signer.cli(
            "sweep", "researcher", "--amount", "1", "--facilitator", official.facilitator_url, check=False
        )

    assert signer.chain.rpc("eth_getTransactionReceipt", sent["transaction"])["status"] == "0x1"
    assert signer.chain.balance(RECOVERY) == 2 * FUNDS
    assert "refused" in again.err
    assert signer.reconcile()["outside"] == []


def test_sweep_goes_nowhere_but_to_the_address_in_force(signer, monkeypatch):
    sign = WalletKey.sign

    def sign_while_the_policy_changes(*arguments):
        (signer.folder / "new.toml").write_text(policy().replace(RECOVERY, STRANGER))
        signer.shell("policy", "apply", "new.toml", "--yes")
        return sign(*arguments)

    monkeypatch.setattr(WalletKey, "sign", sign_while_the_policy_changes)
    ran = signer.cli("sweep", "researcher", check=False)
    assert (ran.out, signer.journal("sweep.signed")) == ("", []) and "changed" in ran.err

    signer.apply(policy_text(AGENTS))
    (signer.home / "policy.toml").write_text(policy())
    assert "no recovery address" in signer.cli("sweep", "researcher", check=False).err


def test_nothing_is_printed_that_was_not_recorded(signer, monkeypatch):
    signer.pay()

    def fail(_):
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "save", fail)
        for command in ("cancel", "sweep"):
            ran = signer.cli(command, "researcher", check=False)
            assert (ran.code, ran.out) == (1, "") and "disk is full" in ran.err


def test_ledger_cancels_and_sweeps_and_a_refusal_loses_nothing(signer):
    with FakeLedger() as ledger:
        signer.cli("device", "add", "ledger", "--ledger-tcp", ledger.tcp)
        signer.chain.mint(signer.add_agent("buyer", "--device", "ledger"), FUNDS)
        signer.apply(policy().replace("agents.editor", "agents.buyer"))
        with signer.store().read() as tx:
            key = WalletKey(Home(signer.home).device_specs()["ledger"], tx.registry.accounts["buyer"].wallet)
        signer.keys = {"buyer": key}
        with closing(key):
            paid = [signer.pay(agent="buyer") for _ in range(2)]
        decide = ledger.app.decide

        def approve_one(approve):
            ledger.person = "rejects"
            return decide(approve)

        ledger.app.decide = approve_one
        ran = signer.cli("cancel", "buyer", "--json", check=False)
        assert ran.code == 1 and "No cancellation for 1 payment" in ran.err
        assert ran.err.count("Waiting for the button") == 2
        assert signer.send(json.loads(ran.out)[0])

        ledger.app.decide, ledger.person = decide, "approves"
        (rest,) = signer.json("cancel", "buyer")
        assert signer.send(rest) and [signer.settle(payment) for payment in paid] == [None, None]
        ran = signer.cli("sweep", "buyer", "--json")
        assert "Waiting for the button" in ran.err and signer.send(json.loads(ran.out)[0])
    assert signer.chain.balance(RECOVERY) == FUNDS


def test_facilitator_gets_its_header_and_a_pending_settlement_is_pending(signer, chain):
    (signer.folder / "key").write_text("Authorization: Bearer t0ken-of-ours\n")
    pending = {"success": False, "errorReason": "settlement_pending", "transaction": "0x" + "ab" * 32}
    with Provider(chain) as facilitator:
        sweep = "sweep", "researcher", "--facilitator", facilitator.url, "--facilitator-header", signer.folder / "key"
        facilitator.reply = 200, pending
        (report,), ran = signer.json(*sweep), signer.cli(*sweep)
        assert facilitator.headers["authorization"] == "Bearer t0ken-of-ours"
        facilitator.reply = 401, {"errorReason": "t0ken-of-ours is no key"}
        refused = signer.cli(*sweep, check=False)

    assert (report["status"], report["transaction"]) == ("pending", pending["transaction"])
    assert "is pending" in ran.out and "refused" not in ran.err and signer.send(report)
    assert "Check the header" in refused.err and "t0ken" not in str(refused)


def test_sweep_of_a_shared_wallet_asks_a_person_and_tells_a_script(signer, monkeypatch):
    assert "shares its wallet with editor" in signer.cli("sweep", "writer").err
    monkeypatch.setattr("signerd.cli.commands.recovery._is_terminal", lambda: True)

    for answer in ("n\n", ""):
        refused = signer.cli("sweep", "writer", input=answer, check=False)
        assert refused.code == 1 and "editor" in refused.err and "data" not in refused.out
    assert len(signer.journal("sweep.signed")) == 1

    assert "data" in signer.cli("sweep", "writer", input="y\n").out
    assert signer.json("sweep", "writer", "--yes") and signer.json("sweep", "researcher")
    signer.cli("agent", "remove", "writer")
    assert signer.cli("sweep", "writer", check=False).code == 1
    assert signer.json("sweep", "editor")
