"""`statement --by`, with no node."""

import csv
import io

import pytest

from policy.model import TaskTerms
from policy.window import HOUR
from signerd.core.actors import Caller
from signerd.core.gate.own_tasks import Opening, open_task
from tests.support.treasury import policy

pytestmark = pytest.mark.slow

TEAMS = '[teams.research]\nlabels = { cost_center = "r-and-d" }\n[teams.press]\n'


def with_teams(**teams):
    text = policy() + TEAMS
    for agent, team in teams.items():
        text = text.replace(f"[agents.{agent}]\n", f'[agents.{agent}]\nteam = "{team}"\n')
    return text


def spent(signer, keys):
    report = signer.json("statement", "--by", keys)
    return {tuple(line[key] for key in report["by"]): line["spent"] for line in report["lines"]}


@pytest.fixture
def fleet(on_each_store):
    on_each_store.node()
    on_each_store.apply(with_teams(researcher="research", writer="press"))
    return on_each_store


def test_no_label_or_later_edit_books_spending_to_another_team(fleet):
    fleet.pay(amount=100_000, labels={"cost_center": "press", "team": "press"})
    fleet.pay(amount=20_000, agent="writer", labels={"cost_center": "r-and-d", "team": "research"})
    fleet.pay(amount=3000, agent="editor")
    fleet.cli("payments", "record", "researcher", "2", "--id", "card", "--payee", "shop", "--label", "cost_center=x")
    fleet.apply(
        with_teams(researcher="press", writer="research")
        .replace("payees.shop", "payees.store")
        .replace('"shop"', '"store"')
    )

    assert spent(fleet, "Team, payees,") == {
        ("research", "shop"): "2.10",
        ("press", "shop"): "0.02",
        ("(none)", "shop"): "0.003",
    }
    lines = fleet.json("statement", "--by", "cost_center")["lines"]
    assert {(line["label:cost_center"], line["source:label:cost_center"]): line["spent"] for line in lines} == {
        ("r-and-d", "policy"): "2.10",
        ("r-and-d", "caller"): "0.02",
        ("(none)", None): "0.003",
    }
    assert "r-and-d (the caller's words)" in fleet.cli("statement", "--by", "cost_center").out
    whole = fleet.json("statement")
    assert [line["name"] for line in whole["by_team"]] == ["(none)", "press", "research"]
    same_name = [line for line in whole["by_label"] if line["name"] == "cost_center=r-and-d"]
    assert [(line.get("source"), line["unsettled"]) for line in same_name] == [(None, "0.02"), ("policy", "0.10")]
    assert fleet.json("statement", "--by", "label")["total"]["spent"] == "2.123"
    assert "2.123" in fleet.cli("statement", "--by", "agent").out.splitlines()[-1]
    assert 'Did you mean "team"' in fleet.cli("statement", "--by", "taem", check=False).err


def test_lines_that_do_not_fit_in_memory_come_out_the_same(fleet, monkeypatch):
    for job in "3121323":
        fleet.pay(amount=1000 * int(job), labels={"job": job, "note": "é"})
    commands = [("statement", *by, *form) for by in ([], ["--by", "label"]) for form in ([], ["--csv"], ["--json"])]
    whole = [fleet.cli(*command).out for command in commands]
    monkeypatch.setattr("signerd.queries.statement.HELD", 2)
    assert [fleet.cli(*command).out for command in commands] == whole
    assert list(spent(fleet, "label:job").values()) == ["0.002", "0.004", "0.009"]


def test_tasks_labels_and_purpose_are_its_openers_words(signer):
    def opened(tx):
        terms = TaskTerms(1_000_000, purpose="=cmd()\nfind prices", labels={"job": "42"})
        caller = Caller(signer.fingerprint(tx, "researcher"))
        return open_task(tx, caller, "researcher", Opening(terms=terms, life=HOUR, name="")).id

    signer.pay(task=(task := signer.step(opened)), labels={"job": "7"})

    (row,) = csv.DictReader(io.StringIO(signer.cli("statement", "--by", "task,label:job", "--csv").out))

    assert (row["task"], row["label:job"], row["source:label:job"], row["spent"]) == (task, "42", "task", "0.25")
    assert (row["purpose"], row["source:purpose"]) == ("'=cmd()<U+000A>find prices", "task")
    assert "the task's opener's words" in signer.cli("statement").out


def test_theft_is_a_teams_only_if_the_whole_wallet_is(signer):
    signer.apply(with_teams(researcher="research", writer="research", editor="press"))
    signer.transfer(1_000_000)
    signer.transfer(2_000_000, agent="writer")
    signer.reconcile()

    assert spent(signer, "team,cost_center") == {("research", "r-and-d"): "1.00", ("(none)", "(none)"): "2.00"}
