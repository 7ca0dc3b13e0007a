"""Kills a daemon again and again while agents pay, one of them against the edge of its budget."""

import random
import signal
import time
from collections import Counter
from contextlib import closing

from tests.support.signer import policy_text
from tests.support.traffic import Traffic, check_books, check_budgets, wait_until_nothing_is_reserved

_STEADY = """
[agents.steady]
payees = ["shop"]
networks = ["base-sepolia"]
assets = ["USDC"]
max_payment = "1.00"
budgets = { "24h" = "100000.00" }
"""


def crash_repeatedly(signer, kills, seed=0):
    """Returns counts of what happened. Raises if the books are ever wrong."""
    chance, counts = random.Random(seed), Counter()
    for name in ("steady", "tight"):
        signer.add_agent(name)
    with Traffic([signer.credential(name) for name in ("steady", "tight")] * 4) as traffic:
        for number in range(1, kills + 1):
            # Five payments more each time, so that every life of the daemon can see the budget run out.
            signer.apply(policy_text(["tight"], budgets=f'{{ "24h" = "{number * 0.05:.2f}" }}') + _STEADY)
            signer.start()
            traffic.wait_for_more(1)
            time.sleep(chance.uniform(0, 0.3))
            signer.stop(signal.SIGKILL)
            counts["kills"] += 1
            with closing(signer.store()) as store, store.read() as tx:
                check_budgets(tx)
        signer.start()
        traffic.wait_for_more()
    wait_until_nothing_is_reserved(signer)
    check_books(signer, traffic.received)
    counts["voided"] = len(signer.journal("payment.voided"))
    return counts + traffic.seen
