from dataclasses import fields, is_dataclass, replace

import pytest

from policy.cautions import cautions
from policy.changes import changes
from policy.changes.payees import may_overlap
from policy.load import PolicyError, load_policy
from policy.model import Team
from tests.support.deciding import NEWS, PAY_TO, STRANGER, declared, policy, policy_text
from tests.support.policy_spellings import SAME

# Each is (where, tight, loose).
STEPS = [
    ("top", "budgets.24h = 1", "budgets.24h = 2"),
    ("top", "budgets.month = 1", ""),
    ("top", "", f'recovery_address = "{STRANGER}"'),
    ("more", "", NEWS),
    ("more", "", declared()),
    ("more", "", "[agents.other]"),
    ("pay_to", f'"{PAY_TO}"', f'["{PAY_TO}", "{STRANGER}"]'),
    ("payee", "max_payment = 1", ""),
    ("payee", "budgets.1h = 1", "budgets.1h = 2"),
    ("payee", 'prices = { "/a" = 1 }', 'prices = { "/a" = 2 }'),
    ("payee", 'prices = { "/a" = 1 }', ""),
    ("payee", 'unlisted = "deny"', 'unlisted = "ask"'),
    ("payee", 'unlisted = "ask"', ""),
    ("payee", 'unlisted = "deny"\nprices = { "/a" = 1 }', 'unlisted = "deny"\nprices = { "/a" = 1, "/b" = 2 }'),
    ("payee", "", "sign_in = true"),
    ("payee", "", 'schemes = ["exact", "upto"]'),
    ("payee", 'schemes = "upto"', 'schemes = [" UPTO", "exact"]'),
    ("more", "[teams.t]\nbudgets.1h = 1", ""),
    *[
        ("more", f"[teams.t]\n{tight}", f"[teams.t]\n{loose}")
        for tight, loose in [
            ("budgets.1h = 1", "budgets.1h = 2"),
            ("max_payment = 1", ""),
            ("payees = []", 'payees = "shop"'),
            ("payees = []", ""),
        ]
    ],
    ("agent", 'team = "t"\n[teams.t]', "[teams.t]"),
    *[
        ("agent", f"{key} = {tight}", f"{key} = {loose}" if loose else "")
        for key, tight, loose in [
            ("active", "false", None),
            ("expires", "2099-01-01", "2099-01-02"),
            ("expires", "2099-01-01", None),
            ("payees", "[]", None),
            ("networks", "[]", None),
            ("assets", "[]", None),
            ("max_payment", "0", None),
            ("budgets.24h", "4.999999", None),
            ("payee_budgets.1h", "1", None),
            ("rate", '"5/1m"', '"6/1m"'),
            ("rate", '"5/1h"', '"5/1m"'),
            ("rate", '"5/1m"', None),
            ("max_quote_age", '"10s"', None),
            ("max_validity", '"1m"', None),
            ("unknown_payee", '"deny"', '"ask"'),
            ("duplicates", '"ask"', None),
            ("duplicates_within", '"1h"', None),
            ("approval.at", "0.5", None),
            ("approval.at", "0.5", "0.6"),
            ("approval.expires_after", '"1m"', None),
            ("approval.max_payment", "0.5", None),
            ("approval.max_payment", "2", "3"),
            ("approval.budgets", "{}", "{ day = 1 }"),
            ("approval.budgets", "{ day = 1 }", "{ day = 2 }"),
            ("approval.two_approvers_above", "0.5", None),
            ("risk.lookalike", '"deny"', '"ask"'),
            ("risk.structuring", '"deny"', None),
            ("risk.structuring.total", "1", None),
            ("risk.structuring.agent_total", "1", None),
            ("customers", "{ budgets.day = 1, max_budgets.day = 5 }", "{ budgets.day = 2, max_budgets.day = 5 }"),
            ("customers", "{ budgets.day = 1 }", "{ budgets.day = 1, max_budgets.day = 2 }"),
            ("customers", "{ budgets.day = 1, max_budgets.1h = 1 }", "{ budgets.day = 1 }"),
            ("risk.structuring.within", '"1h"', None),
            ("risk.price_jump", '"ask"', None),
            ("risk.price_jump.factor", "2", None),
            ("risk.price_jump.above", "0", None),
            ("risk.probing", '"deny"', '"ask"'),
            ("risk.probing.denials", "2", None),
            ("risk.probing.within", '"1h"', None),
        ]
    ],
]


