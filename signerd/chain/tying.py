"""Checking that what was booked adds up to each wallet's balance, which shows when a node has dropped logs."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import select

from policy.assets import network_id
from signerd.chain import outside
from signerd.chain.booking import Findings
from signerd.chain.node import Block
from signerd.store import holdings
from signerd.store.holdings import Holding, Movement
from signerd.store.tables import chain, core
from signerd.store.transaction import Store, Transaction


class Gap(NamedTuple):
    holding: Holding
    balance: int  # the node's
    excess: int  # of that over the books'
    authorized: int  # the most that could have left, unseen, with signerd's knowledge

    def __str__(self) -> str:
        amount = outside.tokens(abs(self.excess), self.holding.decimals)
        side = "more" if self.excess > 0 else "less"
        return (
            f"Wallet {self.holding.wallet} holds {amount} {self.holding.symbol} {side} "
            f"than the node's logs since block {self.holding.tied_block} explain"
        )


def is_due(holding: Holding, final: Block) -> bool:
    return holding.tied_block + (holding.tied_balance is not None) <= final.number <= holding.read_block


def tie(store: Store, balances: Mapping[Holding, int], final: Block) -> list[Gap]:
    """Given the node's balances at a final block, saves those that agree with the books and returns the others."""
    gaps = {}
    # One snapshot: a payment that a replica books meanwhile is either a movement or still authorized.
    with store.read() as tx:
        for holding, balance in balances.items():
            if holding.tied_balance is not None:
                since = chain.movements.c.block.between(holding.tied_block + 1, final.number)
                change = sum(each.change for each in holdings.movements_of(tx, holding.place, since))
                if excess := balance - int(holding.tied_balance) - change:
                    gaps[holding] = Gap(holding, balance, excess, _authorized(tx, holding))
    with store.write(uses_policy=False) as tx:
        for holding in balances.keys() - gaps:
            _save(tx, holding, balances[holding], final)
    return list(gaps.values())


def report(store: Store, gap: Gap, freeze: bool, findings: Findings) -> None:
    findings.problems.append(f"{gap}. Give another node's url in signerd.toml, or run: signerd reconcile --accept")
    if -gap.excess > gap.authorized:
        message = f"{gap}, and what signerd signed cannot account for that."
        with store.write(uses_policy=False) as tx:
            if outside.suspect(tx, gap.holding.place, f"{gap.holding.tied_block} {gap.excess}", message, freeze):
                findings.alarms.append(message)


def accept(store: Store, actor: str, gap: Gap, final: Block) -> None:
    """Enters the difference so that statements add up. It changes no payment and no budget."""
    place, incoming = gap.holding.place, gap.excess > 0
    with store.write(uses_policy=False) as tx:
        if _save(tx, gap.holding, gap.balance, final):
            position = -tx.journal.head.seq  # no log has it
            where = *place, final.number, position, incoming, final.timestamp * 1000
            holdings.add_movement(tx, Movement(*where, "unexplained", str(abs(gap.excess)), ""))
            network = network_id(place.chain_id)
            tx.record_untyped("chain.accepted", actor, network=network, wallet=place.wallet, message=f"{gap}.")


def _save(tx: Transaction, holding: Holding, balance: int, final: Block) -> bool:
    tied = {"tied_block": final.number, "tied_at": final.timestamp * 1000, "tied_balance": str(balance)}
    return holdings.change(tx, holding.place, chain.holdings.c.tied_block == holding.tied_block, **tied)


def _authorized(tx: Transaction, holding: Holding) -> int:
    """A sweep or a record that had lapsed when the books last agreed excuses nothing."""
    payments, sweeps, place, since = core.payments, chain.sweeps, holding.place, holding.tied_at
    signed = select(payments.c.amount).where(payments.c.state == "signed", place.rows_of(payments))
    seen = select(chain.movements.c.nonce).where(chain.movements.c.nonce == sweeps.c.nonce).exists()
    swept = select(sweeps.c.amount).where(place.rows_of(sweeps), ~seen, sweeps.c.valid_before > since // 1000)
    recent = outside.awaited(tx, place, payments.c.at >= since - outside.MATCH_WITHIN)
    entered = [each.amount for each in recent if each.payee or each.transaction]
    return sum(map(int, [*tx.session.execute(signed.union_all(swept)).scalars(), *entered]))
