"""The exact edges of the rules, and the figures in their sentences. Each case kills a mutant that once survived."""

from itertools import combinations

import pytest

from policy.decide import is_usable, recheck
from policy.freezes import Freeze
from policy.model import Task
from policy.order import Unreadable
from policy.task_terms import parse_terms
from policy.verdict import Code, Denial
from policy.window import HOUR, MINUTE
from tests.support.deciding import (
    NEWS,
    NOW,
    PAYER,
    SHOP,
    STRANGER,
    TOKEN,
    Paid,
    Past,
    moment,
    offer,
    outcome,
    policy,
    purchase,
    verdict,
)

# From the offer whose denial says least to the one whose denial says most. Those in one group are equals.
CLOSENESS = [
    {"offer.network": Unreadable(0, Denial(Code.NETWORK_NOT_ALLOWED, "offer.network", ""))},
    {
        "offer.amount": Unreadable(0, Denial(Code.CHALLENGE_INVALID, "offer.amount", "")),
        "network.not_allowed": offer(chain_id=8453),
    },
    {"asset.unknown": offer(asset=TOKEN)},
    {"asset.domain": offer(domain_name="Other")},
    {"payee.changed": offer(payee=STRANGER)},
    {"cap.agent": offer("2"), "budget.agent": offer("0.50")},
    {"frozen.payee": offer(payee=PAYER)},
]


def test_of_two_denied_offers_the_closer_is_reported_and_of_equals_the_first():
    rules, frozen = policy('budgets = { "24h" = "0.10" }'), [Freeze("payee", PAYER)]
    ranked = [(rank, tag, each) for rank, equals in enumerate(CLOSENESS) for tag, each in equals.items()]
    for (rank, tag, one), (other_rank, other_tag, other) in combinations(ranked, 2):
        assert outcome(rules, freezes=frozen, offers=[other, one]) == f"deny {other_tag}"
        expected = tag if rank == other_rank else other_tag
        assert outcome(rules, freezes=frozen, offers=[one, other]) == f"deny {expected}"


