"""`signerd policy check`, `apply`, `show` and `schema`."""

import json
from pathlib import Path

import pytest

from signerd.cli.commands import policy as command
from tests.support.signer import RunningSigner, policy_text


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    made = RunningSigner(tmp_path_factory.mktemp("policy"))
    made.add_agent()
    return made


@pytest.fixture
def signer(shared):
    shared.apply(policy_text())
    return shared


@pytest.fixture
def looser(tmp_path):
    (tmp_path / "looser.toml").write_text(policy_text(max_payment='"2.00"'))
    return tmp_path / "looser.toml"


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_nothing_is_applied_without_a_yes(signer, looser, answer):
    ran = signer.cli("policy", "apply", looser, input=answer, check=False)
    assert ran.code == 1 and "Looser:" in ran.out and "Not applied" in ran.err
    assert signer.cli("policy", "show").out == policy_text()


def test_a_policy_applied_during_the_question_is_not_overwritten(signer, looser, monkeypatch):
    tighter = policy_text(max_payment='"0.10"')
    monkeypatch.setattr(command, "require_yes", lambda *_: signer.apply(tighter))
    assert "Someone else" in signer.cli("policy", "apply", looser, check=False).err
    assert signer.cli("policy", "show").out == tighter


def test_edits_to_policy_toml_that_were_never_applied_are_not_lost(signer, looser):
    file = signer.home / "policy.toml"
    signer.cli("policy", "apply", looser, "--yes")
    assert file.read_text() == looser.read_text()
    file.write_text("# half done")
    looser.write_text(policy_text())
    signer.cli("policy", "apply", looser, "--yes")
    assert file.read_text() == "# half done" and "differs" in signer.cli("policy", "show").err


@pytest.mark.parametrize("verb", ["check", "apply", "replay"])
def test_a_misspelled_agent_or_a_missing_file_does_not_pass(signer, looser, verb):
    looser.write_text(policy_text(["reseacher"]))
    assert "Did you mean researcher?" in signer.cli("policy", verb, looser, check=False).err
    assert "cannot be read" in signer.cli("policy", verb, looser.parent / "absent", check=False).err


def test_check_and_schema_need_no_signer(signer, looser):
    nowhere = "--home", looser.parent / "nowhere"
    assert signer.json("policy", "check", looser, *nowhere)["agents"] == ["researcher"]
    published = json.loads((Path(__file__).parents[2] / "docs/policy.schema.json").read_text())
    assert json.loads(signer.cli(*nowhere, "policy", "schema").out) == published
