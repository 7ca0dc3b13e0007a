"""What archives leave in the store. Run: python -m benchmarks.archives [--payments N] [--postgres]

One signer gets twelve months of traffic, of which nine are archived, and another gets only the last three. Each
payment has a URL of its own, which is the worst case, and settles on the chain. There is a job for every 20.
"""

import argparse
import secrets
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import psycopg

from policy.model import TaskTerms
from policy.window import DAY, HOUR, midnight
from signerd.archive import run
from signerd.core import evidence, holdings, tasks
from signerd.core.actors import Caller
from signerd.core.gate import steps
from signerd.core.gate.own_tasks import Opening, open_task
from signerd.core.holdings import Event, Holding
from signerd.core.store.clock_watch import ClockWatch
from signerd.core.store.postgres import Postgres
from signerd.core.store.sqlite import Sqlite
from tests.support import postgres as server
from tests.support.archiving import bytes_by_table
from tests.support.desk import SHELL, request
from tests.support.fleet import AGENTS, Fleet
from tests.support.signer import USDC

_IN_A_JOB, _ROUNDS = 20, 5
_MONTHS = [midnight(date(date.today().year, month, 1), "UTC") for month in range(1, 13)]
_now = _MONTHS[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=2000, help="in each month")
    parser.add_argument("--postgres", action="store_true", help="also archive them on PostgreSQL")
    options = parser.parse_args()
    clocks = (mock.patch.object(kind, "time", lambda *_: _now) for kind in (Sqlite, Postgres))
    trusting = mock.patch.object(ClockWatch, "fault", lambda *_: None)
    with tempfile.TemporaryDirectory() as name, next(clocks), next(clocks), trusting:
        folder, ids = Path(name), 9 * (options.payments // _IN_A_JOB * _IN_A_JOB)
        empty = Fleet(folder / "empty")
        three = filled(empty.copy(folder / "three"), _MONTHS[9:], options.payments)
        year = filled(empty.copy(folder / "year"), _MONTHS, options.payments)
        whole = sum(bytes_by_table(year.home / "signerd.db").values())
        print(f"Before: {whole * 9 / 12 / ids:,.0f} bytes for each request id")
        if options.postgres:
            on_postgres(year.copy(folder / "moved"), ids)
        archived(year)
        report("SQLite", bytes_by_table(year.home / "signerd.db"), ids)
        files = sum(path.stat().st_size for path in (year.folder / "archives").iterdir())
        print(f"The files: {files / ids:,.0f} bytes for each request id")
        for command in ("backup", "audit verify"):
            alone, with_archives = (quickest(each, command) for each in (three, year))
            print(f"{command}: {with_archives:.2f} s, which is {with_archives / alone:.2f} times three months alone")


def filled(signer: Fleet, months: list[int], count: int) -> Fleet:
    global _now
    jobs = count // _IN_A_JOB
    with closing(signer.store()) as store:
        for number, start in enumerate(month + 28 * DAY * job // jobs for month in months for job in range(jobs)):
            _now, agent = start, AGENTS[number % len(AGENTS)]
            with store.write() as tx:
                holding = Holding(
                    84532, USDC, tx.registry.accounts[agent].wallet.address, "USDC", 6, 0, 0, 0, "", 0, 0, "0"
                )
                holdings.add(tx, holding)
                credential = next(key for key, each in tx.registry.credentials.items() if agent in each.agents)
                task = open_task(tx, Caller(credential), agent, Opening(TaskTerms(10**9), HOUR, f"job {number}"))
                for position in range(_IN_A_JOB):
                    asked = replace(
                        request(None, 1000, agent, reason="For the report."), caller=Caller(credential, task.id, agent)
                    )
                    paid = steps.commit(tx, steps.reserve(tx, asked, "daemon"), secrets.token_bytes(65)).payment
                    log = holding.place, number + 1, position, start // 1000, f"0x{secrets.token_hex(32)}"
                    event = Event(*log, "out", paid.payee, 1000, paid.nonce)
                    evidence.apply_event(tx, holding, event, True, evidence.RoundReport())
                tasks.end(tx, SHELL, [task], "It is done.")
                holdings.mark_checked(tx, holdings.every(tx)[0], number + 1, start, 0)
    return signer


def archived(signer: Fleet) -> None:
    """Prints how long its transactions take, beside the two of one payment."""
    taken, act = defaultdict(list), run.act

    def timed(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        started = time.thread_time()
        result = work(*arguments)
        taken[name].append(time.thread_time() - started)
        return result

    with mock.patch.object(run, "act", lambda *given: timed(given[2].__name__, act, *given)):
        timed("all", signer.cli, "archive", "--before", f"{date.today().year}-10", signer.folder / "archives")
    with closing(signer.store()) as store:

        def pay() -> None:
            with store.write() as tx:
                credential = next(key for key, each in tx.registry.credentials.items() if "ann" in each.agents)
                reserved = steps.reserve(tx, request(None, 1, "ann", by=Caller(credential)), "daemon")
            with store.write() as tx:
                steps.commit(tx, reserved, secrets.token_bytes(65))

        for _ in range(30):
            timed("one payment", pay)
    print(f"archive: {taken.pop('all')[0]:.1f} s. Median milliseconds of processor time:")
    print("  " + ", ".join(f"{name} {median(seconds) * 1000:.1f}" for name, seconds in taken.items()))


def on_postgres(signer: Fleet, ids: int) -> None:
    with server.Postgres() as postgres:
        signer.cli("store", "move", url := postgres.new_database())
        archived(signer)
        with psycopg.connect(url, autocommit=True) as connection:
            sizes = "SELECT relname, pg_total_relation_size(oid) FROM pg_class WHERE relname LIKE 'archive%'"
            report("PostgreSQL", dict(connection.execute(sizes).fetchall()), ids)


def report(database: str, sizes: dict[str, int], ids: int) -> None:
    sums = sizes["archived_sums"] + sizes["archived_outflows"]
    print(
        f"{database}: {sizes['archived_keys'] / ids:.0f} bytes for each archived id, and {sums / 1024:,.0f} KB of sums"
    )


def quickest(signer: Fleet, command: str) -> float:
    taken = []
    for _ in range(_ROUNDS):
        started = time.process_time()
        signer.cli(*command.split(), *[signer.folder / secrets.token_hex(4)] * (command == "backup"))
        taken.append(time.process_time() - started)
    return min(taken)


if __name__ == "__main__":
    main()
