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
from tests.release.released import SignerFrom, released_code
from tests.support.postgres import Postgres
from tests.support.signer import RunningSigner
from tests.support.watching import peak_megabytes

PARTS = ("tasks", "postgres", "large", "others", "freeze")
ENDED_TASKS = 100_000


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
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS, help="besides the empty SQLite store")
    parser.add_argument("--quick", action="store_const", dest="only", const=(), help="only the empty SQLite store")
    beside = "compare with the daemon of another checkout, or with none named, of the last release"
    parser.add_argument("--beside", type=Path, nargs="?", const=released_code(), metavar="CLONE", help=beside)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        raw = baselines.raw_softhsm(folder / "raw")
        subjects = start(cleanup, folder, options)
        singles = {"one caller": subjects["sqlite"].pay_once}
        if options.beside:
            singles["one caller beside"] = subjects["beside"].pay_once
        if "others" in options.only:
            singles["eth-account"] = baselines.eth_account_in_process()
            singles["ows"] = baselines.open_wallet_standard(folder / "ows")
        report(measure(raw, subjects, singles, options), subjects, options)


def start(cleanup, folder, options):
    def subject(name, *init, **keys):
        subjects[name] = Subject(cleanup, RunningSigner(folder / name, "--softhsm", *init), **keys)

    subjects = {}
    subject("sqlite")
    if options.beside:
        subjects["beside"] = Subject(cleanup, SignerFrom(options.beside.absolute(), folder / "beside"))
    if "tasks" in options.only:
        subject("task", in_task=True)
        subject("ended", in_task=True, ended_tasks=ENDED_TASKS)
    if "postgres" in options.only:
        subject("postgres", "--store", cleanup.enter_context(Postgres()).new_database())
    if "large" in options.only:
        subject("large", agents=1000, pins=10_000, payments=options.payments)
    return subjects


def measure(raw, subjects, singles, options):
    rounds = defaultdict(list)
    for subject in subjects.values():
        subject.rate(options.seconds)  # warms it up
    for _ in range(options.rounds):
        raw_time, raw_rate = latency(raw, options.seconds / 2)
        rounds["raw time"].append(raw_time)
        rounds["raw"].append(raw_rate)
        for name, subject in subjects.items():
            rate, used = subject.rate(options.seconds)
            rounds[name].append(rate)
            rounds[f"processor {name}"].append(used)
        for name, sign in singles.items():
            rounds[name].append(latency(sign, options.seconds / 3)[0])
        for name in ("task", "ended") if "tasks" in options.only else ():
            rounds[f"open {name}"].append(subjects[name].opening_time())
    return rounds


def report(rounds, subjects, options):
    def row(label, name, base, unit):
        if name in rounds and base in rounds:
            ratios = sorted(a / b for a, b in zip(rounds[name], rounds[base], strict=True))
            value = median(rounds[name])
            alone = f"{value:,.0f}/s" if value > 1 else f"{value * 1000:.2f} ms"
            print(f"{label:44}{alone:>10}  {median(ratios):5.2f} {unit} ({ratios[0]:.2f} to {ratios[-1]:.2f})")

    print(f"{os.cpu_count()} cores, {options.rounds} rounds. Raw SoftHSM on one thread: {median(rounds['raw']):,.0f}/s")
    row(f"SQLite, {CALLERS} callers", "sqlite", "raw", "of raw")
    row("", "sqlite", "beside", "of the other checkout's")
    row("The daemon's processor time for one", "processor sqlite", "processor beside", "of the other checkout's")
    row("One caller's median latency", "one caller", "raw time", "raw signatures")
    row("", "one caller", "one caller beside", "of the other checkout's")
    row("Under a team and a task", "task", "sqlite", "of the rate with neither")
    row(f"  with {ENDED_TASKS:,} ended tasks", "ended", "task", "of the rate with none")
    row("Opening a task", "open task", "one caller", "payments")
    row(f"  with {ENDED_TASKS:,} ended tasks", "open ended", "open task", "of the time with none")
    row(f"PostgreSQL, {CALLERS} callers", "postgres", "raw", "of raw")
    row(f"{options.payments:,} payments, 1,000 agents", "large", "sqlite", "of the empty store")
    if large := subjects.get("large"):
        print(f"  ready in {large.ready_after:.1f} s, at most {peak_megabytes(large.signer):.0f} MB")
        print(f"  an agent's first payment, which rebuilds its totals: {large.first_payment * 1000:.0f} ms")
    row("open-wallet-standard with a cap", "ows", "one caller", "times signerd's")
    row("eth-account in process, no policy", "eth-account", "one caller", "of signerd's")
    if "freeze" in options.only:
        command, call = subjects["sqlite"].freeze_under_load()
        print(f"Freeze under load: {command:.2f} s as a command, start-up included, and {call:.2f} s as a gRPC call")


main()
