"""The daemon and both clients have one version, and it is past the release's, so that an upgrade installs it."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.version import Version

from signerd_client.version import VERSION
from tests.release.released import released_code
from tests.support.tools import ROOT


def package_version(folder):
    """What a build of the Python package in `folder` is called."""
    project = tomllib.loads((folder / "pyproject.toml").read_text())
    if "version" in project["project"]:
        return project["project"]["version"]
    source = (folder / project["tool"]["hatch"]["version"]["path"]).read_text()
    return re.search(r'^VERSION = "(.*)"', source, re.MULTILINE)[1]


def test_the_version_is_past_the_pinned_releases():
    assert Version(VERSION) > Version(package_version(released_code()))


def test_every_package_has_that_version():
    package, lock = (
        json.loads((ROOT / "clients/typescript" / name).read_text()) for name in ("package.json", "package-lock.json")
    )
    versions = {
        "the daemon": package_version(ROOT),
        "the Python client": package_version(ROOT / "clients/python"),
        "package.json": package["version"],
        "package-lock.json": lock["version"],
        "its first entry": lock["packages"][""]["version"],
    }
    assert versions == dict.fromkeys(versions, VERSION)


@pytest.mark.parametrize("program", ["signerd", "signerd-client"])
def test_each_program_prints_it(program):
    command = [sys.executable, "-m", program.replace("-", "_"), "--version"]
    assert subprocess.check_output(command, text=True) == f"{program} {VERSION}\n"


def test_the_changelog_begins_with_it():
    assert re.search(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == VERSION
