import pytest

from policy.verdict import Code
from policy.window import HOUR, MINUTE
from tests.support.deciding import SHOP, Paid, Past, outcome, policy, verdict

ACTIONS = pytest.mark.parametrize("action", ["flag", "ask", "deny"])


def earlier(count, cost, ago=MINUTE, origin=SHOP, slack=0):
    return Past([Paid(cost, ago, f"{origin}/item/{n}") for n in range(count)], slack=slack)


@ACTIONS
def test_payments_just_under_the_threshold_do_not_add_up_unnoticed(action):
    rules = policy(f'approval.at = 0.5\nrisk.structuring = "{action}"')
    assert outcome(rules, past=earlier(2, "0.4"), cost="0.2") == "allow"
    assert outcome(rules, past=earlier(2, "0.4"), cost="0.200001") == f"{action} risk.structuring"


@pytest.mark.parametrize(
    "past",
    [
        earlier(3, "0.4", ago=10 * MINUTE),
        earlier(3, "0.4", origin="https://news.example"),
        earlier(1, "0.4", slack=10**9),
    ],
)
def test_structuring_counts_no_old_payments_other_payees_or_ceilings(past):
    assert outcome(policy("approval.at = 0.5"), past=past, cost="0.4") == "allow"


def test_micro_payments_are_not_structuring_until_the_owner_sets_a_total():
    busy = earlier(400, "0.01")
    assert outcome(past=busy) == outcome(policy("approval.at = 0.5"), past=busy) == "allow"
    assert outcome(policy("risk.structuring.total = 2"), past=busy) == "flag risk.structuring"


def test_one_payment_or_one_that_a_person_sees_is_not_structuring():
    assert outcome(policy("risk.structuring.total = 0.1"), cost="0.4") == "allow"
    rules = policy('approval.at = 0.5\nrisk.structuring = "deny"')
    assert outcome(rules, past=earlier(2, "0.4"), cost="0.5") == "ask approval.threshold"


def test_structuring_does_not_read_exact_usage_when_the_ceiling_is_low():
    past = earlier(1, "0.4")
    past.ceiling, past.usage = earlier(1, "0.4").ceiling, None
    assert outcome(policy("approval.at = 0.5"), past=past, cost="0.4") == "allow"


@ACTIONS
def test_one_inflated_payment_does_not_hide_the_next(action):
    rules, past = policy(f'risk.price_jump = "{action}"'), Past([Paid("0.02", HOUR), Paid("0.9", HOUR)])
    assert outcome(rules, past=past, cost="0.099999") == "allow"
    assert outcome(rules, past=past, cost="0.1") == f"{action} risk.price_jump"


def test_a_first_or_a_cheap_purchase_is_no_price_jump():
    assert outcome(cost=1) == outcome(past=Past([Paid("0.001", HOUR)]), cost="0.05") == "allow"


@ACTIONS
def test_a_payment_after_a_run_of_denials_does_not_pass_unnoticed(action):
    rules = policy(f'risk.probing = "{action}"')
    assert outcome(rules, past=Past(denials_ago=[MINUTE] * 5)) == f"{action} risk.probing"
    assert outcome(rules, past=Past(denials_ago=[MINUTE] * 4 + [6 * MINUTE])) == "allow"


def test_a_look_alike_is_not_put_before_a_person_as_an_ordinary_new_payee():
    url = "https://api.sh0p.example/"
    denial = verdict(policy('unknown_payee = "ask"'), url=url).denial
    assert (denial.code, denial.tag) == (Code.PAYEE_NOT_ALLOWED, "risk.lookalike") and SHOP in denial.message
    assert (
        outcome(policy('unknown_payee = "ask"\nrisk.lookalike = "ask"'), url=url) == "ask payee.unknown risk.lookalike"
    )
    assert outcome(policy('risk.lookalike = "flag"'), url=url) == "deny risk.lookalike"


def test_a_look_alike_does_not_reveal_another_agents_payee():
    denial = verdict(policy("payees = []"), url="https://api.sh0p.example/").denial
    assert denial.tag == "risk.lookalike" and "shop" not in denial.message
