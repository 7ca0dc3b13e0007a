import json
import re
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from policy.load import PolicyError, load_policy
from policy.schema import json_schema
from tests.support.deciding import PAY_TO, policy_text
from tests.support.policy_spellings import SAME

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "reference/policy.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
SCHEMA = json_schema()


def editor_errors(text):
    as_json = json.loads(json.dumps(tomllib.loads(text), default=str))
    return [error.message for error in Draft202012Validator(SCHEMA).iter_errors(as_json)]


def test_the_published_schema_is_not_stale():
    Draft202012Validator.check_schema(SCHEMA)
    published = json.loads((DOCS / "policy.schema.json").read_text(encoding="utf-8"))
    assert published == SCHEMA, "Run: python -m policy.schema > docs/policy.schema.json"


@pytest.mark.parametrize("text", [policy_text(**parts) for pair in SAME for parts in pair[1:]])
def test_an_editor_does_not_complain_of_what_the_loader_accepts(text):
    assert editor_errors(text) == []


@pytest.mark.parametrize(
    "parts",
    [
        {"agent": "max_paymnet = 1"},
        {"agent": "max_payment = -1"},
        {"agent": 'duplicates = "allow"'},
        {"agent": 'risk.probing = "off"'},
        {"agent": "risk.probing = { count = 1 }"},
        {"agent": "max_validity = 300"},
        {"pay_to": f'"{PAY_TO[:-1]}"'},
        {"more": "[payees.bare]"},
    ],
)
def test_an_editor_does_not_miss_a_wrong_key_or_shape(parts):
    assert editor_errors(policy_text(**parts))
    with pytest.raises(PolicyError):
        load_policy(policy_text(**parts))


def test_no_example_in_the_manual_is_broken():
    """Each example after the first is an addition to the first."""
    assert load_policy(EXAMPLES[0]).agents
    for addition in EXAMPLES[1:]:
        load_policy(EXAMPLES[0] + addition)
        assert editor_errors(EXAMPLES[0] + addition) == []


def test_no_key_is_missing_from_the_manual():
    tables = [table.get("anyOf", [table])[-1] for table in (SCHEMA, *SCHEMA["$defs"].values())]
    keys = {key for table in tables for key in table["properties"]}
    assert [key for key in keys if not re.search(rf"`\[?(\w+\.)*{key}\b", PAGE)] == []
