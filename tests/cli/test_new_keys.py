"""No address before a proof, and no key without an agent: on a token that behaves as a YubiHSM, and on a Ledger."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from unittest import mock

import pytest

import hardware.link
from hardware.device import Device
from hardware.errors import Unavailable
from hardware.hsm.softhsm import find_module
from hardware.hsm.spec import HsmSpec
from hardware.messages import KeyProof
from signerd.admin.keys import KeyMaker, choose_device
from signerd.core import accounts
from signerd.errors import SignerdError
from signerd.home.folder import Home
from tests.support.desk import SHELL
from tests.support.fake_ledger import FakeLedger
from tests.support.keys import new_key
from tests.support.p11kit import GENERATE_KEY_PAIR, SEARCH
from tests.support.signer import RunningSigner, policy_text
from tests.support.tools import prepared
from tests.support.yubihsm import YubiHsm

pytestmark = pytest.mark.slow

OPEN = """
import sys, pkcs11
from pkcs11 import Attribute, KeyType
session = pkcs11.lib(sys.argv[1]).get_token(token_label="signerd").open(rw=True, user_pin=input())
curve = session.create_domain_parameters(KeyType.EC, {Attribute.EC_PARAMS: bytes.fromhex("06052b8104000a")}, local=True)
"""


@pytest.fixture
def hsm(tmp_path):
    with YubiHsm(tmp_path / "hsm") as hsm, mock.patch.dict(os.environ, hsm.environment):
        yield hsm


@pytest.fixture
def signer(hsm, tmp_path):
    return RunningSigner(tmp_path / "signer", "--pkcs11", hsm.uri)


def in_token(hsm, code):
    command, environment = [sys.executable, "-c", OPEN + code, find_module()], {"SOFTHSM2_CONF": str(hsm.conf)}
    return subprocess.check_output(command, input=hsm.pin_file.read_bytes(), env=environment)


def objects(hsm):
    return int(in_token(hsm, "print(len(list(session.get_objects())))"))


def refused(signer):
    ran = signer.cli("agent", "add", "a", "--no-credential", check=False)
    assert (ran.code, signer.json("agent", "list")) == (1, [])
    assert "0x" not in ran.out
    return ran.err


def test_a_yubihsm_needs_only_to_generate_and_sign(hsm, signer):
    hsm.capabilities.remove("delete-asymmetric-key")
    signer.cli("doctor")
    assert objects(hsm) == 0
    signer.add_agent("a" * 60)
    assert "1 key with the pinned address" in signer.cli("doctor").out


def test_a_key_with_the_long_id_of_the_first_release_stays_usable(hsm, signer):
    in_token(hsm, "curve.generate_keypair(id=b'0123456789abcdef', label='old', store=True)")
    hsm.capabilities.add("get-opaque")
    signer.add_agent("researcher", "--key", "old")
    assert signer.json("agent", "list")[0]["key"] == "id:" + b"0123456789abcdef".hex()
    assert "1 key with the pinned address" in signer.cli("doctor").out


def test_a_key_that_only_its_maker_finds_gets_no_address_and_does_not_stay(hsm, signer):
    hsm.forgetful = True
    assert "no private key" in refused(signer)
    assert objects(hsm) == 0


def test_a_key_that_the_token_stored_despite_an_error_does_not_stay(hsm, signer):
    answer = hsm.answer
    hsm.answer = lambda call, *rest: [answer(call, *rest), 0x200][call == GENERATE_KEY_PAIR]
    assert "did not make a key" in refused(signer)
    assert objects(hsm) == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_while_the_token_makes_a_key_leaves_none(hsm, signer, how):
    def interrupt():
        command.send_signal(how)
        time.sleep(0.2)

    hsm.before[GENERATE_KEY_PAIR] = interrupt
    heeding = prepared(f"signal.signal({how:d}, signal.SIG_DFL)")  # a shell's background job may ignore it
    command = subprocess.Popen([*heeding, *signer.command("agent", "add", "a", "--no-credential")])
    assert command.wait(120) != 0
    assert (hsm.calls[GENERATE_KEY_PAIR], objects(hsm)) == (1, 0)


def test_a_job_that_loses_the_race_for_an_agent_names_the_key_that_it_leaves(hsm, signer):
    def quicker_job():
        with signer.store().write() as tx:
            accounts.add_agent(tx, SHELL, "researcher", accounts.wallet_of(tx, "first"))

    signer.add_agent("first")
    (signer.home / "policy.toml").write_text(policy_text())
    hsm.capabilities, hsm.before[GENERATE_KEY_PAIR] = {"generate-asymmetric-key", "sign-ecdsa"}, quicker_job
    ran = signer.cli("init", "--from", signer.home, "--apply")
    assert "could not be removed" in ran.out + ran.err


def test_a_fleet_gets_its_keys_from_two_workers(tmp_path):
    signer, names = RunningSigner(tmp_path), [f"agent{number}" for number in range(12)]
    (signer.home / "policy.toml").write_text(policy_text(names))
    with mock.patch("hardware.link._spawn", wraps=hardware.link._spawn) as spawn:
        signer.cli("init", "--from", signer.home, "--apply")
    assert spawn.call_count == 2
    assert "12 keys with the pinned address" in signer.cli("doctor").out


def test_a_key_that_cannot_be_removed_is_named(hsm, signer):
    hsm.capabilities = {"generate-asymmetric-key"}
    ref = refused(signer).split("--key ")[-1].strip()
    hsm.capabilities.add("sign-ecdsa")
    signer.add_agent("a", "--key", ref)
    assert objects(hsm) == 2


def test_a_failure_in_the_store_takes_back_a_new_key_and_never_one_that_is_recorded(hsm, signer):
    with closing(KeyMaker(signer.store(), choose_device(Home(signer.home), None))) as maker:
        with pytest.raises(KeyboardInterrupt), maker.proven("a"):
            raise KeyboardInterrupt
        assert objects(hsm) == 0
        with pytest.raises(SignerdError, match="stays"), maker.proven("a") as (_, ref):
            signer.shell("agent", "add", "a", "--no-credential", "--key", ref)
            raise SignerdError("The answer to the commit was lost.")
    assert objects(hsm) == 2


async def test_a_module_that_answers_from_its_cache_does_not_look_well(hsm, tmp_path):
    async with Device(HsmSpec("main", tmp_path / "state", 60, pkcs11=hsm.uri)) as device:
        key = await new_key(device, "a")
        await device.sign(key.ref, KeyProof(key.address, bytes(32)))
        hsm.connected = False
        with pytest.raises(Unavailable):
            await device.check()


async def test_many_keys_take_no_search_each(hsm, tmp_path):
    in_token(hsm, "for n in range(1, 41): curve.generate_keypair(id=n.to_bytes(2), store=True)")
    async with Device(HsmSpec("main", tmp_path / "state", 60, pkcs11=hsm.uri)) as device:
        keys = [await device.examine(f"id:{number:04x}") for number in [*range(1, 41), 1]]
    assert len(set(keys)) == len({key.address for key in keys}) == 40
    assert hsm.calls[SEARCH] < 20


def test_a_ledger_gives_no_address_until_a_person_has_confirmed_a_proof(tmp_path):
    with FakeLedger() as ledger:
        signer = RunningSigner(tmp_path, "--ledger-tcp", ledger.tcp)
        ledger.person = "rejects"
        assert "rejected" in refused(signer)
        ledger.person, ledger.app.raw_messages = "approves", False
        assert '"Blind signing must be enabled", ignore that' in refused(signer)
        ledger.app.raw_messages = True
        address = signer.add_agent("a")
        assert (ledger.app.reviews[-1]["type"], ledger.app.reviews[-1]["wallet"].hex()) == (
            "KeyProof",
            address[2:].lower(),
        )
