"""The README works as written, and the docs keep up with the code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from policy.verdict import Code
from signerd.cli.main import build

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


@pytest.mark.parametrize("code", Code)
def test_no_code_lacks_a_line_in_the_docs_and_the_proto_or_a_test(code):
    assert f"| `{code}` |" in text_of("docs/api.md")
    assert code in text_of("proto/**/*.proto")
    assert re.search(rf"{code}|Code\.{code.name}", text_of("tests/**/*.py"))


def test_no_tag_is_missing_from_the_docs():
    source = text_of("policy/[brd]*.py", "signerd/x402/*.py", "signerd/gate/ruling.py", "signerd/server/[ar]*.py")
    tags = set(re.findall(r'"([a-z]+\.[a-z_0-9]+)"', source))
    assert len(tags) > 50 and {tag for tag in tags if f"`{tag}`" not in text_of("docs/api.md")} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_or_command_in_the_docs_leads_nowhere(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    commands = typer.main.get_command(build()).commands
    for first, second in re.findall(
        r"(?:^|`|\$ )signerd ([a-z]+)(?: ([a-z][a-z-]*))?(?=[^`\n]*`| |$)", text, re.MULTILINE
    ):
        if f"\nsignerd {first}" not in re.sub(r"```.*?```", "", text, flags=re.DOTALL):
            assert first in commands
            assert not second or second in getattr(commands[first], "commands", [second])


def test_readmes_commands_make_a_signer_whose_agent_is_active(tmp_path):
    block = re.search(r"```sh\n(signerd init.*?)```", text_of("README.md"), re.DOTALL)[1]
    environment = {**os.environ, "HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment.pop("SIGNERD_HOME", None)
    # The daemon would take the default port, which may be a real signer's.
    script = block.replace("signerd serve", "signerd status")
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"researcher +active", done.stdout)
