"""Each test takes a valid request, changes one thing, and looks at the rule that answers."""

import pytest

from policy.address import ZERO_ADDRESS
from policy.verdict import Code
from policy.window import DAY, HOUR, MINUTE
from tests.support.deciding import (
    BASE_USDC,
    NEWS,
    NOW,
    PAY_TO,
    SHOP,
    STRANGER,
    TOKEN,
    USDC,
    Paid,
    Past,
    declared,
    outcome,
    policy,
    verdict,
)

ASKS = {"agent": 'unknown_payee = "ask"'}
ROTATES = {"pay_to": '"any"', "payee": 'budgets = { "24h" = "1" }'}
ELSEWHERE = "https://weather.example/today"
OTHER = SHOP + "/other"


def test_the_valid_request_is_allowed():
    assert outcome() == "allow"


@pytest.mark.parametrize(
    ("tag", "code", "parts", "changed"),
    [
        ("agent.not_in_policy", Code.POLICY_INACTIVE, {}, {"agent": "other"}),
        ("agent.inactive", Code.POLICY_INACTIVE, {"agent": "active = false"}, {}),
        ("agent.expired", Code.POLICY_INACTIVE, {"agent": "expires = 2027-01-14"}, {}),
        ("network.not_allowed", Code.NETWORK_NOT_ALLOWED, {}, {"chain_id": 8453, "asset": BASE_USDC}),
        ("asset.unknown", Code.ASSET_NOT_ALLOWED, {}, {"asset": BASE_USDC}),
        ("asset.not_allowed", Code.ASSET_NOT_ALLOWED, {"more": declared()}, {"asset": TOKEN}),
        ("asset.domain", Code.CHALLENGE_INVALID, {}, {"domain_name": "USD Coin"}),
        ("asset.domain", Code.CHALLENGE_INVALID, {}, {"domain_version": "1"}),
        ("payee.changed", Code.PAYEE_NOT_ALLOWED, {}, {"payee": STRANGER}),
        ("payee.changed", Code.PAYEE_NOT_ALLOWED, ASKS, {"payee": STRANGER}),
        ("payee.changed", Code.PAYEE_NOT_ALLOWED, {"agent": 'payees = "*"', "more": NEWS}, {"payee": STRANGER}),
        ("payee.changed", Code.PAYEE_NOT_ALLOWED, {}, {"payee": STRANGER, "cost": 0}),
        ("payee.unknown", Code.PAYEE_NOT_ALLOWED, {}, {"url": ELSEWHERE}),
        ("payee.unknown", Code.PAYEE_NOT_ALLOWED, {}, {"url": SHOP + "@evil.example/"}),
        ("payee.unknown", Code.PAYEE_NOT_ALLOWED, {}, {"url": SHOP + ":8443/"}),
        ("payee.not_for_agent", Code.PAYEE_NOT_ALLOWED, {"agent": 'payees = []\nunknown_payee = "ask"'}, {}),
        ("payee.insecure", Code.PAYEE_NOT_ALLOWED, ASKS, {"url": "http://api.shop.example/"}),
        ("payee.unspendable", Code.PAYEE_NOT_ALLOWED, ASKS, {"url": ELSEWHERE, "payee": ZERO_ADDRESS}),
        ("payee.unspendable", Code.PAYEE_NOT_ALLOWED, ROTATES, {"payee": USDC}),
        ("payee.rotating", Code.PAYEE_NOT_ALLOWED, ROTATES | {"agent": "approval.at = 0.01"}, {}),
        ("cap.agent", Code.OVER_REQUEST_CAP, {}, {"amount": 2**256 - 1}),
        ("cap.agent", Code.OVER_REQUEST_CAP, {"agent": "approval.at = 0.5"}, {"cost": 2}),
        ("cap.approved", Code.OVER_REQUEST_CAP, {"agent": "approval = { at = 1, max_payment = 2 }"}, {"cost": 3}),
        ("quote.expired", Code.QUOTE_EXPIRED, {}, {"quote_age": 60_001}),
        ("quote.expired", Code.QUOTE_EXPIRED, {}, {"quote_age": 10_001, "timeout": 10}),
        ("budget.agent", Code.OVER_BUDGET, {"agent": 'budgets = { "1h" = 0 }'}, {}),
        ("rate.exceeded", Code.RATE_LIMITED, {"agent": 'rate = "1/1m"'}, {"past": Past([Paid("0")]), "cost": 0}),
        ("purchase.duplicate", Code.REPLAY_DETECTED, {"agent": 'duplicates = "deny"'}, {"past": Past([Paid("0.01")])}),
    ],
)
def test_a_broken_rule_is_never_signed(tag, code, parts, changed):
    denial = verdict(policy(**parts), **changed).denial
    assert (denial.tag, denial.code) == (tag, code)


@pytest.mark.parametrize(
    ("tag", "parts", "changed"),
    [
        ("cap.agent", {"agent": "max_payment = 0.25"}, {}),
        ("cap.payee", {"payee": "max_payment = 0.25"}, {}),
        ("cap.caller", {}, {"max_amount": 250_000}),
        ("cap.price", {"payee": 'prices = { "/v1/*" = 0.5, "GET /v1/report" = 0.25, "POST /*" = 0 }'}, {}),
        ("cap.agent", {"agent": "max_payment = 0.25", "payee": 'prices = { "/*" = 9 }'}, {"max_amount": 9_000_000}),
    ],
)
def test_a_cap_cannot_be_passed_by_a_millionth(tag, parts, changed):
    assert outcome(policy(**parts), cost="0.25", **changed) == "allow"
    assert outcome(policy(**parts), cost="0.250001", **changed) == f"deny {tag}"


