import re
from pathlib import Path

import pytest

from signerd.errors import SignerdError
from signerd.settings.main import parse_settings
from signerd.settings.review import IntentSettings, ReviewSettings

INTENT = '[review.intent]\nmodel = "m"\n'
LOCAL = f'{INTENT}url = "http://localhost:11434"\n'


def review(text):
    return parse_settings(text, "signerd.toml").review


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/ ", "/v1/chat/completions"])
def test_the_way_a_url_is_pasted_makes_no_difference(path):
    settings = review(f'{INTENT}url = "http://localhost:11434{path}"')
    assert settings.intent.url == "http://localhost:11434/v1/chat/completions"


@pytest.mark.parametrize(("typed", "means"), [("true", "ask"), ("false", "off"), ('"Deny"', "deny")])
def test_a_switch_is_not_misread(typed, means):
    assert review(f"[review]\ninjection = {typed}").injection == means


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('[review]\ninjection = "allow"', "'ask' or 'deny'"),
        ("[review]\nremember = 60", "with its unit"),
        (f'{LOCAL}timeout = "1h"', "5m"),
        (f'{LOCAL}api_key = "sk-secret"', "api_key_file"),
        (f'{INTENT}url = "localhost:11434"', "https:// or http://"),
        (f'{INTENT}url = "https://llm.example/v1?key=sk-secret"', "api_key_file"),
        (f'{INTENT}url = "http://llm.example/v1"\napi_key_file = "key"', "plain http"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_repeated(text, says):
    with pytest.raises(SignerdError, match=says) as refused:
        review(text)
    assert "sk-secret" not in str(refused.value)


def test_the_manual_has_no_broken_example_and_leaves_out_no_key():
    manual = (Path(__file__).parents[2] / "docs/reference/reviewers.md").read_text()
    [example] = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert review(example).intent
    keys = [*(ReviewSettings.model_fields.keys() - {"intent"}), *(f"intent.{k}" for k in IntentSettings.model_fields)]
    assert [key for key in keys if f"`{key}`" not in manual] == []
