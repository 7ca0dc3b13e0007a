"""Runs the simulation over many seeds: python -m benchmarks.simulation"""

import argparse
import gc
import math
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

from tests.simulation.search import describe
from tests.simulation.searches import (
    of_archives,
    of_customers,
    of_metering,
    of_purchases,
    of_restores,
    of_the_gate,
    open_signer,
)
from tests.support.postgres import Postgres


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--purchases", action="store_true", help="search whole purchases, with the client and a seller")
    parser.add_argument("--customers", action="store_true", help="search the gate with agents that have customers")
    parser.add_argument("--metered", action="store_true", help="search metered payments, with the alarm and the books")
    parser.add_argument("--restores", action="store_true", help="search metered payments that a restore forgets")
    parser.add_argument("--archives", action="store_true", help="search the gate while a month is archived")
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop early after this long")
    parser.add_argument("--postgres", action="store_true", help="on a PostgreSQL server of its own, not SQLite")
    parser.add_argument("--steps", action="store_true", help="print every run's steps")
    parser.add_argument("--reached", action="store_true", help="print how often each step and outcome came up")
    options = parser.parse_args()

    reached, steps, failures = Counter[str](), 0, defaultdict(list)
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).new_database() if options.postgres else None
        signer = stack.enter_context(open_signer(url))
        chosen = {of_purchases: options.purchases, of_customers: options.customers, of_metering: options.metered}
        chosen |= {of_archives: options.archives, of_restores: options.restores}
        search = next((each for each in chosen if chosen[each]), of_the_gate)(signer)
        gc.freeze()
        gc.set_threshold(20_000)
        started, until, done = time.process_time(), time.monotonic() + options.minutes * 60, 0
        for seed in range(options.first, options.first + options.seeds):
            if time.monotonic() > until:
                break
            run, done = search.run(seed), done + 1
            reached += run.reached
            steps += len(run.steps)
            if options.steps:
                print(describe(seed, run))
            if run.broken:
                failures[run.broken.promise].append(seed)
                if len(failures[run.broken.promise]) == 1:
                    print(describe(seed, search.shrink(run)), end="\n\n", flush=True)
        seconds = time.process_time() - started

    for name, count in sorted(reached.items()) if options.reached else ():
        print(f"{count:>10,}  {name}")
    for promise, seeds in failures.items():
        print(f"{promise}: {len(seeds)} seeds, the first being {', '.join(map(str, seeds[:5]))}")
    failed = sum(map(len, failures.values()))
    print(f"{done:,} seeds and {steps:,} steps in {seconds:.0f} s of CPU. {failed:,} broke a promise.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
