"""A gateway with many customers, beside the same daemon with none: `python -m benchmarks.customers`.

Both stores have as many payments, so that only the customers differ.
"""

import argparse
import asyncio
import itertools
import random
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.speed import filling
from benchmarks.speed.signers import CALLERS
from signerd.core import customers
from signerd.core.payments import Payment
from signerd_client import AsyncSigner
from signerd_client.gen import signer_pb2 as pb
from signerd_client.gen.signer_pb2_grpc import SignerStub
from tests.support.desk import SHELL
from tests.support.signer import PAYEE, SHOP, USDC, RunningSigner, challenge, policy_text
from tests.support.watching import channel, peak_megabytes, processor_seconds

_HEADER = challenge()
_AT_ONCE = 10_000


class Gateway:
    """With no customers, it pays for itself."""

    def __init__(self, cleanup, folder, count, payments):
        self.signer, self._count = cleanup.enter_context(RunningSigner(folder)), count
        self._chance, self._numbers = random.Random(0), itertools.count()
        wallet = self.signer.add_agent("gateway")
        table = {"customers": '{ budgets = { month = "1000" } }'} if count else {}
        self.signer.apply(policy_text(["gateway"], budgets='{ month = "9000000" }', **table))
        self._fill(wallet, payments)
        self.signer.configure(sections="[throttle]\ncalls_per_second = 100000")
        self.client = cleanup.enter_context(self.signer.start().client("gateway"))

    def rate(self, seconds):
        """Payments a second, each for any of its customers, and the daemon's processor time for each."""

        async def load():
            async def caller():
                count = 0
                while time.perf_counter() < end:
                    await self._pay(client, self.anyone())
                    count += 1
                return count

            async with AsyncSigner.from_file(self.signer.credential("gateway")) as client:
                await self._pay(client, self.anyone())
                end = (start := time.perf_counter()) + seconds
                counts = await asyncio.gather(*(caller() for _ in range(CALLERS)))
                return sum(counts), time.perf_counter() - start

        before = processor_seconds(self.signer.process.pid)
        count, took = asyncio.run(load())
        return count / took, (processor_seconds(self.signer.process.pid) - before) / count

    def anyone(self):
        return _name(self._chance.randrange(self._count)) if self._count else None

    def newcomer(self):
        return f"new-{next(self._numbers)}"

    def latency(self, who, count=60):
        return median(timed(lambda: self._pay(self.client, who()))[0] for _ in range(count))

    def _pay(self, client, customer):
        number, payer = next(self._numbers), client.for_customer(customer) if customer else client
        return payer.authorize(url=f"{SHOP}/v1/report?page={number}", header=_HEADER, request_id=f"order-{number}")

    def _fill(self, wallet, payments):
        """Each customer has paid just now, so all of it is in this month."""
        store = self.signer.store()
        for first in range(0, payments, _AT_ONCE):
            with store.write() as tx:
                rows = []
                for number in range(first, min(first + _AT_ONCE, payments)):
                    at, name = tx.now, _name(number % self._count) if self._count else None
                    customers.meet(tx, SHELL, "gateway", name)
                    whose = "gateway", wallet, f"old-{number}", f"0x{self._chance.getrandbits(256):064x}"
                    terms = SHOP, "GET", "/v1/report", 84532, USDC, PAYEE, "10000", 10_000, at // 1000
                    row = Payment(number + 1, at, "signed", *whose, *terms, tx.state.policy_hash, customer=name)
                    rows.append(row._replace(request=self._chance.getrandbits(63), signature="0x" + "ab" * 65))
                filling.insert_signed(tx, rows)
        store.close()


def _name(number):
    return f"cus_{number * 2_654_435_761 % 2**32:08x}"


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def near_their_limit(stub):
    asked = pb.ListCustomersRequest(min_used_percent=80)
    while token := stub.ListCustomers(asked).next_page_token:
        asked.page_token = token


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.customers")
    parser.add_argument("--customers", type=int, default=100_000)
    parser.add_argument("--each", type=int, default=3, help="earlier payments of each customer")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3, help="of each measure of the rate")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        payments = options.customers * options.each
        plain, many = (Gateway(cleanup, Path(name) / str(n), n, payments) for n in (0, options.customers))
        for each in (plain, many):
            each.rate(options.seconds)  # warms it up
        ratios = defaultdict(list)
        for _ in range(options.rounds):
            (rate, used), (base_rate, base_used) = many.rate(options.seconds), plain.rate(options.seconds)
            usual = many.latency(many.anyone)
            ratios["The rate, of that with none"].append(rate / base_rate)
            ratios["The daemon's processor time for one, of that with none"].append(used / base_used)
            ratios["A usual payment's time, of that with none"].append(usual / plain.latency(plain.anyone))
            ratios["A new customer's first payment, in usual ones"].append(many.latency(many.newcomer) / usual)
        print(f"{options.customers:,} customers with {payments:,} payments, {options.rounds} rounds")
        for label, found in ratios.items():
            print(f"{label:58}{median(found):5.2f} ({min(found):.2f} to {max(found):.2f})")

        with channel(many.signer, "gateway") as opened:
            stub = SignerStub(opened)
            seconds, bill = timed(lambda: list(stub.Spending(pb.SpendingRequest(by=["customer"]))))
            billed = [(line.keys["customer"], line.spent) for part in bill for line in part.lines]
            print(f"The month's bill, of {len(billed):,} lines: {seconds:.1f} s")
            print(f"Finding all who are near a limit: {timed(lambda: near_their_limit(stub))[0]:.1f} s")
        seconds, stated = timed(lambda: many.signer.json("statement", "--by", "customer"))
        assert billed == [(line["customer"], line["spent"]) for line in stated["lines"]]
        print(f"The operator's statement, which is the same: {seconds:.1f} s")
        print(f"Peak memory: {peak_megabytes(many.signer):.0f} MB, and {peak_megabytes(plain.signer):.0f} MB with none")


if __name__ == "__main__":
    main()
