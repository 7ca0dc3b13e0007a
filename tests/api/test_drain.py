"""SIGTERM while a payment is inside the HSM, and what systemd is told."""

import os
import signal
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from signerd_client import Unavailable
from tests.support.p11kit import SIGN_INIT, RemoteHsm, is_running, workers_of
from tests.support.signer import RunningSigner, eventually, policy_text
from tests.support.traffic import check_books, pay
from tests.support.watching import logged

pytestmark = pytest.mark.slow


@pytest.fixture
def hsm(tmp_path):
    with RemoteHsm(tmp_path / "hsm") as hsm, mock.patch.dict(os.environ, hsm.environment):
        yield hsm


@pytest.fixture
def systemd():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{folder}/notify")
        manager.settimeout(60)
        yield manager


@pytest.fixture
def stopping(hsm, systemd, tmp_path):
    """The signer, told to stop; the call that the HSM is holding; and what lets that go."""
    inside, release = threading.Event(), threading.Event()

    def hold():
        inside.set()
        release.wait(120)

    with RunningSigner(tmp_path / "signer", "--pkcs11", hsm.uri) as signer:
        signer.add_agent()
        signer.apply(policy_text())
        signer.start(env={"NOTIFY_SOCKET": systemd.getsockname()})
        assert systemd.recv(64) == b"READY=1"
        with signer.client() as client, ThreadPoolExecutor() as pool:
            signer.received = [pay(client)]
            workers = workers_of(signer.process.pid)
            hsm.before[SIGN_INIT] = hold
            call = pool.submit(pay, client, "under-way")
            assert inside.wait(60)
            signer.process.send_signal(signal.SIGTERM)
            assert systemd.recv(64) == b"STOPPING=1"
            yield signer, call, release
            release.set()
    assert workers
    eventually(lambda: not any(map(is_running, workers)))
    assert logged(signer)[-1]["event"] == "stopped"
    assert signer.journal()[-1]["kind"] == "daemon.stopped"
    assert signer.json("status")["daemons"] == []
    check_books(signer, signer.received)


def test_a_payment_under_way_is_finished_and_delivered(stopping):
    signer, call, release = stopping
    release.set()
    signer.received.append(call.result())
    assert signer.process.wait(60) == 0
    assert len(signer.journal("payment.signed")) == 2


def test_a_payment_that_the_hsm_never_finishes_is_given_back_and_the_daemon_still_exits(stopping):
    signer, call, _ = stopping
    with pytest.raises(Unavailable):
        call.result()
    assert signer.process.wait(60) == 0
    assert len(signer.journal("payment.voided")) == 1
    assert signer.json("status")["agents"][0]["budgets"][0]["spent"] == "0.01"