@pytest.mark.parametrize(("left", "usable"), [(5_999, False), (6_000, True), (300_000, True), (300_001, False)])
def test_a_signature_is_usable_from_six_seconds_to_max_validity(left, usable):
    assert is_usable(NOW // 1000, policy().agents["bot"], NOW - left) is usable


def test_a_long_max_validity_is_kept_to_the_second():
    assert verdict(policy('max_validity = "24h"')).valid_before == NOW // 1000 + 86_400


@pytest.mark.parametrize(("timeout", "limit"), [(None, 60_000), (0, 60_000), (30, 30_000), (300, 60_000)])
def test_a_quote_may_be_exactly_as_old_as_its_limit(timeout, limit):
    assert outcome(timeout=timeout, quote_age=limit) == "allow"
    assert outcome(timeout=timeout, quote_age=limit + 1) == "deny quote.expired"


@pytest.mark.parametrize(("cost", "retry_at"), [("5.00", NOW - 1000 + 24 * HOUR), ("5.000001", None)])
def test_a_retry_is_suggested_only_for_what_an_empty_budget_could_hold(cost, retry_at):
    past = Past([Paid("1")])
    past.frees_at = lambda budget, needed: NOW - 1000 + 24 * HOUR
    assert verdict(policy("max_payment = 9"), cost=cost, past=past).denial.retry_at == retry_at


def test_a_price_that_is_just_met_does_not_hide_the_next_scopes_cap():
    rules = policy('max_payment = "0.005"', payee='prices = { "/v1/*" = "0.01" }')
    assert outcome(rules) == "deny cap.agent"


@pytest.mark.parametrize(
    ("wanted", "offered", "tag"),
    [({}, {"domain_version": "9"}, "asset.domain"), ({"max_amount": 9_999}, {}, "cap.caller")],
)
def test_a_signature_is_not_served_again_past_the_callers_own_terms(wanted, offered, tag):
    assert recheck(moment(), purchase(**wanted), offer(**offered)).tag == tag


@pytest.mark.parametrize(
    ("agent", "paid", "cost", "fires"),
    [
        ("approval.at = 1", "2", "0.099999", False),  # a micro-payment
        ("approval.at = 1", "2", "0.10", True),
        ("approval.at = 1", "2", "0.999999", True),
        ("approval.at = 1\nmax_payment = 2", "2", "1.000001", False),  # a person sees it
        ("risk.structuring.total = 1", "2", "0", False),
        ("risk.structuring.total = 1", "2", "0.000001", True),
        ("risk.structuring.total = 1", "0.99", "0.01", False),
        ("risk.structuring.total = 1", "0.99", "0.010001", True),
    ],
)
def test_where_structuring_starts(agent, paid, cost, fires):
    # With slack the cheap ceiling cannot decide, and the exact sum must.
    result = verdict(policy(agent), cost=cost, past=Past([Paid(paid, url=f"{SHOP}/other")], slack=1))
    assert ("risk.structuring" in [note.tag for note in result.warnings]) is fires


@pytest.mark.parametrize(("cost", "expected"), [("0.04", "allow"), ("0.05", "allow"), ("0.050001", "flag")])
def test_a_price_jump_must_end_above_its_floor(cost, expected):
    assert outcome(cost=cost, past=Past([Paid("0.001", ago=HOUR)])).partition(" ")[0] == expected


def sentence(rules=None, **changed):
    result = verdict(rules, **changed)
    return result.denial.message if hasattr(result, "denial") else result.warnings[-1].message


LISTED = 'prices = { "/v2" = 1 }\nunlisted = "deny"'
ONE_PAYMENT = Task("t1", "bot", parse_terms("1", max_payments=1), NOW - HOUR, NOW + HOUR)
IN_A_TEAM = f'{NEWS}[teams.lab]\npayees = ["news"]'


@pytest.mark.parametrize(
    ("parts", "changed", "words"),
    [
        ({}, {"chain_id": 8453}, "may pay on: base-sepolia."),
        ({"agent": 'team = "lab"', "more": IN_A_TEAM}, {}, "of agent bot, within those of team lab."),
        ({}, {"domain_name": "x" * 99}, f"as '{'x' * 64}', but"),
        ({"payee": LISTED}, {}, "GET /v1/report is not among"),
        ({"payee": LISTED}, {"url": f"{SHOP}/v1/../v2"}, "GET /v1/../v2 is a path that servers read in different"),
        ({}, {"quote_age": 900_000}, "is 900.0s old"),
        ({}, {"past": Past([Paid("4.995")])}, "has 0.005 USD left"),
        ({}, {"past": Past([Paid("6")])}, "has 0.00 USD left"),
        ({}, {"past": Past([Paid("0", scopes=("task:t1",))]), "tasks": [ONE_PAYMENT]}, "is 1 payments, and 1 have"),
        ({"agent": 'duplicates_within = "2h"'}, {"past": Past([Paid("0.01", ago=60 * MINUTE)])}, "request 3600s ago"),
        ({}, {"past": Past([Paid("0.01", ago=-5)])}, "request 0s ago"),
        (
            {"agent": "risk.structuring.total = 1"},
            {"past": Past([Paid("1", url=f"{SHOP}/other")])},
            f"2 payments to {SHOP} in 10m add up to 1.01 USD",
        ),
    ],
)
def test_a_sentence_gives_the_right_figures(parts, changed, words):
    assert words in sentence(policy(**parts), **changed)


def test_a_long_unlisted_route_is_cut_to_200_characters():
    whole, cut = (sentence(policy(payee=LISTED), url=f"{SHOP}/{'x' * length}") for length in (195, 196))
    assert "x" * 195 + " is" in whole
    assert "x" * 196 not in cut
