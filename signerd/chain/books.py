"""Bringing the books of one network up to its last final block:

1. Read the logs of final blocks from the saved position, and apply them.
2. Check each balance: it must be the last one plus what was booked since.
3. Give back the budget of payments whose nonce is unspent in a final block past validBefore.
4. If 2 or 3 shows that logs were missing, read those blocks again, from each url in turn.

Nodes are called outside any transaction. Every write checks what it changes, so replicas may run rounds at once.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from policy.window import HOUR, format_duration
from signerd.chain import batches, gaps, positions
from signerd.chain.batches import batched, grouped
from signerd.chain.errors import TooOld
from signerd.chain.gaps import Gap
from signerd.chain.node import STALE_HEAD, Block, Node
from signerd.chain.settlements import with_nonces
from signerd.chain.token import Token
from signerd.core import evidence, holdings
from signerd.core.actors import Actor
from signerd.core.evidence import RoundReport
from signerd.core.holdings import Holding
from signerd.core.payments import Payment
from signerd.core.schemes import SCHEMES
from signerd.core.store.transaction import Store
from signerd.settings.chain import ChainSettings
from signerd.text.values import counted

REREAD_AFTER = 10, 600  # seconds between tries at logs that stay missing: at first, and at most

_STALE_FINAL = 2 * HOUR


class Bookkeeper:
    def __init__(self, store: Store, node: Node, settings: ChainSettings) -> None:
        self._store = store
        self._node = node
        self._start_block = settings.start_block
        self._freeze = settings.outside_spending == "freeze"
        self._report = RoundReport()
        self._reread_at = 0.0
        self._reread_after = REREAD_AFTER[0]
        self._spent: set[int] = set()  # payments whose nonce is spent, with no log to say how
        self.on_progress: Callable[[int, int], None] = lambda block, final: None

    def catch_up(self, report: RoundReport, accepted_by: Actor | None) -> None:
        """With an operator's name, takes the node's word for blocks and balances that the books disagree with."""
        self._report = report
        with self._store.read() as tx:
            now = tx.wall
        head = self._node.start(now)
        final = self._node.final(head)
        self._check_age(now, head, final)
        positions.add_holdings(self._store, self._node, self._start_block, final)
        report.accepted += positions.check(self._store, self._node, head, final, accepted_by)
        if self._read_new(final, accepted_by):  # 1
            report.final_block = final.number
        differences, unexplained = self._check(final), self._expire(final)  # 2, 3
        if (differences or unexplained) and time.monotonic() >= self._reread_at:
            for _ in self._node.each_url():  # 4
                self._reread(differences, unexplained, final)
                differences, unexplained = self._check(final), self._expire(final)
                if not (differences or unexplained):
                    break
            self._reread_at = time.monotonic() + self._reread_after
            self._reread_after = min(2 * self._reread_after, REREAD_AFTER[1])
        if not (differences or unexplained):
            self._reread_at, self._reread_after = 0, REREAD_AFTER[0]
        for gap in differences:
            if accepted_by:
                gaps.accept(self._store, accepted_by, gap, final)
                report.accepted.append(f"{gap}. No budget counts the difference.")
            else:
                gaps.warn_of(self._store, gap, self._freeze, report)
        if unexplained:
            self._report_unexplained(unexplained, accepted_by)

    def _holdings(self) -> list[Holding]:
        with self._store.read() as tx:
            return holdings.every(tx, self._node.chain_id)

    def _check_age(self, now: int, head: Block, final: Block) -> None:
        for block, which, limit in ((head, "newest", STALE_HEAD), (final, "final", _STALE_FINAL)):
            if now - block.timestamp * 1000 > limit:
                self._report.problems.append(
                    f"{self._node.name} is behind: its {which} block, {block.number}, is over "
                    f"{format_duration(limit)} old. Budget comes back late until it catches up. "
                    "If the node is in step with its network, the signer's clock is ahead."
                )
                return

    def _read_new(self, final: Block, accepted_by: Actor | None) -> bool:
        """Returns whether every wallet was read. One whose history is gone holds up no other."""
        whole = True
        for group in grouped(self._holdings(), lambda each: (each.asset, each.read_block)):
            try:
                self._read(group, group[0].read_block, final)
            except TooOld as error:
                if not accepted_by:
                    whole = False
                    self._report.problems.append(
                        f"{error} The books need those blocks, but the theft alarm still works. Add the url of a node "
                        "with more history in signerd.toml, or skip those blocks: signerd reconcile --accept"
                    )
                    continue
                stuck = self._again(group)
                self._report.accepted.append(
                    positions.skip_lost_blocks(self._store, self._node, stuck, final, accepted_by)
                )
                self._read(group, self._again(group)[0].read_block, final)
        return whole

    def _again(self, group: Sequence[Holding]) -> list[Holding]:
        """The same holdings as they stand now."""
        places = {each.place for each in group}
        return [each for each in self._holdings() if each.place in places]

    def _read(self, group: Sequence[Holding], after: int, final: Block) -> None:
        by_wallet = {each.wallet: each for each in group}
        for end, events in Token(self._node, group[0].asset).history(by_wallet, after + 1, final.number):
            for batch in batched(with_nonces(self._store, self._node, events)):
                with self._store.write() as tx:
                    for event in batch:
                        evidence.apply_event(tx, by_wallet[event.place.wallet], event, self._freeze, self._report)
            last = final if end == final.number else self._node.block(end)
            with self._store.write(uses_policy=False) as tx:
                for each in group:
                    holdings.mark_read(tx, each.place, after, end, last.hash)
            self.on_progress(end, final.number)

    def _check(self, final: Block) -> list[Gap]:
        found = []
        for group in grouped((each for each in self._holdings() if gaps.is_due(each, final)), lambda e: e.asset):
            balances = Token(self._node, group[0].asset).final_balances([each.wallet for each in group], final)
            found += gaps.check(self._store, dict(zip(group, balances, strict=True)), final)
        return found

    def _expire(self, final: Block) -> list[Payment]:
        """Returns the payments whose nonce is spent although no log has said how."""
        read = {each.place: each for each in self._holdings() if each.read_block >= final.number}
        unexplained = []
        for batch in self._overdue(final):
            for group in grouped((each for each in batch if each.place in read), lambda e: (e.asset, e.scheme)):
                # One that is known to be spent waits for its log. It costs no call and no lock.
                if asked := [each for each in group if each.id not in self._spent]:
                    self._ask_about(asked, final)
                unexplained += [
                    each for each in group if each.id in self._spent and self._expects_log(read[each.place], each)
                ]
        return unexplained

    def _expects_log(self, holding: Holding, payment: Payment) -> bool:
        """Not before `start_block`, or in blocks that an operator chose to go without."""
        return payment.at >= max(holding.first_at if self._start_block else 0, holding.skipped_until or 0)

    def _ask_about(self, overdue: Sequence[Payment], final: Block) -> None:
        nonces = [(each.wallet, each.nonce) for each in overdue]
        answers = Token(self._node, overdue[0].asset).finally_spent(SCHEMES[overdue[0].scheme], nonces, final)
        with self._store.write() as tx:
            # A pruned node answers for a later block, and no log tells whether a renewal was settled in between.
            places = {each.place for each in overdue if each.is_metered}
            renewed = {each.nonce for place in places for each in evidence.metered_after(tx, place, final.timestamp)}
            for each, spent in zip(overdue, answers, strict=True):
                is_known = spent is not None and not (spent and each.nonce in renewed)
                if is_known and not evidence.expire(tx, each, bool(spent), final.timestamp, self._report):
                    self._spent.add(each.id)

    def _overdue(self, final: Block) -> Iterator[list[Payment]]:
        after = None
        while True:
            with self._store.read() as tx:
                batch = evidence.overdue(tx, self._node.chain_id, final.timestamp, after, batches.BATCH)
            if not batch:
                return
            yield batch
            after = batch[-1]

    def _reread(self, differences: list[Gap], unexplained: list[Payment], final: Block) -> None:
        starts = {gap.holding.place: gap.holding.checked_block for gap in differences}
        if unexplained:
            seconds = (min(each.at for each in unexplained) - positions.SKEW) // 1000
            block = positions.block_before(self._node, seconds, final)
            for place in (each.place for each in unexplained):
                starts[place] = min(starts.get(place, block.number), block.number)
        doubted = {each: max(starts[each.place], each.first_block) for each in self._holdings() if each.place in starts}
        for group in grouped(doubted, lambda each: (each.asset, doubted[each])):
            with suppress(TooOld):  # the difference stays, and is reported
                self._read(group, doubted[group[0]], final)

    def _report_unexplained(self, unexplained: list[Payment], accepted_by: Actor | None) -> None:
        words = (
            f"{self._node.name} has no log for {counted(len(unexplained), 'spent nonce')}, such as that of payment "
            f"{unexplained[0].id}. They stay counted."
        )
        if not accepted_by:
            self._report.problems.append(f"{words} {gaps.WAY_FORWARD}")
            return
        until = {each.place: each.at + 1 for each in sorted(unexplained, key=lambda each: each.at)}
        with self._store.write(uses_policy=False) as tx:
            evidence.accept_missing_logs(tx, accepted_by, until, words)
        self._report.accepted.append(words)
