"""What becomes of a wallet: an agent leaves it for a new key, it is the treasury, or it comes under a theft alarm."""

import json

from sqlalchemy import insert, select, update

from policy.address import Address
from signerd.core import accounts
from signerd.core.actors import Actor, Right
from signerd.core.freezes import RESTORED, RETIRED, in_place
from signerd.core.store.entries import AgentRotated, AlarmCleared, StoreRestored, TreasuryAdded
from signerd.core.store.registry import Account, Wallet
from signerd.core.store.tables.core import agents, journal, rotations, wallets
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError

TREASURY = "treasury"


def named(tx: Transaction, text: str) -> Wallet:
    """By its address, by an agent that has it now, or by the word treasury."""
    registry = tx.registry
    if text == TREASURY and text not in registry.accounts:
        if registry.treasury is None:
            raise NotFound("This signer has no treasury. To make one: signerd treasury add")
        return registry.wallets[registry.treasury]
    return accounts.wallet_of(tx, text)


def check_rotation(tx: Transaction, name: str) -> Account:
    if in_place(tx, RETIRED):
        raise SignerdError(RETIRED.reason)
    if (found := accounts.account(tx, name)).removed_at is not None:
        raise SignerdError(f"Agent {name} was removed, and gets no new key. To move its money: signerd sweep {name}")
    return found


def rotate(tx: Transaction, actor: Actor, name: str, new: Wallet, stolen: bool = False) -> Account:
    """Returns the agent as it was. Its new purchases are paid from `new`, and its earlier ones keep their wallet."""
    actor.require(Right.ADMINISTER)
    before = check_rotation(tx, name)
    old, shared = before.wallet.address, bool(accounts.others_on_wallet(tx, before))
    tx.session.execute(insert(rotations), {"agent": name, "wallet": old, "at": tx.now, "shared": shared})
    tx.session.execute(update(agents).where(agents.c.name == name).values(wallet=new.address))
    if taken_at := _unconfirmed_backup(tx):
        # This may repeat a rotation that the backup lacks, so the books read what the key has spent since.
        tx.session.execute(update(wallets).where(wallets.c.address == new.address).values(at=taken_at))
    if stolen:
        set_alarm(tx, old, True)
    tx.registry_changed()
    key = {"wallet": new.address, "device": new.device, "key": new.key}
    tx.record(actor, AgentRotated(agent=name, previous=old, shared=shared, stolen=stolen or None, **key))
    return before


def check_new_treasury(tx: Transaction, replace: bool) -> None:
    if in_place(tx, RETIRED):
        raise SignerdError(RETIRED.reason)
    if (present := tx.registry.treasury) and not replace:
        raise SignerdError(f"The treasury is {present}. To retire it for a new key, add --replace.")


def make_treasury(tx: Transaction, actor: Actor, new: Wallet, replace: bool = False) -> None:
    actor.require(Right.ADMINISTER)
    check_new_treasury(tx, replace)
    number = len(tx.registry.treasuries) + 1
    tx.session.execute(update(wallets).where(wallets.c.address == new.address).values(treasury=number))
    tx.registry_changed()
    tx.record(actor, TreasuryAdded(wallet=new.address, device=new.device, key=new.key))


def set_alarm(tx: Transaction, wallet: Address, stands: bool) -> None:
    tx.session.execute(update(wallets).where(wallets.c.address == wallet).values(alarmed=stands))
    tx.registry_changed()


def clear_alarm(tx: Transaction, actor: Actor, wallet: Address) -> bool:
    """The operator's word that nobody else has the key. Returns False if there was no alarm."""
    actor.require(Right.ADMINISTER)
    if stood := wallet in tx.registry.alarmed:
        set_alarm(tx, wallet, False)
        tx.record(actor, AlarmCleared(wallet=wallet))
    return stood


def _unconfirmed_backup(tx: Transaction) -> int | None:
    """When it was taken, while a store that comes from one waits to be confirmed."""
    if not in_place(tx, RESTORED):
        return None
    restores = select(journal.c.entry).where(journal.c.kind == StoreRestored.KIND)
    entry = tx.session.execute(restores.order_by(journal.c.seq.desc()).limit(1)).scalar()
    return int(json.loads(entry)["taken_at"]) if entry else None
