"""One agent, job or customer floods the daemon in each known way, while another pays: `python -m benchmarks.floods`."""

import argparse
import asyncio
import base64
import itertools
import json
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import grpc
from sqlalchemy import update

from signerd.api.failures import journal_refusals
from signerd.core import upkeep
from signerd.core.daemons import Daemon
from signerd.core.gate import steps
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.tables import core
from signerd.port.refusals import Refusals
from signerd_client import AsyncSigner, SignerError
from signerd_client.gen import signer_pb2 as pb
from signerd_client.gen.signer_pb2_grpc import SignerStub
from tests.support import desk
from tests.support.signer import SHOP, STRANGER, RunningSigner, challenge, policy_text
from tests.support.traffic import pay
from tests.support.watching import peak_megabytes, processor_seconds

EARLIER_PAYMENTS = 2_000
AGENTS = ("victim", "bystander", "flooder", "spent", "stranded", "freezer", "gateway")


class Flood(NamedTuple):
    """Keeps `width` calls open on each connection, and heeds no refusal."""

    title: str
    agent: str = "flooder"
    connections: int = 1
    width: int = 64
    call: str = "Authorize"
    offers: int = 1
    denied: bool = False
    padding: int = 0
    deadline: float = 60
    one_id: bool = False
    neighbour: str = ""  # "job" or "customer", if the flooder and the one who is timed are two of one agent's


FLOODS = {
    "offers": Flood("256 offers with no budget left, 64 at a time", "spent", offers=256),
    "large": Flood("16 connections with 32 calls of 900 KB", connections=16, width=32, padding=900_000),
    "oversized": Flood("300 calls of 2 MB", width=300, padding=2**21),
    "connections": Flood("600 connections with 2 calls of 200 KB", connections=600, width=2, padding=200_000),
    "queue": Flood("32 connections with 256 denied calls", connections=32, width=256, denied=True),
    "freeze": Flood("Repeated Freeze, 64 at a time", "freezer", call="Freeze"),
    "outage": Flood("Retries while the device cannot sign", "stranded", one_id=True),
    "deadlines": Flood("Payments with deadlines of 20 ms", deadline=0.02),
    "denials": Flood("One denial in a loop, 64 at a time", denied=True),
    "payments": Flood("600 valid payments at a time", width=600),
}
FLOODS |= {
    f"{kind}-{name}": FLOODS[name]._replace(agent=agent, neighbour=kind)
    for kind, agent, names in (
        ("job", "flooder", ("denials", "queue", "large", "connections", "payments")),
        # A customer's calls come through its gateway, which keeps to one connection.
        ("customer", "gateway", ("denials", "payments")),
    )
    for name in names
}


def run_flood(flood, credential, stop, outcomes):
    """In a process of its own, so that it does not hold up the caller who is being timed."""
    held = json.loads(credential.read_text())
    tls = grpc.ssl_channel_credentials(*(held[part].encode() for part in ("ca", "key", "certificate")))
    options = [("grpc.ssl_target_name_override", "signerd"), ("grpc.use_local_subchannel_pool", 1)]
    document = json.loads(base64.b64decode(challenge(1, STRANGER) if flood.denied else challenge(1)))
    document["accepts"] = [document["accepts"][0] | {"amount": str(1 + number)} for number in range(flood.offers)]
    price = {"header": base64.b64encode(json.dumps(document).encode()), "body": b" " * flood.padding}
    seen, numbers = Counter(), itertools.count()

    async def caller(stub):
        while True:
            name = f"{held['id']}-{0 if flood.one_id else next(numbers)}"
            if flood.call == "Freeze":
                message = pb.FreezeRequest()
            else:
                message = pb.AuthorizeRequest(request_id=name, url=f"{SHOP}/{name}", challenge=price)
                message.customer = "flooder" if flood.neighbour == "customer" else ""
            try:
                answer = await getattr(stub, flood.call)(message, timeout=flood.deadline, wait_for_ready=True)
                seen["frozen" if flood.call == "Freeze" else answer.WhichOneof("result")] += 1
            except grpc.aio.AioRpcError as error:
                seen[error.code().name] += 1

    async def main():
        address, callers = held["endpoints"][0], []
        for _ in range(flood.connections):
            stub = SignerStub(grpc.aio.secure_channel(address, tls, [*options, ("grpc.enable_http_proxy", 0)]))
            callers += [asyncio.create_task(caller(stub)) for _ in range(flood.width)]
        await asyncio.sleep(0.5)  # until its connections are up
        outcomes.send(None)
        await asyncio.to_thread(stop.wait)
        outcomes.send(dict(seen))
        os._exit(0)

    asyncio.run(main())


def latencies(client, seconds):
    """A call that fails counts as one that never ended."""
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        try:
            pay(client)
            times.append(time.perf_counter() - start)
        except SignerError:
            times.append(float("inf"))
        time.sleep(0.02)
    return times


def timed(action):
    start = time.perf_counter()
    try:
        action()
    except (SignerError, AssertionError):
        return "NOT FROZEN"
    return f"{time.perf_counter() - start:.2f} s"


