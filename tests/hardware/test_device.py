"""The queue, the deadline and the life of workers, on an HSM that can be slowed, stopped and killed."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

from hardware.device import Device
from hardware.errors import DeviceError, Unavailable
from hardware.signature import verified
from tests.support.keys import new_key
from tests.support.p11kit import LOGIN, SIGN_INIT, eventually, is_running, workers_of

pytestmark = pytest.mark.slow

SHORT = 3  # a deadline that a loaded machine still keeps


async def test_answers_are_never_mixed_up_between_callers_keys_or_workers(softhsm, payment):
    before = set(workers_of(os.getpid()))
    async with Device(replace(softhsm, workers=2)) as device:
        keys = [await new_key(device, label) for label in "abc"]
        jobs = [(key, payment(key)) for key in keys * 400]  # more than a socket's buffer holds
        raws = await asyncio.gather(*(device.sign(key.ref, message) for key, message in jobs))
        assert len(set(workers_of(os.getpid())) - before) == 2
    assert len({verified(message, raw) for (_, message), raw in zip(jobs, raws, strict=True)}) == 1200
    assert set(workers_of(os.getpid())) <= before


def test_the_daemon_never_loads_a_vendors_library():
    code = "import sys, hardware.device, hardware.signature, hardware.hsm.softhsm; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "hardware.device" in loaded
    assert not {"pkcs11", "ledgerblue", "hid", "eth_account"} & set(loaded)


async def test_a_device_that_is_down_at_start_does_not_stay_down(hsm, remote):
    hsm.kill()
    async with Device(remote) as device:
        await eventually(lambda: "HSM" in device.state.detail)
        assert not device.state.ok
        hsm.start()
        await eventually(lambda: device.state.ok)


async def test_a_long_queue_on_a_slow_hsm_is_not_taken_for_a_hang(hsm, remote, payment):
    async with Device(replace(remote, deadline=SHORT)) as device:
        key = await new_key(device, "a")
        hsm.before[SIGN_INIT] = lambda: time.sleep(0.1)
        messages = [payment(key) for _ in range(15 * SHORT)]
        raws = await asyncio.gather(*(device.sign(key.ref, message) for message in messages))
    assert all(map(verified, messages, raws))
    assert hsm.calls[LOGIN] == 1


async def test_a_cancelled_request_never_reaches_the_hsm(hsm, remote, payment):
    async with Device(remote) as device:
        key = await new_key(device, "a")
        hsm.calls.clear()
        release = threading.Event()
        hsm.before[SIGN_INIT] = lambda: release.wait(60) and None
        messages = [payment(key) for _ in range(20)]
        tasks = [asyncio.create_task(device.sign(key.ref, message)) for message in messages]
        await eventually(lambda: hsm.calls[SIGN_INIT])
        for task in tasks[:-1]:
            task.cancel()
        await asyncio.wait(tasks[:-1])
        await asyncio.sleep(0)
        release.set()
        verified(messages[-1], await tasks[-1])
        assert hsm.calls[SIGN_INIT] == 2  # the one that was inside already, and the last


async def test_a_hung_hsm_keeps_no_caller_and_no_other_device_waiting(hsm, remote, softhsm, payment):
    async with Device(replace(remote, deadline=SHORT)) as device, Device(softhsm) as other:
        key, other_key = await new_key(device, "a"), await new_key(other, "b")
        hsm.pause()
        stuck = asyncio.gather(*(device.sign(key.ref, payment(key)) for _ in range(10)), return_exceptions=True)
        verified(message := payment(other_key), await other.sign(other_key.ref, message))
        assert not stuck.done()
        assert all(isinstance(error, Unavailable) and "did not answer" in str(error) for error in await stuck)
        assert not device.state.ok
        hsm.resume()
        await eventually(lambda: device.state.ok)
        verified(message := payment(key), await device.sign(key.ref, message))


async def test_a_hang_is_not_missed_because_its_caller_gave_up(hsm, remote, payment):
    async with Device(replace(remote, deadline=SHORT)) as device:
        key = await new_key(device, "a")
        hsm.pause()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(device.sign(key.ref, payment(key)), 0.2)
        await eventually(lambda: "did not answer" in device.state.detail)


async def test_a_hung_hsm_does_not_hold_up_closing(hsm, remote, payment):
    before = set(workers_of(os.getpid()))
    device = Device(replace(remote, deadline=3600))
    key = await new_key(device, "a")
    hsm.before[SIGN_INIT] = hsm.pause
    stuck = asyncio.create_task(device.sign(key.ref, payment(key)))
    await eventually(lambda: hsm.calls[SIGN_INIT] == 2)
    await asyncio.wait_for(device.close(), 60)
    with pytest.raises(Unavailable, match="closing"):
        await stuck
    assert set(workers_of(os.getpid())) <= before


async def test_a_crashed_worker_loses_no_request(softhsm, payment):
    before = set(workers_of(os.getpid()))
    async with Device(softhsm) as device:
        key = await new_key(device, "a")
        (worker,) = set(workers_of(os.getpid())) - before
        os.kill(worker, signal.SIGSTOP)
        task = asyncio.create_task(device.sign(key.ref, message := payment(key)))
        await asyncio.sleep(0)
        os.kill(worker, signal.SIGKILL)
        verified(message, await task)


async def test_ctrl_c_does_not_stop_a_worker(softhsm):
    before = set(workers_of(os.getpid()))
    async with Device(softhsm) as device:
        await device.check()
        (worker,) = set(workers_of(os.getpid())) - before
        os.kill(worker, signal.SIGINT)
        await device.check()
        assert is_running(worker)


async def test_a_hung_worker_does_not_outlive_a_killed_parent(hsm, remote):
    code = "import asyncio, pickle, sys, hardware.device as d\n"
    code += "asyncio.run(d.Device(pickle.load(sys.stdin.buffer)).check())"
    hsm.before[LOGIN] = hsm.pause
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as parent:
        try:
            parent.stdin.write(pickle.dumps(replace(remote, deadline=3600)))
            parent.stdin.flush()
            await eventually(lambda: hsm.calls[LOGIN])
            (worker,) = workers_of(parent.pid)
        finally:
            parent.kill()
    await eventually(lambda: not is_running(worker))


@pytest.mark.parametrize("fault", ["kill", "pause"])
async def test_losing_the_hsm_under_load_gives_no_wrong_signature(hsm, remote, payment, fault):
    signed, failed = [], []

    async def caller(device, key):
        while True:
            try:
                signed.append(verified(message := payment(key), await device.sign(key.ref, message)))
            except Unavailable as error:
                failed.append(error)
                await asyncio.sleep(0.05)

    async with Device(replace(remote, deadline=SHORT)) as device, asyncio.TaskGroup() as group:
        # After a reconnection, one key's old handle is another's.
        keys = [await new_key(device, label) for label in "abcd"]
        callers = [group.create_task(caller(device, key)) for key in keys * 2]
        await eventually(lambda: len(signed) > 30)
        getattr(hsm, fault)()
        await eventually(lambda: failed)
        signed.clear()
        hsm.start() if fault == "kill" else hsm.resume()
        await eventually(lambda: len(signed) > 30)
        for task in callers:
            task.cancel()


async def test_a_folder_that_cannot_hold_the_locks_is_not_a_crash(softhsm):
    softhsm.state_dir.write_text("")
    async with Device(softhsm) as device:
        with pytest.raises(DeviceError, match="Check the owner, mode and free space"):
            await device.check()
