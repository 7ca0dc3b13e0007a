"""One daemon with a SoftHSM agent and a Ledger agent, whose device is added while it runs."""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest
from eth_account import Account
from eth_account.messages import encode_typed_data

from signerd_client import Denied, Unavailable
from tests.support.fake_ledger import FakeLedger
from tests.support.signer import PAYEE, SHOP, STRANGER, USDC, RunningSigner, challenge, eventually, policy_text

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["tcp", "usb"])
def running(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger")
    with FakeLedger() as ledger, RunningSigner(folder) as signer:
        usb = request.param == "usb"
        with mock.patch.dict(os.environ, ledger.usb(folder / "usb") if usb else {}):
            signer.start()
            signer.cli("device", "add", "desk", *(["--ledger"] if usb else ["--ledger-tcp", ledger.tcp]))
            address = signer.add_agent("buyer", "--device", "desk")
            signer.add_agent("bot")
            signer.apply(policy_text(["buyer", "bot"]))
            with signer.client("buyer") as buyer, signer.client("bot") as bot:
                yield SimpleNamespace(signer=signer, ledger=ledger, address=address, buyer=buyer, bot=bot)


@pytest.fixture
def desk(running):
    running.ledger.person = "approves"
    running.ledger.app.reviews.clear()
    with ThreadPoolExecutor() as running.pool:
        yield running
        running.ledger.unplug()  # ends a review that a failed test left
    running.ledger.plug()


def pay(client, request_id=None, **terms):
    return client.authorize(url=f"{SHOP}/report", header=challenge(**terms), request_id=request_id or uuid.uuid4().hex)


def on_screen(desk, *arguments, **terms):
    desk.ledger.person = None
    waiting = desk.pool.submit(pay, desk.buyer, *arguments, **terms)
    eventually(lambda: desk.ledger.app.reviewing)
    return waiting


def spent(desk):
    (agent,) = [agent for agent in desk.signer.json("status")["agents"] if agent["name"] == "buyer"]
    return agent["budgets"][0]["spent"]


def test_the_payment_is_no_other_than_the_one_that_was_shown(desk):
    payment = pay(desk.buyer, amount=250_000)
    (review,) = desk.ledger.app.reviews
    assert (review["to"].hex(), int.from_bytes(review["value"])) == (PAYEE[2:].lower(), 250_000)
    fields = json.loads(payment.payment_json)["payload"]["authorization"]
    kinds = {"from": "address", "to": "address", "value": "uint256", "validAfter": "uint256", "validBefore": "uint256"}
    typed = encode_typed_data(
        {"name": "USDC", "version": "2", "chainId": 84532, "verifyingContract": USDC},
        {"TransferWithAuthorization": [{"name": n, "type": t} for n, t in (kinds | {"nonce": "bytes32"}).items()]},
        fields,
    )
    assert Account.recover_message(typed, signature=payment.signature) == desk.address


def test_nobody_is_asked_about_what_the_policy_denies(desk):
    with pytest.raises(Denied) as denied:
        pay(desk.buyer, pay_to=STRANGER)
    assert denied.value.code == "PA_PAYEE_NOT_ALLOWED"
    assert desk.ledger.app.reviews == []


def test_a_review_holds_up_no_other_agent_and_neither_a_retry_nor_doctor_disturbs_it(desk):
    first = on_screen(desk, "order-1")
    sent = len(desk.ledger.commands)
    retry = desk.pool.submit(pay, desk.buyer, "order-1")
    assert len({pay(desk.bot).signature for _ in range(20)}) == 20
    assert "Not checked while a payment is under review" in desk.signer.cli("doctor").out
    adding = desk.signer.cli("agent", "add", "late", "--no-credential", "--device", "desk", check=False)
    assert "review is waiting" in adding.err
    assert len(desk.ledger.commands) == sent
    assert not first.done()
    desk.ledger.approve()
    assert first.result(60).signature == retry.result(60).signature
    assert len(desk.ledger.app.reviews) == 1


@pytest.mark.parametrize("person", ["presses at once", "is away"])
def test_no_signature_leaves_after_a_freeze_during_the_review(desk, person):
    before = spent(desk)
    waiting = on_screen(desk)
    desk.signer.cli("freeze", "buyer")
    try:
        if person == "presses at once":
            desk.ledger.approve()
        with pytest.raises(Denied) as denied:
            waiting.result(60)
        assert denied.value.code == "PA_FROZEN"
        eventually(lambda: not desk.ledger.app.reviewing)
    finally:
        desk.signer.cli("unfreeze", "buyer")
    assert spent(desk) == before


def test_a_payment_that_could_no_longer_settle_is_not_signed_or_counted(desk):
    before = spent(desk)
    desk.signer.apply(policy_text(["buyer", "bot"], max_validity='"13s"'))
    try:
        with pytest.raises(Unavailable, match="too late to settle"):
            on_screen(desk).result(60)
    finally:
        desk.signer.apply(policy_text(["buyer", "bot"]))
    assert not desk.ledger.app.reviewing
    assert spent(desk) == before


def test_a_refusal_or_a_device_that_is_not_ready_costs_no_budget_and_needs_no_restart(desk):
    before = spent(desk)
    desk.ledger.person = "rejects"
    with pytest.raises(Denied) as denied:
        pay(desk.buyer, "order-2")
    assert denied.value.code == "PA_DEVICE_REJECTED"
    desk.ledger.person = "approves"
    for name, value, advice in [
        ("locked", True, "Unlock it"),
        ("name", "Bitcoin", "open the Ethereum app"),
        ("version", "1.9.0", "Update it"),
        ("raw_messages", False, "turn on Raw messages"),
        ("mnemonic", "another", "another seed"),
    ]:
        with mock.patch.object(desk.ledger.app, name, value), pytest.raises(Unavailable, match=advice):
            pay(desk.buyer, "order-2")
        assert spent(desk) == before
        pay(desk.buyer)  # it heals at once; and after five failures in a row, the gate would repeat the last cause
        before = spent(desk)
    desk.ledger.unplug()
    with pytest.raises(Unavailable, match="Plug it in"):
        pay(desk.buyer, "order-2")
    eventually(lambda: "Device desk is down" in desk.signer.cli("status").err)
    assert spent(desk) == before
    desk.ledger.plug()
    assert not pay(desk.buyer, "order-2").repeated
    eventually(lambda: all(device["ok"] for device in desk.signer.json("device", "list")))


def test_a_review_neither_holds_up_shutdown_nor_outlasts_it(tmp_path):
    with FakeLedger() as ledger, RunningSigner(tmp_path, "--ledger-tcp", ledger.tcp) as signer:
        signer.add_agent()
        signer.apply(policy_text())
        with signer.start().client() as buyer, ThreadPoolExecutor() as pool:
            waiting = on_screen(SimpleNamespace(ledger=ledger, buyer=buyer, pool=pool))
            assert signer.stop() == 0
            assert isinstance(waiting.exception(60), Unavailable)
        eventually(lambda: not ledger.app.reviewing)
        assert [payment["state"] for payment in signer.json("payments")] == ["voided"]
