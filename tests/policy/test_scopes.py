"""Promise 11, and what it takes to add a scope or a rule."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy import rules, scopes
from policy.budgets import ScopeKey, for_each_window
from policy.decide import Denied, may_sign_in, recheck
from policy.freezes import Freeze
from policy.load import PolicyError
from policy.model import Task
from policy.prices import Price
from policy.rules import Rule
from policy.scope import Scope
from policy.task_terms import parse_terms
from policy.verdict import Code, Denial
from policy.window import HOUR, Window
from tests.support.deciding import (
    NEWS,
    NOW,
    PAY_TO,
    SHOP,
    STRANGER,
    URL,
    Paid,
    Past,
    moment,
    offer,
    outcome,
    policy,
    purchase,
    verdict,
)

AT_NEWS = {"url": "https://news.example/today", "payee": STRANGER}
ELSEWHERE = "https://weather.example/today"
ALLOWANCE = 'approval = { at = 2, max_payment = 50, budgets = { "30d" = 60 } }'


def task(budget="1.00", id="t1", ended_at=None, **terms):
    return Task(id, "bot", parse_terms(budget, **terms), NOW - HOUR, NOW + HOUR, ended_at=ended_at)


def in_team(team="", agent=""):
    return policy(f'team = "lab"\npayees = "*"\n{agent}', more=f"{NEWS}[teams.lab]\n{team}")


def both(agent=""):
    return policy(f'payees = "*"\n{agent}', more=NEWS)


@pytest.mark.parametrize(
    ("terms", "changed", "expected"),
    [
        ({}, {}, "allow"),
        ({"budget": "0.009999"}, {}, "deny budget.task"),
        ({"budget": "900"}, {"past": Past([Paid("5", url=ELSEWHERE)])}, "deny budget.agent"),
        ({"max_payment": "0.01"}, {}, "allow"),
        ({"max_payment": "0.009999"}, {}, "deny cap.task"),
        ({"max_payment": "900"}, {"cost": "1.01", "tasks": [task("900", max_payment="900")]}, "deny cap.agent"),
        ({"max_payments": 0}, {"cost": 0}, "deny budget.task"),
        ({"max_payments": 2}, {"past": Past([Paid("0", url=ELSEWHERE, scopes=["task:t1"])])}, "allow"),
        ({"max_payments": 1}, {"past": Past([Paid("0", url=ELSEWHERE, scopes=["task:t1"])])}, "deny budget.task"),
        ({"payees": ["news"]}, {}, "deny payee.not_for_task"),
        ({"payees": ["news"], "unlisted": "ask"}, {}, "ask payee.not_for_task"),
        ({"prices": {"shop": {"GET /v1/*": "0.01"}}}, {}, "allow"),
        ({"prices": {"shop": {"GET /v1/*": "0.01"}}}, AT_NEWS, "deny payee.not_for_task"),
        ({"prices": {"shop": {"GET /v1/*": "0.01"}}, "payees": ["shop", "news"]}, AT_NEWS, "allow"),
        ({"prices": {"shop": {"GET /v1/*": "0.009"}}}, {}, "deny cap.task"),
        ({"prices": {"shop": {"GET /v2/*": "0.01"}}}, {}, "deny route.unlisted"),
        ({"prices": {"shop": {"GET /v2/*": "0.01"}}, "unlisted": "ask"}, {}, "ask route.unlisted"),
        ({"ended_at": NOW}, {}, "deny task.ended"),
        ({}, {"now": NOW + HOUR - 1}, "allow"),
        ({}, {"now": NOW + HOUR}, "deny task.ended"),
    ],
)
def test_a_task_holds_its_terms(terms, changed, expected):
    assert outcome(both(), **{"tasks": [task(**terms)]} | changed) == expected


def test_a_task_cannot_outdo_the_one_above_it():
    outer, inner = task(payees=["news"]), task(id="t2", payees=["shop"], unlisted="ask")
    assert outcome(both(), tasks=[outer, inner]) == "deny payee.not_for_task"
    assert outcome(both(), tasks=[task("0.001"), task(id="t2")]) == "deny budget.task"


def test_a_task_that_lists_its_payees_puts_no_stranger_before_a_person():
    rules = both('unknown_payee = "ask"')
    assert outcome(rules, url=ELSEWHERE, tasks=[task(payees=["shop"], unlisted="ask")]) == "deny payee.not_for_task"
    assert outcome(rules, url=ELSEWHERE, tasks=[task()]) == "ask payee.unknown"


def test_a_scopes_hold_does_not_open_the_allowance():
    asking = [task("90", payees=["news"], unlisted="ask")]
    assert outcome(both(ALLOWANCE), cost="1.5", tasks=asking) == "deny cap.agent"
    assert outcome(both(ALLOWANCE), past=Past([Paid("5", url=ELSEWHERE)]), tasks=asking) == "deny budget.agent"
    assert not verdict(both(ALLOWANCE), tasks=asking).allowance
    assert verdict(both(ALLOWANCE), cost=3, tasks=asking).allowance
    assert (
        recheck(moment(both(ALLOWANCE), tasks=asking), purchase(), offer("1.5"), ["payee.not_for_task"]).tag
        == "cap.agent"
    )


def test_an_approval_lifts_nothing_else_of_a_task_or_a_team():
    assert outcome(both(ALLOWANCE), cost=3, tasks=[task("2")]) == "deny budget.task"
    assert outcome(in_team("max_payment = 2", ALLOWANCE), cost=3) == "deny cap.team"
    assert outcome(in_team("budgets.1h = 2", ALLOWANCE), cost=3) == "deny budget.team"


def test_a_signature_is_not_served_again_into_a_task_that_would_ask():
    asking = moment(both(), tasks=[task(payees=["news"], unlisted="ask")])
    assert recheck(asking, purchase(), offer()).tag == "payee.not_for_task"
    assert not isinstance(recheck(asking, purchase(), offer(), ["payee.not_for_task"]), Denial)


def test_a_team_holds_its_terms():
    mate = Past([Paid("0.995", agent="mate", scopes=["team:lab"])])
    denial = verdict(in_team("budgets.1h = 1"), past=mate).denial
    assert denial.tag == "budget.team" and "0.995" not in denial.message and "0.005" not in denial.message
    assert outcome(in_team('payees = "category:data"')) == "deny payee.not_for_agent"
    assert outcome(in_team('payees = "category:data"'), **AT_NEWS) == "allow"
    assert outcome(in_team('payees = "*"', 'unknown_payee = "ask"'), url=ELSEWHERE) == "deny payee.not_for_team"
    assert outcome(in_team(), freezes=[Freeze("team", "lab", agents=frozenset({"bot"}))]) == "deny frozen.team"
    assert verdict(in_team(), **AT_NEWS).scopes == {("team", "lab"), ("category", "data")}


def test_a_teams_defaults_stand_between_the_files_and_the_agents_own():
    team = 'labels = { cost_center = "r-and-d" }\ndefaults = { max_payment = 2, rate = "5/1m" }'
    agent = in_team(team, 'rate = "9/1m"\nlabels = { cost_center = "mine", job = 7 }').agents["bot"]
    assert (agent.max_payment, agent.rate.count, agent.networks) == (2_000_000, 9, (84532,))
    assert agent.labels == {"cost_center": "r-and-d", "job": "7"}


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"agent": 'team = "lba"', "more": "[teams.lab]"}, 'Did you mean "lab"'),
        ({"agent": 'team = ["a", "b"]'}, "agents.bot.team"),
        ({"more": '[teams.lab]\npayees = ["shpo"]'}, "teams.lab.payees"),
        ({"more": "[teams.lab]\nbudget = 1"}, 'Did you mean "budgets"'),
        ({"more": '[teams.lab]\nnetworks = "base"'}, "teams.lab.networks"),
        ({"more": '[teams.lab.defaults]\nteam = "lab"'}, "teams.lab.defaults.team"),
        ({"more": '[teams."a b"]'}, "cannot name a team"),
        ({"agent": 'labels = { a = "x\\ny" }'}, "agents.bot.labels"),
        ({"payee": 'unlisted = "deny"\nprices = { "/a/../b" = 1 }'}, "can never be listed"),
        ({"payee": 'probes = "GET /v1/*"'}, "not one request"),
    ],
)
def test_a_mistake_is_named(parts, named):
    with pytest.raises(PolicyError) as refusal:
        policy(**parts)
    assert named in str(refusal.value)


@pytest.mark.parametrize(
    ("terms", "field"),
    [
        ({"budget": ""}, "budget"),
        ({"budget": "-1"}, "budget"),
        ({"max_payment": "lots"}, "max_payment"),
        ({"unlisted": "allow"}, "unlisted"),
        ({"prices": {"shop": {}}}, "prices"),
        ({"prices": {"shop": {"GET /a?b": "1"}}}, "prices"),
        ({"prices": {"shop": {"GET /a//b": "1"}}}, "prices"),
        ({"prices": {"shop": {"GET /a": "1", "get /a": "2"}}}, "prices"),
        ({"prices": {"shop": {f"/{n}": "1" for n in range(101)}}}, "prices"),
        ({"prices": {"shop": {"/a": "1"}}, "payees": ["news"]}, "prices"),
        ({"payees": [str(n) for n in range(201)]}, "payees"),
        ({"purpose": "x" * 2001}, "purpose"),
        ({"labels": {"a": "x" * 257}}, "labels"),
    ],
)
def test_bad_terms_are_refused_by_name(terms, field):
    with pytest.raises(ValueError, match=f"^{field}: "):
        parse_terms(**{"budget": "1"} | terms)


@pytest.mark.parametrize(
    ("parts", "changed", "tag"),
    [
        ({}, {}, None),
        ({"payee": ""}, {}, "sign_in.not_allowed"),
        ({"agent": "payees = []"}, {}, "sign_in.not_allowed"),
        ({"origin": "https://other.example"}, {}, "sign_in.not_allowed"),
        ({}, {"freezes": [Freeze("payee", PAY_TO)]}, "frozen.payee"),
        ({}, {"freezes": [Freeze("payee", SHOP)]}, "frozen.payee"),
        ({}, {"freezes": [Freeze("all")]}, "frozen.all"),
        ({}, {"tasks": [task(payees=["news"], unlisted="ask")]}, "payee.not_for_task"),
        ({}, {"tasks": [task(ended_at=NOW)]}, "task.ended"),
    ],
)
def test_a_sign_in_needs_a_payee_that_allows_it(parts, changed, tag):
    answer = may_sign_in(moment(policy(**{"payee": "sign_in = true"} | parts), **changed), "bot", SHOP)
    assert getattr(answer, "tag", None) == tag


def test_a_new_rule_takes_one_line(monkeypatch):
    def no_deletes(case):
        return Denial(Code.REVIEW_DENIED, "test.delete", "No.") if case.order.method == "DELETE" else None

    monkeypatch.setattr(rules, "RULES", [*rules.RULES, Rule(no_deletes, always=True)])
    assert [outcome(method=method) for method in ("GET", "DELETE")] == ["allow", "deny test.delete"]
    assert recheck(moment(), purchase(method="DELETE"), offer()).tag == "test.delete"


POLICIES = [
    policy(f'payees = "*"\n{agent}', more=NEWS, payee=payee)
    for agent in ("", "approval.at = 0.5", ALLOWANCE, f'{ALLOWANCE}\nunknown_payee = "ask"\nduplicates = "ask"')
    for payee in ("", 'unlisted = "ask"\nprices = { "/v2/*" = 1 }')
]
money = st.sampled_from([0, 10_000, 600_000, 1_500_000, 3_000_000, 70_000_000])
any_scope = st.builds(
    Scope,
    kind=st.just("test"),
    title=st.just("the test"),
    key=st.just(ScopeKey("test", "one")),
    payees=st.none() | st.frozensets(st.sampled_from(["shop", "news"])),
    prices=st.none()
    | st.lists(st.builds(Price, st.sampled_from(["/v1/*", "/v2/*", "*"]), money), max_size=2).map(tuple),
    unlisted=st.sampled_from(["allow", "ask", "deny"]),
    cap=st.none() | money,
    budgets=st.just(()) | money.map(lambda limit: for_each_window("budget.test", "", {Window(HOUR): limit})),
    ends=st.sampled_from([None, None, None, NOW, NOW + 1]),
)


@settings(derandomize=True, deadline=None, max_examples=600)
@given(
    st.sampled_from(POLICIES),
    st.lists(any_scope, min_size=1, max_size=3),
    st.lists(money, min_size=1, max_size=2),
    st.sampled_from([{"url": URL}, AT_NEWS, {"url": ELSEWHERE}]),
    st.lists(st.sampled_from([Paid("0.01"), Paid("4.9"), Paid("59", allowance=True)]), max_size=2),
)
def test_adding_a_scope_never_makes_a_verdict_milder(rules, added, amounts, where, paid):
    offers = [offer(amount=amount, payee=where.get("payee", PAY_TO)) for amount in amounts]

    def severity(count):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(scopes, "KINDS", [*scopes.KINDS, lambda _: added[:count]])
            scopes.scopes_over.cache_clear()
            found = verdict(rules, past=Past(paid), offers=offers, url=where["url"])
        scopes.scopes_over.cache_clear()
        return 2 if isinstance(found, Denied) else 1 if found.holds else 0

    severities = [severity(count) for count in range(len(added) + 1)]
    assert severities == sorted(severities)
