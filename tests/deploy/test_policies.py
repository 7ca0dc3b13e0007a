"""Every policy that the project ships starts as safe as the one that `init` writes."""

import json
import re
import tomllib

import pytest
import tomlkit
import yaml

from policy.changes import changes
from policy.load import load_policy
from signerd.admin.first_run import STARTER_POLICY
from signerd.demo import story
from tests.support.signer import PAYEE, SHOP
from tests.support.tools import ROOT


def shipped():
    """By where it is, the text of each."""
    yield "demo", story._POLICY.format(origin=SHOP, payee=PAYEE) + story._ANALYST
    for file in (ROOT / "deploy").rglob("*policy*.toml"):
        yield str(file.relative_to(ROOT)), file.read_text()
    for file in (ROOT / "deploy").rglob("*.yaml"):
        if text := mounted(file).get("policy.toml"):
            yield file.name, text
    for file in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        text = file.read_text()
        for how, block in re.findall(r"(?s)cat (>>?) \S*policy\.toml <<'?END'?\n(.*?)\nEND", text):
            # A page may add to the policy of the tutorial, which has pinned this payee.
            pin = (
                f'\n[payees.shop]\norigin = "{SHOP}"\npay_to = "{PAYEE}"'
                if re.search(r'"shop"|\[payees\.shop\.', block) and "[payees.shop]" not in block
                else ""
            )
            yield file.name, STARTER_POLICY + block + pin if how == ">>" else block
        for block in re.findall(r"(?s)```toml\n(.*?)```", text):
            if block.startswith("currency") and "[agents." in block:  # a whole policy, and not an addition to one
                yield file.name, block


def mounted(manifest):
    maps = [each["data"] for each in yaml.safe_load_all(manifest.read_text()) if each["kind"] == "ConfigMap"]
    return {name: text for each in maps for name, text in each.items()}


def test_the_search_finds_the_policies_that_are_known():
    assert {"demo", "deploy/compose/policy.toml", "kubernetes.yaml", "production.md"} <= dict(shipped()).keys()


@pytest.mark.parametrize("text", [pytest.param(text, id=place) for place, text in shipped()])
def test_none_is_looser_than_it_would_be_with_the_starters_defaults(text):
    """An agent is added that says nothing of them, since the next one that a user adds will not either."""

    def with_starter(table, starter):
        for key, value in starter.items():
            table[key] = with_starter(table.get(key, {}), value) if isinstance(value, dict) else value
        return table

    document = tomllib.loads(text)
    agents = document.setdefault("agents", {})
    agents["next"] = {"networks": ["base-sepolia"], "max_payment": "0.01", "budgets": {"24h": "1.00"}}
    as_shipped = load_policy(tomlkit.dumps(document))
    for agent in agents.values():
        with_starter(agent, tomllib.loads(STARTER_POLICY)["defaults"])
    assert [
        each for each in changes(load_policy(tomlkit.dumps(document)), as_shipped) if each.direction == "looser"
    ] == []


def test_the_manifest_has_the_documented_key_policy():
    documented = re.search(r"(?s)```json\n(.*?)```", next((ROOT / "docs").rglob("kms.md")).read_text())[1]
    assert json.loads(mounted(ROOT / "deploy/kubernetes.yaml")["key-policy.json"]) == json.loads(documented)
