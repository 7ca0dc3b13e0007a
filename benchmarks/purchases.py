"""What a whole purchase costs in time and in the store, beside the last release. Run: python -m benchmarks.purchases

Each version's client pays through its own daemon: the 402, the signature, the paid request and the report of it.
They take turns at one seller on loopback, and make the same number of purchases.
"""

import argparse
import asyncio
import base64
import json
import multiprocessing
import os
import secrets
import socket
import sqlite3
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from statistics import median

import psycopg

from benchmarks.buyer import WARM_UP
from benchmarks.startup import seconds
from tests.release.released import SignerFrom, python_in, released_code
from tests.support.postgres import Postgres
from tests.support.signer import challenge, policy_text
from tests.support.tools import ROOT
from tests.support.watching import processor_seconds

CALLERS = 16
# For each measure: its label, how to print it, and the ratio to the release that today's code aims for.
ROWS = {
    "rate": (f"Purchases a second, {CALLERS} callers", "{:.0f}".format, "at least 0.9"),
    "latency": ("One caller's median latency", lambda value: f"{value * 1000:.2f} ms", "at most 1.11"),
    "processor": ("The daemon's processor time for one", lambda value: f"{value * 1000:.2f} ms", ""),
    "room": ("Bytes in the store for one", "{:.0f}".format, "at most 1"),
    "freeze": ("`signerd freeze` on a new signer", "{:.2f} s".format, ""),
}


class Version:
    """One version's daemon and client, and what has been measured of them."""

    def __init__(self, signer, database, origin, with_id):
        self.signer, self._database = signer, database
        self._order = {"credential": str(signer.credential()), "origin": origin, "with_id": with_id}
        self.measured, self._purchases = defaultdict(list), 0
        signer.add_agent()
        signer.apply(policy_text(origin=origin, budgets='{ "24h" = "90000", "30d" = "900000" }'))
        signer.configure(sections="[throttle]\ncalls_per_second = 100000\nunpaid_per_second = 100000")
        signer.start()
        self._bytes_at_first = self._bytes()

    def measure_freeze(self):
        self.measured["freeze"].append(seconds(self.signer, "freeze"))
        self.signer.cli("unfreeze")

    def measure_rate(self, count):
        before = processor_seconds(self.signer.process.pid)
        self.measured["rate"].append(self._buy(count=count, callers=CALLERS))
        self.measured["processor"].append((processor_seconds(self.signer.process.pid) - before) / (count + WARM_UP))

    def measure_latency(self, count):
        self.measured["latency"].append(self._buy(count=count))

    def measure_room(self):
        self.signer.stop()
        self.measured["room"].append((self._bytes() - self._bytes_at_first) / self._purchases)
        if (paid := len(self.signer.json("payments"))) != self._purchases:
            raise SystemExit(f"{self._purchases} purchases made {paid} payments, so the figures would mislead.")

    def _buy(self, **order):
        self._purchases += WARM_UP + order["count"]
        command = [*python_in(self.signer.source), "-m", "benchmarks.buyer", json.dumps(self._order | order)]
        return float(subprocess.check_output(command))

    def _bytes(self):
        """Tables and indexes, without the log and free pages."""
        if self._database:
            with psycopg.connect(self._database, autocommit=True) as store:
                store.execute("VACUUM FULL")
                return store.execute("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables").fetchone()[0]
        with closing(sqlite3.connect(self.signer.home / "signerd.db")) as store:
            used = "SELECT (page_count - freelist_count) * page_size"
            return store.execute(f"{used} FROM pragma_page_count, pragma_freelist_count, pragma_page_size").fetchone()[
                0
            ]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.purchases", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds, in about a minute")
    parser.add_argument("--ids", action="store_true", help="give each purchase a request id of the caller's")
    parser.add_argument("--postgres", action="store_true", help="use PostgreSQL in place of SQLite")
    options = parser.parse_args()
    rounds, count = (4, 240) if options.quick else (12, 1000)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        origin = cleanup.enter_context(seller())
        server = cleanup.enter_context(Postgres()) if options.postgres else None
        versions = []
        for name, source in {"release": released_code(), "today": ROOT}.items():
            database = server and server.new_database()
            signer = SignerFrom(source, Path(folder, name), "--softhsm", *(["--store", database] if database else []))
            versions.append(Version(cleanup.enter_context(signer), database, origin, options.ids))
        # Each goes first in half of the rounds.
        turns = [version for number in range(rounds) for version in versions[:: -1 if number % 2 else 1]]
        for version in turns:
            version.measure_freeze()
        for version in turns:
            version.measure_rate(count)
            version.measure_latency(count // 4)
        for version in versions:
            version.measure_room()
    print(f"{os.cpu_count()} cores, {rounds} rounds, {'PostgreSQL' if options.postgres else 'SQLite'}")
    report(*(version.measured for version in versions))


def report(release, today):
    print(f"{'':38}{'release':>10}{'today':>10}{'ratio':>7}  {'range':14}aim")
    for name, (label, shown, aim) in ROWS.items():
        ratios = sorted(new / old for old, new in zip(release[name], today[name], strict=True))
        figures = "".join(f"{shown(median(each[name])):>10}" for each in (release, today))
        print(f"{label:38}{figures}{median(ratios):7.2f}  {ratios[0]:.2f} to {ratios[-1]:.2f}  {aim}".rstrip())


@contextmanager
def seller():
    """Yields its origin. It checks and settles nothing, and so leaves the machine to what is measured."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_sell, args=[listener], daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


def _sell(listener):
    asking = f"402 Payment Required\r\nPAYMENT-REQUIRED: {challenge()}"

    def delivering():
        settlement = {"success": True, "network": "eip155:84532", "transaction": f"0x{secrets.token_hex(32)}"}
        return f"200 OK\r\nPAYMENT-RESPONSE: {base64.b64encode(json.dumps(settlement).encode()).decode()}"

    async def answer(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                is_paid = b"payment-signature:" in (await reader.readuntil(b"\r\n\r\n")).lower()
                writer.write(
                    f"HTTP/1.1 {delivering() if is_paid else asking}\r\nContent-Length: 2\r\n\r\n{{}}".encode()
                )

    async def serve():
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(serve())


if __name__ == "__main__":
    main()
