import pytest

from policy.assets import BUILT_IN
from policy.decide import is_usable, judge, recheck
from policy.freezes import Freeze
from policy.order import Unreadable
from policy.verdict import Code, Denial, Finding
from tests.support.deciding import (
    NOW,
    PAY_TO,
    SHOP,
    STRANGER,
    USDC,
    Paid,
    Past,
    moment,
    offer,
    outcome,
    policy,
    purchase,
    verdict,
)

SOLANA = Unreadable(0, Denial(Code.NETWORK_NOT_ALLOWED, "offer.network", "Solana."))


def test_a_person_is_not_asked_when_another_offer_needs_nobody():
    offers = [SOLANA, offer("0.6", index=1), offer("0.7", index=2), offer("0.1", index=3), offer("0.05", index=4)]
    assert verdict(policy("approval.at = 0.5"), offers=offers).offer.index == 4
    assert verdict(policy("approval.at = 0.5"), offers=offers[:3]).offer.index == 1


BASE_USDC, POLYGON_USDC = (
    next(a for c, a in BUILT_IN if c == n and BUILT_IN[c, a].symbol == "USDC") for n in (8453, 137)
)


def test_the_owner_chooses_among_offers_and_not_the_seller():
    rules, on_polygon = policy('networks = ["base", "polygon"]'), {"chain_id": 137, "asset": POLYGON_USDC}
    on_base = {"chain_id": 8453, "asset": BASE_USDC}
    offers = [offer("0.90", **on_base), offer("0.01", index=1, **on_polygon), offer("0.01", index=2, **on_base)]
    assert verdict(rules, offers=offers).offer.index == 2
    assert verdict(rules, offers=offers[:2]).offer.index == 1
    assert verdict(policy('networks = ["polygon", "base"]'), offers=offers[::-1]).offer.index == 1
    assert verdict(rules, offers=offers, past=Past(empty=(8453,))).offer.index == 1
    unfunded = verdict(rules, offers=[offer("900", **on_base), *offers], past=Past(empty=(137, 8453)))
    assert (unfunded.denial.tag, unfunded.cost) == ("wallet.empty", 10_000)


def test_a_swapped_payee_is_not_hidden_behind_an_irrelevant_offer():
    offers = [SOLANA, offer(index=1, chain_id=1), offer(index=2, payee=STRANGER), offer(index=3, asset=STRANGER)]
    assert outcome(offers=offers) == "deny payee.changed"


def test_a_person_is_not_asked_about_a_payment_that_would_be_denied():
    assert outcome(policy("approval.at = 0"), past=Past([Paid("5")])) == "deny budget.agent"


@pytest.mark.parametrize(
    ("freeze", "expected"),
    [
        (Freeze("all"), "deny frozen.all"),
        (Freeze("agent", "bot"), "deny frozen.agent"),
        (Freeze("payee", SHOP), "deny frozen.payee"),
        (Freeze("payee", PAY_TO), "deny frozen.payee"),
        (Freeze("payee", "https://alias.example", addresses=(PAY_TO,)), "deny frozen.payee"),
        (Freeze("agent", "other"), "allow"),
        (Freeze("payee", STRANGER), "allow"),
    ],
)
def test_a_freeze_stops_what_it_names_and_nothing_else(freeze, expected):
    assert outcome(freezes=[freeze]) == expected


@pytest.mark.parametrize(
    ("limit", "timeout", "seconds"),
    [("5m", 86400, 300), ("5m", None, 300), ("5m", 60, 60), ("5m", 5, 30), ("10s", 5, 10)],
)
def test_a_signature_never_outlives_max_validity(limit, timeout, seconds):
    assert verdict(policy(f'max_validity = "{limit}"'), timeout=timeout).valid_before == NOW // 1000 + seconds


def test_a_signature_too_short_to_settle_or_too_long_for_the_policy_is_not_served_again():
    agent = policy().agents["bot"]
    assert [is_usable(NOW // 1000 + left, agent, NOW) for left in (5, 6, 300, 301)] == [False, True, True, False]


def test_a_reviewers_vote_cannot_lift_a_denial():
    flag, deny = Finding("flag", "review.a", "Fine."), Finding("deny", "review.b", "No.")
    assert judge(moment(), purchase(), offer(2), [flag]).denial.tag == "cap.agent"
    assert judge(moment(), purchase(), offer(), [flag, deny]).denial.code == Code.REVIEW_DENIED


@pytest.mark.parametrize(
    ("parts", "tag"),
    [
        ({"agent": "active = false"}, "agent.inactive"),
        ({"agent": "max_payment = 0.001"}, "cap.agent"),
        ({"payee": "max_payment = 0.001"}, "cap.payee"),
        ({"pay_to": f'"{STRANGER}"'}, "payee.changed"),
        ({"origin": "https://news.example", "agent": 'unknown_payee = "ask"'}, "payee.unknown"),
    ],
)
def test_a_retry_does_not_outlive_a_tighter_policy(parts, tag):
    assert recheck(moment(policy(**parts)), purchase(), offer()).tag == tag


def test_a_retry_is_not_refused_for_the_budget_that_it_already_holds():
    spent = moment(policy('rate = "1/1m"'), Past([Paid("5")]))
    assert recheck(spent, purchase(quote_age=10**6), offer()).address == USDC
