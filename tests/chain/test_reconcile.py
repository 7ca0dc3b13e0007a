"""Signed payments against real transactions."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from policy.money import format_money
from policy.verdict import Code
from signerd.chain import batches
from signerd.chain.reconcile import Reconciler
from signerd.settings.chain import ChainSettings
from tests.support.chain import CHAIN_ID
from tests.support.treasury import FINAL_DEPTH

pytestmark = pytest.mark.slow


def test_settled_payment_keeps_its_transaction_and_is_not_paid_again(on_each_store):
    signer = on_each_store
    transaction = signer.settle(signer.pay("order"))
    assert signer.reconcile(mine=False)["settled"] == 0  # not final yet

    signer.mine()
    assert "1 settled, 0 expired" in signer.cli("reconcile").out

    (row,) = signer.rows()
    block = signer.chain.rpc("eth_getTransactionReceipt", transaction)["blockNumber"]
    time = int(signer.chain.rpc("eth_getBlockByNumber", block, False)["timestamp"], 16)
    assert (row.state, row.transaction, row.resolved_at) == ("settled", transaction, time * 1000)
    retry = signer.reserve("order")
    assert (retry.code, retry.transaction) == (Code.ALREADY_PAID, transaction)
    assert signer.reconcile()["settled"] == 0
    assert (signer.spent(), signer.frozen()) == ("0.25", set())


def test_budget_does_not_return_before_a_final_block_is_past_expiry(on_each_store):
    signer = on_each_store
    payment = signer.pay()
    signer.reconcile()
    assert signer.spent() == "0.25"

    signer.warp(payment.valid_before + 1)
    signer.mine(FINAL_DEPTH - 1)
    signer.reconcile(mine=False)
    assert signer.spent() == "0.25"

    signer.mine(1)
    assert signer.reconcile(mine=False)["expired"] == 1
    assert (signer.states(), signer.spent()) == (["expired"], "0.00")
    assert signer.settle(payment) is None


def test_seller_who_claims_failure_and_settles_later_gains_nothing(signer):
    honest, payment = signer.pay(), signer.pay("order")
    signer.claim_failure(payment)
    signer.reconcile()
    assert signer.spent() == "0.50"
    assert signer.reserve("order").payment.signature == payment.signature

    assert signer.settle(honest) and signer.settle(payment) and not signer.settle(payment)
    signer.warp(payment.valid_before + 1)
    signer.mine()

    assert f"Payment {payment.id} of 0.25 settled although" in signer.cli("reconcile").out
    assert [each["id"] for each in signer.json("payments", "--disputed")] == [str(payment.id)]
    assert signer.cli("payments").out.count("seller said failed") == 1
    assert signer.spent() == "0.50"


def test_one_nonce_never_settles_two_attempts(signer):
    first = signer.pay("order", timeout=60)
    signer.ahead = 58
    second = signer.pay("order")
    assert first.nonce == second.nonce and signer.spent() == "0.25"
    signer.warp(first.valid_before + 1)
    signer.settle(second)

    signer.reconcile()

    assert (signer.states(), signer.spent(), signer.frozen()) == (["expired", "settled"], "0.25", set())


def test_attempt_that_was_reserved_when_its_nonce_settled_is_not_counted_for_ever(signer):
    first = signer.pay("order", timeout=120)
    signer.settle(first)
    signer.ahead = 118
    reserved = signer.reserve("order")
    signer.reconcile()
    assert signer.states() == ["settled", "reserved"]

    second = signer.commit(reserved)
    assert signer.settle(second) is None
    signer.warp(second.valid_before + 1)

    assert signer.reconcile()["problems"] == []
    assert (signer.states(), signer.spent()) == (["settled", "expired"], "0.25")


def test_reorganisation_leaves_no_settlement_or_release_behind(signer):
    undone, revived = signer.pay(), signer.pay()
    signer.reconcile()
    fork = signer.chain.rpc("evm_snapshot")
    signer.settle(undone)
    signer.warp(revived.valid_before + 1)
    signer.reconcile(mine=False)
    assert signer.states() == ["signed", "signed"]

    signer.chain.rpc("evm_revert", fork)
    transaction = signer.settle(revived)
    signer.warp(revived.valid_before + 1)
    signer.reconcile()

    assert [(row.state, row.transaction) for row in signer.rows()] == [("expired", None), ("settled", transaction)]
    assert signer.frozen() == set()


def test_reorganisation_of_a_final_block_releases_nothing_until_it_is_accepted(signer):
    signer.node(confirmations=1)
    payment, unused = signer.pay(), signer.pay()
    fork = signer.chain.rpc("evm_snapshot")
    signer.settle(payment)
    signer.reconcile()
    signer.chain.rpc("evm_revert", fork)
    assert "is behind" in signer.reconcile(mine=False, check=False)["problems"][0]
    signer.mine(10)
    signer.settle(payment)
    signer.warp(unused.valid_before + 1)

    assert "reconcile --accept" in signer.reconcile(check=False)["problems"][0]
    assert signer.states() == ["settled", "signed"]

    signer.reconcile("--accept")
    assert signer.reconcile()["problems"] == []
    assert (signer.states(), signer.spent(), signer.frozen()) == (["settled", "expired"], "0.25", set())
    assert signer.journal("chain.accepted")


def test_replicas_that_reconcile_at_once_book_nothing_twice(on_each_store, monkeypatch):
    signer = on_each_store
    monkeypatch.setattr(batches, "BATCH", 2)
    paid = [signer.pay() for _ in range(10)]
    for payment in paid[:5]:
        signer.settle(payment)
    signer.transfer(1_000_000)
    signer.warp(paid[-1].valid_before + 1)
    signer.mine()

    def run(store):
        with closing(Reconciler(store, CHAIN_ID, ChainSettings(url=signer.provider.url, max_range=3))) as reconciler:
            return reconciler.run()

    with ThreadPoolExecutor() as pool:
        found = list(pool.map(run, [signer.store() for _ in range(3)]))

    assert [each.problems for each in found] == [[], [], []]
    assert [len(signer.journal(kind)) for kind in ("payment.settled", "payment.expired")] == [5, 5]
    assert len(signer.journal("spending.outside")) == len(signer.journal("freeze")) == 1
    assert signer.spent() == "2.25"


def test_payment_made_during_a_round_is_not_taken_for_theft(signer):
    signer.reconcile()
    made = []

    def pay_once(method, _):
        if method == "eth_getBlockByNumber" and not made:
            made.append(signer.settle(signer.pay()))
            signer.mine()

    signer.provider.before = pay_once

    assert signer.reconcile()["settled"] == 1
    assert signer.frozen() == set()


@pytest.mark.parametrize("amounts", [(200_000, 300_000), (300_000, 200_000)], ids=["rises", "falls"])
@pytest.mark.parametrize("settles", [0, 1], ids=["first", "requote"])
def test_either_signature_of_a_requote_may_settle(signer, provider, amounts, settles):
    signer.reconcile()
    quotes = signer.pay("order", amounts[0]), signer.pay("order", amounts[1], requote=True, max_amount=300_000)
    assert signer.spent() == signer.line()["unsettled"] == "0.30"
    assert [each["cost"] for each in signer.json("cancel", "researcher")] == ["0.30"]
    transaction = signer.settle(quotes[settles])

    for provider.log_lag in (3, 0):
        assert signer.reconcile(mine=False)["alarms"] == []
    signer.reconcile()

    assert signer.states() == (["expired", "settled"] if settles else ["settled", "expired"])
    assert (signer.rows()[settles].transaction, signer.frozen()) == (transaction, set())
    assert signer.spent() == signer.line()["payments"] == format_money(amounts[settles])
