"""Kills the daemon at random moments under load, then checks the books: python -m benchmarks.crashes"""

import argparse
import tempfile

from tests.support.crashes import crash_repeatedly
from tests.support.signer import RunningSigner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RunningSigner(folder) as signer:
        counts = crash_repeatedly(signer, options.kills, options.seed)
    for name, meaning in {
        "kills": "times killed with SIGKILL",
        "signed": "payments signed",
        "repeated": "signatures served again to a retry",
        "denied": "requests denied at the edge of a budget",
        "voided": "reservations that a kill left behind, and that were given back",
    }.items():
        print(f"{counts[name]:>8,}  {meaning}")
    print("Nothing was overspent, paid twice or lost, and the journal verifies.")


if __name__ == "__main__":
    main()
