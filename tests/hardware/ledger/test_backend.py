"""The real ledgerblue in a real worker, over TCP and over its USB class, against the fake device."""

import asyncio
import pickle
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from hardware.backend import Key
from hardware.device import Device
from hardware.errors import Busy, DeviceError, Rejected, Unavailable, WrongSignature
from hardware.ledger import commands
from hardware.ledger.spec import LedgerSpec
from hardware.messages import Cancel
from hardware.signature import verified
from tests.support.fake_ledger import FakeLedger
from tests.support.keys import adopted_key, new_key
from tests.support.p11kit import eventually

pytestmark = pytest.mark.slow

KEY = Key("m/44'/60'/0'/0/0", bytes.fromhex("f39Fd6e51aad88F6F4ce6aB8827279cffFb92266"))
over_both = pytest.mark.parametrize("spec", ["tcp", "usb"], indirect=True)


@pytest.fixture
def ledger():
    with FakeLedger() as ledger:
        yield ledger


@pytest.fixture
def spec(request, ledger, tmp_path, monkeypatch):
    if getattr(request, "param", "tcp") == "tcp":
        return LedgerSpec("desk", tmp_path / "state", tcp=ledger.tcp)
    monkeypatch.setenv("PYTHONPATH", ledger.usb(tmp_path / "usb")["PYTHONPATH"])
    monkeypatch.setenv("APDUGEN", "1")  # would stop ledgerblue from sending anything
    return LedgerSpec("desk", tmp_path / "state")


@pytest.fixture
async def device(spec):
    async with Device(spec) as device:
        yield device


async def signs(device, message):
    return verified(message, await device.sign(KEY.ref, message))


async def on_screen(ledger, device, message):
    """A task that is waiting for the person."""
    ledger.person = None
    task = asyncio.create_task(signs(device, message))
    await eventually(lambda: ledger.app.reviewing)
    return task


@over_both
async def test_nothing_is_signed_without_showing_payee_and_amount(ledger, device, payment):
    message = replace(payment(KEY), value=1_500_000)
    await signs(device, message)
    await signs(device, Cancel(replace(message.domain, name="Long ₮ " * 60), KEY.address, message.nonce))
    transfer, cancel = ledger.app.reviews
    assert (transfer["to"], int.from_bytes(transfer["value"])) == (message.recipient, 1_500_000)
    assert cancel == {"type": "CancelAuthorization", "authorizer": KEY.address, "nonce": message.nonce}


async def test_a_derivation_path_is_never_given_out_twice(device):
    keys = []
    for label in "abc":
        keys.append(await new_key(device, label, [key.ref for key in keys] + ["id:01"]))
    assert [key.ref for key in keys] == [f"m/44'/60'/402'/0/{index}" for index in range(3)]
    assert len({key.address for key in keys}) == 3


async def test_the_way_a_path_is_spelled_does_not_make_it_another_key(device):
    for path in (KEY.ref, "44'/60'/0'/0/0", " M/44h/60H/0h/0/00 "):
        assert await adopted_key(device, path) == KEY
    for path in ("", "m/44/60/0/0/0", "m/44'/0'/0'/0/0", "m/44'/60'/2147483648", "m/44'/60'/x", "agent"):
        with pytest.raises(DeviceError, match="not an Ethereum derivation path"):
            await adopted_key(device, path)


@over_both
async def test_a_refusal_does_not_spoil_the_next_request(ledger, device, payment):
    ledger.person = "rejects"
    with pytest.raises(Rejected):
        await signs(device, payment(KEY))
    assert device.state.ok
    ledger.person = "approves"
    await signs(device, payment(KEY))


@over_both
async def test_a_device_that_is_not_ready_gives_no_blank_error_and_no_prompt(ledger, device, payment):
    faults = [
        ({"locked": True}, "locked. Unlock it"),
        ({"name": "BOLOS"}, "no app is open"),
        ({"name": "Bitcoin\x1b[2J"}, r"running the Bitcoin\?\?2J app"),
        ({"version": "1.9.19"}, "1.9.19 is too old"),
        ({"raw_messages": False}, "turn on Raw messages"),
        ({"raw_messages": False, "model": "Flex"}, "turn on Raw messages"),
        ({"mnemonic": "another"}, "another seed"),
    ]
    for fault, advice in faults:
        well = {name: getattr(ledger.app, name) for name in fault}
        vars(ledger.app).update(fault)
        with pytest.raises(DeviceError, match=advice):
            await signs(device, payment(KEY))
        vars(ledger.app).update(well)
    assert ledger.app.reviews == []
    await signs(device, payment(KEY))


async def test_blind_signing_does_not_go_unmentioned(ledger, device):
    await device.check()
    assert device.state.warnings == ()
    ledger.app.blind_signing = True
    await device.check()
    assert "Blind signing is on" in device.state.warnings[0]


@over_both
async def test_replugging_needs_no_restart(ledger, device, payment):
    task = await on_screen(ledger, device, payment(KEY))
    ledger.unplug()
    for attempt in (task, signs(device, payment(KEY))):
        with pytest.raises(Unavailable, match="Plug it in"):
            await attempt
    assert not device.state.ok
    ledger.plug()
    await eventually(lambda: device.state.ok)
    ledger.person = "approves"
    await signs(device, payment(KEY))