def directions(old, new):
    return {change.direction for change in changes(old, new)}


@pytest.mark.parametrize(("where", "tight", "loose"), STEPS)
def test_looser_is_never_called_tighter(where, tight, loose):
    tighter, looser = policy(**{where: tight}), policy(**{where: loose})
    assert directions(tighter, looser) == {"looser"}
    assert directions(looser, tighter) == {"tighter"}


@pytest.mark.parametrize(("clean", "typed"), SAME)
def test_respelling_is_no_change(clean, typed):
    assert changes(policy(**clean), policy(**typed)) == []


def variations(value):
    """The value with each one of its fields changed in turn, however deep."""
    if is_dataclass(value):
        for field in fields(value):
            if field.name not in ("hash", "text", "mark", "name", "origin", "pins", "digest") and not (
                field.name == "agents" and isinstance(value, Team)  # follows from each agent's `team`
            ):
                for path, other in variations(getattr(value, field.name)):
                    yield f".{field.name}{path}", replace(value, **{field.name: other})
    elif isinstance(value, dict):
        key = list(value)[-1]
        yield from ((path, value | {key: other}) for path, other in variations(value[key]))
    elif hasattr(value, "length"):
        yield "", value._replace(length=value.length + 1000)
    elif isinstance(value, str):
        yield "", "ask" if value != "ask" else "deny"
    elif isinstance(value, int):
        yield "", not value if isinstance(value, bool) else value + 1000
    else:
        assert value, "give this field a value in the policy below"
        yield "", type(value)()


def test_no_field_of_the_model_can_change_unreported():
    full = policy(
        'payee_budgets.1h = 1\ncategory_budgets.data.1h = 1\nrate = "1/1m"\nexpires = 2099-01-01\n'
        "approval = { at = 1, max_payment = 2, budgets.1h = 3, two_approvers_above = 1 }\nrisk.structuring.total = 1\n"
        'team = "t"\nlabels.a = "b"\nrisk.structuring.agent_total = 2\ncustomers.budgets.1h = 1',
        payee='category = "data"\nmax_payment = 1\nbudgets.1h = 1\nprices = { "/a" = 1 }\nprobes = "/a"\n'
        'route_lists = "/l"\nskipped = "/b"\nroutes."/a".query.q = "string"',
        more='[teams.t]\npayees = "shop"\nmax_payment = 1\nbudgets.1h = 1\nlabels.c = "d"',
        top=f'budgets.1h = 1\nrecovery_address = "{STRANGER}"\nsigner = "a"\nserial = 1',
    )
    varied = dict(variations(full))
    assert len(varied) > 40
    for path, other in varied.items():
        assert changes(full, replace(other, pins={payee.origin: payee for payee in other.payees.values()})), path


def test_customers_are_looser_and_tighter_when_they_come_and_looser_when_they_go():
    without, with_them = policy(), policy("customers = { budgets.month = 20, max_budgets.month = 500 }")
    looser, tighter = changes(without, with_them)
    assert (looser.direction, tighter.direction) == ("looser", "tighter")
    assert "duplicates" in looser.text and "20.00 per month, up to 500.00" in tighter.text
    assert [change.direction for change in changes(with_them, without)] == ["looser"]


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("{}", "customers.budgets: Each customer needs"),
        ("{ budgets.day = 2, max_budgets.day = 1 }", "customers.max_budgets: 1.00 per day is below"),
        ("{ budget.day = 2 }", 'customers.budget: Unknown key. Did you mean "budgets"'),
        ("true", "customers: Found true, but this must be a table"),
    ],
)
def test_a_bad_table_of_customers_is_refused_by_name(table, named):
    with pytest.raises(PolicyError, match=named):
        policy(f"customers = {table}")


def test_a_change_gives_its_figures_and_the_looser_ones_come_first():
    old, new = policy(), policy("max_payment = 0.5\nbudgets.24h = 50")
    assert [(change.direction, change.text) for change in changes(old, new)] == [
        ("looser", "Agent bot: budget per 24h goes from 5.00 to 50.00."),
        ("tighter", "Agent bot: max_payment goes from 1.00 to 0.50."),
    ]


