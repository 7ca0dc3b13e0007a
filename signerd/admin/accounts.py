"""Adding and removing agents, and issuing and revoking their credentials."""

import difflib
import json
from collections.abc import Collection

from sqlalchemy import insert, update

from policy.address import Address
from policy.model import AGENT_NAME
from signerd.errors import NotFound, SignerdError
from signerd.gate import approvals as asking
from signerd.store import approvals
from signerd.store.approvals import Ending
from signerd.store.registry import Account, Credential, Wallet
from signerd.store.tables.core import agents, credentials, wallets
from signerd.store.transaction import Transaction


def account(tx: Transaction, name: str) -> Account:
    """Removed agents are found too."""
    accounts = tx.registry.accounts
    if name in accounts:
        return accounts[name]
    close = difflib.get_close_matches(name[:64], accounts, n=1)
    hint = f"Did you mean {close[0]}?" if close else "`signerd agent list` shows them."
    raise NotFound(f"There is no agent {name[:64]!a}. {hint}")


def check_new_name(tx: Transaction, name: str) -> None:
    if not AGENT_NAME.fullmatch(name):
        raise SignerdError("An agent's name starts with a letter, and has up to 64 letters, digits, '_', '.' and '-'.")
    for taken in tx.registry.accounts.values():
        if taken.name.lower() == name.lower():
            if taken.removed_at is not None:
                raise SignerdError(f"Agent {taken.name} was removed, and names are never reused. Choose another.")
            raise SignerdError(
                f"Agent {taken.name} exists. For a new credential: signerd credential issue {taken.name} --out FILE"
            )


def shared_wallet(tx: Transaction, agent_or_address: str) -> Wallet:
    for wallet in tx.registry.wallets.values():
        if wallet.address.lower() == agent_or_address.lower():
            return wallet
    return account(tx, agent_or_address).wallet


def add_wallet(tx: Transaction, address: Address, device: str, key: str) -> Wallet:
    if address in tx.registry.wallets:
        raise SignerdError(f"{address} is already an agent's wallet. To share it: --wallet {address}")
    tx.session.execute(insert(wallets).values(address=address, device=device, key=key, at=tx.now))
    tx.registry_changed()
    return tx.registry.wallets[address]


def add_agent(tx: Transaction, actor: str, name: str, wallet: Wallet) -> None:
    check_new_name(tx, name)
    tx.session.execute(insert(agents).values(name=name, wallet=wallet.address, at=tx.now))
    tx.registry_changed()
    tx.record_untyped("agent.added", actor, agent=name, wallet=wallet.address, device=wallet.device, key=wallet.key)


def remove_agent(tx: Transaction, actor: str, name: str) -> Account:
    """Its key and history stay. A gateway's credential goes on working for its other agents."""
    found = account(tx, name)
    if found.removed_at is not None:
        raise SignerdError(f"Agent {name} was already removed.")
    tx.session.execute(update(agents).where(agents.c.name == name).values(removed_at=tx.now))
    tx.registry_changed()
    tx.record_untyped("agent.removed", actor, agent=name)
    for approval in approvals.still_open(tx, name):
        asking.end(tx, actor, approval, Ending.AGENT_REMOVED)
    return found


def add_credential(
    tx: Transaction, actor: str, fingerprint: str, names: Collection[str], guard: bool, expires_at: int
) -> Credential:
    for name in names:
        if account(tx, name).removed_at is not None:
            raise SignerdError(f"Agent {name} was removed, and gets no new credential.")
    row = {"fingerprint": fingerprint, "agents": json.dumps(sorted(names)), "guard": guard}
    tx.session.execute(insert(credentials).values(**row, at=tx.now, expires_at=expires_at))
    tx.registry_changed()
    made = tx.registry.credentials[fingerprint]
    tx.record_untyped(
        "credential.issued", actor, credential=made.id, agents=sorted(names), guard=guard, expires_at=expires_at
    )
    return made


def revoke_credential(tx: Transaction, actor: str, credential_id: str) -> Credential:
    found = next((c for c in tx.registry.credentials.values() if c.id == credential_id.strip().lower()), None)
    if found is None:
        raise NotFound(f"There is no credential {credential_id[:64]!a}. `signerd credential list` shows them.")
    if found.revoked_at is None:
        revoke = update(credentials).where(credentials.c.fingerprint == found.fingerprint).values(revoked_at=tx.now)
        tx.session.execute(revoke)
        tx.registry_changed()
        tx.record_untyped("credential.revoked", actor, credential=found.id, agents=sorted(found.agents))
    return found
