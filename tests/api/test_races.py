"""Promises 3 to 6 under load, through the real daemon."""

import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from signerd.core import payments
from signerd_client import Denied, Payment, SignerError
from tests.support.signer import SHOP, RunningSigner, challenge, eventually, policy_text

CALLERS = 64

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sqlite", "postgres"])
def signer(request, tmp_path):
    store = (
        ["--store", request.getfixturevalue("postgres_server").new_database()] if request.param == "postgres" else []
    )
    with RunningSigner(tmp_path, "--softhsm", *store) as made:
        made.add_agent()
        made.apply(policy_text(budgets='{ "24h" = "100000" }', max_validity='"10m"'))
        yield made.start()


def attempt(client, request_id):
    try:
        return client.authorize(url=SHOP, header=challenge(timeout=600), request_id=request_id)
    except SignerError as error:
        return error


def race(client, request_ids):
    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(lambda request_id: attempt(client, request_id), request_ids))


@contextmanager
def load(client):
    """Yields the growing list of payments received. Each caller stops at its first refusal."""
    received, numbers, done = [], itertools.count(), threading.Event()

    def call():
        while not done.is_set() and isinstance(outcome := attempt(client, f"load-{next(numbers)}"), Payment):
            received.append(outcome)

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(call) for _ in range(CALLERS)]
        try:
            eventually(lambda: len(received) > 200)
            yield received
            eventually(lambda: all(caller.done() for caller in callers))
        finally:
            done.set()


def test_racing_callers_get_exactly_what_the_budget_fits_and_one_id_is_signed_once(signer):
    signer.apply(policy_text(budgets='{ "24h" = "1.01" }'))
    with signer.client() as client:
        assert len({payment.signature for payment in race(client, ["same"] * CALLERS)}) == 1
        assert len(signer.json("payments")) == 1
        outcomes = race(client, [f"order-{number}" for number in range(5 * CALLERS)])
    assert len({outcome.signature for outcome in outcomes if isinstance(outcome, Payment)}) == 100
    assert [outcome.code for outcome in outcomes if isinstance(outcome, Denied)] == ["PA_OVER_BUDGET"] * 220


def test_freeze_gets_through_and_lists_every_signature_that_any_caller_got(signer):
    with signer.client() as client, load(client) as received:
        frozen = signer.json("freeze")
    listed = {payment["id"] for payment in frozen["spendable"]}
    assert {payment.receipt.payment_id for payment in received} == listed
    kinds = [entry["kind"] for entry in signer.journal()]
    assert "payment.signed" not in kinds[kinds.index("freeze") :]


def test_kill_loses_no_signature_that_a_caller_received_and_keeps_no_reservation(signer):
    with signer.client() as client:
        with load(client) as received:
            signer.stop(signal.SIGKILL)
        signer.start()
        with signer.store().read() as tx:
            stored = payments.find(tx)
        assert {payment.signature for payment in received} <= {payment.signature for payment in stored}
        assert {payment.state for payment in stored} <= {"signed", "voided"}
        assert attempt(client, received[-1].request_id).signature == received[-1].signature
    signer.cli("audit", "verify", "--head", received[-1].receipt.journal_head)
