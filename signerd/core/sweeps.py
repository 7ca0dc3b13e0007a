"""The sweeps that were signed, so that none is taken for a theft."""

from typing import NamedTuple

from sqlalchemy import insert, select

from policy.address import Address
from signerd.core.store.tables.core import sweeps
from signerd.core.store.transaction import Transaction


class Sweep(NamedTuple):
    nonce: str
    chain_id: int
    asset: Address
    wallet: Address
    agent: str
    payee: Address
    amount: str
    valid_before: int


def add(tx: Transaction, sweep: Sweep) -> None:
    tx.session.execute(insert(sweeps), sweep._asdict())


def get(tx: Transaction, nonce: str) -> Sweep | None:
    return next((Sweep(*row) for row in tx.session.execute(select(sweeps).where(sweeps.c.nonce == nonce))), None)


def valid_after(tx: Transaction, chain_id: int, seconds: int) -> list[Sweep]:
    wanted = select(sweeps).where(sweeps.c.chain_id == chain_id, sweeps.c.valid_before > seconds)
    return [Sweep(*row) for row in tx.session.execute(wanted)]
