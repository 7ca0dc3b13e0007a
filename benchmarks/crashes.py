"""Kills the daemon at random moments under load, then checks the books: python -m benchmarks.crashes"""

import argparse
import json
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.support.crashes import crash_repeatedly
from tests.support.postgres import Postgres
from tests.support.replicas import Replica
from tests.support.signer import RunningSigner, policy_text, unused_port
from tests.support.traffic import Traffic, check_books, check_budgets, wait_until_nothing_is_reserved

MEANINGS = {
    "kills": "times killed with SIGKILL",
    "restarts": "crashes of PostgreSQL",
    "signed": "payments signed",
    "repeated": "signatures served again to a retry",
    "denied": "requests denied at the edge of a budget",
    "voided": "reservations that a kill left behind, and that were given back",
}


def crash_alone(folder: Path, kills: int, seed: int) -> Counter[str]:
    with RunningSigner(folder) as signer:
        counts: Counter[str] = crash_repeatedly(signer, kills, seed)
    return counts


def crash_replicas(folder: Path, kills: int, seed: int) -> Counter[str]:
    """Two replicas race for one budget. One of them is killed, and every fifth time the database crashes too."""
    chance, counts = random.Random(seed), Counter[str]()
    with (
        Postgres() as postgres,
        RunningSigner(folder / "first", "--softhsm", "--store", postgres.new_database()) as first,
        Replica(first, folder / "second", unused_port()) as second,
    ):
        first.add_agent()
        held, credentials = json.loads(first.credential().read_text()), []
        for replica in (first, second):
            credentials.append(replica.folder / "only.credential")
            credentials[-1].write_text(json.dumps({**held, "endpoints": [f"127.0.0.1:{replica.port}"]}))
        first.apply(policy_text(budgets='{ "24h" = "0.01" }'))
        first.start()
        second.start()
        with Traffic(credentials * 4) as traffic:
            for number in range(1, kills + 1):
                first.apply(policy_text(budgets=f'{{ "24h" = "{number * 0.2:.2f}" }}'))
                time.sleep(chance.uniform(0, 0.3))
                victim = chance.choice([first, second])
                victim.stop(signal.SIGKILL)
                counts["kills"] += 1
                if number % 5 == 0:
                    postgres.restart()
                    counts["restarts"] += 1
                with closing(first.store()) as store, store.read() as tx:
                    check_budgets(tx)
                victim.start()
        wait_until_nothing_is_reserved(first)
        check_books(first, traffic.received)
        counts["voided"] = len(first.journal("payment.voided"))
    counts.update(traffic.seen)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replicas", action="store_true", help="two daemons on a PostgreSQL that crashes too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = (crash_replicas if options.replicas else crash_alone)(Path(folder), options.kills, options.seed)
    for name, meaning in MEANINGS.items():
        print(f"{counts[name]:>8,}  {meaning}")
    print("Nothing was overspent, paid twice or lost, and the journal verifies.")


if __name__ == "__main__":
    main()
