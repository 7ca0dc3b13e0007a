"""The books on providers that lose history, fail in passing, stand in for each other, or serve Arc."""

import random
import time

import pytest

from policy.assets import BUILT_IN
from signerd.core import balances, covers, holdings, payments, purchases
from tests.support import provider as faults
from tests.support.chain import CHAIN_ID
from tests.support.desk import SHELL
from tests.support.provider import ARC, ARC_USDC, Provider
from tests.support.signer import unused_port
from tests.support.treasury import FUNDS

pytestmark = pytest.mark.slow


def add_twin_on_arc(signer, payment):
    """The test token signs for Base Sepolia alone."""
    twin = payment._replace(chain_id=ARC, asset=BUILT_IN[ARC, ARC_USDC].address)

    def add(tx):
        purchase = purchases.add(tx, twin.agent, twin.request_id, twin.wallet, twin.scheme, twin.nonce)
        added = payments.add(tx, twin._replace(id=payments.next_id(tx), state="reserved", purchase=purchase.id))
        payments.sign(tx, added, twin.signature, is_first=True)

    signer.step(add)


def positions(signer):
    with signer.store().read() as tx:
        return [(each.first_block, each.checked_balance is not None) for each in holdings.every(tx)]


@pytest.mark.parametrize("refusal", [faults.ARCHIVE_ONLY, faults.UNHEARD_OF], ids=["known words", "unknown words"])
def test_http_403_for_old_state_is_no_bad_key(signer, provider, refusal):
    provider.state_depth, provider.no_state = 1, refusal
    signer.settle(signer.pay())

    assert signer.reconcile()["settled"] == 1


@pytest.mark.parametrize("method", ["eth_getBlockByNumber", "eth_call"])
def test_passing_error_does_not_move_where_history_starts(signer, provider, method):
    signer.settle(signer.pay())
    signer.mine(20)

    def fail(asked, params):
        number = params[0] if asked == "eth_getBlockByNumber" else params[-1] if params else ""
        if asked == method and number.startswith("0x") and int(number, 16) < 15:
            raise faults.UNAVAILABLE

    provider.before = fail
    assert "is down" in signer.reconcile(check=False)["problems"][0]
    assert positions(signer) == []

    provider.before = lambda *_: None
    assert signer.reconcile()["settled"] == 1
    assert positions(signer) == [(0, True)] * 2


@pytest.mark.parametrize("refusal", [faults.UNAVAILABLE, faults.Refusal(200, -32603, "internal error")])
def test_provider_that_just_fails_on_a_long_range_is_asked_for_less(signer, provider, refusal):
    signer.settle(signer.pay())
    signer.mine(40)

    def fail(method, params):
        if method == "eth_getLogs" and int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= 20:
            raise refusal

    provider.before = fail
    assert signer.reconcile()["settled"] == 1


@pytest.mark.parametrize("no_block", [faults.PRUNED, None], ids=["error", "null"])
def test_history_that_is_gone_frees_no_budget_without_proof(signer, provider, no_block):
    signer.reconcile()
    lost, unused = signer.pay(), signer.pay(amount=100_000)
    signer.settle(lost)
    signer.mine(20)
    provider.oldest_block, provider.no_block = signer.head() - 5, no_block
    signer.settle(signer.pay(amount=1))
    signer.warp(unused.valid_before + 100)

    stuck = signer.reconcile(check=False)
    assert "reconcile --accept" in stuck["problems"][0] and stuck["final_block"] is None
    assert signer.states() == ["signed"] * 3

    assert "are gone" in signer.reconcile("--accept")["accepted"][0]
    assert signer.reconcile()["problems"] == []
    assert (signer.states(), signer.spent(), signer.frozen()) == (["signed", "expired", "settled"], "0.250001", set())
    assert signer.line()["closing"] == "9.749999"


@pytest.mark.parametrize(
    "fault",
    [{"reply": (503, b"")}, {"chain_id": 1}, {"oldest_block": 5}, {"drops": lambda log: True}],
    ids=["down", "wrong chain", "pruned", "drops logs"],
)
def test_next_url_stands_in(signer, provider, chain, fault):
    with Provider(chain) as second:
        signer.node(url=[provider.url, second.url])
        signer.reconcile(mine=False)
        assert second.calls == []
        signer.settle(signer.pay())
        signer.mine(8)
        vars(provider).update(fault)

        assert signer.reconcile()["settled"] == 1
        assert signer.frozen() == set()


@pytest.mark.parametrize("refused", ["eth_getBlockByNumber", "eth_call", "eth_getLogs"])
def test_next_url_stands_in_for_one_that_calls_even_the_smallest_request_too_large(signer, provider, chain, refused):
    def refuse(method, params):
        if method == refused:
            raise faults.Refusal(200, -32005, "This plan is limited to 100,000 calls a day")

    with Provider(chain) as second:
        signer.node(url=[provider.url, second.url])
        signer.reconcile()
        provider.before, theft = refuse, signer.transfer(1_000_000)

        found = signer.reconcile(mine=False, check=False)

    assert found["problems"] == [] and theft in found["alarms"][0]


def test_history_is_not_given_up_while_a_url_that_may_have_it_is_down(signer, provider):
    signer.reconcile()
    signer.mine(20)
    provider.oldest_block = signer.head() - 5
    signer.node(url=[provider.url, f"http://127.0.0.1:{unused_port()}"])

    assert signer.reconcile("--accept", check=False)["accepted"] == []


