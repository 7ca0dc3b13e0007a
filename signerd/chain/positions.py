"""Where the books stand on a chain: where a wallet's history starts, and how to go on when blocks are lost.

A temporary error raises out of all of these, so it never changes a stored position.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product

from policy.assets import Asset
from policy.window import HOUR, MINUTE
from signerd.chain.batches import grouped
from signerd.chain.errors import NodeError, Temporary, TooOld
from signerd.chain.events import EventReader
from signerd.chain.node import Block, Node
from signerd.chain.token import Token
from signerd.core import evidence, holdings
from signerd.core.actors import Actor
from signerd.core.holdings import Holding, Place
from signerd.core.store.transaction import Store, Transaction

SKEW = 10 * MINUTE  # between this host's clock and the chain's

_MARGIN = 100  # blocks that a node may prune between the search and the reading


def watched(tx: Transaction, chain_id: int) -> dict[Place, Asset]:
    """Every wallet, in every asset that is known on the network in the policy's currency."""
    return {
        Place(chain_id, asset.address, wallet.address): asset
        for asset in tx.unchecked_policy.assets.values()
        if asset.chain_id == chain_id and asset.currency == tx.unchecked_policy.currency
        for wallet in tx.registry.wallets.values()
    }


def metered(tx: Transaction, assets: Mapping[Place, Asset]) -> set[Place]:
    """Those of the watched wallets' tokens in which an agent may make metered payments."""
    policy, accounts = tx.unchecked_policy, tx.registry.accounts
    agents = (
        [each for each in policy.agents.values() if not policy.metered.isdisjoint(each.payees)]
        if policy.metered
        else []
    )
    wanted = {
        (chain_id, symbol, wallet)
        for agent in agents
        if agent.name in accounts
        for chain_id, symbol, wallet in product(agent.networks, agent.assets, accounts[agent.name].addresses)
    }
    return {place for place, asset in assets.items() if (place.chain_id, asset.symbol, place.wallet) in wanted}


def block_before(node: Node, seconds: int, newest: Block) -> Block:
    """The last block before that time, or the oldest that the node has."""
    if newest.timestamp < seconds:
        return newest
    first = _first_where(-1, newest.number, lambda number: node.block(number).timestamp >= seconds)
    if first:
        with suppress(TooOld):
            return node.block(first - 1)
    return node.block(first)


def add_holdings(store: Store, node: Node, start_block: int, final: Block) -> None:
    """A wallet's history is read from shortly before it was added, however long ago that was."""
    with store.read() as tx:
        known = {each.place for each in holdings.every(tx, node.chain_id)}
        assets = watched(tx, node.chain_id)
        since = {place: tx.registry.wallets[place.wallet].at - SKEW for place in assets if place not in known}
    for group in grouped(since, lambda place: (place.asset, since[place] // HOUR)):
        first = block_before(node, since[group[0]] // 1000, final)
        if first.number < start_block - 1:
            first = node.block(min(start_block - 1, final.number))
        opening: Sequence[str | None]
        try:
            opening = list(map(str, Token(node, group[0].asset).balances([p.wallet for p in group], first.number)))
        except TooOld:
            opening = [None] * len(group)
        start, asset = (first.number, first.timestamp * 1000), assets[group[0]]
        with store.write(uses_policy=False) as tx:
            for place, balance in zip(group, opening, strict=True):
                what = *place, asset.symbol, asset.decimals
                holdings.add(tx, Holding(*what, *start, first.number, first.hash, *start, balance))


def check(store: Store, node: Node, head: Block, final: Block, accepted_by: Actor | None) -> list[str]:
    """What was booked cannot be undone, so a chain that has lost a final block waits for an operator."""
    with store.read() as tx:
        known = holdings.every(tx, node.chain_id)
    accepted = []
    for group in grouped(known, lambda each: (each.read_block, each.read_hash)):
        number = group[0].read_block
        if number > max(head.number, final.number):
            trouble = f"is behind: its newest block is {head.number}, and the books have read up to {number}"
        elif _was_replaced(node, group[0]):
            trouble = f"has replaced block {number}, which was already booked as final"
        else:
            continue
        if not accepted_by:
            raise NodeError(
                f"{node.name} {trouble}. If the chain itself was reorganised or reset, check recent "
                "payments, then run: signerd reconcile --accept"
            )
        block = node.block(min(number, final.number))
        with store.write(uses_policy=False) as tx:
            evidence.accept_other_chain(tx, accepted_by, group, block.number, block.hash)
        accepted.append(f"{node.name} {trouble}.")
    return accepted


def skip_lost_blocks(store: Store, node: Node, group: Sequence[Holding], final: Block, actor: Actor) -> str:
    """Goes on from the oldest block whose logs the node has. What settled before it stays signed, and counted."""
    reader, read = EventReader(node, group[0].asset, [group[0].wallet]), group[0].read_block

    def has(number: int) -> bool:
        reader.logs(number, number)
        return bool(node.block(number))

    oldest = _first_where(read, final.number + 1, has)
    block = node.block(min(oldest + min(_MARGIN, max(final.number - oldest, 0) // 10), final.number))
    message = (
        f"Blocks {read + 1} to {block.number} are gone from the node, and were not read. "
        "Payments that settled in them stay counted."
    )
    with store.write(uses_policy=False) as tx:
        for each in group:
            holdings.mark_read(tx, each.place, read, block.number, block.hash)
        until = {each.place: block.timestamp * 1000 + SKEW for each in group}
        evidence.accept_missing_logs(tx, actor, until, message, block.number)
    return message


def _was_replaced(node: Node, holding: Holding) -> bool:
    try:
        return node.block(holding.read_block).hash != holding.read_hash
    except TooOld:
        return False


def _first_where(low: int, high: int, test: Callable[[int], bool]) -> int:
    """The first number above `low` that passes, or `high`. One that is too old for the node fails."""

    def passes(number: int) -> bool:
        try:
            return test(number)
        except TooOld:
            return False

    bottom = low
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if passes(middle) else (middle, high)
    # One backend's mistake would have ended the search just above it.
    if low > bottom and passes(low):
        raise Temporary(f"The node gave conflicting answers about block {low}. Try again.")
    return high
