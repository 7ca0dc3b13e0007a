"""The theft alarm, on providers that keep the books waiting."""

import threading
import time

import pytest

from tests.support.provider import ARCHIVE_ONLY, LAGGING, UNAVAILABLE, Refusal
from tests.support.signer import STRANGER

pytestmark = pytest.mark.slow


class Enough(Exception):
    pass


def test_theft_in_the_newest_block_is_seen_first_whatever_the_backlog(signer, provider):
    signer.reconcile()
    signer.mine(300)
    transaction = signer.transfer(1_000_000)
    provider.max_range = 10
    provider.calls.clear()
    reconciler, seen = signer.reconciler(), []

    def stop(message):
        seen.append(message)
        raise Enough

    reconciler.on_alarm = stop
    with pytest.raises(Enough):
        reconciler.run()

    assert provider.calls.count("eth_getLogs") == 2
    assert transaction in seen[0] and signer.frozen() == {"researcher"}


def test_alarm_goes_on_while_a_request_for_old_blocks_hangs(signer, provider):
    reached = signer.reconcile()["final_block"]
    signer.mine(30)
    reconciler, alarmed, waited = signer.reconciler(poll=0.1), threading.Event(), []
    reconciler.on_alarm = lambda message: alarmed.set()

    def hang(method, params):
        if method == "eth_getLogs" and int(params[0]["fromBlock"], 16) == reached + 1 and not waited:
            waited.append(None)
            signer.transfer(1_000_000)
            waited.append(alarmed.wait(15))

    provider.before = hang
    assert len(reconciler.run().alarms) == 1
    assert waited == [None, True]


@pytest.mark.parametrize("refusal", [UNAVAILABLE, Refusal(403, None, None)], ids=["503", "403"])
def test_fall_during_an_outage_is_seen_however_the_node_refuses_old_blocks(signer, provider, refusal):
    signer.reconcile()
    signer.transfer(1_000_000)
    signer.warp(int(time.time()) + 200)
    signer.mine(20)
    provider.oldest_block, provider.no_block, provider.no_state = signer.head() - 12, refusal, refusal

    assert "cannot account for that" in signer.reconcile(mine=False, check=False)["alarms"][0]
    assert signer.frozen() == {"researcher"}


def test_alarm_needs_no_old_block_state_or_log(signer, provider):
    signer.reconcile()
    signer.mine(30)
    signer.transfer(1_000_000)
    provider.oldest_block, provider.no_state = signer.head() - 2, ARCHIVE_ONLY

    assert len(signer.reconcile(mine=False, check=False)["alarms"]) == 1
    assert signer.frozen() == {"researcher"}


@pytest.mark.parametrize("logs", ["left out", "refused"])
def test_fall_beyond_what_was_signed_raises_it_without_logs_and_only_once(signer, provider, logs):
    signer.reconcile()
    signer.settle(signer.pay())

    def refuse(method, _):
        if method == "eth_getLogs":
            raise UNAVAILABLE

    vars(provider).update({"log_lag": 3} if logs == "left out" else {"before": refuse})
    assert signer.reconcile(mine=False, check=False)["alarms"] == []

    signer.transfer(1)
    (alarm,) = signer.reconcile(mine=False, check=False)["alarms"]
    assert "0.250001 USDC less" in alarm and signer.frozen() == {"researcher"}

    signer.cli("unfreeze", "researcher")
    provider.log_lag, provider.before = 0, lambda *_: None
    signer.reconcile(mine=False)
    assert len(signer.reconcile()["outside"]) == 1
    assert (signer.frozen(), signer.spent()) == (set(), "0.250001")

    signer.transfer(1)
    assert len(signer.reconcile(mine=False)["alarms"]) == 1


