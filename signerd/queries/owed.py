"""What sellers may yet take from some wallets, as far as the store knows."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from policy.address import Address
from policy.assets import Asset
from signerd.core import payments
from signerd.core.purchases import RENEWABLE
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction


class Promise(NamedTuple):
    """A purchase's nonce. Only the chain can tell whether it has been spent."""

    scheme: str
    wallet: Address
    nonce: str


def promised(tx: Transaction, asset: Asset, wallets: Collection[Address]) -> dict[Promise, int]:
    """The largest amount under each: of a signature that is still valid or, in a retired wallet, may be renewed.

    Nothing is kept for sellers in a retired wallet that is under an alarm, since a thief would take it.
    """
    registry, column, purchase = tx.registry, core.payments.c, core.purchases.c
    in_token = column.chain_id == asset.chain_id, column.asset == asset.address
    retired = {each for each in wallets if registry.successor(each)}
    found = payments.find(tx, column.state == "signed", column.valid_before > tx.wall // 1000, *in_token)
    found += [each for each in payments.reserved(tx) if (each.chain_id, each.asset) == (asset.chain_id, asset.address)]
    for wallet in retired:
        recent = column.agent.in_(registry.answerable(wallet)), column.at > tx.now - RENEWABLE
        unfinished = purchase.wallet == wallet, purchase.at > tx.now - RENEWABLE, ~purchase.received
        found += payments.find(tx, *recent, *unfinished, *in_token, column.state.in_(["signed", "expired"]))
    amounts: dict[Promise, int] = defaultdict(int)
    wanted = set(wallets) - (retired & registry.alarmed)
    for each in (each for each in found if each.wallet in wanted):
        key = Promise(each.scheme, each.wallet, each.nonce)
        amounts[key] = max(amounts[key], int(each.amount))
    return amounts
