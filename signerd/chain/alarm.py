"""The theft alarm. It needs only a node's newest blocks, and books nothing, so it never waits for the books.

Each look has three tests, and each works without the others:

1. The logs, newest first: a transfer or an allowance that signerd did not authorize.
2. The balance: a fall since the baseline that neither the logs nor all that signerd has signed can account for.
3. Where metered payments are allowed, Permit2's allowance: a rise beyond what signerd has signed.

A wallet's baseline moves up to the newest block once the logs add up to its balance. Until then those blocks are read
again, which finds what a lagging backend left out. If they never add up, it moves and carries the shortfall along, so
that one signature cannot excuse one fall after another.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

from policy.assets import Asset, network_name
from policy.window import MINUTE
from signerd.chain import gaps
from signerd.chain.batches import batched, grouped
from signerd.chain.errors import NodeError, TooOld
from signerd.chain.events import EventReader
from signerd.chain.node import ANY_RANGE, Block, Log, Node
from signerd.chain.positions import metered, watched
from signerd.chain.readings import Readings
from signerd.chain.settlements import with_nonces
from signerd.chain.token import Token
from signerd.core import balances, covers, evidence, forgotten_purchases, holdings, outside, permits
from signerd.core.balances import Baseline, Obstacle, Seen, Shortfall
from signerd.core.covers import Allowance, Cover
from signerd.core.holdings import Event, Holding, Place
from signerd.core.store.transaction import Store, Transaction
from signerd.settings.chain import ChainSettings
from signerd.text import values

_RANGES = 20  # requested ranges in one look, so that the next is not late
_REREAD_FOR = 2 * MINUTE  # of the chain's time, while logs do not add up
_OBSTACLES_EVERY = 4  # looks


class TheftAlarm:
    def __init__(self, store: Store, node: Node, settings: ChainSettings, on_alarm: Callable[[str], None]) -> None:
        self._store = store
        self._node = node
        self._settings = settings
        self._freeze = settings.outside_spending == "freeze"
        self._on_alarm = on_alarm
        self._readings = Readings(store, node, settings.poll)
        self._looks = 0
        self.unread: tuple[int, int] | None = None  # the first and last of the blocks that a look had no time for
        self.errors: list[NodeError] = []  # of the last look
        self.is_metered = False  # payments wait for its looks

    def look(self) -> None:
        errors: list[NodeError] = []
        try:
            self._look(errors)
        except NodeError as error:
            errors.append(error)
            self._readings.fail()
        self.errors = errors

    def _look(self, errors: list[NodeError]) -> None:
        with self._store.read() as tx:
            now, assets = tx.wall, watched(tx, self._node.chain_id)
            books = {each.place: each for each in holdings.every(tx, self._node.chain_id)}
            before = {each.place: each for each in balances.every(tx, self._node.chain_id)}
            # The past of an adopted key is no theft.
            added = {place: tx.registry.wallets[place.wallet].at // 1000 * 1000 for place in assets}
            outstanding = covers.outstanding(tx, self._node.chain_id)
            drawing = metered(tx, assets)
            covered = covers.every(tx) if drawing else {}
            asked = forgotten_purchases.unanswered(tx, self._node.chain_id)
        self.is_metered = bool(drawing)
        head = self._node.start(now)
        found: dict[Place, int] = {}
        for group in grouped(assets, lambda place: place.asset):
            with _noting(errors):
                words = Token(self._node, group[0].asset).balances_if_deployed([p.wallet for p in group], head.number)
                found |= {place: word for place, word in zip(group, words, strict=True) if word is not None}
        bases = {
            place: base
            for place in assets
            if (base := _newest_baseline(before.get(place), books.get(place))) and base.at >= added[place]
        }
        events: dict[Place, list[Event]] = defaultdict(list)
        with _noting(errors):
            read = min((books[place].read_block if place in books else -1 for place in assets), default=-1)
            read = read if read <= head.number else -1
            floor = max(self._floor(head), read)
            since = [bases[place].block for place in found if place in bases]
            after = max(read, min(since)) if since and self._looks else floor
            for event in self._read(assets, floor, after, head):
                events[event.place].append(event)
        bases, falls = self._compare(found, bases, events, head, errors)
        self._looks += 1

        def seen(place: Place, obstacles: list[Obstacle]) -> Seen:
            asset = assets[place]
            return Seen(place, asset.symbol, asset.decimals, found[place], now, bases[place], obstacles)

        for place, fall in falls.items():
            self._raise_for_fall(seen(place, before[place].obstacles if place in before else []), fall, head)
        known = {place: each.obstacles for place, each in before.items()}
        # One that denies payments is read every time, so that they resume as soon as it is gone.
        due = [place for place in found if self._looks % _OBSTACLES_EVERY == 1 or known.get(place)]
        known |= (obstacles := self._obstacles(due, head))
        for batch in batched(list(found)):
            with self._store.write(uses_policy=False) as tx:
                balances.save(tx, (seen(place, known.get(place, [])) for place in batch))
        allowances: dict[Place, Allowance] = {}
        with _noting(errors):
            allowances = self._readings.allowances(drawing & found.keys(), head)
            self._readings.look_up([each for each in asked if books[each.place].read_block <= head.number], head)
        for place, allowance in allowances.items():
            if place in covered and not any(each.kind == "approval" for each in events.get(place, ())):
                self._raise_for_rise(assets[place], covered[place], allowance, head)
        self._readings.take(outstanding, head, found, chain.from_iterable(events.values()), obstacles, allowances)

    def _floor(self, head: Block) -> int:
        """A backlog up to this block is left to the books."""
        floor = head.number - ANY_RANGE
        with suppress(NodeError):  # the books report it
            final = self._node.final(head).number
            floor = max(min(floor, final), min(self._settings.start_block - 1, final))
        return floor

    def _read(self, assets: Mapping[Place, Asset], floor: int, after: int, head: Block) -> Iterator[Event]:
        """Raises the alarm range by range: the blocks after `after`, and then what earlier looks left unread."""
        readers = [
            EventReader(self._node, group[0].asset, [place.wallet for place in group])
            for group in grouped(assets, lambda place: place.asset)
        ]

        def fetch(first: int, last: int) -> list[list[Log]]:
            return [reader.logs(first, last) for reader in readers]

        # Finding a provider's limit on a long range takes many requests, and the newest blocks should not wait.
        split = head.number - ANY_RANGE if head.number - after > 10 * ANY_RANGE else after
        parts = [(split + 1, head.number), (after + 1, split)]
        if self.unread:
            parts.append((max(self.unread[0], floor + 1), min(self.unread[1], after)))
        left = _RANGES
        try:
            for index, (first, last) in enumerate(parts):
                for start, _, fetched in self._node.in_ranges(first, last, fetch, newest_first=True):
                    by_token = (reader.events(logs) for reader, logs in zip(readers, fetched, strict=True))
                    events = [e for each in by_token for e in with_nonces(self._store, self._node, each, hurried=True)]
                    self._raise_for_transfers(assets, events)
                    yield from events
                    parts[index], left = (first, start - 1), left - 1
                    if not left:
                        return
        except TooOld:
            if parts[0][1] == head.number and split < head.number:
                raise
            parts = []  # the balance covers them, and the books say what to do
        finally:
            open_parts = [(first, last) for first, last in parts if first <= last]
            self.unread = (min(open_parts)[0], max(last for _, last in open_parts)) if open_parts else None

    def _compare(
        self,
        found: Mapping[Place, int],
        bases: Mapping[Place, Baseline],
        events: Mapping[Place, list[Event]],
        head: Block,
        errors: list[NodeError],
    ) -> tuple[dict[Place, Baseline], dict[Place, Shortfall]]:
        """Each wallet's next baseline, and the falls that are beyond what was signed."""
        moved = {place: Baseline(head.number, head.hash, head.timestamp * 1000, found[place]) for place in found}
        differing: dict[Place, tuple[Shortfall | None, Shortfall | None]] = {}  # to carry along, and to raise it for
        # One snapshot: a payment that is booked meanwhile is either a movement or still authorized.
        with self._store.read() as tx:
            authorized = gaps.Authorized(tx)
            for place in found.keys() & bases.keys():
                base = bases[place]
                if base.block > head.number:  # a replica's node is further on
                    moved[place] = base
                    continue
                moved[place] = moved[place]._replace(shortfall=base.shortfall)
                logged = [event for event in events.get(place, ()) if event.block > base.block]
                changes = {(e.block, e.position, e.kind == "in"): e.change for e in logged}
                if found[place] == base.balance + sum(changes.values()):
                    continue
                for each in holdings.movements_between(tx, place, base.block, head.number):
                    changes[each.block, each.position, bool(each.incoming)] = each.change
                if excess := found[place] - base.balance - sum(changes.values()):
                    fall = Shortfall(-excess, base.block, base.at, head.number)
                    differing[place] = _weigh(tx, authorized, place, base.shortfall, fall, logged)
        falls = {}
        stands: dict[tuple[int, str | None], bool] = {}
        for place, (carried, beyond) in differing.items():
            base, new = bases[place], moved[place]._replace(shortfall=None)
            moved[place] = base
            with _noting(errors):
                if not self._stands(new, head, stands):
                    continue
                if not self._stands(base, head, stands):
                    moved[place], self._looks = new, -1  # after a reorganisation, the next look starts afresh
                    self._readings.forget()
                elif beyond:
                    moved[place], falls[place] = new, beyond
                elif new.at - base.at > _REREAD_FOR:
                    moved[place] = new._replace(shortfall=carried)
        return moved, falls

    def _stands(self, base: Baseline, head: Block, known: dict[tuple[int, str | None], bool]) -> bool:
        """Whether its block is still in the chain. An old one is, if the node does not tell."""
        key = base.block, base.hash
        if key not in known:
            try:
                known[key] = base.hash is None or self._node.block(base.block).hash == base.hash
            except NodeError as error:
                if not isinstance(error, TooOld) and head.timestamp * 1000 - base.at <= _REREAD_FOR:
                    raise
                known[key] = True
        return known[key]

    def _obstacles(self, places: Sequence[Place], head: Block) -> dict[Place, list[Obstacle]]:
        found: dict[Place, list[Obstacle]] = {}
        for group in grouped(places, lambda place: place.asset):
            with suppress(NodeError):  # the alarm works without them, and `doctor` shows the error
                listed = Token(self._node, group[0].asset).obstacles([place.wallet for place in group], head.number)
                found.update(zip(group, listed, strict=True))
        return found

    def _raise_for_transfers(self, assets: Mapping[Place, Asset], events: Sequence[Event]) -> None:
        with self._store.read() as tx:
            alarming = [event for event in events if evidence.is_alarming(tx, event)]
        for batch in batched(alarming):
            with self._store.write() as tx:
                raised = [evidence.warn_of(tx, assets[event.place], event, self._freeze) for event in batch]
            for message in filter(None, raised):
                self._on_alarm(message)

    def _raise_for_fall(self, seen: Seen, fall: Shortfall, head: Block) -> None:
        message = gaps.describe(seen.place.wallet, seen, -fall.amount, fall.first_block) + gaps.BEYOND_SIGNED
        with self._store.write(uses_policy=False) as tx:
            fell = fall.first_block, head.number, f"fall {head.hash}"
            raised = evidence.warn_of_fall(tx, seen, *fell, message, self._freeze)
        if raised:
            self._on_alarm(message)

    def _raise_for_rise(self, asset: Asset, before: Cover, now: Allowance, head: Block) -> None:
        place = before.place
        if not before.allowance or before.block >= head.number or now.amount <= before.allowance.amount:
            return
        with self._store.read() as tx:
            if permits.could_have_left(tx, asset, place.wallet, now):
                return
        message = (
            f"Wallet {place.wallet} now allows Permit2 to move {values.tokens(now.amount, asset.decimals)} "
            f"{asset.symbol} on {network_name(place.chain_id)}{gaps.BEYOND_SIGNED}"
        )
        with self._store.write(uses_policy=False) as tx:
            raised = outside.suspect(tx, place, f"allowance {now.permit_nonce} {now.amount}", message, self._freeze)
        if raised:
            self._on_alarm(message)


