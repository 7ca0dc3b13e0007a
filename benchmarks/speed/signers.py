"""The daemons under test, and the callers that load them."""

import asyncio
import itertools
import time
from statistics import median

from benchmarks.speed import filling
from signerd.core import accounts
from signerd_client import AsyncSigner, Denied
from tests.support.desk import SHELL
from tests.support.signer import PAYEE, challenge
from tests.support.watching import processor_seconds

CALLERS = 32
_HEADER = challenge()
_TERMS = {"budget": "90000", "max_payment": "1", "prices": {"p0": {"GET /v1/*": "0.01"}}, "labels": {"job": "1"}}


def _origin(number):
    return f"https://api.seller{number}.example"


def _policy(agents, pins, in_team):
    lines = ['currency = "USD"', 'budgets = { "24h" = "9000000" }', "[defaults]", 'payees = ["*"]']
    lines += ['networks = ["base-sepolia"]', 'max_payment = "1"', 'budgets = { "24h" = "90000", "30d" = "900000" }']
    lines += [f'[payees.p{n}]\norigin = "{_origin(n)}"\npay_to = "{PAYEE}"' for n in range(pins)]
    if in_team:
        lines.append('[teams.lab]\nbudgets = { month = "900000" }\nmax_payment = "1"\nlabels = { cost_center = "lab" }')
    return "\n".join(lines + [f"[agents.{name}]" + '\nteam = "lab"' * in_team for name in agents])


class Subject:
    """One daemon with one gateway credential. Its callers take turns among all its agents and sellers."""

    def __init__(self, cleanup, signer, agents=1, pins=1, payments=0, in_task=False, ended_tasks=0):
        self.signer = cleanup.enter_context(signer)
        self._agents, self._pins, self._numbers = [f"a{n}" for n in range(agents)], pins, itertools.count()
        address = signer.add_agent("a0")
        if agents > 1:
            with signer.store().write() as tx:
                wallet = accounts.wallet_of(tx, "a0")
                for name in self._agents[1:]:
                    accounts.add_agent(tx, SHELL, name, wallet)
        self._credential = signer.credential("gateway")
        signer.cli("credential", "issue", *self._agents, "--out", self._credential)
        signer.apply(_policy(self._agents, pins, in_task))
        if payments:
            filling.add_payments(signer.store(), self._agents, address, [_origin(n) for n in range(pins)], payments)
        if ended_tasks:
            filling.add_ended_tasks(signer.store(), "a0", ended_tasks)
        signer.configure(sections="[throttle]\ncalls_per_second = 100000\nunpaid_per_second = 100000")
        started = time.perf_counter()
        signer.start()
        self.client = self._opener = cleanup.enter_context(signer.client("gateway"))
        if in_task:
            self.client = cleanup.enter_context(self._opener.open_task(**_TERMS))
            self._credential = signer.credential("task")
            self._credential.write_text(self.client.credential)
        self.pay_once()
        self.ready_after = time.perf_counter() - started
        # The filled store has no running totals, so each agent's first payment builds its own.
        started = time.perf_counter()
        for _ in self._agents:
            self.pay_once()
        self.first_payment = (time.perf_counter() - started) / agents

    def opening_time(self, count=40):
        """The median seconds that the client's `open_task` takes."""
        times = []
        for _ in range(count):
            start = time.perf_counter()
            with self._opener.open_task(**_TERMS):
                times.append(time.perf_counter() - start)
        return median(times)

    def pay_once(self):
        return self._pay(self.client)

    def rate(self, seconds):
        """Payments a second from CALLERS concurrent callers, and the daemon's processor time for each."""
        before = processor_seconds(self.signer.process.pid)
        count, took = asyncio.run(self._load(seconds))
        return count / took, (processor_seconds(self.signer.process.pid) - before) / count

    def freeze_under_load(self):
        """Seconds that `signerd freeze` takes as a new process, and that the Freeze call takes."""

        async def by_command(_):
            await asyncio.to_thread(self.signer.shell, "freeze", "a0")

        times = []
        for freeze in (by_command, lambda client: client.freeze("a0")):
            times.append(asyncio.run(self._interrupted(freeze)))
            self.signer.cli("unfreeze", "a0")
        return times

    def _pay(self, client):
        number = next(self._numbers)
        url = f"{_origin(number * 7 % self._pins)}/v1/report?page={number}"
        agent = client.for_agent(self._agents[number % len(self._agents)])
        return agent.authorize(url=url, header=_HEADER, request_id=f"order-{number}")

    async def _load(self, seconds):
        async def caller():
            count = 0
            while time.perf_counter() < end:
                await self._pay(client)
                count += 1
            return count

        async with AsyncSigner.from_file(self._credential) as client:
            await self._pay(client)
            end = (start := time.perf_counter()) + seconds
            counts = await asyncio.gather(*(caller() for _ in range(CALLERS)))
            return sum(counts), time.perf_counter() - start

    async def _interrupted(self, freeze):
        async def caller():
            try:
                for _ in range(5000):
                    await self._pay(client)
            except Denied as denied:
                return denied.code

        async with AsyncSigner.from_file(self._credential) as client:
            callers = asyncio.gather(*(caller() for _ in range(CALLERS)))
            await asyncio.sleep(1)
            start = time.perf_counter()
            await freeze(client)
            took = time.perf_counter() - start
            assert set(await callers) == {"PA_FROZEN"}
            return took