@pytest.mark.parametrize("last, alarms", [(50_000, 0), (50_001, 1)])
def test_falls_without_logs_add_up_however_slowly_they_come(signer, provider, last, alarms):
    signer.reconcile()
    signer.pay(amount=250_000)
    provider.drops, start = lambda log: True, int(time.time())
    signer.node(confirmations=1000)  # so that the books cannot help
    for step, amount in enumerate([100_000, 100_000], 1):
        signer.transfer(amount)
        signer.warp(start + 130 * step)
        assert signer.reconcile(mine=False, check=False)["alarms"] == []
    assert signer.reconcile(mine=False, check=False)["alarms"] == []
    signer.transfer(last)

    assert len(signer.reconcile(mine=False, check=False)["alarms"]) == alarms
    assert signer.reconcile(mine=False, check=False)["alarms"] == []


def test_payment_whose_log_came_late_is_no_shortfall_once_it_is_booked(signer, provider):
    reached = signer.reconcile()["final_block"]
    first = signer.pay()
    signer.settle(first)
    provider.drops = lambda log: True
    signer.warp(int(time.time()) + 130)
    assert signer.reconcile(mine=False)["final_block"] < reached + 4
    provider.drops = lambda log: False
    signer.mine(3)
    assert signer.reconcile(mine=False)["settled"] == 1
    signer.settle(signer.pay())
    provider.log_lag = 2

    assert signer.reconcile(mine=False)["alarms"] == []


def test_two_signatures_under_one_nonce_excuse_only_the_larger(signer, provider):
    signer.reconcile()
    signer.pay("order", 250_000)
    signer.pay("order", 200_000, requote=True)
    provider.log_lag = 5
    signer.transfer(250_000)
    assert signer.reconcile(mine=False)["alarms"] == []
    signer.transfer(1)

    assert len(signer.reconcile(mine=False)["alarms"]) == 1


def test_logs_that_a_lagging_backend_left_out_are_asked_for_again(signer, provider):
    reconciler = signer.reconciler()
    signer.mine()
    reconciler.run()
    signer.pay()
    transaction = signer.transfer(100_000)  # within what was signed
    provider.log_lag = 2
    assert reconciler.run().alarms == []

    provider.log_lag = 0
    assert transaction in reconciler.run().alarms[0]


def test_no_block_is_missed_between_looks_while_the_books_are_stuck(signer, provider):
    signer.reconcile()
    signer.mine(8)
    provider.oldest_block = signer.head()
    reconciler = signer.reconciler()
    reconciler.run()
    signer.pay()
    transaction = signer.transfer(100_000)  # within what was signed, so only its log can tell
    signer.mine(30)

    assert transaction in reconciler.run().alarms[0]


def test_deposit_that_is_reorganised_away_is_no_theft(signer, chain):
    signer.reconcile()
    fork = chain.rpc("evm_snapshot")
    chain.mint(signer.wallet, 1_000_000)
    signer.reconcile(mine=False)
    chain.rpc("evm_revert", fork)
    signer.mine(2)

    assert signer.reconcile(mine=False)["alarms"] == []


def test_recorded_transfer_that_is_final_at_once_raises_no_alarm(signer):
    signer.node(confirmations=0)
    signer.cli("payments", "record", "researcher", "1", "--id", "inv-1", "--payee", STRANGER)
    signer.transfer(1_000_000)
    for _ in range(2):
        assert signer.reconcile(mine=False)["alarms"] == []


def test_passing_error_is_announced_only_when_it_lasts(signer, provider):
    once = iter([LAGGING])

    def fail_once(method, _):
        if method == "eth_call" and (refusal := next(once, None)):
            raise refusal

    provider.before = fail_once
    assert signer.reconcile()["problems"] == []

    reconciler = signer.reconciler(patience=2)
    announced = []
    for down in (True, True, False, True, True, True, False):
        provider.reply = (503, b"") if down else None
        reconciler.run()
        announced.append(len(signer.journal("chain.down")))
    assert announced == [0, 0, 0, 0, 0, 1, 1] and len(signer.journal("chain.up")) == 1

    provider.reply = 401, b""
    assert "API key" in reconciler.run().lasting[0]
