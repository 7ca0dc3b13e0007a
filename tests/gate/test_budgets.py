import pytest

from signerd.core import payments
from signerd.core.actors import Caller
from signerd.core.clock import accept_time
from signerd.core.gate import tries
from signerd.core.gate.request import Claim
from signerd.core.gate.steps import Again
from signerd.errors import SignerdError, Unavailable
from tests.support.desk import AGENTS, FINGERPRINT, HOUR, MINUTE
from tests.support.signer import policy_text


@pytest.fixture
def desk(desk):
    desk.apply(budgets='{ "1h" = "0.03" }')
    return desk


def test_retry_at_is_the_first_moment_that_the_payment_fits(desk):
    for _ in range(3):
        desk.paid()
        desk.wait(MINUTE)
    desk.wait(desk.pay(amount=20_000).retry_at - desk.now - 1)
    assert desk.pay(amount=20_000).code == "PA_OVER_BUDGET"
    desk.wait(1)
    desk.paid(amount=20_000)
    assert desk.pay(amount=40_000).retry_at is None


def test_neither_a_sellers_claim_nor_the_signatures_expiry_frees_budget(desk):
    payment = desk.paid(amount=30_000).payment
    desk.do(tries.note_claim, Caller(FINGERPRINT), "researcher", Claim(payment.id, False, "", "insufficient_funds"))
    desk.wait(30 * MINUTE)
    assert desk.pay().code == "PA_OVER_BUDGET"
    desk.do(payments.move, payment, "expired")
    desk.paid(amount=30_000)


def test_release_of_a_payment_that_has_left_the_window_frees_nothing_more(desk):
    old = desk.paid(amount=30_000).payment
    desk.wait(2 * HOUR)
    desk.paid(amount=30_000)
    desk.do(payments.move, old, "expired")
    assert desk.pay().code == "PA_OVER_BUDGET"


def test_taking_an_agent_out_of_the_policy_and_putting_it_back_resets_nothing(desk):
    desk.paid(amount=30_000)
    desk.apply(policy_text(["writer"]))
    desk.apply(budgets='{ "60m" = "0.03", "7d" = "1" }')
    assert desk.pay().code == "PA_OVER_BUDGET"


def test_rolled_back_transaction_leaves_no_trace_in_the_cached_totals(desk):
    payment = desk.paid(amount=30_000).payment
    with pytest.raises(ZeroDivisionError), desk.store.write() as tx:
        payments.move(tx, payment, "expired")
        raise ZeroDivisionError
    assert desk.pay().code == "PA_OVER_BUDGET"


def test_denial_does_not_tell_what_other_agents_spent(desk):
    desk.apply(top='budgets = { "1h" = "1.00" }')
    desk.paid(amount=777_000, agent="writer")
    message = desk.pay(amount=500_000).message
    assert "1.00" in message and "777" not in message and "223" not in message


def test_currency_cannot_change_once_there_are_payments(desk):
    desk.paid()
    with pytest.raises(SignerdError, match="cannot change"):
        desk.apply('currency = "EUR"')


def test_policy_cannot_name_an_agent_that_has_no_key(desk):
    with pytest.raises(SignerdError, match="Did you mean researcher"):
        desk.apply(policy_text([*AGENTS, "reseacher"]))


@pytest.mark.parametrize("jump", [2 * HOUR, -2 * HOUR])
def test_clock_that_jumps_refills_no_budget_and_stops_signing_until_accepted(desk, jump):
    desk.paid(amount=20_000)
    reserved = desk.reserve()
    desk.now += jump
    assert desk.commit(reserved) == Again()
    desk.restart()
    with pytest.raises(Unavailable, match="signerd clock accept"):
        desk.pay()
    desk.now -= jump
    assert len(desk.freeze("researcher")) == 1
    desk.unfreeze("researcher")
    desk.operate(accept_time)
    assert desk.pay(amount=20_000).code == "PA_OVER_BUDGET"
    desk.paid()
