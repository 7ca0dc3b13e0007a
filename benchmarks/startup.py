"""How long commands take to run on a new signer, beside the last release. Run: python -m benchmarks.startup

Both use this environment's libraries, with compiled modules cached, and they take turns.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.release.released import SignerFrom, released_code
from tests.support.tools import ROOT

COMMANDS = ["freeze", "status", "agent list", "payments"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("commands", nargs="*", default=COMMANDS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        signers = SignerFrom(released_code(), Path(folder, "old")), SignerFrom(ROOT, Path(folder, "new"))
        print(f"{'command':12}{'release':>9}{'now':>8}{'ratio':>7}")
        for command in options.commands:
            # The first pair fills the caches.
            pairs = [[seconds(signer, command) for signer in signers] for _ in range(options.runs + 1)][1:]
            old, new = map(statistics.median, zip(*pairs, strict=True))
            print(f"{command:12}{old:8.2f}s{new:7.2f}s{statistics.median(b / a for a, b in pairs):7.2f}", flush=True)


def seconds(signer: SignerFrom, command: str) -> float:
    started = time.perf_counter()
    signer.shell(*command.split())
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
