"""Interleaves rounds of every measure, and prints the median of each round's ratio."""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.speed import baselines
from benchmarks.speed.signers import CALLERS, Subject
from tests.support.postgres import Postgres


def latency(sign, seconds):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        sign()
        times.append(time.perf_counter() - start)
    return median(times), len(times) / sum(times)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3, help="of each measure in each round")
    parser.add_argument("--payments", type=int, default=1_000_000, help="in the large store")
    parser.add_argument("--quick", action="store_true", help="only the empty SQLite store")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        raw = baselines.raw_softhsm(folder / "raw")
        subjects = {"sqlite": Subject(cleanup, folder / "sqlite")}
        singles = {"signerd": subjects["sqlite"].pay_once}
        if not options.quick:
            url = cleanup.enter_context(Postgres()).new_database()
            subjects["postgres"] = Subject(cleanup, folder / "postgres", "--store", url)
            subjects["large"] = Subject(cleanup, folder / "large", agents=1000, pins=10_000, payments=options.payments)
            singles["eth-account"] = baselines.eth_account_in_process()
            singles["ows"] = baselines.open_wallet_standard(folder / "ows")
        rounds = measure(raw, subjects, singles, options)
        report(rounds, subjects, options)


def measure(raw, subjects, singles, options):
    rounds = defaultdict(list)
    for subject in subjects.values():
        subject.rate(options.seconds)  # warms it up
    for _ in range(options.rounds):
        raw_time, raw_rate = latency(raw, options.seconds / 2)
        rounds["raw time"].append(raw_time)
        rounds["raw"].append(raw_rate)
        for name, subject in subjects.items():
            rounds[name].append(subject.rate(options.seconds))
        for name, sign in singles.items():
            rounds[name].append(latency(sign, options.seconds / 3)[0])
    return rounds


def report(rounds, subjects, options):
    def row(label, name, base, unit, target=""):
        ratios = sorted(a / b for a, b in zip(rounds[name], rounds[base], strict=True))
        value = median(rounds[name])
        alone = f"{value:,.0f}/s" if value > 1 else f"{value * 1000:.1f} ms"
        print(f"{label:42}{alone:>10}  {median(ratios):5.2f} {unit} ({ratios[0]:.2f} to {ratios[-1]:.2f})  {target}")

    print(f"{os.cpu_count()} cores, {options.rounds} rounds. Raw SoftHSM on one thread: {median(rounds['raw']):,.0f}/s")
    row(f"SQLite, {CALLERS} callers", "sqlite", "raw", "of raw", "target 0.55")
    row("One caller's median latency", "signerd", "raw time", "raw signatures", "target 6")
    if not options.quick:
        large = subjects["large"]
        row(f"PostgreSQL, {CALLERS} callers", "postgres", "raw", "of raw", "target 0.3")
        row(f"{options.payments:,} payments, 1,000 agents", "large", "sqlite", "of the empty store", "target 0.9")
        print(f"  ready in {large.ready_after:.1f} s (target 10), at most {large.peak_megabytes():.0f} MB (target 250)")
        print(f"  an agent's first payment, which rebuilds its totals: {large.first_payment * 1000:.0f} ms")
        row("open-wallet-standard with a cap", "ows", "signerd", "times signerd's", "target 3")
        row("eth-account in process, no policy", "eth-account", "signerd", "of signerd's")
    command, call = subjects["sqlite"].freeze_under_load()
    print(f"Freeze under load: {command:.2f} s as a command, start-up included, and {call:.2f} s as a gRPC call")


main()
