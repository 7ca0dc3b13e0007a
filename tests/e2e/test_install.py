"""Installs the packages as users do, in clean environments outside the checkout, and runs them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.chain import Anvil
from tests.support.official import Official
from tests.support.signer import RunningSigner, policy_text
from tests.support.tools import ROOT, tool

pytestmark = pytest.mark.slow

PINNED = ("--constraints", ROOT / "constraints.txt")


def run(*command, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment = inherited | {"UV_SYSTEM_CERTS": "1"} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that changes are tested before they are committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *step, cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return folder


def build_wheel(source, folder):
    """By way of the source distribution, so that a file missing from either shows."""
    run(tool("uv"), "build", "--python", sys.executable, "--out-dir", folder, source, cwd=folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def install(folder, *arguments):
    """Returns the new environment's folder of programs."""
    run(tool("uv"), "venv", "--python", sys.executable, "environment", cwd=folder)
    run(tool("uv"), "pip", "install", "--python", "environment", *arguments, cwd=folder)
    return folder / "environment/bin"


def assert_demo_runs(programs):
    shown = run(programs / "signerd", "demo", cwd=programs.parent)
    for code in ("PA_PAYEE_NOT_ALLOWED", "PA_OVER_BUDGET", "PA_FROZEN"):
        assert code in shown


def test_the_wheel_lacks_nothing_that_the_demo_needs(repository, tmp_path):
    assert_demo_runs(install(tmp_path, *PINNED, build_wheel(repository, tmp_path)))


def test_a_git_url_with_the_newest_libraries_lacks_nothing_that_the_demo_needs(repository, tmp_path):
    assert_demo_runs(install(tmp_path, f"git+{repository.as_uri()}"))


def test_a_fresh_clone_needs_only_one_command_and_is_left_clean(repository, tmp_path):
    run("git", "clone", repository, "clone", cwd=tmp_path)
    path = f"{Path(tool('uv')).parent}{os.pathsep}{os.environ['PATH']}"
    assert "INTACT" in run("clone/scripts/demo", cwd=tmp_path, PATH=path)
    assert run("git", "status", "--porcelain", cwd=tmp_path / "clone") == ""


def test_the_client_wheel_needs_neither_the_daemons_package_nor_an_old_protobuf(repository, tmp_path):
    programs = install(tmp_path, "--upgrade-package", "protobuf", build_wheel(repository / "clients/python", tmp_path))
    listed = run(tool("uv"), "pip", "freeze", "--python", "environment", cwd=tmp_path)
    versions = dict(line.split("==") for line in listed.splitlines() if "==" in line)
    assert int(versions["protobuf"].split(".")[0]) >= 7
    assert not {"signerd", "eth-account", "pydantic"} & versions.keys()

    with Anvil() as chain, Official(chain) as shop, RunningSigner(tmp_path / "signer") as signer:
        chain.mint(signer.add_agent(), 1_000_000)
        signer.apply(policy_text(origin=shop.url, pay_to=shop.pay_to))
        credential = str(signer.start().credential())
        bought = run(
            programs / "signerd-client", "pay", f"{shop.url}/weather", cwd=tmp_path, SIGNERD_CREDENTIAL=credential
        )
        assert "sunny" in bought
        assert chain.balance(shop.pay_to) == 10_000
