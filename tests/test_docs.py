"""The README works as written, and the docs keep up with the code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from policy.verdict import Code
from tests.release.surface import codes_and_tags, walk

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/*.md"))]
DECIDING = ("x402", "gate", "agent_calls", "server", "review")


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
    elsewhere = set(re.findall(r"`([a-z_.]+)`", text_of("docs/review.md", "docs/audit.md")))
    assert written - listed - elsewhere - set(computed) == set()
    assert {tag for tag in listed - written - {"task.ended"} if not tag.startswith(computed)} == set()


@pytest.fixture(scope="module")
def commands():
    return {words[1:]: command for words, command in walk()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_or_command_in_the_docs_leads_nowhere(page, commands):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for first, second in re.findall(
        r"(?:^|`|\$ )signerd ([a-z]+)(?: ([a-z][a-z-]*))?(?=[^`\n]*`| |$)", text, re.MULTILINE
    ):
        if f"\nsignerd {first}" not in re.sub(r"```.*?```", "", text, flags=re.DOTALL):
            assert (first,) in commands
            assert not second or (first, second) in commands or not hasattr(commands[first,], "list_commands")


@pytest.mark.slow
def test_readmes_commands_make_a_signer_whose_agent_is_active(tmp_path):
    block = re.search(r"```sh\n(signerd init.*?)```", text_of("README.md"), re.DOTALL)[1]
    environment = {**os.environ, "HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment.pop("SIGNERD_HOME", None)
    # The daemon would take the default port, which may be a real signer's.
    script = block.replace("signerd serve", "signerd status")
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"researcher +active", done.stdout)
