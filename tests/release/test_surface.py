"""All that the first release offered is still there: see docs/stability.md."""

import subprocess

import pytest

from tests.release import surface
from tests.release.surface import DATA, breaks, recorded, subject
from tests.support.tools import ROOT

TYPESCRIPT = ROOT / "clients/typescript"


@pytest.mark.parametrize("part", ["commands", "client_commands", "python_client", "policy_keys"])
def test_nothing_is_lost_and_nothing_new_is_required(part):
    assert breaks(recorded(part), getattr(surface, part)()) == []


def test_each_tag_keeps_its_code():
    assert breaks(recorded("codes_and_tags"), surface.codes_and_tags(ROOT)) == []


def test_a_loss_or_a_new_requirement_is_a_break_and_an_addition_is_none():
    released = {"pay": subject(["--json"], ["url"])}
    assert breaks(released, {"pay": subject(["--json", "--csv"]), "run": subject([], ["command"])}) == []
    assert breaks(released, {}) == ["pay is gone"]
    assert breaks(released, {"pay": subject([], ["url", "--id"])}) == ["pay lost --json", "pay now needs --id"]


def test_buf_finds_no_break_in_the_proto():
    buf = [TYPESCRIPT / "node_modules/.bin/buf", "breaking", ROOT / "proto", "--against", DATA / "proto.binpb"]
    rules = '{"version": "v2", "breaking": {"use": ["FILE"]}}'
    done = subprocess.run([*buf, "--config", rules], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
