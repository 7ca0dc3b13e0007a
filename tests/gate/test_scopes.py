"""No edit of what a scope covers gives budget back."""

import pytest

from policy import scopes
from policy.budgets import ScopeKey, for_each_window
from policy.scope import Scope
from policy.window import DAY, Window
from signerd.audit.verify import verify_store
from signerd.core.gate.steps import Again
from tests.support.desk import HOUR
from tests.support.signer import PAYEE, SHOP

NEWS = "https://news.example"


@pytest.fixture(autouse=True)
def audited_afterwards(desk):
    yield
    assert desk.do(verify_store).problems == []


DEFAULTS = '[defaults]\nnetworks = "base-sepolia"\nmax_payment = 1\nbudgets.24h = 9\npayees = "*"\n'


def categories(shop="data", news="data", budget="data"):
    text = f"{DEFAULTS}[agents.researcher]\ncategory_budgets.{budget}.24h = 0.01\n"
    for name, origin, category in (("shop", SHOP, shop), ("news", NEWS, news)):
        if category is not None:
            text += f'[payees.{name}]\norigin = "{origin}"\npay_to = "{PAYEE}"\n'
            text += f'category = "{category}"\n' if category else ""
    return text


def teams(researcher="lab", writer="lab"):
    text = f'{DEFAULTS}[payees.shop]\norigin = "{SHOP}"\npay_to = "{PAYEE}"\n'
    text += "".join(f"[teams.{name}]\nbudgets.24h = 0.01\n" for name in {researcher, writer} - {None, ""})
    for name, team in (("researcher", researcher), ("writer", writer)):
        text += "" if team is None else f"[agents.{name}]\n" + (f'team = "{team}"\n' if team else "")
    return text


@pytest.mark.parametrize(
    "edit", [{"shop": None}, {"shop": ""}, {"shop": "other"}, {"shop": "x", "news": "x", "budget": "x"}]
)
def test_unpinning_moving_or_renaming_refills_no_category(desk, edit):
    desk.apply(categories())
    signed = desk.paid()
    desk.apply(categories(**edit))
    denial = desk.pay(url=NEWS)
    assert (denial.tag, denial.retry_at) == ("budget.category", signed.payment.at + DAY)
    desk.resolve(signed.payment, "expired")
    desk.paid(url=NEWS)


def test_a_payee_brings_its_past_into_a_category(desk):
    desk.apply(categories(shop=""))
    desk.paid()
    desk.apply(categories())
    assert desk.pay(url=NEWS).tag == "budget.category"


@pytest.mark.parametrize(
    "edit", [{}, {"researcher": None}, {"researcher": ""}, {"researcher": "Lab"}, {"researcher": "x", "writer": "x"}]
)
def test_removing_moving_or_renaming_refills_no_team(desk, edit):
    desk.apply(teams())
    desk.paid()
    desk.apply(teams(**edit))
    assert desk.pay(agent="writer").tag == "budget.team"
    desk.wait(24 * HOUR)
    desk.paid(agent="writer")


def test_an_agent_brings_its_past_into_a_team_and_a_release_leaves_both(desk):
    desk.apply(teams(researcher="old"))
    signed = desk.paid()
    assert desk.reserve(agent="writer", amount=0).payment.team == "lab"
    desk.apply(teams())
    assert desk.pay(agent="writer").tag == "budget.team"
    desk.resolve(signed.payment, "expired")
    desk.paid(agent="writer")


def test_a_payment_in_the_device_is_not_signed_under_the_scopes_that_it_has_left(desk):
    desk.apply(teams(researcher=""))
    reserved = desk.reserve()
    desk.apply(teams())
    assert desk.commit(reserved) == Again()
    assert desk.paid().payment.team == "lab"


def test_a_policy_that_came_back_is_still_a_new_one(desk):
    desk.apply(teams())
    reserved = desk.reserve()
    desk.apply(teams().replace("0.01", "5"))
    desk.paid(agent="writer")
    desk.apply(teams())
    assert desk.commit(reserved) == Again()


def test_a_new_kind_of_scope_takes_one_line(desk, monkeypatch):
    def host_ending(spending):
        names = {key.name for key in spending.recorded if key.kind == "ending"}
        names |= {spending.origin.rpartition(".")[2]} if spending.origin else set()
        for name in names:
            budgets = for_each_window("budget.ending", name, {Window(DAY): 20_000}, scope=ScopeKey("ending", name))
            yield Scope("ending", f".{name}", ScopeKey("ending", name), cap=15_000, budgets=budgets)

    monkeypatch.setattr(scopes, "KINDS", [*scopes.KINDS, host_ending])
    desk.apply()
    assert desk.pay(amount=15_001).tag == "cap.ending"
    assert desk.paid().payment.scope_keys == {("ending", "example")}
    desk.paid(agent="writer")
    assert desk.pay().tag == "budget.ending"
