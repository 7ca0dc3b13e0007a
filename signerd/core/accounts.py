"""Wallets, agents and credentials: adding, removing and revoking them. `tx.registry` reads them."""

import difflib
import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import func, insert, select, update

from policy.address import Address
from policy.model import AGENT_NAME, Task
from signerd.core import approvals, tasks
from signerd.core.actors import Actor, Right
from signerd.core.approvals import Ending
from signerd.core.store.entries import AgentAdded, AgentRemoved, CredentialIssued, CredentialRevoked
from signerd.core.store.registry import Account, Credential, Wallet
from signerd.core.store.tables.core import agents, credentials, wallets
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError


class Revoked(NamedTuple):
    credential: Credential
    tasks: list[Task]  # which were open, and ended with it


def agent_names(tx: Transaction) -> set[str]:
    """Removed ones too. It reads no wallet or credential, so a damaged one cannot make it fail."""
    return set(tx.session.execute(select(agents.c.name)).scalars())


def no_such_agent(name: str, known: Iterable[str]) -> NotFound:
    close = difflib.get_close_matches(name[:64], known, n=1)
    hint = f"Did you mean {close[0]}?" if close else "`signerd agent list` shows them."
    return NotFound(f"There is no agent {name[:64]!a}. {hint}")


def account(tx: Transaction, name: str) -> Account:
    """Removed agents are found too."""
    if found := tx.registry.accounts.get(name):
        return found
    raise no_such_agent(name, tx.registry.accounts)


def is_removed(tx: Transaction, name: str) -> bool:
    found = tx.registry.accounts.get(name)
    return found is not None and found.removed_at is not None


def removed_for_good(name: str) -> SignerdError:
    return SignerdError(f"Agent {name} was removed, and gets no new credential.")


def check_new_name(tx: Transaction, name: str) -> None:
    if not AGENT_NAME.fullmatch(name):
        raise SignerdError("An agent's name starts with a letter, and has up to 64 letters, digits, '_', '.' and '-'.")
    if taken := tx.session.execute(select(agents.c.name).where(func.lower(agents.c.name) == name.lower())).scalar():
        if is_removed(tx, taken):
            raise SignerdError(f"Agent {taken} was removed, and names are never reused. Choose another.")
        raise SignerdError(f"Agent {taken} exists. For a new credential: signerd credential issue {taken} --out FILE")


def wallet_of(tx: Transaction, agent_or_address: str) -> Wallet:
    for wallet in tx.registry.wallets.values():
        if wallet.address.lower() == agent_or_address.lower():
            return wallet
    return account(tx, agent_or_address).wallet


def require_shareable(tx: Transaction, wallet: Wallet) -> None:
    registry, address = tx.registry, wallet.address
    if address in registry.treasuries:
        raise SignerdError(f"{address} is a treasury, which no agent can pay from.")
    if any(address in each.retired for each in registry.accounts.values()):
        raise SignerdError(f"{address} was retired by a rotation, and no agent can pay from it again.")


def others_on_wallet(tx: Transaction, agent: Account) -> list[str]:
    """The agents that still pay from its wallet."""
    return [each.name for each in tx.registry.users(agent.wallet.address) if each.name != agent.name]


def add_wallet(tx: Transaction, actor: Actor, address: Address, device: str, key: str) -> Wallet:
    actor.require(Right.ADMINISTER)
    if known := tx.registry.wallets.get(address):
        require_shareable(tx, known)
        raise SignerdError(f"{address} is already an agent's wallet. To share it: --wallet {address}")
    wallet = Wallet(address, device, key, tx.now)
    tx.session.execute(insert(wallets), {"address": address, "device": device, "key": key, "at": tx.now})
    tx.registry_changed()
    return wallet


def add_agent(tx: Transaction, actor: Actor, name: str, wallet: Wallet) -> None:
    actor.require(Right.ADMINISTER)
    check_new_name(tx, name)
    require_shareable(tx, wallet)
    tx.session.execute(insert(agents), {"name": name, "wallet": wallet.address, "at": tx.now})
    tx.registry_changed()
    tx.record(actor, AgentAdded(agent=name, wallet=wallet.address, device=wallet.device, key=wallet.key))


def remove_agent(tx: Transaction, actor: Actor, name: str) -> Account:
    """Its key and history stay. A gateway's credential goes on working for its other agents."""
    actor.require(Right.ADMINISTER)
    found = account(tx, name)
    if found.removed_at is not None:
        raise SignerdError(f"Agent {name} was already removed.")
    tx.session.execute(update(agents).where(agents.c.name == name).values(removed_at=tx.now))
    tx.registry_changed()
    tx.record(actor, AgentRemoved(agent=name))
    for approval in approvals.still_open(tx, name):
        approvals.end(tx, actor, approval, Ending.AGENT_REMOVED)
    tasks.end_all(tx, actor, "Its agent was removed.", agent=name)
    return found


def add_credential(
    tx: Transaction,
    actor: Actor,
    fingerprint: str,
    names: Collection[str],
    guard: bool,
    expires_at: int,
    viewer: bool = False,
) -> Credential:
    actor.require(Right.ADMINISTER)
    if guard and viewer:
        raise SignerdError("A viewer only reads, so it cannot be a guard too. Issue one credential for each.")
    for name in names:
        if account(tx, name).removed_at is not None:
            raise removed_for_good(name)
    made = Credential(fingerprint, frozenset(names), guard, tx.now, expires_at, None, viewer)
    row = {"fingerprint": fingerprint, "guard": guard, "viewer": viewer, "at": tx.now, "expires_at": expires_at}
    tx.session.execute(insert(credentials).values(**row, agents=json.dumps(sorted(made.agents))))
    tx.registry_changed()
    entry = CredentialIssued(
        credential=made.id, agents=sorted(made.agents), guard=guard, viewer=viewer or None, expires_at=expires_at
    )
    tx.record(actor, entry)
    return made


def credential_state(tx: Transaction, credential: Credential) -> str:
    """One of: valid, revoked, expired, or "agent removed" once it is of no use because all of its agents are."""
    state = credential.state(tx.now)
    useless = not credential.guard and all(is_removed(tx, name) for name in credential.agents)
    return "agent removed" if useless and state == "valid" else state


def revoke_credential(tx: Transaction, actor: Actor, credential_id: str) -> Revoked:
    actor.require(Right.ADMINISTER)
    found = next((c for c in tx.registry.credentials.values() if c.id == credential_id.strip().lower()), None)
    if found is None:
        raise NotFound(f"There is no credential {credential_id[:64]!a}. `signerd credential list` shows them.")
    if found.revoked_at is None:
        revoke(tx, actor, found)
    return Revoked(found, tasks.end_all(tx, actor, "Its credential was revoked.", credential=found.fingerprint))


def revoke(tx: Transaction, actor: Actor, credential: Credential) -> None:
    its_row = credentials.c.fingerprint == credential.fingerprint
    tx.session.execute(update(credentials).where(its_row).values(revoked_at=tx.now))
    tx.registry_changed()
    tx.record(actor, CredentialRevoked(credential=credential.id, agents=sorted(credential.agents)))
