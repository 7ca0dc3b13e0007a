"""Each wallet's tokens as the chain has shown them, and the state of each node."""

import json
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Table, bindparam, delete, func, insert, select, update

from policy.address import Address
from policy.order import EXACT
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import holdings, movements, nodes
from signerd.core.store.transaction import Transaction

# `sweep` is any of `transfers`. `other` is counted against no budget either: a transfer from before the wallet was
# added, from a treasury to an own wallet, to the wallet itself or its successor, or of nothing.
MovementKind = Literal["deposit", "payment", "outside", "sweep", "cancellation", "other", "unexplained"]


class NodeState(NamedTuple):
    chain_id: int
    tried_at: int
    poll: int
    problems: list[str]


class Place(NamedTuple):
    chain_id: int
    asset: Address
    wallet: Address

    def rows_of(self, table: Table) -> ColumnElement[bool]:
        return (table.c.chain_id == self.chain_id) & (table.c.asset == self.asset) & (table.c.wallet == self.wallet)


class Holding(NamedTuple):
    chain_id: int
    asset: Address
    wallet: Address
    symbol: str
    decimals: int
    first_block: int
    first_at: int
    read_block: int
    read_hash: str
    checked_block: int
    checked_at: int
    checked_balance: str | None
    skipped_until: int | None = None

    @property
    def place(self) -> Place:
        return Place(self.chain_id, self.asset, self.wallet)


class Movement(NamedTuple):
    chain_id: int
    asset: Address
    wallet: Address
    block: int
    position: int
    incoming: bool
    at: int
    kind: MovementKind
    amount: str
    transaction: str
    nonce: str | None = None
    sender: Address | None = None  # of a deposit
    scheme: str = EXACT  # whose nonce it used

    @property
    def change(self) -> int:
        return int(self.amount) if self.incoming else -int(self.amount)


_ADD_MOVEMENT = Prepared(insert(movements))
_HAS_MOVEMENT = Prepared(select(movements.c.at).where(*(key == bindparam(key.name) for key in movements.primary_key)))
_BY_NONCE = Prepared(select(movements).where(movements.c.nonce == bindparam("nonce")))


class Event(NamedTuple):
    place: Place
    block: int
    position: int
    time: int  # of the block, in seconds
    transaction: str
    kind: Literal["in", "out", "cancel", "approval"]
    other: Address  # the wallet at the other end, or the spender
    amount: int
    nonce: str | None  # of the authorization, if there was one
    nearby_nonce: str | None = None  # used earlier in the transaction, with logs between that could not be seen
    scheme: str = EXACT  # whose nonce it is
    inferred: bool = False  # the nonce was spent at about that time, and nothing ties it to this amount

    @property
    def change(self) -> int:
        return self.amount if self.kind == "in" else -self.amount if self.kind == "out" else 0


def node_states(tx: Transaction) -> list[NodeState]:
    rows = tx.session.execute(select(nodes).order_by(nodes.c.chain_id))
    return [NodeState(row.chain_id, row.tried_at, row.poll, json.loads(row.problems)) for row in rows]


def save_node_state(tx: Transaction, state: NodeState) -> None:
    forget_nodes(tx, [state.chain_id])
    tx.session.execute(insert(nodes), state._asdict() | {"problems": json.dumps(state.problems)})


def forget_nodes(tx: Transaction, chain_ids: Collection[int]) -> None:
    tx.session.execute(delete(nodes).where(nodes.c.chain_id.in_(chain_ids)))


def every(tx: Transaction, chain_id: int | None = None) -> list[Holding]:
    statement = select(holdings).order_by(holdings.c.wallet, holdings.c.chain_id, holdings.c.asset)
    if chain_id is not None:
        statement = statement.where(holdings.c.chain_id == chain_id)
    return [Holding(*row) for row in tx.session.execute(statement)]


def add(tx: Transaction, holding: Holding) -> None:
    """Does nothing if another replica was first."""
    if not tx.session.execute(select(holdings.c.wallet).where(holding.place.rows_of(holdings))).first():
        tx.session.execute(insert(holdings), holding._asdict())


def mark_read(tx: Transaction, place: Place, after: int, block: int, block_hash: str) -> None:
    """Only if these blocks adjoin what was read: a replica may be further on, and a restore may have gone back."""
    _change(tx, place, holdings.c.read_block.between(after, block - 1), read_block=block, read_hash=block_hash)


def mark_checked(tx: Transaction, holding: Holding, block: int, at: int, balance: int) -> bool:
    """Returns False if another replica was first."""
    unchanged = holdings.c.checked_block == holding.checked_block
    return _change(tx, holding.place, unchanged, checked_block=block, checked_at=at, checked_balance=str(balance))


def mark_skipped(tx: Transaction, place: Place, until: int) -> None:
    _change(tx, place, func.coalesce(holdings.c.skipped_until, 0) < until, skipped_until=until)


def add_movement(tx: Transaction, movement: Movement) -> None:
    tx.session.run(_ADD_MOVEMENT, movement._asdict())


def has_movement(tx: Transaction, place: Place, block: int, position: int, incoming: bool, transaction: str) -> bool:
    key = {"block": block, "position": position, "incoming": incoming, "transaction": transaction}
    return bool(tx.session.rows(_HAS_MOVEMENT, **place._asdict(), **key))


def go_back(tx: Transaction, holding: Holding, block: int, block_hash: str) -> None:
    """Makes this block the last that was read, and forgets the movements after it."""
    tx.session.execute(delete(movements).where(holding.place.rows_of(movements), movements.c.block > block))
    _change(tx, holding.place, read_block=block, read_hash=block_hash, checked_block=min(holding.checked_block, block))


def use_of(tx: Transaction, place: Place, nonce: str, scheme: str = EXACT) -> Movement | None:
    """What used the nonce up, if a final block has shown it."""
    found = (Movement(*row) for row in tx.session.rows(_BY_NONCE, nonce=nonce))
    return next((each for each in found if (each[:3], each.scheme) == (place, scheme)), None)


def deposits_in(tx: Transaction, place: Place, transaction: str) -> list[Movement]:
    return list(_movements(tx, place, movements.c.transaction == transaction, movements.c.incoming))


def movements_between(tx: Transaction, place: Place, after: int, last: int) -> Iterator[Movement]:
    return _movements(tx, place, movements.c.block.between(after + 1, last))


def movements_since(tx: Transaction, holding: Holding, at: int) -> Iterator[Movement]:
    """Those from that time on, and any earlier ones that the checked balance does not yet include."""
    return _movements(tx, holding.place, (movements.c.at >= at) | (movements.c.block > holding.checked_block))


def _change(tx: Transaction, place: Place, *conditions: ColumnElement[bool], **values: Any) -> bool:
    statement = update(holdings).where(place.rows_of(holdings), *conditions).values(**values)
    return tx.session.execute(statement).rowcount == 1


def _movements(tx: Transaction, place: Place, *conditions: ColumnElement[bool]) -> Iterator[Movement]:
    for row in tx.session.execute(select(movements).where(place.rows_of(movements), *conditions)):
        yield Movement(*row)
