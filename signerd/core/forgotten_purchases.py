"""Metered purchases that a restore has forgotten, and whose settlements did not show their nonces.

The books cannot tell which request id such a transfer paid, so that id could be paid again under other nonces. But
Permit2 tells whether any one nonce is spent. So a new purchase from that seller first waits for a node to be asked.
That has no end, since request ids never expire and nothing shows that the last forgotten one has come back.
"""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, func, insert, select, update

from policy.address import Address
from policy.assets import network_id, network_name
from policy.model import Payee
from policy.verdict import ALLOWANCE_UNREAD, Code, Denial
from policy.window import SECOND
from signerd.core import covers, holdings
from signerd.core.actors import SIGNERD
from signerd.core.holdings import Event, Place
from signerd.core.store.entries import SpendingForgotten
from signerd.core.store.registry import Account
from signerd.core.store.tables.core import forgotten, lookups
from signerd.core.store.transaction import Transaction

_MOST_KEPT = 1000  # lookups of one wallet. One that is dropped too soon is asked for again
_MOST_ASKED = 200  # in one look of the alarm


class Lookup(NamedTuple):
    place: Place
    nonce: str


def note(tx: Transaction, transfer: Event) -> None:
    """For one that may have settled a forgotten purchase. Earlier answers may be from before it."""
    place, payee = transfer.place, transfer.other
    tx.session.execute(delete(lookups).where(place.rows_of(lookups)))
    if (*place, payee) not in tx.registry.forgotten:
        tx.session.execute(insert(forgotten), place._asdict() | {"payee": payee})
        tx.registry_changed()
        network = network_id(place.chain_id)
        tx.record(SIGNERD, SpendingForgotten(wallet=place.wallet, network=network, asset=place.asset, payee=payee))


def check(tx: Transaction, account: Account, pin: Payee | None, payee: Address, nonce: str) -> Denial | None:
    """For a purchase that has no signature yet. It asks for the lookups that are missing."""
    nodes = {each.chain_id for each in holdings.node_states(tx)}
    places = {
        Place(chain_id, asset, wallet)
        for chain_id, asset, wallet, paid in tx.registry.forgotten
        if chain_id in nodes and wallet in account.addresses and (paid == payee or (pin and is_of(pin, paid)))
    }
    answers = {place: _answer(tx, Lookup(place, nonce)) for place in sorted(places)}
    if any(answers.values()):
        message = "This request id was paid by a metered payment, which the store has forgotten in a restore."
        return Denial(Code.ALREADY_PAID, "request.settled", message)
    if unknown := [place for place, spent in answers.items() if spent is None]:
        message = (
            f"After a restore, the node for {network_name(unknown[0].chain_id)} must first show that this request id "
            "was not paid, and it has not answered. If that lasts, its owner can run: signerd doctor"
        )
        return Denial(Code.RATE_LIMITED, ALLOWANCE_UNREAD, message, tx.now + 2 * SECOND)
    return None


def is_of(payee: Payee, address: Address) -> bool:
    return payee.pay_to is None or address in payee.pay_to


def unanswered(tx: Transaction, chain_id: int) -> list[Lookup]:
    if not tx.registry.forgotten:
        return []
    found = select(lookups).where(lookups.c.chain_id == chain_id, lookups.c.spent.is_(None)).limit(_MOST_ASKED)
    return [Lookup(Place(*row[:3]), row.nonce) for row in tx.session.execute(found)]


def save(tx: Transaction, spent: Mapping[Lookup, bool]) -> None:
    """As of a block that is no older than the books."""
    for lookup, answer in spent.items():
        tx.session.execute(update(lookups).where(_row_of(lookup)).values(spent=answer))


def _answer(tx: Transaction, lookup: Lookup) -> bool | None:
    run, place = tx.session.execute, lookup.place
    if (row := run(select(lookups.c.spent).where(_row_of(lookup))).first()) is None:
        if run(select(func.count()).where(place.rows_of(lookups))).scalar_one() >= _MOST_KEPT:
            run(delete(lookups).where(place.rows_of(lookups)))
        run(insert(lookups), place._asdict() | {"nonce": lookup.nonce})
    if row is None or row.spent is None:
        covers.ask_for_allowance(tx, place)
        return None
    return bool(row.spent)


def _row_of(lookup: Lookup) -> ColumnElement[bool]:
    return lookup.place.rows_of(lookups) & (lookups.c.nonce == lookup.nonce)
