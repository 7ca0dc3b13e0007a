"""`signerd audit`, and the verifier that the docs print."""

import json
import os
import pty
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support.signer import RunningSigner

ROOT = Path(__file__).parents[2]
DOCS = (ROOT / "docs/reference/audit.md").read_text()


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    made = RunningSigner(tmp_path_factory.mktemp("audit"))
    for reason in ('"quoted" \\ café \U0001f600', "two"):
        made.cli("freeze", "--reason", reason)
        made.cli("unfreeze")
    return made


@pytest.fixture(scope="module")
def lines(signer):
    return signer.cli("audit", "export").out.splitlines(keepends=True)


def verify(signer, tmp_path, text, *options):
    (tmp_path / "export").write_bytes(text.encode())
    file = "--file", tmp_path / "export", "--home", tmp_path / "nowhere"
    return signer.cli("audit", "verify", *file, *options, check=False)


def standalone(text):
    script = re.search(r"```python\n(.*?)```", DOCS, re.DOTALL)[1]
    assert len(script.splitlines()) <= 10
    return subprocess.run([sys.executable, "-IS", "-c", script], input=text, capture_output=True, text=True)


def test_an_export_needs_no_store_however_it_was_saved(signer, lines, tmp_path):
    head = signer.cli("audit", "head").out.strip()
    assert [json.loads(line)["entry"] for line in lines] == signer.journal()
    for text in ("".join(lines), "\ufeff" + "".join(lines).replace("\n", "\r\n") + "\r\n"):
        report = json.loads(verify(signer, tmp_path, text, "--head", f" {head.upper()}\n", "--json").out)
        assert (report["ok"], report["head"]) == (True, head)
    assert standalone("".join(lines)).stdout.strip() == head


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda a, b, c, d, e: [a, b, c, d.replace("two", "2"), e], "Entry 4 was edited"),
        (lambda a, b, c, d, e: [a, d, e], "Entries 2 to 3 were removed"),
        (lambda a, b, c, d, e: [a, c, b, d, e], "entry 2 comes after entry 3"),
        (lambda a, b, c, d, e: [a, b, b, c, d, e], "Entry 2 comes again"),
        (lambda a, b, c, d, e: [a, b[:90] + "\n", c, d, e], "Line 2 is not an entry"),
        (lambda a, b, c, d, e: [a, b[:83] + "[" * 10**5 + "}\n", c, d, e], "Entry 2 was edited"),
    ],
)
def test_neither_verifier_passes_a_changed_export(signer, lines, tmp_path, change, said):
    text = "".join(change(*lines))
    ran = verify(signer, tmp_path, text)
    assert ran.code == 1 and said in ran.out and "FAILED: 1 problem." in ran.out
    assert standalone(text).returncode == 1


def test_an_export_cut_short_cannot_match_the_head(signer, lines, tmp_path):
    ran = verify(signer, tmp_path, "".join(lines[:3]), "--head", signer.cli("audit", "head").out)
    assert ran.code == 1 and "cut short" in ran.out


@pytest.mark.parametrize(("text", "said"), [("", "holds no entries"), ('{\n "hash": 1}', "not reformatted")])
def test_another_file_does_not_pass_for_an_export(signer, tmp_path, text, said):
    ran = verify(signer, tmp_path, text)
    assert ran.code == 1 and said in ran.err


def test_an_empty_head_is_not_taken_for_none(signer):
    assert "A head is a number" in signer.cli("audit", "verify", "--head", "", check=False).err


def test_an_export_overwrites_nothing_and_is_private(signer, lines, tmp_path):
    assert "not overwritten" in signer.cli("audit", "export", "--out", signer.home / "signerd.db", check=False).err
    signer.cli("audit", "export", "--out", tmp_path / "out")
    assert (tmp_path / "out").read_text() == "".join(lines)
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0


def test_a_failed_audit_does_not_exit_with_zero_under_json(signer, tmp_path):
    shutil.copy(signer.home / "signerd.toml", tmp_path)
    with closing(sqlite3.connect(signer.home / "signerd.db")) as real:
        real.execute("VACUUM INTO ?", [str(tmp_path / "signerd.db")])
    with closing(sqlite3.connect(tmp_path / "signerd.db")) as copy, copy:
        copy.execute("DELETE FROM journal WHERE seq = 3")
    ran = signer.cli("audit", "verify", "--json", "--home", tmp_path, check=False)
    report = json.loads(ran.out)
    assert (ran.code, report["ok"], report["problems"][0]["subject"]) == (1, False, 3)


def test_progress_goes_to_a_terminal_and_never_into_the_json(signer):
    screen, terminal = pty.openpty()
    command = signer.command("audit", "verify", "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as run:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
        assert json.load(run.stdout)["ok"]
    os.close(screen)
    assert b"Journal" in shown
    assert signer.cli("audit", "verify").err == ""


def test_no_kind_of_entry_is_missing_from_the_docs():
    source = "".join(path.read_text() for path in (ROOT / "signerd").rglob("*.py"))
    kinds = set(re.findall(r'Entry, kind="([a-z_.]+)"', source))
    assert len(kinds) > 50
    assert {kind for kind in kinds if f"`{kind}`" not in DOCS} == set()
