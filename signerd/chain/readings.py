"""Turns each look of the theft alarm into readings of what the wallets can cover."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from policy.order import UPTO
from policy.window import SECOND
from signerd.chain.batches import grouped
from signerd.chain.errors import NodeError
from signerd.chain.node import Block, Node
from signerd.chain.token import Token, has_metering
from signerd.core import covers, forgotten_purchases
from signerd.core.balances import Obstacle
from signerd.core.covers import Allowance, Blocked, Outstanding, Reading
from signerd.core.forgotten_purchases import Lookup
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
        self._has_metering = False

    def allowances(self, places: Collection[Place], head: Block) -> dict[Place, Allowance]:
        if places and not self._has_metering:
            self._has_metering = has_metering(self._node, head.number)
        found = dict.fromkeys(places, Allowance(0, None))
        for group in grouped(places, lambda place: place.asset) if self._has_metering else ():
            read = Token(self._node, group[0].asset).allowances([place.wallet for place in group], head.number)
            found.update(zip(group, read, strict=True))
        return found

    def look_up(self, asked: Sequence[Lookup], head: Block) -> None:
        for group in grouped(asked, lambda each: each.place.asset):
            nonces = [(place.wallet, nonce) for place, nonce in group]
            spent = [False] * len(group)
            if self._has_metering or has_metering(self._node, head.number):
                spent = Token(self._node, group[0].place.asset).spent(SCHEMES[UPTO], nonces, head.number)
            with self._store.write(uses_policy=False) as tx:
                forgotten_purchases.save(tx, dict(zip(group, spent, strict=True)))

    def take(
        self,
        listed: Outstanding,
        head: Block,
        balances: Mapping[Place, int],
        events: Iterable[Event],
        obstacles: Mapping[Place, Sequence[Obstacle]],
        allowances: Mapping[Place, Allowance],
    ) -> None:
        """All is as of `head`, which the node named after the signatures were listed."""
        live = {(e.place, e.nonce): e.scheme for e in listed.signatures if e.valid_before > head.timestamp}
        known = {key: block for key, block in self._used_by.items() if key in live and block <= head.number}
        known |= {
            (e.place, e.nonce): e.block
            for e in events
            if e.nonce and not e.inferred and live.get((e.place, e.nonce), e.scheme) == e.scheme
        }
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
            place: Reading(
                balance,
                used[place],
                next((e for e in _BLOCKING if e in obstacles.get(place, ())), ""),
                allowances.get(place),
            )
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
