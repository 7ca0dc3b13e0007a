"""Turns each look of the theft alarm into readings of what the wallets can cover."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from policy.window import SECOND
from signerd.chain.batches import grouped
from signerd.chain.errors import NodeError
from signerd.chain.node import Block, Node
from signerd.chain.token import Token
from signerd.core import covers
from signerd.core.balances import Obstacle
from signerd.core.covers import Blocked, Outstanding, Reading
from signerd.core.holdings import Event, Place
from signerd.core.schemes import SCHEMES
from signerd.core.store.transaction import Store

_MOST_NONCES = 2000  # to ask about in one look, so that the next is not late
_GRACE = 30 * SECOND
_BLOCKING: tuple[Blocked, ...] = "paused", "blacklisted"


class Readings:
    def __init__(self, store: Store, node: Node, poll: float) -> None:
        self._store = store
        self._node = node
        self._lasts = int(2 * poll * SECOND) + _GRACE
        self._used_by: dict[tuple[Place, str], int] = {}  # the block by which a live signature's nonce was used

    def take(
        self,
        listed: Outstanding,
        head: Block,
        balances: Mapping[Place, int],
        events: Iterable[Event],
        obstacles: Mapping[Place, Sequence[Obstacle]],
    ) -> None:
        """The balances and obstacles are those at `head`, which the node named after the signatures were listed."""
        live = {(e.place, e.nonce): e.scheme for e in listed.signatures if e.valid_before > head.timestamp}
        known = {key: block for key, block in self._used_by.items() if key in live and block <= head.number}
        known |= {(event.place, event.nonce): event.block for event in events if event.nonce}
        # Logs can be late or missing, and a payment that had settled would then be subtracted twice.
        unknown = {key for key in live.keys() - known.keys() if key[0] in balances}
        for group in grouped(sorted(unknown)[:_MOST_NONCES], lambda key: (key[0].asset, live[key])):
            with suppress(NodeError):  # their wallets get no reading
                nonces = [(place.wallet, nonce) for place, nonce in group]
                states = Token(self._node, group[0][0].asset).spent(SCHEMES[live[group[0]]], nonces, head.number)
                known |= {key: head.number for key, spent in zip(group, states, strict=True) if spent}
                unknown -= set(group)
        self._used_by = known
        used, doubtful = defaultdict(set), {place for place, _ in unknown}
        for place, nonce in known:
            used[place].add(nonce)
        readings = {
            place: Reading(balance, used[place], next((e for e in _BLOCKING if e in obstacles.get(place, ())), ""))
            for place, balance in balances.items()
            if place not in doubtful
        }
        with self._store.write(uses_policy=False) as tx:
            covers.save(tx, listed, head.number, head.timestamp, readings, self._lasts)

    def forget(self) -> None:
        """After a reorganisation."""
        self._used_by = {}

    def fail(self) -> None:
        with self._store.write(uses_policy=False) as tx:
            covers.doubt(tx, [self._node.chain_id])