@pytest.mark.parametrize("receipts", [True, False])
def test_on_arc_native_sends_are_booked_and_payments_count_once(signer, provider, chain, receipts):
    provider.chain_id, provider.native_sends, provider.receipts = ARC, set(), receipts
    signer.node("arc-testnet", url=provider.url)
    signer.reconcile()
    payment = signer.pay()
    signer.settle(payment)
    add_twin_on_arc(signer, payment)
    signer.audited = False
    provider.native_sends.add(chain.mint(signer.wallet, 2_000_000)["transactionHash"])
    assert signer.reconcile(mine=False)["alarms"] == []
    assert signer.reconcile()["settled"] == 1

    provider.native_sends.add(theft := signer.transfer(1_000_000))
    assert theft in signer.reconcile(mine=False)["alarms"][0]
    assert [row["transaction"] for row in signer.reconcile()["outside"]] == [theft]


def test_unseen_log_between_a_payments_two_does_not_make_it_a_theft(signer, provider):
    signer.reconcile()
    signer.settle(signer.pay())
    provider.receipts = False
    provider.drops = lambda log: log.update(logIndex=hex(2 * int(log["logIndex"], 16)))

    assert signer.reconcile(mine=False)["alarms"] == []
    assert (signer.reconcile()["settled"], signer.frozen()) == (1, set())


@pytest.mark.parametrize("seed", range(6))
def test_books_come_out_right_under_any_mix_of_faults(signer, provider, chain, seed, monkeypatch):
    monkeypatch.setattr("signerd.chain.books.REREAD_AFTER", (0, 0))
    luck = random.Random(seed)
    chain_id = CHAIN_ID if seed % 3 else ARC
    if chain_id == ARC:
        provider.chain_id, provider.native_sends, signer.audited = ARC, set(), False
        signer.node("arc-testnet", url=provider.url)
    provider.paused, provider.blacklist = luck.random() < 0.5, luck.choice([[], [signer.wallet]])
    reconciler = signer.reconciler(chain_id=chain_id, poll=3600)
    signer.mine()
    assert reconciler.run().problems == []

    def pay(amount):
        if provider.paused or provider.blacklist:
            signer.step(covers.doubt, [chain_id])  # only the node says so, and the token still takes payments
        payment = signer.pay(amount=amount)
        if chain_id == ARC:
            add_twin_on_arc(signer, payment)
        return payment

    def sent(transaction):
        if chain_id == ARC:
            provider.native_sends.add(transaction)

    def states():
        return [row.state for row in signer.rows() if row.chain_id == chain_id]

    provider.max_range, provider.max_batch = luck.choice([None, 3, 10]), luck.choice([None, 1])
    provider.state_depth = luck.choice([None, 1])
    provider.no_state = luck.choice([faults.NO_TRIE, faults.ARCHIVE_ONLY, faults.UNHEARD_OF])
    provider.receipts, provider.log_times = luck.random() < 0.5, luck.random() < 0.5
    rate = luck.choice([0.05, 0.3])

    def fail_in_passing(*_):
        if luck.random() < rate:
            raise luck.choice([faults.UNAVAILABLE, faults.LAGGING, faults.RATE_LIMITED])

    provider.before = fail_in_passing
    expected, balance = [], FUNDS
    for _ in range(6):
        payment = pay(luck.randrange(1, 300_000))
        expected.append(luck.choice(["settled", "settled", "expired"]))
        if expected[-1] == "settled":
            signer.settle(payment)
            balance -= payment.cost
        if luck.random() < 0.3:
            sent(chain.mint(signer.wallet, 1000)["transactionHash"])
            balance += 1000
        signer.mine(luck.randrange(1, 6))
        provider.log_lag = luck.choice([0, 0, 2])
        assert reconciler.run().alarms == []
        assert all(state in ("signed", end) for state, end in zip(states(), expected, strict=True))

    sent(signer.transfer(4_000_000))
    provider.log_lag = luck.choice([0, 2])
    assert any(reconciler.run().alarms for _ in range(5))
    signer.warp(int(time.time()) + 400)
    signer.mine()
    provider.log_lag = 0
    assert any(not reconciler.run().problems for _ in range(10))

    assert sorted(states()) == sorted([*expected, "settled"])
    assert len(signer.journal("freeze")) == len(signer.journal("spending.outside")) == 1

    sent(chain.mint(signer.wallet, 5000)["transactionHash"])
    signer.mine(20)
    provider.oldest_block, provider.no_block = signer.head() - 8, luck.choice([faults.PRUNED, None])
    assert any("--accept" in " ".join(reconciler.run().problems) for _ in range(10))
    assert any(not reconciler.run(SHELL).problems for _ in range(10))

    assert sorted(states()) == sorted([*expected, "settled"]) and len(signer.journal("freeze")) == 1
    (line,) = (
        each
        for each in signer.json("statement")["wallets"]
        if (each["wallet"], each["network"]) == (signer.wallet, f"eip155:{chain_id}")
    )
    assert round(float(line["closing"]) * 10**6) == balance - 4_000_000 + 5000
    with signer.store().read() as tx:
        (seen,) = (each for each in balances.every(tx, chain_id) if each.place.wallet == signer.wallet)
    assert seen.obstacles == ["paused"] * provider.paused + ["blacklisted"] * len(provider.blacklist)
