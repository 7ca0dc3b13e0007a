"""One round of reconciliation on one network:

1. Look at the blocks that are not final yet, only to raise the alarm early.
2. Read the logs of final blocks from the saved position, and book them.
3. Tie out: each balance must be the last one plus what was booked since.
4. Give back the budget of payments whose nonce is unspent in a final block past validBefore.
5. If 3 or 4 shows that logs were missing, read those blocks again.

Nodes are called outside any transaction. Every write checks what it changes, so replicas may run rounds at once.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from policy.assets import network_id
from policy.window import HOUR, MINUTE, format_duration
from signerd.chain import evidence, gaps, outside
from signerd.chain.evidence import place_of
from signerd.chain.gaps import Gap
from signerd.chain.node import Block, Node, NodeError, Refused
from signerd.chain.report import RoundReport
from signerd.chain.token import Token
from signerd.settings.chain import ChainSettings
from signerd.store import holdings, settlement
from signerd.store.entries.chain import ChainAccepted, ChainDown, ChainUp
from signerd.store.holdings import Holding, NodeState
from signerd.store.payments import Payment
from signerd.store.transaction import Store
from signerd.text.values import counted

T = TypeVar("T")

BATCH = 100  # events or payments in one transaction, and wallets in one request
REREAD_AFTER = 600  # seconds between tries at logs that stay missing

_SKEW = 10 * MINUTE  # between this host's clock and the chain's
_STALE_HEAD = 5 * MINUTE
_STALE_FINAL = 2 * HOUR


class Reconciler:
    def __init__(self, store: Store, chain_id: int, settings: ChainSettings) -> None:
        self.settings = settings
        self._store = store
        self._chain_id = chain_id
        self._node = Node(chain_id, settings)
        self._freeze = settings.outside_spending == "freeze"
        self._found = RoundReport()
        self._peeked: Block | None = None
        self._reread_at = 0.0
        self._spent: set[int] = set()  # payments whose nonce is spent, with no log to say how
        self.on_progress: Callable[[int, int], None] = lambda block, final: None

    def close(self) -> None:
        self._node.close()

    def run(self, accepted_by: str | None = None) -> RoundReport:
        """With an operator's name, takes the node's word for blocks and balances that the books disagree with."""
        self._found = found = RoundReport()
        try:
            self._round(accepted_by)
        except NodeError as error:
            found.problems.append(str(error))
        with self._store.write(uses_policy=False) as tx:
            before = next((s.problems for s in holdings.node_states(tx) if s.chain_id == self._chain_id), [])
            if bool(before) != bool(found.problems):
                network, message = network_id(self._chain_id), " ".join(found.problems)
                tx.record(
                    outside.ACTOR, ChainDown(network=network, message=message) if message else ChainUp(network=network)
                )
            state = NodeState(self._chain_id, tx.wall, int(self.settings.poll * 1000), found.problems)
            holdings.save_node_state(tx, state)
        return found

    def _round(self, accepted_by: str | None) -> None:
        self._node.check_network()
        head = self._node.head()
        final = self._node.final(head)
        self._check_age(head, final)
        self._add_holdings(final)
        self._check_position(head, final, accepted_by)
        try:
            self._peek(final, head)  # 1
        except Refused as error:
            self._found.problems.append(str(error))
        for group in _groups(self._holdings(), lambda each: (each.asset, each.read_block)):
            self._read(group, group[0].read_block, final)  # 2
        self._found.final_block = final.number
        found_gaps, unexplained = self._tie(final), self._expire(final)  # 3, 4
        if (found_gaps or unexplained) and time.monotonic() >= self._reread_at:
            self._reread(found_gaps, unexplained, final)  # 5
            found_gaps, unexplained = self._tie(final), self._expire(final)
            self._reread_at = time.monotonic() + REREAD_AFTER if found_gaps or unexplained else 0
        for gap in found_gaps:
            if accepted_by:
                gaps.accept(self._store, accepted_by, gap, final)
                self._found.accepted.append(f"{gap}. No budget counts the difference.")
            else:
                gaps.warn_of(self._store, gap, self._freeze, self._found)
        if unexplained:
            self._found.problems.append(
                f"{self._node.name} has no log for {counted(len(unexplained), 'spent nonce')}, such as that of payment "
                f"{unexplained[0].id}. They stay counted. Give another node's url in signerd.toml."
            )

    def _holdings(self) -> list[Holding]:
        with self._store.read() as tx:
            return holdings.every(tx, self._chain_id)

    def _check_age(self, head: Block, final: Block) -> None:
        with self._store.read() as tx:
            now = tx.wall
        for block, which, limit in ((head, "newest", _STALE_HEAD), (final, "final", _STALE_FINAL)):
            if now - block.timestamp * 1000 > limit:
                self._found.problems.append(
                    f"{self._node.name} is behind: its {which} block, {block.number}, is over "
                    f"{format_duration(limit)} old. Budget comes back late until it catches up."
                )
                return

    def _add_holdings(self, final: Block) -> None:
        """A wallet's history is read from shortly before it was added, however long ago that was."""
        with self._store.read() as tx:
            known = {each.place for each in holdings.every(tx, self._chain_id)}
            new = [
                (asset, wallet)
                for asset in tx.policy.assets.values()
                if asset.chain_id == self._chain_id and asset.currency == tx.policy.currency
                for wallet in tx.registry.wallets.values()
                if (self._chain_id, asset.address, wallet.address) not in known
            ]
        for group in _groups(new, lambda pair: (pair[0], (pair[1].at - _SKEW) // HOUR)):
            asset, wallets = group[0][0], [wallet.address for _, wallet in group]
            first = self._node.block_before((group[0][1].at - _SKEW) // 1000, final)
            if first.number < self.settings.start_block - 1:
                (first,) = self._node.blocks([min(self.settings.start_block - 1, final.number)])
            opening: Sequence[str | None]
            try:
                opening = list(map(str, Token(self._node, asset.address).balances(wallets, first.number)))
            except Refused:
                opening = [None] * len(wallets)
            start = first.number, first.timestamp * 1000
            with self._store.write(uses_policy=False) as tx:
                for wallet, balance in zip(wallets, opening, strict=True):
                    what = self._chain_id, asset.address, wallet, asset.symbol, asset.decimals
                    holdings.add(tx, Holding(*what, *start, first.number, first.hash, *start, balance))

    def _check_position(self, head: Block, final: Block, accepted_by: str | None) -> None:
        """What was booked cannot be undone, so a chain that has lost a final block waits for an operator."""
        for group in _groups(self._holdings(), lambda each: (each.read_block, each.read_hash)):
            number, known = group[0].read_block, group[0].read_hash
            if number > max(head.number, final.number):
                trouble = f"is behind: its newest block is {head.number}, and the books have read up to {number}"
            elif self._node.blocks([number])[0].hash != known:
                trouble = f"has another block {number} than the one that was booked as final"
            else:
                continue
            if not accepted_by:
                raise NodeError(
                    f"{self._node.name} {trouble}. If the chain itself was reorganised or reset, check recent "
                    "payments, then run: signerd reconcile --accept"
                )
            (block,) = self._node.blocks([min(number, final.number)])
            with self._store.write(uses_policy=False) as tx:
                for each in group:
                    holdings.go_back(tx, each, block.number, block.hash)
                tx.record(accepted_by, ChainAccepted(network=network_id(self._chain_id), block=block.number))
            self._found.accepted.append(f"{self._node.name} {trouble}.")

    def _peek(self, final: Block, head: Block) -> None:
        seen, after = self._peeked, final.number
        if seen and after < seen.number <= head.number and self._node.blocks([seen.number])[0].hash == seen.hash:
            after = seen.number
        for group in _groups(self._holdings(), lambda each: each.asset):
            token, by_wallet = Token(self._node, group[0].asset), {each.wallet: each for each in group}
            balances = token.balances(list(by_wallet), head.number)
            with self._store.write(uses_policy=False) as tx:
                for each, balance in zip(group, balances, strict=True):
                    holdings.set_balance(tx, each.place, balance)
            for _, events in token.history(by_wallet, after + 1, head.number):
                with self._store.read() as tx:
                    alarming = [event for event in events if evidence.is_alarming(tx, event)]
                for batch in _batches(alarming):
                    with self._store.write() as tx:
                        for event in batch:
                            evidence.warn_of(tx, by_wallet[event.place.wallet], event, self._freeze, self._found)
        self._peeked = head

    def _read(self, group: Sequence[Holding], after: int, final: Block) -> None:
        by_wallet = {each.wallet: each for each in group}
        for end, events in Token(self._node, group[0].asset).history(by_wallet, after + 1, final.number):
            for batch in _batches(events):
                with self._store.write() as tx:
                    for event in batch:
                        evidence.apply_event(tx, by_wallet[event.place.wallet], event, self._freeze, self._found)
            last = final if end == final.number else self._node.blocks([end])[0]
            with self._store.write(uses_policy=False) as tx:
                for each in group:
                    holdings.mark_read(tx, each.place, after, end, last.hash)
            self.on_progress(end, final.number)

    def _tie(self, final: Block) -> list[Gap]:
        found_gaps = []
        for group in _groups((each for each in self._holdings() if gaps.is_due(each, final)), lambda e: e.asset):
            balances = Token(self._node, group[0].asset).final_balances([each.wallet for each in group], final)
            found_gaps += gaps.check(self._store, dict(zip(group, balances, strict=True)), final)
        return found_gaps

    def _expire(self, final: Block) -> list[Payment]:
        """Returns the payments whose nonce is spent although no log has said how."""
        read = {each.place: each for each in self._holdings() if each.read_block >= final.number}
        unexplained = []
        for batch in self._overdue(final):
            for group in _groups((each for each in batch if place_of(each) in read), lambda each: each.asset):
                # One that is known to be spent waits for its log, which `book` applies. It costs no call and no lock.
                if asked := [each for each in group if each.id not in self._spent]:
                    self._ask_about(asked, final)
                unexplained += [
                    each
                    for each in group
                    if each.id in self._spent
                    # Before `start_block`, no log was asked for.
                    and (not self.settings.start_block or each.at >= read[place_of(each)].first_at)
                ]
        return unexplained

    def _ask_about(self, overdue: Sequence[Payment], final: Block) -> None:
        nonces = [(each.wallet, each.nonce) for each in overdue]
        answers = Token(self._node, overdue[0].asset).finally_spent(nonces, final)
        with self._store.write() as tx:
            for each, spent in zip(overdue, answers, strict=True):
                if spent is not None and not evidence.expire(tx, each, spent, final.timestamp, self._found):
                    self._spent.add(each.id)

    def _overdue(self, final: Block) -> Iterator[list[Payment]]:
        after = None
        while True:
            with self._store.read() as tx:
                batch = settlement.overdue(tx, self._chain_id, final.timestamp, after, BATCH)
            if not batch:
                return
            yield batch
            after = batch[-1]

    def _reread(self, found_gaps: list[Gap], unexplained: list[Payment], final: Block) -> None:
        starts = {gap.holding.place: gap.holding.checked_block for gap in found_gaps}
        if unexplained:
            block = self._node.block_before((min(each.at for each in unexplained) - _SKEW) // 1000, final)
            for place in map(place_of, unexplained):
                starts[place] = min(starts.get(place, block.number), block.number)
        doubted = {each: max(starts[each.place], each.first_block) for each in self._holdings() if each.place in starts}
        for group in _groups(doubted, lambda each: (each.asset, doubted[each])):
            self._read(group, doubted[group[0]], final)


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def _groups(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterator[Sequence[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return (batch for group in groups.values() for batch in _batches(group))