def test_renaming_a_payee_is_not_called_a_new_one():
    renamed = load_policy(policy_text().replace("payees.shop", "payees.store").replace('"shop"', '"store"'))
    assert directions(policy(), renamed) == {"neutral"}


def test_moving_a_name_to_another_origin_is_not_hidden():
    looser = [c.text for c in changes(policy(), policy(origin="https://evil.example")) if c.direction == "looser"]
    assert "Agent bot: may now pay https://evil.example." in looser


def test_unpinning_is_not_only_tighter_when_an_agent_can_ask():
    assert "looser" in directions(policy('unknown_payee = "ask"', more=NEWS), policy('unknown_payee = "ask"'))


def test_opening_a_payee_to_any_address_is_not_missed():
    pinned, rotating = policy(payee="budgets.1h = 1"), policy(payee="budgets.1h = 1", pay_to='"any"')
    assert (directions(pinned, rotating), directions(rotating, pinned)) == ({"looser"}, {"tighter"})
    assert "a hijacked agent could send that budget (1.00 USD per 1h) anywhere" in cautions(rotating)[0]


def test_a_first_policy_hides_no_address_or_limit():
    text = " ".join(change.text for change in changes(None, policy("approval.budgets.day = 70")))
    assert all(part in text for part in (PAY_TO, "base-sepolia", "1.00 USD", "5.00 USD per 24h", "70.00 USD per day"))


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        ("approval.at = 1.01", "approval.at (1.01) can never be reached"),
        ("approval = { at = 6, max_payment = 9 }", "approval.at (6.00) can never be reached"),
        ("approval.two_approvers_above = 1", "two_approvers_above can never be reached"),
        ("payees = []", "can pay nobody"),
        ("networks = []", "can pay nothing"),
        ('networks = "sepolia"', "none of its assets is known on sepolia"),
        ("max_payment = 6", "above a whole budget"),
        ('max_validity = "2h"', "even after a freeze"),
        ('max_validity = "7s"', "may run out"),
        ('risk.structuring = "deny"', "is off until"),
        ('unknown_payee = "ask"\nrisk.lookalike = "flag"', "imitation"),
        ("[teams.t]", "no agent is in it"),
        ('team = "t"\napproval.at = 0.5\n[teams.t]\nmax_payment = 0.4', "a payment above 0.40 is denied"),
    ],
)
def test_a_setting_that_defeats_itself_does_not_pass_in_silence(agent, said):
    (caution,) = cautions(policy(agent))
    assert said in caution


def test_a_sound_policy_gets_no_caution():
    assert cautions(policy("approval = { at = 2, max_payment = 50, budgets.month = 99 }")) == []


def test_a_price_that_capped_a_wider_route_is_not_removed_as_tighter():
    wide = 'unlisted = "deny"\nprices."GET /v1/*" = 1\n'
    assert directions(policy(payee=wide + 'prices."/v1/{id}/x" = 0.1'), policy(payee=wide)) == {"looser"}
    assert directions(policy(payee=wide + 'prices."/v2/x" = 0.1'), policy(payee=wide)) == {"tighter"}


@pytest.mark.parametrize(
    ("one", "other", "overlap"),
    [
        ("GET /a/{id}", "HEAD /A/b/", True),
        ("/a/*", "POST /a", True),
        ("*", "GET /", True),
        ("/a/b*", "/a/{id}/c", True),
        ("/a/%62", "/a/b", True),
        ("TOOL x", "POST /mcp", True),
        ("TOOL x", "TOOL y", False),
        ("GET /a", "POST /a", False),
        ("/a/{id}", "/a/b/c", False),
        ("/a/b*", "/a/c", False),
    ],
)
def test_patterns_that_share_a_request_are_known_to(one, other, overlap):
    assert may_overlap(one, other) == may_overlap(other, one) == overlap


def test_like_changes_and_cautions_are_told_once_and_lose_no_name():
    fleet = "".join(f'[agents.a{number}]\npayees = "*"\nmax_payment = 6\n' for number in range(25))
    old, new = policy(more=fleet), policy(more=fleet + NEWS)
    payee, agents = changes(old, new)
    assert payee.names == ("news",) and len(agents.names) == 25
    assert agents.text.endswith("and 15 more: may now pay https://news.example.")
    assert len(cautions(new)) == 1 and len(changes(None, new)) == 4