def wait_until_idle(signer):
    """The last flood's work would spoil the quiet figure."""
    used = processor_seconds(signer.process.pid)
    for _ in range(40):
        time.sleep(0.25)
        before, used = used, processor_seconds(signer.process.pid)
        if used - before < 0.02:
            return


def measure(signer, flood, victim, guard, seconds, cleanup):
    # A credential of its own is a throttle of its own.
    credential = signer.credential(flood.agent)
    signer.cli("credential", "issue", flood.agent, "--out", credential)
    if flood.neighbour:
        opener = cleanup.enter_context(signer.client(flood.agent))
        victim = opener.open_task(budget="100") if flood.neighbour == "job" else opener.for_customer("victim")
    if flood.neighbour == "job":
        credential = signer.credential("worker")
        credential.write_text(opener.open_task(budget="100").credential)
    wait_until_idle(signer)
    quiet = median(latencies(victim, 1))
    spawn = multiprocessing.get_context("spawn")
    stop, (outcomes, theirs) = spawn.Event(), spawn.Pipe()
    process = spawn.Process(target=run_flood, args=(flood, credential, stop, theirs), daemon=True)
    process.start()
    outcomes.recv()
    times = latencies(victim, seconds)
    by_call = timed(lambda: guard.freeze("bystander"))
    by_command = timed(lambda: signer.shell("freeze", "--payee", STRANGER))
    stop.set()
    seen = outcomes.recv()
    process.join()
    for frozen in (["bystander"], ["--payee", STRANGER]):
        signer.cli("unfreeze", *frozen, check=False)
    print(
        f"{flood.title}{flood.neighbour and f', beside another {flood.neighbour} of its agent'}\n"
        f"  median {median(times) * 1000:.1f} ms, {median(times) / quiet:.1f} times the quiet one; "
        f"{len(times)} paid, {sum(times) / len(times) * 1000:.0f} ms on average, "
        f"slowest {max(times) * 1000:.0f} ms; freeze {by_call} as a call, {by_command} as a command; "
        f"peak {peak_megabytes(signer):.0f} MB\n  the flooder got {seen}",
        flush=True,
    )


def prepare(signer, floods):
    """`spent` has used up its budget, and its signatures are still live. The key of `stranded` is gone."""

    async def spend():
        async with AsyncSigner.from_file(signer.credential("spent")) as client:
            for _ in range(EARLIER_PAYMENTS // 50):
                await asyncio.gather(*(pay(client) for _ in range(50)))

    addresses = {name: signer.add_agent(name) for name in AGENTS}
    signer.cli("credential", "issue", "--guard", "--out", signer.credential("guard"))
    spent = policy_text(["spent"], budgets=f'{{ "24h" = "{EARLIER_PAYMENTS // 100}" }}')
    others = policy_text([name for name in AGENTS if name != "spent"], budgets='{ "24h" = "10000" }')
    others += '[agents.gateway.customers]\nbudgets = { month = "100" }\n'
    signer.apply(others + spent[spent.index("[agents.spent]") :])
    with signer.store().write() as tx:
        tx.session.execute(
            update(core.wallets).where(core.wallets.c.address == addresses["stranded"]), {"key": "id:ff"}
        )
        tx.registry_changed()
    signer.start()
    if any(flood.agent in ("spent", "freezer") for flood in floods):
        asyncio.run(spend())


def denied_all_day(folder):
    """With a fake clock. What is stored depends on the time that passes, not on how many calls there are in it."""
    file = folder / "day.db"
    file.touch()
    gate = desk.Desk(Sqlite(file))
    gate.store.close()  # which moves the empty tables from the log into the file
    refusals, before, count = Refusals(lambda: gate.now / 1000), file.stat().st_size, 0
    for _ in range(24 * 360):
        gate.wait(10 * desk.SECOND)
        refusals.count(desk.FINGERPRINT, "researcher", "RESOURCE_EXHAUSTED")
        with gate.store.write() as tx:
            steps.reserve(tx, desk.request(payee=STRANGER), gate.daemon)
            upkeep.beat(tx, Daemon("benchmark", gate.daemon, gate.now, {}))
            journal_refusals(tx, due := refusals.due())
        refusals.journaled(due)
        count += 1
    gate.store.close()
    added = sum(each.stat().st_size for each in folder.glob("day.db*")) - before
    print(f"A denial and a refused call, repeated all day ({count:,} times), add {added / 2**20:.1f} MB")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.floods")
    parser.add_argument("--only", nargs="+", choices=[*FLOODS, "day"], default=[*FLOODS, "day"])
    parser.add_argument("--seconds", type=float, default=5, help="of each flood")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        if floods := [FLOODS[each] for each in options.only if each != "day"]:
            prepare(signer := cleanup.enter_context(RunningSigner(name)), floods)
            victim, guard = (cleanup.enter_context(signer.client(each)) for each in ("victim", "guard"))
            for flood in floods:
                measure(signer, flood, victim, guard, options.seconds, cleanup)
        if "day" in options.only:
            denied_all_day(Path(name))


if __name__ == "__main__":
    main()
