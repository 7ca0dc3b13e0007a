"""How backup, restore and `store move` grow with the store. Run: python -m benchmarks.backups [--payments N]

Each runs on a signer of the given size and on one a tenth of it, with a closed task for every 20 payments.
The figure is the processor time of this process and of PostgreSQL's.
"""

import argparse
import os
import secrets
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pyrage

from policy.model import TaskTerms
from signerd.core import tasks
from signerd.core.actors import Caller
from signerd.core.gate import steps
from signerd.core.gate.own_tasks import Opening, open_task
from tests.support.desk import HOUR, SHELL, request
from tests.support.fleet import Fleet
from tests.support.postgres import Postgres

_IN_A_TASK = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=100_000)
    count = parser.parse_args().payments
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        empty = Fleet(Path(folder, "empty"))
        # The first round pays for the imports.
        _, small, large = (
            measure(filled(empty.copy(Path(folder, str(size))), size), postgres) for size in (0, count // 10, count)
        )
    print(f"{'command':28}{'a tenth':>9}{'whole':>9}{'ratio':>7}")
    for name, seconds in large.items():
        print(f"{name:28}{small[name]:8.2f}s{seconds:8.2f}s{seconds / small[name]:7.1f}")


def filled(signer: Fleet, count: int) -> Fleet:
    with closing(signer.store()) as store, store.write() as tx:
        credential = next(key for key, each in tx.registry.credentials.items() if "ann" in each.agents)
        for _ in range(count // _IN_A_TASK):
            task = open_task(tx, Caller(credential), "ann", Opening(TaskTerms(10**9), HOUR, ""))
            for _ in range(_IN_A_TASK):
                asked = replace(request(None, 1, "ann"), caller=Caller(credential, task.id, "ann"))
                steps.commit(tx, steps.reserve(tx, asked, "daemon"), secrets.token_bytes(65))
            tasks.end(tx, SHELL, [task], "It is done.")
    return signer


def measure(signer: Fleet, postgres: Postgres) -> dict[str, float]:
    folder, identity = signer.folder, pyrage.x25519.Identity.generate()
    (folder / "key").write_text(str(identity))
    commands = {
        "backup": ["backup", folder / "plain"],
        "backup --encrypt-to": ["backup", folder / "age", "--encrypt-to", identity.to_public()],
        "restore --identity": ["restore", folder / "age", "--identity", folder / "key", "--home", folder / "new"],
        "store move": ["store", "move", postgres.new_database()],
        "backup from PostgreSQL": ["backup", folder / "moved"],
        "restore into PostgreSQL": ["restore", folder / "plain", "--store", postgres.new_database()],
    }
    taken = {}
    for name, command in commands.items():
        before = time.process_time() + ended_sessions_seconds(postgres)
        signer.cli(*command)
        time.sleep(0.3)  # for its sessions to end
        taken[name] = time.process_time() + ended_sessions_seconds(postgres) - before
    return taken


def ended_sessions_seconds(postgres: Postgres) -> float:
    fields = Path(f"/proc/{postgres.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    main()
