"""Adding and removing agents, and adding and revoking their credentials, within a transaction."""

from collections.abc import Collection
from typing import NamedTuple

from policy.address import Address
from policy.model import AGENT_NAME, Task
from signerd.core import tasks
from signerd.core.gate import approvals as asking
from signerd.core.store import accounts, approvals
from signerd.core.store.approvals import Ending
from signerd.core.store.entries.accounts import AgentAdded, AgentRemoved, CredentialIssued, CredentialRevoked
from signerd.core.store.registry import Account, Credential, Wallet
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError


class Revoked(NamedTuple):
    credential: Credential
    tasks: list[Task]  # which were open, and ended with it


def account(tx: Transaction, name: str) -> Account:
    """Removed agents are found too."""
    if found := tx.registry.accounts.get(name):
        return found
    raise accounts.no_such_agent(name, tx.registry.accounts)


def is_removed(tx: Transaction, name: str) -> bool:
    found = tx.registry.accounts.get(name)
    return found is not None and found.removed_at is not None


def removed_for_good(name: str) -> SignerdError:
    return SignerdError(f"Agent {name} was removed, and gets no new credential.")


def check_new_name(tx: Transaction, name: str) -> None:
    if not AGENT_NAME.fullmatch(name):
        raise SignerdError("An agent's name starts with a letter, and has up to 64 letters, digits, '_', '.' and '-'.")
    if taken := accounts.name_like(tx, name):
        if is_removed(tx, taken):
            raise SignerdError(f"Agent {taken} was removed, and names are never reused. Choose another.")
        raise SignerdError(f"Agent {taken} exists. For a new credential: signerd credential issue {taken} --out FILE")


def shared_wallet(tx: Transaction, agent_or_address: str) -> Wallet:
    for wallet in tx.registry.wallets.values():
        if wallet.address.lower() == agent_or_address.lower():
            return wallet
    return account(tx, agent_or_address).wallet


def others_on_wallet(tx: Transaction, agent: Account) -> list[str]:
    """The agents that still pay from its wallet."""
    sharing = (each for each in tx.registry.accounts.values() if each.wallet.address == agent.wallet.address)
    return [each.name for each in sharing if each.name != agent.name and each.removed_at is None]


def add_wallet(tx: Transaction, address: Address, device: str, key: str) -> Wallet:
    if address in tx.registry.wallets:
        raise SignerdError(f"{address} is already an agent's wallet. To share it: --wallet {address}")
    wallet = Wallet(address, device, key, tx.now)
    accounts.add_wallet(tx, wallet)
    return wallet


def add_agent(tx: Transaction, actor: str, name: str, wallet: Wallet) -> None:
    check_new_name(tx, name)
    accounts.add_agent(tx, name, wallet)
    tx.record(actor, AgentAdded(agent=name, wallet=wallet.address, device=wallet.device, key=wallet.key))


def remove_agent(tx: Transaction, actor: str, name: str) -> Account:
    """Its key and history stay. A gateway's credential goes on working for its other agents."""
    found = account(tx, name)
    if found.removed_at is not None:
        raise SignerdError(f"Agent {name} was already removed.")
    accounts.remove_agent(tx, name)
    tx.record(actor, AgentRemoved(agent=name))
    for approval in approvals.still_open(tx, name):
        asking.end(tx, actor, approval, Ending.AGENT_REMOVED)
    tasks.end_all(tx, actor, "Its agent was removed.", agent=name)
    return found


def add_credential(
    tx: Transaction, actor: str, fingerprint: str, names: Collection[str], guard: bool, expires_at: int
) -> Credential:
    for name in names:
        if account(tx, name).removed_at is not None:
            raise removed_for_good(name)
    made = Credential(fingerprint, frozenset(names), guard, tx.now, expires_at, None)
    accounts.add_credential(tx, made)
    entry = CredentialIssued(credential=made.id, agents=sorted(made.agents), guard=guard, expires_at=expires_at)
    tx.record(actor, entry)
    return made


def credential_state(tx: Transaction, credential: Credential) -> str:
    """One of: valid, revoked, expired, or "agent removed" once it is of no use because all of its agents are."""
    state = credential.state(tx.now)
    useless = not credential.guard and all(is_removed(tx, name) for name in credential.agents)
    return "agent removed" if useless and state == "valid" else state


def revoke_credential(tx: Transaction, actor: str, credential_id: str) -> Revoked:
    found = next((c for c in tx.registry.credentials.values() if c.id == credential_id.strip().lower()), None)
    if found is None:
        raise NotFound(f"There is no credential {credential_id[:64]!a}. `signerd credential list` shows them.")
    if found.revoked_at is None:
        revoke(tx, actor, found)
    return Revoked(found, tasks.end_all(tx, actor, "Its credential was revoked.", credential=found.fingerprint))


def revoke(tx: Transaction, actor: str, credential: Credential) -> None:
    accounts.revoke_credential(tx, credential.fingerprint)
    tx.record(actor, CredentialRevoked(credential=credential.id, agents=sorted(credential.agents)))