async def test_a_ledger_that_is_back_does_not_count_as_down_during_its_first_review(ledger, spec, payment):
    device = Device(spec)  # not started, so no check in the background finds it first
    try:
        ledger.unplug()
        with pytest.raises(Unavailable):
            await signs(device, payment(KEY))
        ledger.plug()
        task = await on_screen(ledger, device, payment(KEY))
        assert device.state.ok
        ledger.approve()
        await task
    finally:
        await device.close()


@pytest.mark.parametrize("spec", ["usb"], indirect=True)
async def test_no_usb_device_is_guessed_at(ledger, device):
    for ports, advice in (([ledger.port, "other"], "2 Ledgers"), (["forbidden"], "udev rule")):
        ledger.list_on_usb(ports)
        with pytest.raises(Unavailable, match=advice):
            await device.examine(KEY.ref)


async def test_an_emulator_that_is_not_running_gives_no_blank_error(spec):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with Device(replace(spec, tcp=f"127.0.0.1:{closed.getsockname()[1]}")) as device:
            with pytest.raises(Unavailable, match="Start the emulator"):
                await device.check()


async def test_a_missing_extra_gives_no_traceback(spec, tmp_path, monkeypatch):
    (tmp_path / "ledgerblue.py").write_text("raise ModuleNotFoundError('No module named ledgerblue')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    async with Device(spec) as device:
        with pytest.raises(Unavailable, match="`ledger` extra"):
            await device.check()


@over_both
async def test_a_silent_device_keeps_nobody_waiting(ledger, spec):
    ledger.before_command = lambda command: None
    async with Device(replace(spec, deadline=0.3)) as device:
        with pytest.raises(Unavailable, match="did not answer"):
            await device.check()


@over_both
async def test_a_review_that_was_given_up_does_not_stay_on_the_screen(ledger, spec, payment):
    async with Device(replace(spec, deadline=3)) as device:
        with pytest.raises(DeviceError, match="nobody confirmed"):
            await (await on_screen(ledger, device, payment(KEY)))
        assert not ledger.app.reviewing


@over_both
async def test_a_cancelled_request_is_neither_left_on_the_screen_nor_shown_later(ledger, device, payment):
    shown = await on_screen(ledger, device, payment(KEY))
    queued, kept = (asyncio.create_task(signs(device, payment(KEY))) for _ in range(2))
    await asyncio.sleep(0)
    ledger.person = "approves"
    queued.cancel()
    shown.cancel()
    await kept
    assert [int.from_bytes(review["value"]) for review in ledger.app.reviews] == [1, 3]

    await on_screen(ledger, device, payment(KEY))
    await device.close()
    await eventually(lambda: not ledger.app.reviewing)


async def test_a_review_does_not_outlive_a_killed_daemon(ledger, spec, payment):
    code = "import asyncio, pickle, sys, hardware.device as d; s, *a = pickle.load(sys.stdin.buffer)\n"
    code += "asyncio.run(d.Device(s).sign(*a))"
    ledger.person = None
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as parent:
        try:
            parent.stdin.write(pickle.dumps((spec, KEY.ref, payment(KEY))))
            parent.stdin.flush()
            await eventually(lambda: ledger.app.reviewing)
        finally:
            parent.kill()
    await eventually(lambda: not ledger.app.reviewing)


@over_both
async def test_a_late_approval_is_not_taken_for_the_next_answer(ledger, spec, payment):
    def approve_the_old_review(command):
        if ledger.app.reviewing:
            ledger.approve()
        return command

    for command in (*commands.typed_data(payment(KEY)), commands.sign(KEY.ref)):
        ledger.app.exchange(command)
    ledger.before_command = approve_the_old_review
    device = Device(spec)  # not started, so the signature is the first thing that it asks for
    try:
        await signs(device, payment(KEY))
    finally:
        await device.close()
    assert len(ledger.app.reviews) == 2


async def test_an_interrupted_message_does_not_fail_the_next(ledger, device, payment):
    for sent in (3, 21):
        for command in list(commands.typed_data(payment(KEY)))[:sent]:
            ledger.app.exchange(command)
        await signs(device, payment(KEY))


@over_both
async def test_nothing_is_sent_during_a_review_by_this_process_or_another(ledger, spec, device, payment):
    task = await on_screen(ledger, device, payment(KEY))
    sent = len(ledger.commands)
    alias = replace(spec, name="alias", tcp=spec.tcp and f"localhost:{ledger.port}")
    async with Device(alias) as other:
        for checked in (device, other):
            await checked.check()
            assert "review is waiting" in checked.state.detail
        with pytest.raises(Busy):
            await other.examine(KEY.ref)
        second = asyncio.create_task(signs(other, payment(KEY)))
        await asyncio.wait([second], timeout=0.3)
        assert len(ledger.commands) == sent
        ledger.person = "approves"
        ledger.approve()
        await asyncio.gather(task, second)


async def test_a_signature_over_a_garbled_field_is_not_accepted(ledger, device, payment):
    ledger.before_command = lambda command: command.replace(b"\x22" * 20, b"\x33" * 20)
    with pytest.raises(WrongSignature):
        await signs(device, payment(KEY))


async def test_nobody_is_asked_about_a_payment_that_could_not_settle(ledger, device, payment):
    with pytest.raises(DeviceError, match="fresh challenge"):
        await signs(device, payment(KEY, seconds=7))
    assert ledger.app.reviews == []


async def test_a_review_does_not_outlast_its_payment(ledger, device, payment):
    await device.check()
    with pytest.raises(DeviceError, match="too late to settle"):
        await (await on_screen(ledger, device, payment(KEY, seconds=12)))
    assert not ledger.app.reviewing
