"""The README works as written, and the docs keep up with the code."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from policy.verdict import Code
from tests.release.surface import codes_and_tags, walk
from tests.support.signer import unused_port

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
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
    elsewhere = set(re.findall(r"`([a-z_.]+)`", text_of("docs/reference/reviewers.md", "docs/reference/audit.md")))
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
def test_the_readmes_commands_and_program_each_make_a_payment(tmp_path):
    # The default ports may be a real signer's.
    seller = f"127.0.0.1:{unused_port()}"
    page = (
        text_of("README.md").replace("127.0.0.1:4021", seller).replace("demo seller", f"demo seller --listen {seller}")
    )
    page = page.replace("signerd init", f"signerd init --listen 127.0.0.1:{unused_port()}")
    (tmp_path / "agent.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    script = re.search(r"```sh\n(signerd init.*?)```", page, re.DOTALL)[1] + "python agent.py"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SIGNERD_")}
    environment |= {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (
        (tmp_path / "shell.log").open("w") as log,
        subprocess.Popen(
            ["bash", "-ec", script], cwd=tmp_path, env=environment, process_group=0, stdout=log, stderr=log
        ) as shell,
    ):
        try:
            code = shell.wait(400)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert code == 0, (tmp_path / "shell.log").read_text()
    assert (tmp_path / "seller.log").read_text().count("Took a valid signature") == 2
