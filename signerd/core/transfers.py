"""Transfers that an operator has signed: where each kind may go, and its record, so that none is taken for a theft.

A sweep goes to the policy's recovery address, funding from the treasury to an agent's wallet, and a rotation from a
retired wallet to the one that took its place. No budget counts any of them.
"""

import hmac
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, func, insert, select

from policy.address import Address
from policy.assets import Asset, network_id
from policy.freezes import frozen
from signerd.core.actors import Actor, Right
from signerd.core.freezes import RESTORED, RETIRED, in_place
from signerd.core.holdings import Place
from signerd.core.store.entries import SweepSigned, TransferSigned
from signerd.core.store.tables.core import transfers
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError

TREASURY_ALARMED = (
    "The treasury is under a theft alarm. To get a new key: signerd treasury add --replace. "
    "If the alarm was false: signerd alarm clear treasury"
)


class Move(NamedTuple):
    """A transfer to be signed."""

    purpose: Literal["sweep", "funding", "rotation"]
    asset: Asset
    wallet: Address
    payee: Address
    amount: int
    turn: int | None = None  # see `nonce_of`. With none, the nonce is random
    routine: bool = False  # a cron job may have asked for it, so it obeys freezes
    agent: str | None = None  # whose wallet is swept


class Transfer(NamedTuple):
    nonce: str
    amount: str
    valid_before: int
    chain_id: int
    asset: Address
    wallet: Address
    payee: Address
    turn: int | None

    @property
    def place(self) -> Place:
        return Place(self.chain_id, self.asset, self.wallet)


def nonce_of(tx: Transaction, place: Place, payee: Address, turn: int) -> str:
    """Transfers between two wallets are numbered, and each is signed under the first number that the chain has not
    spent. So however often one is signed, by whichever replica and even after a restore, the token pays it once."""
    text = "\0".join(map(str, ["", "transfer", *place, payee, turn]))
    return "0x" + hmac.digest(bytes.fromhex(tx.state.secret), text.encode(), "sha256").hex()


def last_turns(tx: Transaction, asset: Asset) -> dict[tuple[Address, Address], int]:
    """By wallet and payee."""
    column = transfers.c
    numbered = column.chain_id == asset.chain_id, column.asset == asset.address, column.turn.is_not(None)
    latest = select(column.wallet, column.payee, func.max(column.turn)).where(*numbered)
    return {(row[0], row[1]): row[2] for row in tx.session.execute(latest.group_by(column.wallet, column.payee))}


def recovery_address(tx: Transaction) -> Address:
    if stale := in_place(tx, RETIRED) or in_place(tx, RESTORED):
        raise SignerdError(f"The recovery address on record may be out of date. {stale.reason}")
    if tx.policy.recovery_address is None:
        raise SignerdError(
            'The policy has no recovery address, and a sweep goes nowhere else. Put recovery_address = "0x..." at the '
            "top of policy.toml, then run: signerd policy apply"
        )
    return tx.policy.recovery_address


def require_allowed(tx: Transaction, move: Move) -> None:
    if move.purpose == "sweep":
        if recovery_address(tx) != move.payee:
            raise SignerdError("The recovery address changed while the device signed. Nothing was released: try again.")
        if move.payee == move.wallet:
            raise SignerdError(f"The recovery address is {move.wallet} itself. Pin another in the policy.")
        return
    registry = tx.registry
    if stale := in_place(tx, RETIRED) or in_place(tx, RESTORED):
        raise SignerdError(f"The wallets on record may be out of date. {stale.reason}")
    if move.purpose == "rotation" and registry.successor(move.wallet) != move.payee:
        raise SignerdError(f"{move.payee} has not taken the place of {move.wallet}.")
    if move.purpose == "funding" and move.wallet != registry.treasury:
        raise SignerdError(f"{move.wallet} is not the treasury.")
    if move.purpose == "funding" and move.wallet in registry.alarmed:
        raise SignerdError(TREASURY_ALARMED)
    if move.payee in registry.alarmed:
        raise SignerdError(f"Wallet {move.payee} is under a theft alarm, and is sent no money.")
    if move.routine or move.purpose == "funding":
        require_not_all_frozen(tx)
        unfrozen = [each for each in registry.users(move.payee) if not frozen(registry.freezes, each.name)]
        if not unfrozen and (move.purpose, move.payee) != ("rotation", registry.treasury):
            raise SignerdError(f"Wallet {move.payee} is frozen or has no agent, and is sent no money.")


def require_not_all_frozen(tx: Transaction) -> None:
    if freeze := next((each for each in tx.registry.freezes if each.kind == "all"), None):
        how = freeze.reason if freeze.subject else "To lift the freeze: signerd unfreeze"
        raise SignerdError(f"Everything is frozen, so no wallet is funded. {how}")


def add(tx: Transaction, actor: Actor, move: Move, nonce: str, valid_before: int) -> None:
    """To be committed before its signature is shown to anyone."""
    actor.require(Right.ADMINISTER)
    require_allowed(tx, move)
    asset, amount = move.asset, str(move.amount)
    row = Transfer(nonce, amount, valid_before, asset.chain_id, asset.address, move.wallet, move.payee, move.turn)
    if row not in under(tx, nonce):
        tx.session.execute(insert(transfers), row._asdict())
    where = {"wallet": move.wallet, "payee": move.payee, "network": network_id(asset.chain_id), "asset": asset.address}
    terms = where | {"nonce": nonce, "amount": amount}
    if move.purpose == "sweep":
        tx.record(actor, SweepSigned(agent=move.agent, valid_before=valid_before, **terms))
    else:
        tx.record(actor, TransferSigned(purpose=move.purpose, valid_before=valid_before, **terms))


def under(tx: Transaction, nonce: str) -> list[Transfer]:
    """One of them at most can be spent."""
    return _find(tx, transfers.c.nonce == nonce)


def valid_after(tx: Transaction, chain_id: int, seconds: int) -> list[Transfer]:
    return _find(tx, transfers.c.chain_id == chain_id, transfers.c.valid_before > seconds)


def _find(tx: Transaction, *conditions: ColumnElement[bool]) -> list[Transfer]:
    return [Transfer(*row) for row in tx.session.execute(select(transfers).where(*conditions))]
