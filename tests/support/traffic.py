"""Agents that pay and retry as real ones do, and the one check with which every fault test ends."""

import itertools
import random
import threading
import time
from collections import Counter

from sqlalchemy import select

from policy.budgets import TotalKey
from signerd.core import payments
from signerd.core.store.tables import core
from signerd.core.store.totals import name_of
from signerd_client import Denied, Signer
from signerd_client.errors import Throttled, Unavailable
from tests.support.signer import SHOP, challenge, eventually

PRICE = 10_000

_numbers = itertools.count()


def pay(client, request_id=None, amount=PRICE, **options):
    request_id = request_id or f"order-{next(_numbers)}"
    return client.authorize(
        url=f"{SHOP}/{request_id}", header=challenge(amount), request_id=request_id, **{"timeout": 60, **options}
    )


def pay_at_last(client, request_id=None):
    """Retries under one id until there is an answer."""
    request_id = request_id or f"order-{next(_numbers)}"

    def attempt():
        try:
            return pay(client, request_id)
        except (Unavailable, Throttled):
            return None

    return eventually(attempt, 120)


class Traffic:
    """One thread for each credential file given. Some purchases are asked for twice, by any of an agent's threads."""

    def __init__(self, credentials):
        self.received = []
        self.seen = Counter()
        self._recent = {}
        self._failures = []
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._run, args=each, daemon=True) for each in enumerate(credentials)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        assert not self._failures, self._failures

    def wait_for_more(self, count=5):
        wanted = self.seen["signed"] + count
        eventually(lambda: self._failures or self.seen["signed"] >= wanted, 120)
        assert not self._failures, self._failures

    def _run(self, seed, credential):
        chance = random.Random(seed)
        try:
            with Signer.from_file(credential) as client:
                agent = client.agents[0]
                while not self._stop.is_set():
                    if agent not in self._recent or chance.random() > 0.2:
                        self._recent[agent] = request_id = f"order-{next(_numbers)}"
                    else:
                        request_id = self._recent[agent]
                    self._buy(client, request_id)
        except Exception as error:
            self._failures.append(error)

    def _buy(self, client, request_id):
        while not self._stop.is_set():
            try:
                payment = pay(client, request_id)
            except (Unavailable, Throttled):
                self.seen["retried"] += 1
                time.sleep(0.25)
            except Denied as denial:
                assert denial.code == "PA_OVER_BUDGET", denial
                self.seen["denied"] += 1
                time.sleep(0.05)
                return
            else:
                self.received.append(payment)
                self.seen["repeated" if payment.repeated else "signed"] += 1
                return


def wait_until_nothing_is_reserved(signer):
    """Needs a running daemon, which gives back what a dead one had reserved."""
    store = signer.store()

    def settled():
        with store.read() as tx:
            return not payments.find(tx, core.payments.c.state == "reserved")

    eventually(settled)
    store.close()


COUNTED = ("reserved", "signed", "settled")


def check_budgets(tx):
    """From the rows alone. All of a test's payments lie within its budgets' windows."""
    table = core.payments.c
    spent = Counter()
    for agent, cost in tx.session.execute(select(table.agent, table.cost).where(table.state.in_(COUNTED))):
        spent[agent] += cost
    for name, agent in tx.policy.agents.items():
        assert spent[name] <= min(agent.budgets.values()), f"overspent: {name}"
    assert all(spent.total() <= limit for limit in tx.policy.budgets.values()), "overspent: all agents"
    return spent


def check_books(signer, received):
    """Nothing was overspent, paid twice or lost, and the journal verifies. `received` is all that agents were given."""
    assert received, "a check of no payments shows nothing"
    store = signer.store()
    with store.read() as tx:
        rows = {row.id: row for row in payments.find(tx)}
        journal = tx.session.execute(select(core.journal.c["seq", "hash", "kind", "payment"])).all()
        spent = check_budgets(tx)
        totals = tx.session.execute(select(core.totals)).all()
        agents = tx.policy.agents
    store.close()

    paid = Counter((row.agent, row.request_id) for row in rows.values() if row.state in COUNTED)
    assert max(paid.values(), default=0) <= 1, f"paid twice: {paid.most_common(1)}"
    given = {(each.authorization.payer, each.request_id, each.signature) for each in received}
    assert len(given) == len({each[:2] for each in given}), "paid twice: two signatures left for one purchase"

    heads = {f"{entry.seq}:{entry.hash}" for entry in journal}
    for payment in received:
        row = rows.get(int(payment.receipt.payment_id))
        assert row and row.state == "signed" and row.signature == payment.signature, f"lost: {payment}"
        assert payment.receipt.journal_head in heads, f"lost from the journal: {payment}"
    journaled = sorted(entry.payment for entry in journal if entry.kind == "payment.signed")
    assert journaled == sorted(row.id for row in rows.values() if row.state == "signed"), "lost from the journal"

    running = {total.name: total.spent for total in totals}
    for name, agent in agents.items():
        for window in agent.budgets:
            assert running.get(name_of(TotalKey(window, name)), spent[name]) == spent[name], f"miscounted: {name}"
    signer.cli("audit", "verify")
