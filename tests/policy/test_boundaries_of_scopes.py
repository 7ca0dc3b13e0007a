"""The edges of scopes, patterns and lengths of time. Each case kills a mutant that once survived."""

import pytest

from policy.budgets import ScopeKey, structuring_key
from policy.freezes import Freeze
from policy.origin import parse_target
from policy.prices import Price
from policy.scope import Spending
from policy.scopes import scope_keys, total_keys
from policy.window import DAY, format_duration, parse_duration
from tests.support.deciding import SHOP, policy

TEAM = '[teams.lab]\nbudgets = { "1h" = 1 }'


def test_a_past_payment_stays_under_the_scopes_that_it_recorded():
    recorded = frozenset({ScopeKey("category", "data"), ScopeKey("team", "lab")})
    assert scope_keys(Spending(policy(more=TEAM), "bot", SHOP, recorded=recorded)) == recorded


def test_it_stays_under_them_when_its_agent_has_left_the_policy():
    spending = Spending(
        policy(more=TEAM),
        "gone",
        SHOP,
        approved=True,
        recorded=frozenset({ScopeKey("category", "data"), ScopeKey("team", "lab")}),
    )
    assert [key.scope for key in total_keys(spending)] == [ScopeKey("team", "lab")]
    assert total_keys(Spending(policy(), "gone", SHOP)) == set()


@pytest.mark.parametrize(
    ("agent", "origin", "approved", "counts"),
    [
        ("approval.at = 1", SHOP, False, True),
        ("approval.at = 1", SHOP, True, False),
        ("approval.at = 1", None, False, False),
        ("", SHOP, False, False),
    ],
)
def test_which_payments_count_toward_structuring(agent, origin, approved, counts):
    rules = policy(agent)
    keys = total_keys(Spending(rules, "bot", origin, approved))
    assert (structuring_key(rules.agents["bot"], origin) in keys) is counts


@pytest.mark.parametrize(
    ("pattern", "path", "listed"),
    [
        ("*/a/*", "/a/1", True),
        ("/v1/*/b/*", "/v1/a/c/d", False),
        ("/v1/*/b/*.json", "/v1/a/b/c.json", True),
        ("/v1/*/b/*.json", "/v1/a/b/", False),
    ],
)
def test_each_part_between_stars_must_be_there(pattern, path, listed):
    assert Price(pattern, 1).lists("GET", parse_target(SHOP + path)) is listed


@pytest.mark.parametrize("ending", ["%3Fx", "%23x", "%00x"])
def test_a_cap_holds_for_a_server_that_cuts_the_path_at_a_decoded_character(ending):
    assert Price("/v1/report", 1).caps("GET", parse_target(f"{SHOP}/v1/report{ending}"))


@pytest.mark.parametrize(
    ("freeze", "words"),
    [
        (Freeze("all"), "everything"),
        (Freeze("team", "lab"), "team lab"),
        (Freeze("payee", SHOP, "shop"), f"payee shop ({SHOP})"),
    ],
)
def test_a_freeze_in_words(freeze, words):
    assert str(freeze) == words


@pytest.mark.parametrize(("text", "length"), [("2w", 14 * DAY), ("3660d", 3660 * DAY), ("1s" * 20, 20_000)])
def test_the_longest_lengths_of_time(text, length):
    assert parse_duration(text) == length


@pytest.mark.parametrize("text", ["3660d 1s", "1s" * 19 + "10s"])
def test_and_those_just_past_them(text):
    with pytest.raises(ValueError, match=r"out of range|not a length of time"):
        parse_duration(text)


@pytest.mark.parametrize(("length", "text"), [(DAY, "24h"), (2 * DAY, "2d"), (1_500, "1.5s"), (0, "0s")])
def test_a_length_of_time_in_words(length, text):
    assert format_duration(length) == text
