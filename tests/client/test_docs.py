"""Runs the examples of the client's pages and the wheel's README, with the official seller as their shop."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from signerd_client.options import OPTIONS
from signerd_client.proxy import headers
from tests.support.tools import ROOT

GUIDE = (ROOT / "docs/reference/python.md").read_text()
PROXY = (ROOT / "docs/reference/proxy.md").read_text()
MCP = (ROOT / "docs/reference/mcp.md").read_text()
README = (ROOT / "clients/python/README.md").read_text()


def examples(language, text):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


@pytest.fixture
def localise(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIGNERD_CREDENTIAL", str(world.credential("researcher")))
    (tmp_path / "gateway.credential").symlink_to(world.credential("gateway"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return lambda example: example.replace("https://api.shop.example", world.official.url).replace(
        "https://tools.shop.example", world.tools.origin
    )


@pytest.mark.parametrize("example", examples("python", GUIDE + README), ids=lambda text: f"{len(text)}-characters")
def test_no_python_example_fails_to_buy(world, localise, capsys, example):
    before = world.chain.balance(world.official.pay_to)
    exec(localise(example), {})
    assert re.search("sunny|Oslo", capsys.readouterr().out)
    assert world.chain.balance(world.official.pay_to) > before


def test_the_shell_example_does_not_fail_to_buy(world, localise, tmp_path):
    [example] = examples("sh", GUIDE)
    with world.expecting(30_000):
        subprocess.run(["sh", "-ec", localise(example)], check=True)
    assert (tmp_path / "answer.json").read_text() == '{"city": "Oslo"}'


def test_the_examples_of_run_and_of_a_paid_tool_do_not_fail_to_buy(world, localise, capsys):
    [shell], [python] = examples("sh", PROXY), examples("python", MCP)
    with world.expecting(10_000):
        subprocess.run(["sh", "-ec", shell], check=True)
    exec(localise(python), {})
    assert '"Oslo"}} 0.01' in capsys.readouterr().out


def test_no_option_is_undocumented():
    assert [option for option in OPTIONS if f"| `{option}` |" not in GUIDE] == []
    assert [option for option in headers.OPTIONS if f"| `signerd-{option}` |" not in PROXY] == []
