"""Each test breaks one thing in a healthy signer, and expects that to be named with its fix."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

from signerd.core.identity import certificates
from tests.support.fake_ledger import FakeLedger
from tests.support.p11kit import GENERATE_KEY_PAIR, RemoteHsm
from tests.support.signer import RunningSigner, eventually, policy_text

pytestmark = pytest.mark.slow

DAY = 24 * 3600 * 1000


@pytest.fixture
def signer(tmp_path):
    signer = RunningSigner(tmp_path / "signer")
    signer.add_agent()
    signer.apply(policy_text())
    return signer


def complaints(signer):
    """Everything that is not ok, but for the daemon that these tests do not start."""
    ran = signer.cli("doctor", "--json", check=False)
    report = json.loads(ran.out)
    found = [f"{c['level']} {c['check']}: {c['message']}" for c in report["checks"] if c["level"] != "ok"]
    assert report["ok"] == (ran.code == 0) == all(line.startswith("warning") for line in found)
    return [line for line in found if not line.startswith("warning daemon: None is running")]


def only_complaint(signer, start, *parts):
    (line,) = complaints(signer)
    assert line.startswith(start)
    assert all(part in line for part in parts), line


def sql(signer, statement):
    with closing(sqlite3.connect(signer.home / "signerd.db")) as database, database:
        database.execute(statement)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_healthy_signer_gets_no_complaint_and_is_not_changed(signer):
    before = signer.journal()
    assert complaints(signer) == []
    assert "1 key with the pinned address" in signer.shell("doctor").out
    assert signer.journal() == before


def test_a_retired_device_is_no_problem_once_its_agents_are_removed(signer):
    before = (signer.home / "signerd.toml").read_text()
    with FakeLedger() as ledger:
        signer.cli("device", "add", "desk", "--ledger-tcp", ledger.tcp)
        signer.add_agent("buyer", "--device", "desk")
    (signer.home / "signerd.toml").write_text(before)
    assert any(line.startswith("problem device desk") for line in complaints(signer))
    signer.cli("agent", "remove", "buyer")
    assert complaints(signer) == []


def test_bad_settings_give_no_traceback(signer):
    signer.configure(top="lisen = 1")
    only_complaint(signer, "problem settings", "lisen")
    shutil.rmtree(signer.home)
    only_complaint(signer, "problem settings", "signerd init")


def test_a_missing_module_token_or_device_is_not_missed(signer):
    settings = signer.home / "signerd.toml"
    for old, new, advice in [
        ("libsofthsm2.so", "absent.so", "correct module-path"),
        ("token=signerd", "token=other", "no token matches"),
        ("pin-source", "pin-sauce", "Did you mean pin-source"),
        ("[devices.softhsm]", "[devices.renamed]", "signerd device add softhsm"),
    ]:
        edit(settings, old, new)
        only_complaint(signer, "problem device softhsm", advice)
        edit(settings, new, old)


def test_a_wrong_pin_is_not_missed_or_shown(signer):
    (signer.home / "softhsm/pin").write_text("wrong-pin")
    only_complaint(signer, "problem device softhsm", "rejected the PIN", "Correct the file")
    assert "wrong-pin" not in signer.cli("doctor", check=False).out


def test_a_device_that_fails_only_for_the_daemon_is_not_missed(signer, tmp_path):
    edit(signer.home / "signerd.toml", f"pin-source={signer.home}/softhsm/pin", "pin-source=credential:pin")
    with signer.start(env={"CREDENTIALS_DIRECTORY": str(tmp_path)}):
        eventually(lambda: signer.json("device", "list")[0]["ok"] is False)
        with mock.patch.dict(os.environ, CREDENTIALS_DIRECTORY=str(signer.home / "softhsm")):
            only_complaint(signer, "problem daemon", "cannot read the PIN file")


def test_a_token_without_the_curve_is_not_missed(signer, tmp_path):
    with RemoteHsm(tmp_path / "hsm") as hsm, mock.patch.dict(os.environ, hsm.environment):
        signer.cli("device", "add", "vault", "--pkcs11", hsm.uri)
        hsm.before[GENERATE_KEY_PAIR] = lambda: 0x140  # CKR_CURVE_NOT_SUPPORTED
        only_complaint(signer, "problem device vault", "secp256k1")


def test_a_key_that_is_gone_or_swapped_is_not_missed(signer):
    signer.add_agent("other")
    signer.apply(policy_text(["researcher", "other"]))
    keys = {agent["name"]: agent["key"] for agent in signer.json("agent", "list")}
    sql(signer, f"UPDATE wallets SET key = 'label:other' WHERE key = '{keys['researcher']}'")
    only_complaint(signer, "problem key of researcher", "not the pinned")
    sql(signer, "UPDATE wallets SET key = 'id:00' WHERE key = 'label:other'")
    only_complaint(signer, "problem key of researcher", "no private key")


def test_a_ledger_that_is_not_ready_is_not_missed(tmp_path):
    with FakeLedger() as ledger:
        signer = RunningSigner(tmp_path, "--ledger-tcp", ledger.tcp)
        signer.add_agent()
        signer.apply(policy_text())
        for name, value, start, advice in [
            ("name", "Bitcoin", "problem device ledger", "open the Ethereum app"),
            ("version", "1.9.0", "problem device ledger", "Update it"),
            ("blind_signing", True, "warning device ledger", "turn it off"),
            ("mnemonic", "another", "problem key of researcher", "with its seed"),
        ]:
            with mock.patch.object(ledger.app, name, value):
                only_complaint(signer, start, advice)


def test_a_file_that_others_can_read_or_change_is_not_missed(signer):
    for name, mode, level in [
        (".", 0o755, "problem"),
        ("softhsm/pin", 0o644, "problem"),
        ("softhsm/pin", 0o640, "warning"),
        ("ca.key", 0o644, "problem"),
        ("signerd.db", 0o644, "problem"),
        ("policy.toml", 0o644, "warning"),
        ("policy.toml", 0o666, "problem"),
    ]:
        path = signer.home / name
        before = path.stat().st_mode
        path.chmod(mode)
        only_complaint(signer, f"{level} files", f"chmod go-rwx {path}")
        path.chmod(before)


def test_a_file_left_by_another_account_is_not_missed(signer):
    real = Path.stat

    def stat(path, **options):
        fields = list(real(path, **options))
        fields[4] += path.name.endswith(".lock")  # the owner, whom only root could really change
        return os.stat_result(fields)

    with mock.patch.object(Path, "stat", stat):
        only_complaint(signer, "problem files", "chown -R")


def test_a_certificate_that_is_running_out_is_not_missed(signer):
    sql(signer, f"UPDATE credentials SET expires_at = at + {10 * DAY}")
    only_complaint(signer, "warning credential of researcher", "signerd credential issue researcher")
    sql(signer, "UPDATE credentials SET expires_at = at")
    only_complaint(signer, "problem credential of researcher", "expired")
    signer.cli("credential", "issue", "researcher", "--out", signer.credential())
    with mock.patch.object(certificates, "_AUTHORITY_LIFE", timedelta(days=20)):
        certificates.create_authority(signer.home / "ca.pem", signer.home / "ca.key", "short")
    only_complaint(signer, "warning certificate", "signerd authority replace")
    (signer.home / "ca.key").unlink()
    only_complaint(signer, "problem certificate", "ca.key")


def test_a_clock_that_is_behind_the_store_is_not_missed(signer):
    sql(signer, f"UPDATE state SET time = time + {DAY}")
    only_complaint(signer, "problem clock", "signerd clock accept")


def test_a_policy_that_is_not_in_force_or_stops_an_agent_is_not_missed(signer):
    signer.apply(policy_text(active="false"))
    only_complaint(signer, "warning agent researcher", "inactive")
    signer.apply(policy_text())
    edit(signer.home / "policy.toml", "100.00", "200.00")
    only_complaint(signer, "warning policy", "signerd policy apply")


def test_a_damaged_or_missing_store_is_not_missed_or_replaced(signer):
    store = signer.home / "signerd.db"
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'journal'").fetchone()
        (size,) = database.execute("PRAGMA page_size").fetchone()
    with store.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    only_complaint(signer, "problem store", "not checked")
    store.unlink()
    only_complaint(signer, "problem store", "restore a backup")
    assert not store.exists()
