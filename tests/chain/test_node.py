"""Nodes that are limited, pruned, forgetful, down, behind or on another chain."""

import time
from contextlib import closing

import pytest

from signerd.chain import batches, reconcile
from signerd.chain.events import CANCELLED, TRANSFER, USED
from signerd.settings.chain import ChainSettings
from tests.support.chain import CHAIN_ID, Anvil
from tests.support.provider import API_KEY
from tests.support.signer import unused_port

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("depth", [None, 1], ids=["archive", "pruned"])
def test_dropped_logs_give_no_budget_back(signer, provider, depth):
    provider.state_depth = depth
    signer.reconcile()
    payment, _ = signer.pay(), signer.pay()
    transaction = signer.settle(payment)
    provider.drops = lambda log: True
    signer.warp(payment.valid_before + 100)

    gap, nonce = signer.reconcile(check=False)["problems"]

    assert "holds 0.25 USDC less" in gap and f"payment {payment.id}" in nonce
    assert (signer.states(), signer.spent(), signer.frozen()) == (["signed", "expired"], "0.25", set())
    assert any("0.25 USDC less" in warning for warning in signer.json("status")["warnings"])

    provider.drops = lambda log: False
    assert signer.reconcile()["settled"] == 1
    assert signer.rows()[0].transaction == transaction
    assert signer.json("status")["warnings"] == []


@pytest.mark.parametrize("topic", [USED, TRANSFER], ids=["use", "transfer"])
def test_half_a_payment_is_not_taken_for_theft(signer, provider, topic):
    signer.reconcile()
    signer.settle(signer.pay())
    provider.drops = lambda log: log["topics"][0] == topic

    signer.reconcile(mine=False)
    signer.reconcile()

    assert (signer.states(), signer.frozen()) == (["settled"], set())


def test_dropped_cancellation_is_looked_for_again(signer, provider):
    payment = signer.pay()
    signer.send(signer.json("cancel", "researcher")[0])
    provider.drops = lambda log: log["topics"][0] == CANCELLED
    signer.reconcile()
    provider.drops = lambda log: False
    signer.warp(payment.valid_before + 1)

    assert signer.reconcile()["cancelled"] == 1


def test_theft_is_not_hidden_by_dropping_its_log(on_each_store, provider):
    signer = on_each_store
    signer.reconcile()
    signer.pay()
    signer.transfer(3_000_000)
    provider.drops = lambda log: True

    assert "3.00 USDC less" in signer.reconcile(check=False)["alarms"][0]
    assert signer.frozen() == {"researcher"}

    assert "3.00 USDC less" in signer.reconcile("--accept")["accepted"][0]
    assert signer.reconcile()["problems"] == []
    wallet = signer.line()
    assert (wallet["other"], wallet["closing"]) == ("3.00", "7.00")


def test_lapsed_sweep_or_record_does_not_excuse_a_theft_whose_log_is_dropped(signer, provider):
    signer.cli("sweep", "researcher")
    signer.cli("payments", "record", "researcher", "4", "--id", "card", "--payee", "shop")
    signer.warp(int(time.time()) + 8 * 86_400)
    signer.reconcile()
    signer.transfer(3_000_000)
    provider.drops = lambda log: True

    signer.reconcile(check=False)

    assert signer.frozen() == {"researcher"}


@pytest.mark.parametrize("dropped", [False, True])
def test_settlements_in_one_transaction_are_not_mixed_up(signer, provider, chain, dropped):
    signer.reconcile()
    paid = signer.pay(amount=900_000), signer.pay(amount=1)
    first, second = (chain.rpc("eth_getTransactionReceipt", signer.settle(each))["logs"] for each in paid)
    places = {(log["transactionHash"], log["topics"][0]): n for n, log in enumerate(first + second)}

    def as_one_transaction_with_no_receipt(log):
        if (n := places.get((log["transactionHash"], log["topics"][0]))) is not None:
            log.update(transactionHash="0x" + "ab" * 32, blockNumber=first[0]["blockNumber"], logIndex=hex(n))
        return dropped and n in (1, 2)  # which leaves the first one's nonce, and the second one's transfer

    provider.drops = as_one_transaction_with_no_receipt
    signer.reconcile(check=False)

    assert signer.states()[:2] == ["signed" if dropped else "settled"] * 2


def test_payments_that_wait_for_a_log_do_not_take_the_lock_in_every_round(signer, provider, monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 2)
    store, locks = signer.store(), []
    write = store.write
    monkeypatch.setattr(store, "write", lambda **options: locks.append(1) or write(**options))
    provider.drops = lambda log: log["topics"][0] != TRANSFER or int(log["topics"][1], 16) != 0  # all but deposits

    def locks_of_a_round():
        signer.mine()
        locks.clear()
        reconciler.run()
        return len(locks)

    with closing(reconcile.Reconciler(store, CHAIN_ID, ChainSettings(url=provider.url))) as reconciler:
        locks_of_a_round()
        idle = locks_of_a_round()
        paid = [signer.pay() for _ in range(6)]
        assert all(map(signer.settle, paid))
        signer.warp(paid[-1].valid_before + 1)
        assert locks_of_a_round() > idle
        assert locks_of_a_round() == idle
    assert signer.states() == ["signed"] * 6


