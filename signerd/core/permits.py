"""Standing allowances for Permit2 that an operator has had signed, and which allowances are signerd's own at all."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, insert, select

from policy.address import Address
from policy.assets import Asset, network_id
from policy.freezes import frozen
from policy.money import MAX_MONEY
from signerd.core import covers, payments
from signerd.core.actors import Actor, Right
from signerd.core.archives import archived_facts
from signerd.core.freezes import RETIRED, in_place
from signerd.core.holdings import Place
from signerd.core.store.entries import PermitSigned
from signerd.core.store.tables import core
from signerd.core.store.tables.core import permits
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError

_COLUMN = core.payments.c


class Standing(NamedTuple):
    """A permit that sets the allowance to `amount` once it is mined. The token takes one for each `nonce`, in turn."""

    nonce: int
    amount: int
    valid_before: int


def require_allowed(tx: Transaction, wallet: Address, amount: int) -> None:
    """Zero only stops payments, so no freeze forbids it. Any other amount can bring a suspended payment back."""
    if in_place(tx, RETIRED):
        raise SignerdError(RETIRED.reason)
    if not amount:
        return
    only_zero = "Until then, its allowance can only be set to 0."
    if not (users := tx.registry.users(wallet)):
        raise SignerdError(f"No agent pays from {wallet}, so its allowance can only be set to 0.")
    if wallet in tx.registry.alarmed:
        raise SignerdError(f"Wallet {wallet} is under a theft alarm, until `signerd alarm clear`. {only_zero}")
    for each in users:
        if denial := frozen(tx.registry.freezes, each.name):
            raise SignerdError(f"{denial.message} {only_zero}")


def add(tx: Transaction, actor: Actor, place: Place, permit: Standing, facilitator: Address | None = None) -> None:
    """To be committed before its signature is shown to anyone."""
    actor.require(Right.ADMINISTER)
    require_allowed(tx, place.wallet, permit.amount)
    terms = {"nonce": str(permit.nonce), "amount": str(permit.amount)}
    if permit not in valid_after(tx, place, permit.valid_before - 1):
        tx.session.execute(insert(permits), place._asdict() | terms | {"valid_before": permit.valid_before})
    covers.ask_for_allowance(tx, place)
    where = {"wallet": place.wallet, "network": network_id(place.chain_id), "asset": place.asset}
    tx.record(actor, PermitSigned(valid_before=permit.valid_before, facilitator=facilitator, **where, **terms))


def valid_after(tx: Transaction, place: Place, seconds: int) -> list[Standing]:
    found = select(permits).where(place.rows_of(permits), permits.c.valid_before > seconds)
    return [Standing(int(row.nonce), int(row.amount), row.valid_before) for row in tx.session.execute(found)]


def could_be_mined(tx: Transaction, place: Place, amount: int, seconds: int) -> bool:
    """Whether signerd signed a permit for that very amount which was good at that time."""
    if any(each.amount == amount for each in valid_after(tx, place, seconds)):
        return True
    if archived_facts.last_permit_for(tx, place, amount) > seconds:
        return True
    was_good = _COLUMN.state.in_(["signed", "settled", "expired", "cancelled"]), _COLUMN.valid_before > seconds
    return _was_carried(tx, place, *was_good, _COLUMN.amount == str(amount))


def could_carry(tx: Transaction, place: Place, amount: int, seconds: int) -> bool:
    """Whether a transfer from the wallet to itself can be the payment that an operator's permit was sent with."""
    return any(amount <= each.amount for each in valid_after(tx, place, seconds))


def could_have_left(tx: Transaction, asset: Asset, wallet: Address, allowance: covers.Allowance) -> bool:
    """Whether the last permit that the token took from the wallet can have been signerd's, for that much or more."""
    place, nonce = Place(asset.chain_id, asset.address, wallet), (allowance.permit_nonce or 0) - 1
    if any(each.nonce == nonce and each.amount >= allowance.amount for each in valid_after(tx, place, 0)):
        return True
    cost = min(asset.cost(allowance.amount), MAX_MONEY + 1)
    is_archived = archived_facts.largest_permit_under(tx, place, nonce) >= cost
    return is_archived or _was_carried(tx, place, _COLUMN.permit_nonce == str(nonce), _COLUMN.cost >= cost)


def _was_carried(tx: Transaction, place: Place, *conditions: ColumnElement[bool]) -> bool:
    """By a payment."""
    signed = payments.is_from(place), _COLUMN.permit_signature.is_not(None)
    return bool(payments.find(tx, *signed, *conditions, limit=1))