@contextmanager
def _noting(errors: list[NodeError]) -> Iterator[None]:
    try:
        yield
    except NodeError as error:
        errors.append(error)


def _weigh(
    tx: Transaction,
    authorized: gaps.Authorized,
    place: Place,
    earlier: Shortfall | None,
    fall: Shortfall,
    logged: Sequence[Event],
) -> tuple[Shortfall | None, Shortfall | None]:
    """The whole shortfall, and whichever of it and the latest fall is beyond what was signed."""
    if fall.amount < 0:  # a deposit with no log
        return earlier, None
    seen = {event.nonce for event in logged}
    if fall.amount > authorized.since(place, fall.first_at, seen):
        return fall, fall
    if not earlier:
        return fall, None
    whole = earlier._replace(amount=earlier.amount + fall.amount, last_block=fall.last_block)
    booked = holdings.movements_between(tx, place, earlier.first_block, earlier.last_block)
    excused = authorized.since(place, whole.first_at, seen) - sum(min(each.change, 0) for each in booked)
    return whole, whole if whole.amount > excused else None


def _newest_baseline(seen: Seen | None, holding: Holding | None) -> Baseline | None:
    """The alarm's own, or the balance that the books last agreed with."""
    found = [seen.baseline] if seen and seen.baseline else []
    if holding and holding.checked_balance is not None:
        if found and found[0].shortfall and found[0].shortfall.last_block <= holding.checked_block:
            found = [found[0]._replace(shortfall=None)]
        found.insert(0, Baseline(holding.checked_block, None, holding.checked_at, int(holding.checked_balance)))
    return max(found, key=lambda each: each.block, default=None)
