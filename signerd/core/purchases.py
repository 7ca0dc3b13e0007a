"""Purchases: one record for each request id, which all its payments share."""

from typing import NamedTuple

from sqlalchemy import Text, bindparam, insert, select, update

from policy.address import Address
from policy.window import DAY
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import has_nonce, purchases
from signerd.core.store.transaction import Transaction


class Purchase(NamedTuple):
    id: int
    at: int  # of its first signature
    agent: str
    request_id: str
    wallet: Address
    scheme: str
    nonce: str
    accepted: bool = False  # the seller was said to have accepted a payment
    received: bool = False  # its caller was said to have got the goods
    awaited: bool = False  # a job's client has yet to say how its try ended
    trace_id: str | None = None


_INSERT = Prepared(insert(purchases))
_ONE = purchases.c.id == bindparam("key")
_GET = Prepared(select(purchases).where(_ONE))
_UNDER = Prepared(select(purchases).where(has_nonce(bindparam("nonce", type_=Text))))
_BEGIN = Prepared(update(purchases).where(_ONE).values(at=bindparam("now"), wallet=bindparam("present")))
# What its caller got before the seller took the money, such as a job's 202, was not the goods.
_ACCEPTED = Prepared(update(purchases).where(_ONE, ~purchases.c.accepted).values(accepted=True, received=False))
_ENDED = Prepared(update(purchases).where(_ONE).values(awaited=False))
_TRACED = Prepared(update(purchases).where(_ONE).values(trace_id=bindparam("trace")))
_RECEIVED = Prepared(update(purchases).where(_ONE).values(received=bindparam("got")))
# How long a job can be polled, and a renewal needs no new approval.
RENEWABLE = DAY


def add(
    tx: Transaction,
    agent: str,
    request_id: str,
    wallet: Address,
    scheme: str,
    nonce: str,
    *,
    awaited: bool = False,
    trace_id: str | None = None,
) -> Purchase:
    tx.state.last_purchase += 1
    purchase = Purchase(
        tx.state.last_purchase, tx.now, agent, request_id, wallet, scheme, nonce, awaited=awaited, trace_id=trace_id
    )
    tx.session.run(_INSERT, purchase._asdict())
    return purchase


def get(tx: Transaction, purchase_id: int) -> Purchase:
    return Purchase(*tx.session.rows(_GET, key=purchase_id)[0])


def under(tx: Transaction, nonce: str) -> list[Purchase]:
    """The agent's own, and any outside spending that used its nonce."""
    return [Purchase(*row) for row in tx.session.rows(_UNDER, nonce=nonce)]


def begin(tx: Transaction, purchase: Purchase, wallet: Address) -> Purchase:
    """For one that was held or voided until now. No signature binds it yet to a wallet that its agent has left."""
    tx.session.run(_BEGIN, {"key": purchase.id, "now": tx.now, "present": wallet})
    return purchase._replace(at=tx.now, wallet=wallet)


def is_stranded(tx: Transaction, purchase: Purchase) -> bool:
    """Whether its agent has left its wallet, and it can no longer be renewed from there."""
    if purchase.wallet == tx.registry.accounts[purchase.agent].wallet.address:
        return False
    return purchase.wallet in tx.registry.alarmed or tx.now >= purchase.at + RENEWABLE


def note_trace(tx: Transaction, purchase_id: int, trace_id: str) -> None:
    tx.session.run(_TRACED, {"key": purchase_id, "trace": trace_id})


def note_ended(tx: Transaction, purchase_id: int) -> None:
    tx.session.run(_ENDED, {"key": purchase_id})


def note_accepted(tx: Transaction, purchase_id: int) -> None:
    tx.session.run(_ACCEPTED, {"key": purchase_id})


def note_received(tx: Transaction, purchase_id: int, received: bool = True) -> None:
    tx.session.run(_RECEIVED, {"key": purchase_id, "got": received})
