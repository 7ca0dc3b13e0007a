import os
import subprocess
import sys
import tomllib
from unittest import mock

import pytest

from hardware.hsm.softhsm import find_module
from tests.support.fake_ledger import FakeLedger
from tests.support.p11kit import LOGIN, RemoteHsm
from tests.support.signer import RunningSigner, eventually

pytestmark = pytest.mark.slow

GENERATE = """
import sys, pkcs11
from pkcs11 import Attribute, KeyType
session = pkcs11.lib(sys.argv[1]).get_token(token_label="signerd").open(rw=True, user_pin=input())
curve = {Attribute.EC_PARAMS: bytes.fromhex("06052b8104000a")}
for label in ("sealed", "loose"):
    parameters = session.create_domain_parameters(KeyType.EC, curve, local=True)
    parameters.generate_keypair(label=label, store=True, private_template={Attribute.EXTRACTABLE: label == "loose"})
"""


@pytest.fixture
def signer(tmp_path):
    with RunningSigner(tmp_path / "signer") as signer:
        yield signer


@pytest.fixture
def hsm(tmp_path):
    with RemoteHsm(tmp_path / "hsm") as hsm, mock.patch.dict(os.environ, hsm.environment):
        yield hsm


def test_adding_a_device_loses_no_comment_and_is_not_left_out_of_the_journal(signer):
    signer.configure(top="# ours")
    signer.add_agent("researcher")
    with FakeLedger() as ledger:
        ledger.app.blind_signing = True
        assert "Blind signing is on" in signer.cli("device", "add", "desk", "--ledger-tcp", ledger.tcp).err
    assert "# ours" in (signer.home / "signerd.toml").read_text()
    assert [entry["device"] for entry in signer.journal("device.added")] == ["desk"]
    assert signer.json("device", "list") == [
        {"name": "softhsm", "kind": "pkcs11", "agents": ["researcher"], "ok": None, "detail": None},
        {"name": "desk", "kind": "ledger", "agents": [], "ok": None, "detail": None},
    ]
    assert "signerd doctor" in signer.cli("device", "list").out


@pytest.mark.parametrize(
    "text",
    [
        'devices.first.ledger = true  # ours\nlisten = "127.0.0.1:1"\n',
        'devices.first = { ledger = true }  # ours\nlisten = "127.0.0.1:1"',
        'devices = { first = { ledger = true } }  # ours\nlisten = "127.0.0.1:1"\n',
        "[devices]\r\nfirst.ledger = true  # ours\r\n[throttle]\r\n",
        "[devices]\nfirst = { ledger = true }  # ours",
    ],
)
def test_adding_a_device_changes_no_other_setting_however_the_file_is_written(signer, text):
    kept, settings = signer.folder / "kept.toml", signer.home / "signerd.toml"
    kept.write_bytes(text.encode())
    settings.unlink()
    settings.symlink_to(kept)
    with FakeLedger() as ledger:
        signer.cli("device", "add", "desk", "--ledger-tcp", ledger.tcp)
    after = tomllib.loads(kept.read_text())
    assert list(after["devices"]) == ["first", "desk"]
    assert after["devices"].pop("desk") == {"ledger_tcp": ledger.tcp}
    assert after == tomllib.loads(text)
    assert "# ours" in kept.read_text()


def test_neither_init_nor_the_daemon_is_silent_about_blind_signing(signer, tmp_path):
    with FakeLedger() as ledger:
        ledger.app.blind_signing = True
        made = signer.cli("init", "--ledger-tcp", ledger.tcp, "--home", tmp_path / "other")
        assert "Blind signing is on" in made.err
        signer.cli("device", "add", "desk", "--ledger-tcp", ledger.tcp)
        signer.start()
        assert "Blind signing is on" in eventually(lambda: signer.json("device", "list")[1]["detail"])


def test_a_device_that_cannot_work_is_not_added(signer):
    before = (signer.home / "signerd.toml").read_text()
    with FakeLedger() as ledger:
        ledger.app.locked = True
        for arguments, advice in [
            (["desk"], "Say which device"),
            (["my desk", "--ledger-tcp", ledger.tcp], "starts with a letter"),
            (["SoftHSM", "--ledger-tcp", ledger.tcp], "already"),
            (["desk", "--ledger-tcp", "9999"], "HOST:PORT"),
            (["desk", "--ledger-tcp", ledger.tcp], "Unlock it"),
            (["vault", "--pkcs11", "pkcs11:token=a?module-path=/absent.so&pin-source=/pin"], "no PKCS#11 module"),
            (["vault", "--pkcs11", "pkcs11:token=a?module-path=/absent.so&pin-value=648219"], "pin-source"),
        ]:
            ran = signer.cli("device", "add", *arguments, check=False)
            assert ran.code == 1
            assert advice in ran.err
            assert "648219" not in ran.err
    assert (signer.home / "signerd.toml").read_text() == before


def test_a_rejected_pin_is_not_tried_again_by_any_command_but_retry_pin(signer, hsm):
    signer.cli("device", "add", "vault", "--pkcs11", hsm.uri)
    hsm.fail_once(LOGIN, 0xA0)  # CKR_PIN_INCORRECT, as if the token had another PIN for a while
    for command in (["doctor"], ["agent", "add", "a", "--no-credential", "--device", "vault"], ["doctor"]):
        ran = signer.cli(*command, check=False)
        assert ran.code == 1
        assert "signerd device retry-pin vault" in ran.out + ran.err
    assert hsm.calls[LOGIN] == 2
    signer.cli("device", "retry-pin", "vault")
    signer.add_agent("a", "--device", "vault")
    assert len(signer.journal("device.pin_retried")) == 1


def test_a_failed_init_does_not_forget_the_pin_that_was_rejected(hsm, tmp_path):
    hsm.pin_file.write_text("not the PIN")
    for _ in range(2):
        with pytest.raises(AssertionError, match="rejected the PIN"):
            RunningSigner(tmp_path / "signer", "--pkcs11", hsm.uri)
    assert hsm.calls[LOGIN] == 1


def test_an_extractable_key_is_not_adopted_unless_the_operator_says_so(hsm, tmp_path):
    subprocess.run(
        [sys.executable, "-c", GENERATE, find_module()],
        input=hsm.pin_file.read_bytes(),
        env={"SOFTHSM2_CONF": str(hsm.conf)},
        check=True,
    )
    signer = RunningSigner(tmp_path / "signer", "--pkcs11", hsm.uri)
    signer.add_agent("a", "--key", "sealed")
    for key, advice in (("loose", "--allow-extractable"), ("sealed", "already an agent's wallet")):
        assert advice in signer.cli("agent", "add", "b", "--no-credential", "--key", key, check=False).err
    signer.add_agent("b", "--key", "loose", "--allow-extractable")
    assert [agent["key"] for agent in signer.json("agent", "list")] == ["label:sealed", "label:loose"]
    report = signer.cli("doctor").out
    assert "key of b: It is extractable" in report
    assert "key of a" not in report


def test_no_address_is_given_twice_by_two_names_for_one_ledger_or_after_a_removal(tmp_path):
    with FakeLedger() as ledger, mock.patch.dict(os.environ, ledger.usb(tmp_path / "usb")):
        signer = RunningSigner(tmp_path / "signer", "--ledger")
        signer.cli("device", "add", "spare", "--ledger-tcp", ledger.tcp)
        first = signer.add_agent("a")
        signer.cli("agent", "remove", "a")
        assert len({first, signer.add_agent("b", "--device", "spare"), signer.add_agent("c")}) == 3
    assert "never sees it" in signer.cli("device", "retry-pin", "spare", check=False).err