@pytest.mark.parametrize(
    ("tag", "parts", "counted", "not_counted"),
    [
        ("budget.agent", {"agent": 'budgets = { "1h" = 1, "1d" = 99 }'}, {"url": ELSEWHERE}, {"agent": "other"}),
        ("budget.agent", {"agent": "budgets.day = 1"}, {"ago": 8 * HOUR}, {"ago": 8 * HOUR + 1}),
        ("budget.agent_payee", {"agent": "payee_budgets.1h = 1"}, {}, {"url": ELSEWHERE}),
        ("budget.payee", {"payee": "budgets.1h = 1"}, {"agent": "other"}, {"url": ELSEWHERE}),
        ("budget.all", {"top": "budgets.1h = 1"}, {"agent": "other", "ago": HOUR - 1}, {"ago": HOUR}),
        (
            "budget.category",
            {"payee": 'category = "data"', "agent": "category_budgets.Data.1h = 1"},
            {"url": ELSEWHERE, "category": "data"},
            {"category": "news"},
        ),
    ],
)
def test_a_budget_cannot_be_overrun_by_a_millionth(tag, parts, counted, not_counted):
    past = Past([Paid("0.75", **{"url": OTHER} | counted), Paid("2", **{"url": OTHER} | not_counted)])
    assert outcome(policy(**parts), past=past, cost="0.25") == "allow"
    assert outcome(policy(**parts), past=past, cost="0.250001") == f"deny {tag}"


def test_an_overstated_ceiling_denies_nothing():
    assert outcome(policy('rate = "1/1m"'), past=Past(slack=10**9)) == "allow"


def test_a_retry_is_not_promised_before_every_budget_has_room():
    rules = policy('budgets = { "1h" = 1, "24h" = 1 }')
    assert verdict(rules, past=Past([Paid("1", MINUTE, OTHER)])).denial.retry_at == NOW - MINUTE + DAY
    assert verdict(policy("budgets.1h = 0.001")).denial.retry_at is None


def test_a_denial_does_not_tell_what_other_agents_spent():
    denial = verdict(policy(top="budgets.1h = 1"), past=Past([Paid("0.995", agent="other")])).denial
    assert denial.tag == "budget.all" and "0.005" not in denial.message and "0.995" not in denial.message


def test_dust_in_a_token_with_many_decimals_is_not_free():
    rules = policy('assets = "DOLLAR"', more=declared())
    assert verdict(rules, asset=TOKEN, amount=1).cost == 1
    assert outcome(rules, asset=TOKEN, amount=10**18 + 1) == "deny cap.agent"


def test_an_agent_does_not_expire_before_its_last_day_ends():
    rules, midnight = policy("expires = 2027-01-15"), NOW + 16 * HOUR
    assert [outcome(rules, now=now) for now in (midnight - 1, midnight)] == ["allow", "deny agent.expired"]


def test_nothing_at_the_threshold_is_signed_unattended():
    rules = policy("approval = { at = 0.5, two_approvers_above = 0.75 }")
    assert [outcome(rules, cost=cost) for cost in ("0.499999", "0.5", "0.75", "0.750001")] == [
        "allow",
        "ask approval.threshold",
        "ask approval.threshold",
        "ask approval.threshold approval.two_people",
    ]


def test_an_unknown_origin_is_not_paid_unattended_even_at_a_pinned_address():
    assert outcome(policy(**ASKS), url=ELSEWHERE, payee=PAY_TO) == "ask payee.unknown"


def test_a_rotating_payee_is_paid_at_any_address_but_not_past_its_budget():
    assert outcome(policy(**ROTATES), payee=STRANGER) == "allow"
    assert outcome(policy(**ROTATES), payee=STRANGER, past=Past([Paid("1", url=OTHER)])) == "deny budget.payee"


def test_the_allowance_for_approved_payments_widens_nothing_else():
    allowance = 'approval = { at = 2, max_payment = 50, budgets = { "30d" = 60 } }'
    rules, spent = policy(allowance), Past([Paid("50", HOUR, OTHER, allowance=True)])
    assert outcome(rules, cost=50) == "ask approval.threshold"
    assert outcome(rules, cost="1.5") == "deny cap.agent"
    assert outcome(rules, past=spent, cost=11) == "deny budget.approved"
    assert outcome(rules, past=spent) == "allow"
    assert outcome(policy(), past=spent) == "deny budget.agent"
    assert outcome(policy(allowance, top="budgets.24h = 10"), cost=11) == "deny budget.all"


@pytest.mark.parametrize("action", ["flag", "ask", "deny"])
def test_a_repeat_is_a_duplicate_only_while_it_is_recent(action):
    rules = policy(f'duplicates = "{action}"')
    assert outcome(rules, past=Past([Paid("0.01", 5 * MINUTE - 1)])) == f"{action} purchase.duplicate"
    assert outcome(rules, past=Past([Paid("0.01", 5 * MINUTE)])) == "allow"
