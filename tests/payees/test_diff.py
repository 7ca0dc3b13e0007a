"""`signerd policy diff`, and the room that only the store can show."""

import json

from typer.testing import CliRunner

from signerd.admin import room
from signerd.cli.main import build
from signerd.mandates import in_force
from tests.support.desk import AGENTS, HOUR
from tests.support.signer import policy_text


def diff(folder, old, new, *options):
    (folder / "old").write_text(old)
    (folder / "new").write_text(new)
    arguments = ["policy", "diff", str(folder / "old"), str(folder / "new"), *options]
    return CliRunner().invoke(build(), arguments, env={"SIGNERD_HOME": str(folder / "none")})


def test_a_diff_needs_no_signer_and_a_looser_policy_is_no_failure(tmp_path):
    old, new = policy_text(AGENTS), policy_text(AGENTS, max_payment='"2"')
    ran = diff(tmp_path, old, new)
    assert (ran.exit_code, ran.stdout) == (
        0,
        "Looser:\n  Agents researcher, writer: max_payment goes from 1.00 to 2.00.\n",
    )
    found = json.loads(diff(tmp_path, old, new, "--json").stdout)
    assert found["looser"] and found["changes"][0]["names"] == list(AGENTS)
    assert diff(tmp_path, old, old, "--markdown").stdout == "No rule changes.\n"
    assert diff(tmp_path, old, new, "--json", "--markdown").exit_code == 2
    assert "new, line 1" in str(diff(tmp_path, old, "nonsense").exception)


def test_a_policys_text_is_no_markup(tmp_path):
    new = policy_text(purpose='"`` @all <img src=x> [a](b)"')
    line = diff(tmp_path, policy_text(), new, "--markdown").stdout.splitlines()[-1]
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
        return [change.text.partition(":")[0] for change in room.gained(tx, tx.policy, in_force.parse(text, "new"))]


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
