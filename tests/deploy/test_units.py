"""The files that deploy/ has for systemd and udev, as far as they can be checked without booting a host."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from hardware.ledger.transport import VENDOR
from tests.support.signer import RunningSigner
from tests.support.tools import ROOT, tool

DEPLOY = ROOT / "deploy"
HOME = Path("/var/lib/signerd")
DAEMON, CONSOLE = "signerd.service", "signerd-console.service"


def run(program, *arguments):
    return subprocess.run([tool(program), *map(str, arguments)], capture_output=True, text=True)


def settings(unit):
    found = defaultdict(list)
    for name, value in re.findall(r"^(\w+)=(.*)", (DEPLOY / unit).read_text(), re.MULTILINE):
        found[name] += [word.removeprefix("-") for word in value.split()]
    return found


@pytest.fixture(params=[(DAEMON, None), (DAEMON, "ledger.conf"), (CONSOLE, None)], ids=["daemon", "ledger", "console"])
def installed(request, tmp_path):
    unit, drop_in = request.param
    (tmp_path / unit).write_text((DEPLOY / unit).read_text().replace("/opt/signerd", sys.prefix))
    if drop_in:
        (tmp_path / f"{unit}.d").mkdir()
        shutil.copy(DEPLOY / drop_in, tmp_path / f"{unit}.d")
    return tmp_path / unit


def test_systemd_has_no_complaint(installed):
    done = run("systemd-analyze", "verify", installed)
    assert done.returncode == 0 and "signerd" not in done.stdout + done.stderr, done.stderr


def test_exposure_is_at_most_2_of_10(installed):
    done = run("systemd-analyze", "security", "--offline=true", "--threshold=20", "--json=short", installed)
    assert done.returncode == 0, done.stdout + done.stderr
    held = {check["json_field"] for check in json.loads(done.stdout) if check["set"]}
    assert {"UserOrDynamicUser", "NoNewPrivileges", "ProtectSystem", "MemoryDenyWriteExecute"} <= held


def test_the_console_is_shown_no_secret_of_a_real_signers_folder_and_can_write_only_the_store(tmp_path):
    signer = RunningSigner(tmp_path, "--softhsm", "--store", "store/signerd.db")
    signer.add_agent()
    console = settings(CONSOLE)
    shown = {path.name for path in signer.home.iterdir() if str(HOME / path.name) not in console["InaccessiblePaths"]}
    assert shown == {"signerd.toml", "policy.toml", "ca.pem", "store"}
    assert console["BindPaths"] + console["ReadWritePaths"] + console["StateDirectory"] == [str(HOME / "store")]
    assert console["PrivateUsers"] == ["yes"]


def test_the_console_finds_postgresqls_socket_and_nothing_else_of_run_under_var():
    shown = [each for each in settings(CONSOLE)["BindReadOnlyPaths"] if "/run" in each]
    assert shown == ["/run/postgresql:/var/run/postgresql"]


def test_only_the_daemon_is_given_the_pin():
    (credential,) = settings(DAEMON)["LoadCredential"]
    pin, console = Path(credential.removeprefix("pin:")), settings(CONSOLE)
    assert f"f {pin} 0640 root signerd-pin" in (DEPLOY / "tmpfiles.conf").read_text()
    assert f"CREDENTIALS_DIRECTORY={pin.parent}\n" in (DEPLOY / "signerd").read_text()
    assert {str(pin.parent), "/run/credentials"} <= set(console["InaccessiblePaths"])
    assert not console["LoadCredential"] and not console["SupplementaryGroups"]


def test_the_account_is_not_in_the_pins_group(tmp_path):
    (tmp_path / "etc").mkdir()
    done = run("systemd-sysusers", "--dry-run", f"--root={tmp_path}", DEPLOY / "sysusers.conf")
    assert done.returncode == 0, done.stderr
    assert "user 'signerd'" in done.stderr and "group 'signerd-pin'" in done.stderr
    assert not re.search("^m ", (DEPLOY / "sysusers.conf").read_text(), re.MULTILINE)


def test_the_udev_rule_gives_the_vendor_that_signerd_looks_for_to_the_daemons_group():
    rule = (DEPLOY / "60-signerd-ledger.rules").read_text()
    assert f'ATTRS{{idVendor}}=="{VENDOR:04x}", MODE="0660", GROUP="{settings(DAEMON)["User"][0]}"' in rule


def test_the_docs_say_where_each_file_goes():
    pages = "guide/production.md", "reference/deployment.md", "reference/monitoring.md"
    docs = "".join((ROOT / "docs" / page).read_text() for page in pages)
    assert set(re.findall(r"(?<!tests/)deploy/([\w.-]*\w)", docs)) == {path.name for path in DEPLOY.iterdir()}
