"""The daemons under test, and the callers that load them."""

import asyncio
import itertools
import random
import time
from pathlib import Path

from sqlalchemy import insert

from signerd.admin import accounts
from signerd.store.payments import Payment
from signerd.store.tables import core
from signerd_client import AsyncSigner, Denied
from tests.support.signer import PAYEE, USDC, RunningSigner, challenge

CALLERS = 32
DAY = 86_400_000
_HEADER = challenge()


def _origin(number):
    return f"https://api.seller{number}.example"


def _policy(agents, pins):
    lines = ['currency = "USD"', 'budgets = { "24h" = "9000000" }', "[defaults]", 'payees = ["*"]']
    lines += ['networks = ["base-sepolia"]', 'max_payment = "1"', 'budgets = { "24h" = "90000", "30d" = "900000" }']
    lines += [f'[payees.p{n}]\norigin = "{_origin(n)}"\npay_to = "{PAYEE}"' for n in range(pins)]
    return "\n".join(lines + [f"[agents.{name}]" for name in agents])


class Subject:
    """One daemon with one gateway credential. Its callers take turns among all its agents and sellers."""

    def __init__(self, cleanup, folder, *init, agents=1, pins=1, payments=0):
        self.signer = cleanup.enter_context(RunningSigner(folder, "--softhsm", *init))
        self._agents, self._pins, self._numbers = [f"a{n}" for n in range(agents)], pins, itertools.count()
        self.signer.add_agent("a0")
        with self.signer.store().write() as tx:
            wallet = accounts.shared_wallet(tx, "a0")
            for name in self._agents[1:]:
                accounts.add_agent(tx, "benchmark", name, wallet)
        self.signer.cli("credential", "issue", *self._agents, "--out", self.signer.credential("gateway"))
        self.signer.apply(_policy(self._agents, pins))
        self._fill(wallet.address, payments)
        self.signer.configure(sections="[throttle]\ncalls_per_second = 100000")
        started = time.perf_counter()
        self.signer.start()
        self.client = cleanup.enter_context(self.signer.client("gateway"))
        self.pay_once()
        self.ready_after = time.perf_counter() - started
        # The filled store has no running totals, so each agent's first payment builds its own.
        started = time.perf_counter()
        for _ in self._agents:
            self.pay_once()
        self.first_payment = (time.perf_counter() - started) / agents

    def pay_once(self):
        return self._pay(self.client)

    def rate(self, seconds):
        """Payments a second from CALLERS concurrent callers."""
        return asyncio.run(self._load(seconds))

    def freeze_under_load(self):
        """Seconds that `signerd freeze` takes as a new process, and that the Freeze call takes."""

        async def by_command(_):
            await asyncio.to_thread(self.signer.shell, "freeze", "a0")

        times = []
        for freeze in (by_command, lambda client: client.freeze("a0")):
            times.append(asyncio.run(self._interrupted(freeze)))
            self.signer.cli("unfreeze", "a0")
        return times

    def peak_megabytes(self):
        """Of the daemon and its workers together."""
        pid = self.signer.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        status = "".join(Path(f"/proc/{each}/status").read_text() for each in (pid, *children))
        return sum(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM")) / 1024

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

        async with AsyncSigner.from_file(self.signer.credential("gateway")) as client:
            await self._pay(client)
            end = (start := time.perf_counter()) + seconds
            counts = await asyncio.gather(*(caller() for _ in range(CALLERS)))
            return sum(counts) / (time.perf_counter() - start)

    async def _interrupted(self, freeze):
        async def caller():
            try:
                for _ in range(5000):
                    await self._pay(client)
            except Denied as denied:
                return denied.code

        async with AsyncSigner.from_file(self.signer.credential("gateway")) as client:
            callers = asyncio.gather(*(caller() for _ in range(CALLERS)))
            await asyncio.sleep(1)
            start = time.perf_counter()
            await freeze(client)
            took = time.perf_counter() - start
            assert set(await callers) == {"PA_FROZEN"}
            return took

    def _fill(self, wallet, count):
        """Signed payments and their journal entries, spread over the last day, so that some leave it as we measure."""
        chance, store, now = random.Random(0), self.signer.store(), time.time_ns() // 1_000_000
        for first in range(0, count, 20_000):
            with store.write() as tx:
                rows = []
                for number in range(first, min(first + 20_000, count)):
                    at = now - DAY * (count - number) // count
                    terms = _origin(chance.randrange(self._pins)), "GET", "/v1/report", 84532, USDC, PAYEE, "10000"
                    whose = chance.choice(self._agents), wallet, f"old-{number}", f"0x{chance.getrandbits(256):064x}"
                    row = Payment(number + 1, at, "signed", *whose, *terms, 10_000, at // 1000, tx.state.policy_hash)
                    keys = {"route": chance.getrandbits(63), "purchase": chance.getrandbits(63)}
                    rows.append(row._replace(**keys, signature="0x" + "ab" * 65)._asdict())
                    details = {name: rows[-1][name] for name in Payment._fields[3:16]}
                    tx.record_untyped("payment.signed", "benchmark", payment=row.id, **details)
                tx.session.execute(insert(core.payments), rows)
                tx.state.last_payment = rows[-1]["id"]
                tx.totals.drop()
        store.close()
