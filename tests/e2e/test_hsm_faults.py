"""The daemon with one agent on a network HSM that fails, and one on a SoftHSM token that does not."""

import os
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from unittest import mock

import pytest

from hardware.messages import Domain, Transfer
from hardware.signature import signed_by
from signerd_client import Denied, Unavailable
from tests.support.p11kit import LOGIN, SIGN_INIT, RemoteHsm, is_running, workers_of
from tests.support.signer import PAYEE, SHOP, STRANGER, USDC, RunningSigner, challenge, eventually, policy_text

pytestmark = pytest.mark.slow

DEADLINE = 4


@pytest.fixture
def hsm(tmp_path):
    with RemoteHsm(tmp_path / "hsm") as hsm, mock.patch.dict(os.environ, hsm.environment):
        yield hsm


@pytest.fixture
def signer(hsm, tmp_path):
    with RunningSigner(tmp_path / "signer") as signer:
        signer.cli("device", "add", "vault", "--pkcs11", hsm.uri)
        signer.add_agent("remote", "--device", "vault")
        signer.add_agent("local")
        signer.apply(policy_text(["remote", "local"], budgets='{ "24h" = "10000.00" }'))
        yield signer


def start(signer, deadline):
    settings = signer.home / "signerd.toml"
    settings.write_text(settings.read_text().replace("[devices.vault]", f"[devices.vault]\ndeadline = {deadline}"))
    signer.start()


def pay(client, **terms):
    return client.authorize(url=f"{SHOP}/report", header=challenge(**terms), request_id=uuid.uuid4().hex)


def remote_status(signer):
    return next(agent for agent in signer.json("status")["agents"] if agent["name"] == "remote")


def vault(signer):
    return signer.json("device", "list")[1]


def is_signed_by(address, payment):
    sender, payee, token, nonce, signature = (
        bytes.fromhex(text[2:]) for text in (address, PAYEE, USDC, payment.authorization.nonce, payment.signature)
    )
    domain, valid_before = Domain("USDC", "2", 84532, token), payment.authorization.valid_before
    digest = Transfer(domain, sender, payee, 10_000, 0, valid_before, nonce).digest()
    return signed_by(sender, digest, signature[:64]) == signature


def test_faults_under_load_cause_no_crash_no_wrong_signature_and_no_lost_budget(hsm, signer):
    start(signer, DEADLINE)
    signed, failed, done = [], [], threading.Event()

    def caller(client):
        while not done.is_set():
            try:
                signed.append(pay(client))
            except Unavailable as error:
                failed.append(error)
            time.sleep(0.02)

    def resumes():
        before = len(signed)
        eventually(lambda: len(signed) > before + 20)

    with signer.client("remote") as client, ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(caller, client) for _ in range(8)]
        try:
            for fault, repair in ((hsm.kill, hsm.start), (hsm.pause, hsm.resume)):
                resumes()
                failed.clear()
                fault()
                eventually(lambda: failed and vault(signer)["ok"] is False)
                assert "Device vault is down" in signer.cli("status").err
                repair()
            resumes()
            for worker in workers_of(signer.process.pid):
                os.kill(worker, signal.SIGKILL)
            resumes()
            hsm.fail_once(SIGN_INIT, 0xB3)  # CKR_SESSION_HANDLE_INVALID
            resumes()
        finally:
            done.set()
        for finished in callers:
            finished.result()

    status = remote_status(signer)
    assert all(is_signed_by(status["address"], payment) for payment in signed)
    assert Decimal(status["budgets"][0]["spent"]) == len(signed) * Decimal("0.01")
    eventually(lambda: vault(signer)["ok"])
    assert signer.stop() == 0
    assert "Traceback" not in signer.log.read_text()


def test_a_hung_hsm_holds_up_no_other_device_no_denial_no_freeze_and_no_shutdown(hsm, signer):
    start(signer, 3600)
    with signer.client("remote") as remote, signer.client("local") as local, ThreadPoolExecutor() as pool:
        pay(remote)
        hsm.calls.clear()
        hsm.before[SIGN_INIT] = hsm.pause
        stuck = pool.submit(pay, remote)
        try:
            eventually(lambda: hsm.calls[SIGN_INIT])
            pay(local)
            with pytest.raises(Denied, match="PA_PAYEE_NOT_ALLOWED"):
                pay(remote, pay_to=STRANGER)
            signer.cli("freeze", "remote")
            with pytest.raises(Denied, match="PA_FROZEN"):
                pay(remote)
            assert not stuck.done()
            workers = workers_of(signer.process.pid)
        finally:
            code = signer.stop()
        assert isinstance(stuck.exception(60), Unavailable)
    assert code == 0
    assert len(workers) == 2
    assert not any(map(is_running, workers))
    assert remote_status(signer)["budgets"][0]["spent"] == "0.01"


def test_a_rejected_pin_is_not_tried_again_by_callers_new_workers_or_a_restart(hsm, signer):
    right = hsm.pin_file.read_text()
    hsm.pin_file.write_text("wrong-pin\n")
    hsm.calls.clear()
    with signer.client("remote") as client:
        for _ in range(2):
            signer.stop(signal.SIGKILL)
            signer.start()
            for _ in range(2):
                with pytest.raises(Unavailable, match="rejected the PIN"):
                    pay(client)
                for worker in workers_of(signer.process.pid):
                    os.kill(worker, signal.SIGKILL)
        assert hsm.calls[LOGIN] == 1
        hsm.pin_file.write_text(right)
        eventually(lambda: vault(signer)["ok"])
        pay(client)
    assert "wrong-pin" not in signer.log.read_text() + str(signer.journal())
