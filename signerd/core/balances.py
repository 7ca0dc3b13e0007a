"""Each wallet as the theft alarm last saw it, in blocks that may not be final."""

import json
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from sqlalchemy import delete, insert, select, update

from policy.money import Money
from signerd.core.actors import SIGNERD
from signerd.core.holdings import Place
from signerd.core.store.entries import WalletLow
from signerd.core.store.tables.core import balances
from signerd.core.store.transaction import Transaction

Obstacle = Literal["paused", "blacklisted", "code"]


class Shortfall(NamedTuple):
    """What left a wallet between two blocks with no log, and may have been signed for."""

    amount: int
    first_block: int
    first_at: int
    last_block: int


class Baseline(NamedTuple):
    """A balance that later ones are held against."""

    block: int
    hash: str | None  # None for a final block
    at: int
    balance: int
    shortfall: Shortfall | None = None  # from before this block


class Seen(NamedTuple):
    place: Place
    symbol: str
    decimals: int
    balance: int
    seen_at: int
    baseline: Baseline | None
    obstacles: list[Obstacle]
    pace: Money = 0  # what it has lately spent in a day
    told_low: bool = False


def every(tx: Transaction, chain_id: int | None = None) -> list[Seen]:
    statement = select(balances).order_by(balances.c.wallet, balances.c.chain_id, balances.c.asset)
    if chain_id is not None:
        statement = statement.where(balances.c.chain_id == chain_id)
    return [_seen(row) for row in tx.session.execute(statement)]


def _seen(row: Any) -> Seen:
    place, baseline = Place(row.chain_id, row.asset, row.wallet), row.baseline and _baseline(*json.loads(row.baseline))
    read = int(row.balance), row.seen_at, baseline, json.loads(row.obstacles)
    return Seen(place, row.symbol, row.decimals, *read, row.pace, row.told_low)


def _baseline(block: int, block_hash: str | None, at: int, balance: int, shortfall: list[int] | None) -> Baseline:
    return Baseline(block, block_hash, at, balance, Shortfall(*shortfall) if shortfall else None)


def save(tx: Transaction, found: Iterable[Seen]) -> None:
    for each in found:
        values = {
            "symbol": each.symbol,
            "decimals": each.decimals,
            "balance": str(each.balance),
            "seen_at": each.seen_at,
            "baseline": each.baseline and json.dumps(each.baseline),
            "obstacles": json.dumps(each.obstacles),
        }
        if not tx.session.execute(update(balances).where(each.place.rows_of(balances)).values(values)).rowcount:
            tx.session.execute(insert(balances), each.place._asdict() | values)


def set_pace(tx: Transaction, place: Place, pace: Money) -> None:
    tx.session.execute(update(balances).where(place.rows_of(balances)).values(pace=pace))


def tell_low(tx: Transaction, place: Place, entry: WalletLow | None) -> None:
    """Journals it once, however many replicas see it. With no entry, the wallet has recovered."""
    changed = update(balances).where(place.rows_of(balances), balances.c.told_low == (entry is None))
    if tx.session.execute(changed.values(told_low=entry is not None)).rowcount and entry:
        tx.record(SIGNERD, entry)


def alarmed_block(tx: Transaction, place: Place) -> int:
    """The newest block at which a fall in this balance raised the alarm, or -1."""
    found = tx.session.execute(select(balances.c.alarmed_block).where(place.rows_of(balances))).scalar()
    return -1 if found is None else int(found)


def mark_alarmed(tx: Transaction, place: Place, block: int) -> None:
    tx.session.execute(update(balances).where(place.rows_of(balances)).values(alarmed_block=block))


def forget(tx: Transaction, place: Place) -> None:
    tx.session.execute(delete(balances).where(place.rows_of(balances)))
