"""Parallel signing on emulated KMS, or `doctor` with many keys: python -m benchmarks.devices [--doctor] [--quick]"""

import asyncio
import base64
import functools
import itertools
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from coincurve import PrivateKey
from ministack.services import kms as service

from hardware.device import Device
from policy.address import parse_address
from signerd.admin.keys import ask_device, choose_device
from signerd.core import accounts
from signerd.home.folder import Home
from signerd_client import AsyncSigner
from tests.support.desk import SHELL
from tests.support.kms import FLAG, Kms
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text
from tests.support.watching import processor_seconds

LATENCY, CALLERS = 0.030, 32
_HEADER, _NUMBERS = challenge(), itertools.count()


async def _rate(credential, callers, seconds):
    async def pay():
        number = next(_NUMBERS)
        await client.authorize(url=f"{SHOP}/report?page={number}", header=_HEADER, request_id=f"order-{number}")

    async def caller():
        count = 0
        while time.perf_counter() < start + seconds:
            await pay()
            count += 1
        return count

    async with AsyncSigner.from_file(credential) as client:
        await asyncio.gather(*(pay() for _ in range(callers)))
        start = time.perf_counter()
        return sum(await asyncio.gather(*(caller() for _ in range(callers)))) / (time.perf_counter() - start)


class _CheapKms(Kms):
    """Signs with libsecp256k1. AWS does that work elsewhere, and ministack's would take half a core from the daemon."""

    async def handle(self, action, body):
        if action != "Sign":
            return await super().handle(action, body)
        request = json.loads(body)
        signature = _private_key(request["KeyId"]).sign(base64.b64decode(request["Message"]), hasher=None)
        return 200, json.dumps({"Signature": base64.b64encode(signature).decode()}).encode()


@functools.cache
def _private_key(arn):
    return PrivateKey.from_int(service._resolve_key(arn)["_private_key"].private_numbers().private_value)


def _peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def _processor_seconds(emulator, daemon, workers):
    emulated = processor_seconds(f"self/task/{emulator._thread.native_id}")
    return {
        "daemon": processor_seconds(daemon),
        "worker": sum(map(processor_seconds, workers)),
        "callers": processor_seconds("self") - emulated,
        "KMS": emulated,
    }


def kms(folder, rounds, seconds):
    with _CheapKms(LATENCY) as emulator, RunningSigner(folder, *FLAG) as signer:
        signer.add_agent()
        signer.apply(policy_text(budgets='{ "24h" = "90000" }'))
        signer.configure(sections="[throttle]\ncalls_per_second = 100000")
        pid, ratios, used, payments = signer.start().process.pid, [], Counter(), 0
        for _ in range(rounds):
            one = asyncio.run(_rate(signer.credential(), 1, seconds))
            workers, signed = Path(f"/proc/{pid}/task/{pid}/children").read_text().split(), emulator.calls["Sign"]
            used.subtract(_processor_seconds(emulator, pid, workers))
            many = asyncio.run(_rate(signer.credential(), CALLERS, seconds))
            used.update(_processor_seconds(emulator, pid, workers))
            payments += emulator.calls["Sign"] - signed
            ratios.append(many / one)
            print(f"1 caller: {one:.1f} a second. {CALLERS} callers: {many:.0f}. Ratio: {many / one:.1f}")
        print(f"Median ratio: {statistics.median(ratios):.1f}. Workers' peak MB: {list(map(_peak_megabytes, workers))}")
        parts = ", ".join(f"{part} {1000 * each / payments:.2f}" for part, each in used.items())
        print(f"Processor ms for a payment, with {CALLERS} callers: {parts}")


def doctor(folder, count):
    async def fill(device: Device):
        refs = [await device.create_key(f"a{number}", []) for number in range(count)]
        return [await device.examine(ref) for ref in refs]

    signer = RunningSigner(folder)
    keys, _ = ask_device(choose_device(Home(signer.home), None), fill)
    with signer.store().write() as tx:
        for number, key in enumerate(keys):
            wallet = accounts.add_wallet(tx, SHELL, parse_address("0x" + key.address.hex()), "softhsm", key.ref)
            accounts.add_agent(tx, SHELL, f"a{number}", wallet)
    start = time.perf_counter()
    assert f"{count} keys with the pinned address" in signer.shell("doctor").out.replace(",", "")
    print(f"doctor with {count} keys in SoftHSM: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    quick = "--quick" in sys.argv
    with tempfile.TemporaryDirectory() as scratch:
        if "--doctor" in sys.argv:
            doctor(Path(scratch), 20 if quick else 1000)
        else:
            kms(Path(scratch), *((1, 1) if quick else (5, 3)))
