"""A suggestion allows the past, and nothing that the policy in force does not."""

import random

import pytest

from policy.changes import changes
from signerd.core.approvals import Approval
from signerd.core.gate.request import Signed
from signerd.drafting.replay.run import replay
from signerd.drafting.suggest import Terms, suggest
from signerd.errors import SignerdError
from tests.support.desk import AGENTS, HOUR, SECOND, START
from tests.support.signer import PAYEE, SHOP, STRANGER, policy_text

MONTH_AGO = START - 720 * HOUR
NEWS = f'[payees.news]\norigin = "https://news.example"\npay_to = "{STRANGER}"\n'


def suggested(desk, since=MONTH_AGO, **terms):
    """Also gives the paths that were signed, and that only the suggestion stops."""
    with desk.store.read() as tx:
        draft, notes = suggest(tx, tx.policy, Terms(since, **terms))
        assert [change for change in changes(tx.policy, draft) if change.direction == "looser"] == []
        today, then = (
            {c.entry["seq"]: c.entry for c in replay(tx, each, since, 10_000).changes if c.was.result == "signed"}
            for each in (tx.policy, draft)
        )
    return draft, " ".join(notes), {e.get("spelled_path", e["path"]) for seq, e in then.items() if seq not in today}


def prices(policy):
    return {price.pattern: price.cap for price in policy.payees["shop"].prices}


def test_only_what_was_signed_is_learned_and_comments_stay(desk):
    desk.apply("# Ours\n" + policy_text(AGENTS, payees='"*"  # for now', unknown_payee='"ask"') + NEWS)
    for path, amount in (("/v1/items/1", 10_000), ("/v1/items/22", 20_000), ("/v1/dear", 9_000_000)):
        desk.pay(url=SHOP + path, amount=amount)
    desk.pay(url="https://new.example/held")
    draft, notes, stopped = suggested(desk)
    agent = draft.agents["researcher"]
    assert (prices(draft), draft.payees["shop"].unlisted, stopped) == ({"GET /v1/items/{id}": 25_000}, "deny", set())
    assert (agent.payees, agent.max_payment, [*agent.budgets.values()]) == ({"shop"}, 25_000, [60_000])
    assert (agent.unknown_payee, draft.agents["writer"].payees, "news" in draft.payees) == ("deny", set(), True)
    assert draft.text.count("#") == 3 and all(word in notes for word in ("hijacked", "25%", "100%", "writer"))


def test_paths_that_cannot_be_listed_are_named_and_open_nothing(shop):
    odd = {"/v1/*", "/v1/a/../b", "/v1/a%2Fb"}
    for path in odd:
        shop.paid(url=SHOP + path, amount=900_000)
    shop.paid(url=f"{SHOP}/v1/b")
    draft, notes, stopped = suggested(shop)
    assert (prices(draft), stopped) == ({"GET /v1/b": 12_500}, odd) and all(path in notes for path in odd)


def test_a_pattern_has_room_for_the_dearer_route_that_it_also_caps(shop):
    shop.paid(url=f"{SHOP}/v1/7")
    shop.paid(url=f"{SHOP}/v1/latest", amount=80_000)
    assert suggested(shop)[2] == set()


def test_a_price_far_above_what_its_route_has_cost_is_pointed_out(shop):
    paid = {"/rose": (10_000, 900_000), "/v1/7": (10_000,), "/v1/dear": (500_000,), "/steady": (0, 10_000, 40_000)}
    for path, amounts in paid.items():
        for amount in amounts:
            shop.paid(url=SHOP + path, amount=amount)
    notes = suggested(shop)[1]
    assert "GET /rose at shop may cost 1.125, but was also bought for 0.01" in notes
    assert "GET /v1/{id} at shop may cost 0.625, but was also bought for 0.01" in notes
    assert "/steady" not in notes and "/v1/dear" not in notes


def test_a_wide_price_gives_way_and_a_narrow_cap_stays(shop):
    shop.apply(payee='[payees.shop.prices]\n"/v1/*" = 0.05  # wide\n"/v1/a/9" = 0.001')
    shop.paid(url=f"{SHOP}/v1/a/7", amount=45_000)
    draft, *_ = suggested(shop)
    assert prices(draft) == {"GET /v1/a/{id}": 50_000, "/v1/a/9": 1000} and "# wide" in draft.text


