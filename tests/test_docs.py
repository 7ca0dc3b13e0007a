"""The docs keep up with the code."""

import re
from pathlib import Path

import pytest

from policy.verdict import Code
from tests.release.surface import codes_and_tags, walk

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
DECIDING = ("x402", "core/gate", "api", "review")


def text_of(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


def test_the_docs_and_the_proto_have_each_code():
    """tests/release/test_codes.py provokes them."""
    assert set(codes_and_tags(ROOT)) - {"warnings"} == set(Code)
    assert [code for code in Code if code not in text_of("proto/**/*.proto")] == []


def test_the_docs_and_the_source_have_the_same_tags():
    source = text_of("policy/**/*.py", *(f"signerd/{room}/**/*.py" for room in DECIDING))
    written = set(re.findall(r'"(?!grpc\.)([a-z_]+\.(?!toml")[a-z_0-9]+)"', source))
    computed = tuple(re.findall(r'f"([a-z_]+\.[a-z_]*){', source))  # as in f"frozen.{kind}"
    listed = {tag for each in codes_and_tags(ROOT).values() for tag in each["has"]}
    # The source also names reviewers' tags and kinds of journal entry, which have pages of their own.
    elsewhere = set(re.findall(r"`([a-z_.]+)`", text_of("docs/reference/reviewers.md", "docs/reference/audit.md")))
    assert written - listed - elsewhere - set(computed) == set()
    assert {tag for tag in listed - written - {"task.ended"} if not tag.startswith(computed)} == set()


def test_troubleshooting_names_only_tags_that_exist():
    rows = re.findall(r"^\| (`[a-z_]+\.[a-z_]+`[^|]*)\|", text_of("docs/guide/troubleshooting.md"), re.MULTILINE)
    named = set(re.findall(r"`(.+?)`", "".join(rows))) - {"signerd.toml"}
    assert named and named <= {tag for each in codes_and_tags(ROOT).values() for tag in each["has"]}


@pytest.fixture(scope="module")
def commands():
    return {words[1:]: command for words, command in walk()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_docs_name_no_command_that_is_missing(page, commands):
    text = page.read_text()
    for first, second in re.findall(
        r"(?:^|`|\$ )signerd ([a-z]+)(?: ([a-z][a-z-]*))?(?=[^`\n]*`| |$)", text, re.MULTILINE
    ):
        if f"\nsignerd {first}" not in re.sub(r"```.*?```", "", text, flags=re.DOTALL):
            assert (first,) in commands
            assert not second or (first, second) in commands or not hasattr(commands[first,], "list_commands")
