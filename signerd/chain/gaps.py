"""Checking that what was booked adds up to each wallet's balance, which shows when a node has dropped logs."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from policy.address import Address
from policy.money import UNIT
from policy.window import DAY
from signerd.chain.events import is_native
from signerd.chain.node import Block
from signerd.core import evidence, holdings, outside, transfers
from signerd.core.actors import Actor
from signerd.core.archives.unseen_transfers import MATCH_WITHIN, is_entered
from signerd.core.balances import Seen, alarmed_block
from signerd.core.evidence import RoundReport
from signerd.core.holdings import Holding, Place
from signerd.core.outside import awaited
from signerd.core.store.transaction import Store, Transaction
from signerd.queries import archived
from signerd.text import values

WAY_FORWARD = "Add another node's url in signerd.toml, or run: signerd reconcile --accept"
BEYOND_SIGNED = ", and what signerd signed cannot account for that."

# Base units. Where the token is the native coin, fractions of a unit add up without a log that shows a whole one.
_DUST = 1000


class Gap(NamedTuple):
    holding: Holding
    balance: int  # the node's
    excess: int  # of that over the books'
    authorized: int  # the most that could have left, unseen, with signerd's knowledge

    def __str__(self) -> str:
        return describe(self.holding.wallet, self.holding, self.excess, self.holding.checked_block)


class Authorized:
    """What may have left each wallet with signerd's knowledge, and is not booked. For one transaction."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._signed: dict[tuple[int, int], dict[Place, dict[str, int]]] = {}

    def since(self, place: Place, at: int, seen: Collection[str | None] = ()) -> int:
        """What had lapsed by that time excuses nothing, and neither does a nonce whose use was `seen`."""
        key = place.chain_id, at // 1000
        if key not in self._signed:
            signed = self._signed[key] = evidence.largest_signed(self._tx, *key)
            for each in sorted(transfers.valid_after(self._tx, *key), key=lambda each: int(each.amount)):
                if not holdings.use_of(self._tx, each.place, each.nonce):
                    signed.setdefault(each.place, {})[each.nonce] = int(each.amount)
        unseen = sum(amount for nonce, amount in self._signed[key].get(place, {}).items() if nonce not in seen)
        entered = [each for each in awaited(self._tx, place) if each.at >= at - MATCH_WITHIN and is_entered(each)]
        return unseen + sum(int(each.amount) for each in entered) + self._archived(place, at)

    def _archived(self, place: Place, at: int) -> int:
        """For a node that comes back after months."""
        tx = self._tx
        if at >= tx.state.archived_before:
            return 0
        decimals = next((each.decimals for each in holdings.every(tx, place.chain_id) if each.place == place), None)
        return 0 if decimals is None else archived.unseen_since(tx, place, at - DAY) * 10**decimals // UNIT


def describe(wallet: Address, token: Holding | Seen, excess: int, since: int) -> str:
    amount, side = values.tokens(abs(excess), token.decimals), "more" if excess > 0 else "less"
    return f"Wallet {wallet} holds {amount} {token.symbol} {side} than the node's logs since block {since} explain"


def is_due(holding: Holding, final: Block) -> bool:
    return holding.checked_block + (holding.checked_balance is not None) <= final.number <= holding.read_block


def check(store: Store, balances: Mapping[Holding, int], final: Block) -> list[Gap]:
    """Given the node's balances at a final block, saves those that agree with the books and returns the others."""
    gaps = {}
    # One snapshot: a payment that a replica books meanwhile is either a movement or still authorized.
    with store.read() as tx:
        authorized = Authorized(tx)
        for holding, balance in balances.items():
            if holding.checked_balance is not None:
                moved = holdings.movements_between(tx, holding.place, holding.checked_block, final.number)
                if excess := balance - int(holding.checked_balance) - sum(each.change for each in moved):
                    gaps[holding] = Gap(holding, balance, excess, authorized.since(holding.place, holding.checked_at))
    with store.write(uses_policy=False) as tx:
        for holding in balances.keys() - gaps:
            holdings.mark_checked(tx, holding, final.number, final.timestamp * 1000, balances[holding])
        dust = [gap for gap in gaps.values() if 0 < gap.excess <= _DUST and is_native(*gap.holding.place[:2])]
        for gap in dust:
            _enter(tx, gaps.pop(gap.holding), final)
    return list(gaps.values())


def warn_of(store: Store, gap: Gap, freeze: bool, report: RoundReport) -> None:
    report.problems.append(f"{gap}. {WAY_FORWARD}")
    if -gap.excess > gap.authorized:
        message, place, since = f"{gap}{BEYOND_SIGNED}", gap.holding.place, gap.holding.checked_block
        with store.write(uses_policy=False) as tx:
            # The alarm's own look at the balance usually comes first.
            if alarmed_block(tx, place) <= since and outside.suspect(
                tx, place, f"{since} {gap.excess}", message, freeze
            ):
                report.alarms.append(message)


def accept(store: Store, actor: Actor, gap: Gap, final: Block) -> None:
    """Enters the difference so that statements add up. It changes no payment and no budget."""
    with store.write(uses_policy=False) as tx:
        if _enter(tx, gap, final):
            evidence.accept_difference(tx, actor, gap.holding.place, f"{gap}.")


def _enter(tx: Transaction, gap: Gap, final: Block) -> bool:
    return evidence.enter_difference(tx, gap.holding, final.number, final.timestamp * 1000, gap.balance, gap.excess)
