"""`signerd policy diff`, and the room that only the store can show."""

import json

import pytest

from signerd.admin import freed_budgets
from signerd.core.mandates import in_force
from tests.support.desk import AGENTS, HOUR
from tests.support.signer import policy_text


@pytest.fixture
def diff(cli, tmp_path):
    def run(old, new, *options):
        (tmp_path / "old").write_text(old)
        (tmp_path / "new").write_text(new)
        return cli("policy", "diff", tmp_path / "old", tmp_path / "new", *options)

    return run


def test_a_diff_needs_no_signer_and_a_looser_policy_is_no_failure(diff):
    old, new = policy_text(AGENTS), policy_text(AGENTS, max_payment='"2"')
    ran = diff(old, new)
    assert (ran.code, ran.out) == (
        0,
        "Looser:\n  Agents researcher, writer: max_payment goes from 1.00 to 2.00.\n",
    )
    found = json.loads(diff(old, new, "--json").out)
    assert found["looser"] and found["changes"][0]["names"] == list(AGENTS)
    assert diff(old, old, "--markdown").out == "No rule changes.\n"
    assert diff(old, new, "--json", "--markdown").code == 2
    assert "new, line 1" in diff(old, "nonsense").err


def test_a_policys_text_is_no_markup(diff):
    new = policy_text(purpose='"`` @all <img src=x> [a](b)"')
    line = diff(policy_text(), new, "--markdown").out.splitlines()[-1]
    assert line.startswith("- ``` Agent") and line.endswith(" ```") and line.count("```") == 2


def team(name, members):
    text = policy_text(AGENTS) + f'[teams.{name}]\nbudgets = {{ "24h" = "1.00" }}\n'
    for agent in members:
        text = text.replace(f"[agents.{agent}]", f'[agents.{agent}]\nteam = "{name}"')
    return text


def category(name, holder):
    news = f'[payees.news]\norigin = "https://news.example"\npay_to = "0x{"1" * 40}"\ncategory = "{name}"\n'
    budgets = f'{{ {name} = {{ "24h" = "1.00" }} }}'
    return policy_text(AGENTS, payee=f'category = "{name}"' * holder, category_budgets=budgets) + news


def gained(desk, text):
    with desk.store.read() as tx:
        return [
            change.text.partition(":")[0] for change in freed_budgets.gained(tx, tx.policy, in_force.parse(text, "new"))
        ]


def test_room_that_takes_two_edits_to_gain_is_found(desk):
    desk.apply(team("old", AGENTS))
    desk.paid(amount=600_000)
    assert gained(desk, team("old", ["writer"])) == []
    desk.apply(team("new", AGENTS))
    assert gained(desk, team("new", ["writer"])) == ["The 24h budget for team new gains 0.60 USD of room"]
    assert gained(desk, team("new", ["researcher"])) == []

    desk.wait(25 * HOUR)
    assert gained(desk, team("new", ["writer"])) == []
    desk.apply(category("old", True))
    desk.paid(amount=300_000)
    assert gained(desk, category("old", False)) == []
    desk.apply(category("new", True))
    assert gained(desk, category("new", False)) == ["The 24h budget for agent researcher on new gains 0.30 USD of room"]