def test_an_override_stays_if_it_was_used_and_goes_with_its_price_if_not(shop):
    shop.apply(payee='prices = { "/*" = 0.01, "/dear/*" = 0.5, "/unused" = 0.5 }\noverrides = ["/dear/*", "/unused"]')
    shop.paid(url=f"{SHOP}/dear/7", amount=400_000)
    draft, notes, *_ = suggested(shop)
    assert [each.pattern for each in draft.payees["shop"].prices if each.overrides] == ["/dear/*"]
    assert "also stops" not in notes and "/unused" not in draft.text


def test_what_a_person_let_through_still_goes_to_a_person(shop):
    shop.apply(payee='unlisted = "ask"\nprices = { "/a" = 1 }')
    shop.approve(shop.pay("once", url=f"{SHOP}/b"))
    shop.wait(1)
    shop.paid("once", url=f"{SHOP}/b")
    draft, _, stopped = suggested(shop)
    assert (draft.payees["shop"].unlisted, [*prices(draft)], stopped) == ("ask", ["/a"], set())


def test_what_has_been_forbidden_since_is_not_learned(shop):
    shop.paid(url=f"{SHOP}/hijack", amount=900_000)
    shop.apply(max_payment='"0.50"')
    with pytest.raises(SignerdError, match="nothing to learn"):
        suggested(shop)
    shop.paid(url=f"{SHOP}/a")
    assert [*prices(suggested(shop)[0])] == ["GET /a"]


def test_a_short_period_does_not_set_a_long_budget(shop):
    shop.apply(budgets='{ "1h" = 5, month = 50 }')
    shop.paid()
    draft, notes, _ = suggested(shop, START - 24 * HOUR)
    assert [*draft.agents["researcher"].budgets.values()] == [20_000, 50_000_000] and "per month" in notes


def test_a_budget_that_is_cut_to_fit_a_young_signers_history_is_told(shop):
    shop.apply(budgets='{ "1h" = 5, month = 50 }')
    shop.paid()
    shop.wait(2 * HOUR)
    assert "budgets per month were cut to fit less than one whole window" in suggested(shop)[1]
    shop.wait(29 * 24 * HOUR)
    assert "whole window" not in suggested(shop)[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_past_is_still_allowed(shop, seed):
    chance = random.Random(seed)
    payee = (
        chance.choice(["", 'unlisted = "ask"\n', 'unlisted = "deny"\n']) + 'prices = { "/v1/*" = 0.7, "/v1/b" = 0.2 }'
    )
    shop.apply(
        f'budgets.1h = 9\n[payees.shop]\norigin = "{SHOP}"\npay_to = "{PAYEE}"\nbudgets.day = 20\n{payee}\n'
        '[defaults]\npayees = "*"\nnetworks = "base-sepolia"\nmax_payment = 1\nbudgets = { 10m = 2, day = 50 }\n'
        'unknown_payee = "ask"\napproval = { at = 0.5, budgets.1h = 2 }\n[teams.t]\nbudgets.1h = 30\n'
        '[agents.researcher]\nteam = "t"\n[agents.writer.approval]\nat = 0.6\n'
    )
    signed = 0
    for number in range(80):
        shop.wait(chance.choice([SECOND, 100 * SECOND]))
        url = chance.choice([SHOP] * 5 + ["https://new.example"]) + chance.choice(["/v1/b", "/V1/B", "/x", "/v1/"])
        url += chance.choice(["", f"/{number}"]) if url[-1] != "/" else str(number)
        asked = f"r{number}", chance.choice([1000, 100_000, 600_000]), chance.choice(AGENTS), url
        if isinstance(outcome := shop.pay(*asked), Approval) and chance.random() < 0.7:
            shop.approve(outcome)
            shop.wait(1)
            outcome = shop.pay(*asked)
        signed += isinstance(outcome, Signed)
    for since in (MONTH_AGO, START + HOUR // 2):
        _, notes, stopped = suggested(shop, since, price_headroom=0, budget_headroom=0)
        assert signed > 15 and stopped == set() and "also stops" not in notes
