"""What a wallet can cover, and the warning before it runs dry."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from policy.verdict import Code
from signerd.core import covers, holdings, payments
from signerd.core.gate import steps
from signerd.notify import notices
from signerd_client import Denied
from tests.support.signer import PAYEE, SHOP, challenge, unused_port
from tests.support.tools import wait_for
from tests.support.treasury import FUNDS, policy

pytestmark = pytest.mark.slow


def leave(signer, amount):
    """The operator takes the rest out, and the books have seen that."""
    signer.node(outside_spending="notify")
    transaction = signer.transfer(FUNDS - amount)
    signer.reconcile()
    signer.cli("payments", "assign", transaction, "--nobody")


def test_reservations_count_at_once_and_a_denial_costs_nothing(on_each_store):
    signer = on_each_store
    leave(signer, 600_000)
    first, second = signer.reserve(), signer.reserve()

    denial = signer.reserve()

    assert (denial.code, denial.tag) == (Code.WALLET, "wallet.empty")
    assert f"Wallet {signer.wallet} needs 0.15 USDC more on base-sepolia" in denial.message
    assert signer.spent() == "0.50"
    signer.commit(first)
    signer.reconcile()
    assert signer.reserve().tag == "wallet.empty"
    signer.step(payments.void, second.payment, "test")
    signer.pay(amount=350_000)
    assert signer.reserve(amount=1).tag == "wallet.empty"


@pytest.mark.parametrize("has_logs", [True, False])
def test_a_settled_payment_is_not_subtracted_twice(signer, has_logs, monkeypatch):
    leave(signer, 500_000)
    signer.settle(signer.pay())
    if not has_logs:
        monkeypatch.setattr("signerd.chain.events.EventReader.logs", lambda *_: [])
    signer.reconciler().run()

    assert signer.states()[-1] == "signed"
    signer.pay()
    assert signer.reserve(amount=1).tag == "wallet.empty"


def test_a_repeat_or_renewal_is_never_denied_and_a_dearer_requote_needs_only_the_rise(signer):
    leave(signer, 300_000)
    first = signer.pay("a", timeout=30)
    assert signer.reserve("a", timeout=30).payment.id == first.id
    assert signer.reserve("a", 300_001, requote=True, max_amount=10**6).tag == "wallet.empty"
    signer.pay("a", 300_000, requote=True, max_amount=10**6)

    signer.transfer(300_000)
    signer.reconcile()
    signer.ahead = 26
    assert signer.reserve("b", 1).tag == "wallet.empty"
    assert signer.pay("a", timeout=30).nonce == first.nonce


@pytest.mark.parametrize("fault", ["is down", "is behind", "was read long ago", "does not answer a denial"])
def test_a_stale_or_failing_node_denies_nothing(signer, fault, monkeypatch):
    leave(signer, 0)
    if fault == "is down":
        signer.node(url=f"http://127.0.0.1:{unused_port()}")
        signer.reconcile(check=False)
    elif fault == "is behind":
        reconciler = signer.reconciler()
        reconciler._store.clock = lambda: int(time.time() * 1000) + covers.STALE_BLOCK + 20_000
        reconciler.run()
    elif fault == "was read long ago":
        signer.ahead = 61
    else:
        assert signer.reserve().tag == "wallet.empty"
        signer.ahead = 10
    assert isinstance(signer.reserve(), steps.Reserved)


@pytest.mark.parametrize("words", ["is paused", "has blacklisted"])
def test_a_blocked_wallet_pays_again_at_the_next_look(signer, provider, words):
    reconciler = signer.reconciler()
    provider.paused, provider.blacklist = words == "is paused", [signer.wallet] * (words != "is paused")
    for _ in range(2):
        reconciler.run()
        denial = signer.reserve()
        assert denial.tag == "wallet.blocked" and words in denial.message
    provider.paused, provider.blacklist = False, []
    reconciler.run()
    signer.pay()


def test_parallel_calls_stop_at_the_balance_and_a_funded_wallet_pays_within_seconds(signer):
    signer.apply(policy(risk='{ probing = { action = "deny", denials = 3 } }'))
    leave(signer, 30_000)
    signer.node(poll=600)
    with signer.start().client() as client:

        def buy(number):
            try:
                return client.authorize(url=f"{SHOP}/v1/{number}", request_id=str(number), header=challenge()).cost
            except Denied as denied:
                return denied.code

        with ThreadPoolExecutor(8) as pool:
            assert sorted(pool.map(buy, range(8))) == ["0.01"] * 3 + ["PA_WALLET"] * 5
        assert client.inspect(url=f"{SHOP}/v1/x", header=challenge()).denied.tag == "wallet.empty"
        assert [(each.symbol, each.available) for each in client.status().funds] == [("USDC", "0.00")]

        wait_for(lambda: signer.journal("wallet.low"), "the daemon's first round")
        signer.chain.mint(signer.wallet, 50_000)
        wait_for(lambda: buy("later") == "0.01", "a new reading")
        assert client.status().funds[0].available == "0.04"
    assert signer.spent() == "0.04"
    assert signer.json("policy", "replay", signer.home / "policy.toml")["changed"] == 0


def test_a_wallet_that_runs_low_is_told_once_until_it_has_recovered(signer):
    leave(signer, 3_000_000)
    signer.settle(signer.pay(amount=500_000, payee=PAYEE))
    signer.reconcile()
    assert not signer.journal("wallet.low") and "about to run dry" in signer.cli("doctor", check=False).out

    signer.settle(signer.pay(amount=500_000))
    for _ in range(2):
        signer.reconcile()

    (entry,) = signer.journal("wallet.low")
    assert (entry["agents"], entry["balance"], entry["pace"]) == (["researcher"], 2_000_000, 1_000_000)
    assert "lasts about 2 days" in signer.cli("doctor", check=False).out
    with signer.store().read() as tx:
        (notice,) = (each for each in notices.from_journal(tx, 0) if each.topic == "wallet")
    assert signer.wallet in notice.text and "researcher" in notice.text

    for more, told in ((1_500_000, 1), (-1_000_000, 1), (2_000_000, 1), (-2_000_000, 2)):
        signer.chain.mint(signer.wallet, more) if more > 0 else signer.transfer(-more)
        signer.reconcile()
        assert len(signer.journal("wallet.low")) == told


def test_an_empty_wallet_is_named_by_doctor_and_told_at_its_first_denial_unless_it_is_frozen(signer):
    leave(signer, 0)
    assert f"Wallet {signer.wallet} holds 0.00 USDC" in signer.cli("doctor", check=False).out
    signer.reserve()
    signer.cli("freeze", "researcher")
    signer.reconcile()
    assert not signer.journal("wallet.low")

    signer.cli("unfreeze", "researcher")
    signer.reconcile()
    assert "a payment was denied" in signer.journal("wallet.low")[0]["message"]


def test_nobody_is_told_to_refill_a_wallet_that_is_under_an_alarm(signer):
    leave(signer, 0)
    assert "Send it more" not in signer.cli("doctor", check=False).out
    assert f"signerd alarm clear {signer.wallet}" in " ".join(signer.json("status")["warnings"])
    signer.cli("alarm", "clear", "researcher")
    assert "Send it more" in " ".join(signer.json("status")["warnings"])


def test_a_task_is_not_told_what_the_wallet_holds(signer):
    leave(signer, 30_000)
    with signer.start().client() as client, client.open_task("0.02") as small, client.open_task("1") as large:
        assert [each.status().funds[0].available for each in (client, small)] == ["0.03", "0.02"]
        own, of_task = (e.inspect(url=f"{SHOP}/v1/x", header=challenge(50_000)).denied for e in (client, large))
    assert "holds 0.03" in own.message and "0.03" not in of_task.message
    assert f"{signer.wallet} needs 0.02 USDC more" in of_task.message


def test_a_quote_is_allowed_within_seconds_of_funding(signer):
    leave(signer, 0)
    signer.node(poll=600)
    with signer.start().client() as client:

        def first_round_is_over():
            with signer.store().read() as tx:
                return holdings.node_states(tx)[0].poll == 600_000

        wait_for(first_round_is_over, "the daemon's first round")
        signer.chain.mint(signer.wallet, 50_000)
        assert client.inspect(url=f"{SHOP}/v1/x", header=challenge()).denied.tag == "wallet.empty"
        wait_for(lambda: [each.available for each in client.status().funds] == ["0.05"], "a new reading")
        assert client.inspect(url=f"{SHOP}/v1/x", header=challenge()).allowed
