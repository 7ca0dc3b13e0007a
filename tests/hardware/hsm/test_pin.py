"""Logins are counted where they reach the HSM."""

import asyncio
import os
import signal
import time
from dataclasses import replace

import pytest

from hardware.device import Device
from hardware.errors import PinRejected, Unavailable
from hardware.hsm.pin import read_pin
from tests.support.p11kit import LOGIN, eventually, workers_of

pytestmark = pytest.mark.slow

WRONG = "wrong-648219"
DEVICE_ERROR, FINAL_TRY, LOCKED = 0x30, 0x20000, 0x40000


async def check(spec):
    """One check in a new process."""
    device = Device(spec)
    try:
        await device.check()
    finally:
        await device.close()


@pytest.mark.parametrize("saved", [b"64 82", b"64 82\n", b"64 82\r\n", b"\xef\xbb\xbf64 82\r\n\r\n", b" 64 82 \n"])
def test_the_way_a_pin_file_is_saved_does_not_change_the_pin(tmp_path, saved):
    (tmp_path / "pin").write_bytes(saved)
    assert read_pin(str(tmp_path / "pin")).text == "64 82"


@pytest.mark.parametrize(
    "saved", [b"", b"\n", b"6482\n1111\n", "6482".encode("utf-16"), "6482".encode("utf-16-le"), b"6482" * 500]
)
def test_a_doubtful_pin_file_gives_no_pin_to_try(tmp_path, saved):
    (tmp_path / "pin").write_bytes(saved)
    with pytest.raises(Unavailable, match="PIN file") as caught:
        read_pin(str(tmp_path / "pin"))
    assert "6482" not in str(caught.value).replace(str(tmp_path), "")


async def test_a_systemd_credential_is_not_looked_for_anywhere_else(softhsm, monkeypatch):
    spec = replace(softhsm, pkcs11=softhsm.pkcs11.partition("pin-source=")[0] + "pin-source=credential:pin")
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    with pytest.raises(Unavailable, match="LoadCredential=pin:"):
        await check(spec)
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(softhsm.softhsm_conf.parent))
    await check(spec)


async def test_a_rejected_pin_is_not_tried_again_by_any_process(hsm, remote):
    right = hsm.pin_file.read_text()
    hsm.pin_file.write_text(WRONG)
    racing = [check(replace(remote, name=name)) for name in "abc"]
    assert all(isinstance(error, PinRejected) for error in await asyncio.gather(*racing, return_exceptions=True))
    hsm.pin_file.write_text(WRONG + "\r\n")  # saved again, but the same PIN
    async with Device(remote) as device:
        with pytest.raises(PinRejected, match="signerd device retry-pin remote") as caught:
            await device.check()
        assert hsm.calls[LOGIN] == 1
        assert WRONG not in str(caught.value) + "".join(path.read_text() for path in remote.state_dir.iterdir())

        hsm.pin_file.write_text(right)
        await eventually(lambda: device.state.ok)
    hsm.pin_file.write_text(WRONG)
    with pytest.raises(PinRejected):
        await check(remote)
    assert hsm.calls[LOGIN] == 2


async def test_the_operators_retry_is_not_more_than_one_try(hsm, remote):
    hsm.pin_file.write_text(WRONG)
    async with Device(remote) as device:
        for call, logins in ((device.check, 1), (device.retry_pin, 2), (device.check, 2)):
            with pytest.raises(PinRejected):
                await call()
            assert hsm.calls[LOGIN] == logins


async def test_a_pin_is_not_tried_again_after_its_process_was_killed_mid_login(hsm, remote):
    await check(remote)
    hsm.pin_file.write_text(WRONG)
    hsm.before[LOGIN] = lambda: time.sleep(60)
    before = set(workers_of(os.getpid()))
    async with Device(remote) as device:
        await eventually(lambda: hsm.calls[LOGIN] == 2)
        (worker,) = set(workers_of(os.getpid())) - before
        os.kill(worker, signal.SIGKILL)
        await eventually(lambda: "got no answer" in device.state.detail)
    assert hsm.calls[LOGIN] == 2


async def test_a_pin_that_worked_survives_one_unanswered_login_but_not_two(hsm, remote):
    await check(remote)
    hsm.fail_once(LOGIN, DEVICE_ERROR)
    with pytest.raises(Unavailable, match="cannot be reached"):
        await check(remote)
    await check(remote)

    hsm.calls.clear()
    hsm.before[LOGIN] = lambda: DEVICE_ERROR
    async with Device(remote) as device:
        await eventually(lambda: "got no answer" in device.state.detail)
        assert hsm.calls[LOGIN] == 2
        hsm.before.clear()
        await device.retry_pin()
        assert device.state.ok


async def test_a_tokens_last_try_is_not_spent_without_the_operator(hsm, remote):
    hsm.token_flags = LOCKED
    async with Device(remote) as device:
        await eventually(lambda: "is locked" in device.state.detail)
        hsm.token_flags = FINAL_TRY
        await eventually(lambda: "one more wrong PIN" in device.state.detail)
        assert hsm.calls[LOGIN] == 0
        await device.retry_pin()
        assert hsm.calls[LOGIN] == 1


async def test_a_damaged_record_is_not_taken_for_a_clean_one(hsm, remote):
    await check(remote)
    (record,) = remote.state_dir.glob("pin-*.json")
    record.write_text("{")
    with pytest.raises(PinRejected, match="damaged"):
        await check(remote)
    assert hsm.calls[LOGIN] == 1
