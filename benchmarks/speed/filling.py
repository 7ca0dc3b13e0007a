"""Writes a long past straight into a store, which would take hours through the daemon."""

import random
import time

from sqlalchemy import insert

from policy.order import EXACT
from policy.task_terms import parse_terms
from signerd.core.payments import Payment
from signerd.core.purchases import Purchase
from signerd.core.store.entries import Entry
from signerd.core.store.journal import canonical
from signerd.core.store.tables import core
from signerd.core.tasks import terms_as_json
from tests.support.desk import SHELL
from tests.support.signer import PAYEE, USDC

DAY = 86_400_000
_AT_ONCE = 20_000


class _Signed(Entry, kind="payment.signed"):
    """As long as a real entry, with the fields that are indexed."""

    agent: str
    payment: int
    nonce: str
    row: dict


def add_payments(store, agents, wallet, origins, count):
    """Signed ones with journal entries, spread over the last day, so that some leave it as we measure."""
    chance, now = random.Random(0), time.time_ns() // 1_000_000
    for first in range(0, count, _AT_ONCE):
        with store.write() as tx:
            rows = []
            for number in range(first, min(first + _AT_ONCE, count)):
                at = now - DAY * (count - number) // count
                terms = chance.choice(origins), "GET", "/v1/report", 84532, USDC, PAYEE, "10000"
                whose = chance.choice(agents), wallet, f"old-{number}", f"0x{chance.getrandbits(256):064x}"
                row = Payment(number + 1, at, "signed", *whose, *terms, 10_000, at // 1000, tx.state.policy_hash)
                keys = {"route": chance.getrandbits(63), "request": chance.getrandbits(63)}
                rows.append(row._replace(**keys, signature="0x" + "ab" * 65))
                details = {name: getattr(row, name) for name in Payment._fields[4:16] if name != "nonce"}
                tx.record(SHELL, _Signed(agent=row.agent, payment=row.id, nonce=row.nonce, row=details))
            insert_signed(tx, rows)
    store.close()


def insert_signed(tx, rows):
    """Each as a purchase of its own, under its own number."""
    bought = (Purchase(row.id, row.at, row.agent, row.request_id, row.wallet, EXACT, row.nonce) for row in rows)
    tx.session.execute(insert(core.purchases), [each._asdict() for each in bought])
    whole = (row._replace(purchase=row.id, counts=True, purchase_spent=row.cost) for row in rows)
    tx.session.execute(insert(core.payments), [row._asdict() for row in whole])
    tx.state.last_payment = tx.state.last_purchase = rows[-1].id
    tx.totals.drop()


def add_ended_tasks(store, agent, count):
    """Named ones, which were closed over the last day. Every other one was opened by the one before it."""
    chance, now, rows = random.Random(0), time.time_ns() // 1_000_000, []
    same = {"agent": agent, "credential": "f" * 64, "terms": canonical(terms_as_json(parse_terms("0.25")))}
    for number in range(count):
        at = now - DAY * (count - number) // count - 1000
        times = {"opened_at": at, "expires_at": at + 3_600_000, "ended_at": at + 1000}
        names = {"id": f"t{chance.getrandbits(64):016x}", "name": f"job-{number}", "seq": number - count}
        rows.append({**same, **times, **names, "parent": rows[-1]["id"] if number % 2 else ""})
    with store.write() as tx:
        tx.session.execute(insert(core.tasks), rows)
    store.close()
