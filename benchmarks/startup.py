"""How long commands take to run on a new signer, beside the first release. Run: python -m benchmarks.startup

Both use this environment's libraries, with compiled modules cached, and they take turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
RELEASE = "3bf99c8"
COMMANDS = ["freeze", "status", "agent list", "payments"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("commands", nargs="*", default=COMMANDS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (release := Path(folder, "release")).mkdir()
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "x"], cwd=release, input=archive, check=True)
        versions = (release, Path(folder, "old")), (ROOT, Path(folder, "new"))
        for source, home in versions:
            seconds(source, home, "init --softhsm")
        print(f"{'command':12}{'release':>9}{'now':>8}{'ratio':>7}")
        for command in options.commands:
            # The first pair fills the caches.
            pairs = [[seconds(*version, command) for version in versions] for _ in range(options.runs + 1)][1:]
            old, new = map(statistics.median, zip(*pairs, strict=True))
            print(f"{command:12}{old:8.2f}s{new:7.2f}s{statistics.median(b / a for a, b in pairs):7.2f}", flush=True)


def seconds(source: Path, home: Path, command: str) -> float:
    environment = {**os.environ, "PYTHONPATH": f"{source}:{source}/clients/python", "SIGNERD_HOME": str(home)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "signerd", *command.split()]
    subprocess.run(arguments, cwd=source, env=environment, capture_output=True, check=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
