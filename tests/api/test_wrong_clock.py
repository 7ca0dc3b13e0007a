"""A real daemon whose clock is a month ahead, and the operator's way back."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from policy.window import DAY
from signerd.admin.credentials import write_credential
from signerd.home.folder import Home
from signerd_client import Denied, Unavailable, blocking
from signerd_client.gen import signer_pb2 as pb
from tests.support.desk import SHELL
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text
from tests.support.traffic import pay

pytestmark = pytest.mark.slow

AHEAD = """
import time
time.time_ns = lambda real=time.time_ns: real() + 31 * 86400 * 10**9
"""
REBOOTED = """
import signerd.core.store.clock_watch
signerd.core.store.clock_watch._this_boot = lambda: "another"
"""


@pytest.fixture
def signer(tmp_path):
    with RunningSigner(tmp_path) as signer:
        signer.add_agent()
        signer.apply(policy_text(budgets='{ "24h" = "0.02" }'))
        yield signer


def start_with(signer, code):
    (signer.folder / "sitecustomize.py").write_text(code)
    signer.start(env={"PYTHONPATH": str(signer.folder)})


def authorize(client, request_id, caller_time):

    price = pb.Challenge(header=challenge())
    request = pb.AuthorizeRequest(request_id=request_id, url=f"{SHOP}/a", challenge=price, caller_time=caller_time)
    return blocking.run(client.calls.connection.call("Authorize", request, 30))


def test_the_boot_clock_stops_a_daemon_that_starts_ahead(signer):
    start_with(signer, AHEAD)
    with signer.client() as client, pytest.raises(Unavailable, match="clock"):
        authorize(client, "one", 0)
    assert len(signer.journal("clock.fault")) == 1 and signer.json("payments") == []


def test_after_a_reboot_callers_stop_it_and_accepting_repairs_the_rest(signer):
    start_with(signer, AHEAD + REBOOTED)
    with signer.client() as client:
        with pytest.raises(Unavailable, match="ahead of this caller's"):
            authorize(client, "refused", int(time.time()))
        with pytest.raises(Unavailable, match="ahead of this caller's"):
            client.sign_in(url=f"{SHOP}/a", header=challenge())
        with pytest.raises(Unavailable, match="ahead of this caller's"):
            pay(client)
        assert authorize(client, "a month long", 0).HasField("signed")
    signer.stop()

    told = signer.cli("clock", "accept").out
    assert "dated 1 payment" in told and "a month long" in told and "signerd cancel researcher" in told
    assert signer.json("statement", "--by", "agent")["total"]["spent"] == "0.01"
    assert any("far behind" in warning for warning in signer.json("status")["warnings"])
    signer.cli("audit", "verify")
    signer.cli("backup", signer.folder / "backup")
    signer.start()
    with signer.client() as client:
        pay(client, "second")
        with pytest.raises(Denied, match="PA_OVER_BUDGET"):
            pay(client, "third")


def test_a_certificate_is_valid_long_before_the_time_of_its_issue(signer):
    with signer.client() as client:
        certificate = x509.load_pem_x509_certificate(client.calls.connection.credential.certificate)
    assert certificate.not_valid_before_utc < datetime.now(UTC) - timedelta(days=365)


def test_a_credential_that_is_issued_while_the_clock_is_in_doubt_gains_no_time(signer):
    home = Home(signer.home)
    with closing(home.open_store()) as store, store.write() as tx:
        tx.now -= 31 * DAY  # the store's time stands still, and the host's has run ahead
        issued = write_credential(home, tx, SHELL, ["researcher"], signer.folder / "draft", days=1)
    assert issued.expires_at == issued.at + DAY