def test_limits_on_range_batch_and_rate_lose_nothing(signer, provider):
    paid = [signer.pay() for _ in range(6)]
    for payment in paid[:3]:
        signer.settle(payment)
        signer.mine(7)
    signer.warp(paid[-1].valid_before + 1)
    provider.max_range, provider.max_batch, provider.throttle, provider.log_times = 3, 1, 4, False

    signer.reconcile()

    assert signer.states() == ["settled"] * 3 + ["expired"] * 3
    assert all(row.resolved_at > row.at - 60_000 for row in signer.rows())


def test_blocks_are_not_read_again_from_the_start(signer, provider):
    signer.mine(30)
    reached = signer.reconcile()["final_block"]
    starts = []
    provider.before = lambda method, params: method == "eth_getLogs" and starts.append(int(params[0]["fromBlock"], 16))

    signer.reconcile()

    assert min(starts) == reached + 1


def test_pruned_node_is_enough_from_the_first_start(signer, provider):
    provider.state_depth = 1
    settled, unused = signer.pay(), signer.pay()
    signer.settle(settled)
    signer.warp(unused.valid_before + 1)
    signer.mine()
    signer.chain.mint(signer.wallet, 1_000_000)  # in the balance, and not final

    signer.reconcile(mine=False)
    signer.reconcile()

    assert signer.states() == ["settled", "expired"]
    wallet = signer.line()
    assert [wallet[key] for key in ("opening", "in", "out", "closing")] == ["0.00", "11.00", "0.25", "10.75"]


def test_payment_before_start_block_stays_counted(signer):
    payment = signer.pay()
    signer.settle(payment)
    signer.warp(payment.valid_before + 1)
    signer.mine(8)
    signer.node(start_block=int(signer.chain.rpc("eth_blockNumber"), 16) - 4)

    assert signer.reconcile()["problems"] == []
    assert signer.spent() == "0.25"


def test_broken_node_releases_nothing_and_its_key_is_never_shown(signer, provider):
    signer.warp(signer.pay().valid_before + 1)
    signer.mine()
    faults = [
        ({"chain_id": 8453}, "wrong chain: base, not base-sepolia"),
        ({"throttle": 100}, "too many requests"),
        ({"reply": (502, b"<html>")}, "is down"),
        ({"reply": (200, b"[" * 100_000)}, "is not a node"),
        ({"reply": (200, {"result": "soon"})}, "malformed"),
        ({"reply": (401, b"")}, "Check the API key"),
        ({"reply": (200, {"error": {"message": f"\x1b[2Jno key {API_KEY}"}})}, "<U+001B>[2Jno key ***"),
    ]
    for fault, words in faults:
        vars(provider).update({"chain_id": None, "throttle": 0, "reply": None} | fault)
        ran, status = signer.cli("reconcile", check=False), signer.cli("status")
        assert ran.code == 1 and words in ran.err and words in status.err
        assert API_KEY not in str((ran, status))
    signer.node(url=f"http://user:{API_KEY}@127.0.0.1:{unused_port()}/{API_KEY}")
    ran = signer.cli("reconcile", check=False)
    assert "is down" in ran.err and API_KEY not in str((ran, signer.journal()))
    assert signer.states() == ["signed"]
    assert len(signer.journal("chain.down")) == 1


def test_node_that_is_behind_does_not_expire_by_our_clock(signer):
    signer.pay(timeout=60)
    signer.step(lambda tx: setattr(tx, "now", tx.now + 120_000))
    with Anvil("--timestamp", str(int(time.time()) - 3600), "--accounts", "1") as late:
        late.rpc("anvil_mine", "0x8")
        signer.node(url=late.url, confirmations=1)
        assert "is behind" in signer.reconcile(check=False)["problems"][0]
    assert signer.states() == ["signed"]
    assert signer.json("status")["chains"][0]["lag_seconds"] > 3000


def test_mistaken_settings_are_explained(signer):
    file = signer.home / "signerd.toml"
    signer.node()
    assert "no node to ask" in signer.cli("reconcile", check=False).err
    clean = file.read_text()
    for sections, words in [
        ("[chains.base]\nurl = []", "a list of 1 to 10"),
        ('[chains.base]\nurl = ["http://127.0.0.1:1", 2]', "one URL in quotes"),
        ('[chains.base]\nurl = "http://127.0.0.1:1/,http://127.0.0.1:2/"', "as a list"),
        ('[chains.bse]\nurl = "http://127.0.0.1:1"', 'Did you mean "base"'),
        (f'[chains.base]\nurl = "wss://127.0.0.1/{API_KEY}"', "starts with https://"),
        (
            '[chains.base]\nurl = "http://127.0.0.1:1"\n[chains."eip155:8453"]\nurl = "http://127.0.0.1:1"',
            "two sections",
        ),
    ]:
        file.write_text(f"{clean}\n{sections}\n")
        ran = signer.cli("reconcile", check=False)
        assert words in ran.err and API_KEY not in ran.err
    file.write_text(clean)
