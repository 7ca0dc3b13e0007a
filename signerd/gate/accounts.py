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
from signerd.store.books import Books
from signerd.store.controls import Account, Credential, Wallet
from signerd.store.tables.core import agents, credentials, wallets


def account(books: Books, name: str) -> Account:
    """Removed agents are found too."""
    accounts = books.controls.accounts
    if name in accounts:
        return accounts[name]
    close = difflib.get_close_matches(name[:64], accounts, n=1)
    hint = f"Did you mean {close[0]}?" if close else "`signerd agent list` shows them."
    raise NotFound(f"There is no agent {name[:64]!a}. {hint}")


def check_new_name(books: Books, name: str) -> None:
    if not AGENT_NAME.fullmatch(name):
        raise SignerdError("An agent's name starts with a letter, and has up to 64 letters, digits, '_', '.' and '-'.")
    for taken in books.controls.accounts.values():
        if taken.name.lower() == name.lower():
            if taken.removed_at is not None:
                raise SignerdError(f"Agent {taken.name} was removed, and names are never reused. Choose another.")
            raise SignerdError(
                f"Agent {taken.name} exists. For a new credential: signerd credential issue {taken.name} --out FILE"
            )


def shared_wallet(books: Books, agent_or_address: str) -> Wallet:
    for wallet in books.controls.wallets.values():
        if wallet.address.lower() == agent_or_address.lower():
            return wallet
    return account(books, agent_or_address).wallet


def add_wallet(books: Books, address: Address, device: str, key: str) -> Wallet:
    if address in books.controls.wallets:
        raise SignerdError(f"{address} is already an agent's wallet. To share it: --wallet {address}")
    books.session.execute(insert(wallets).values(address=address, device=device, key=key, at=books.now))
    books.controls_changed()
    return books.controls.wallets[address]


def add_agent(books: Books, actor: str, name: str, wallet: Wallet) -> None:
    check_new_name(books, name)
    books.session.execute(insert(agents).values(name=name, wallet=wallet.address, at=books.now))
    books.controls_changed()
    books.record("agent.added", actor, agent=name, wallet=wallet.address, device=wallet.device, key=wallet.key)


def remove_agent(books: Books, actor: str, name: str) -> Account:
    """Its key and history stay. A gateway's credential goes on working for its other agents."""
    found = account(books, name)
    if found.removed_at is not None:
        raise SignerdError(f"Agent {name} was already removed.")
    books.session.execute(update(agents).where(agents.c.name == name).values(removed_at=books.now))
    books.controls_changed()
    books.record("agent.removed", actor, agent=name)
    for approval in approvals.still_open(books, name):
        asking.end(books, actor, approval, "The agent was removed.")
    return found


def add_credential(
    books: Books, actor: str, fingerprint: str, names: Collection[str], guard: bool, expires_at: int
) -> Credential:
    for name in names:
        if account(books, name).removed_at is not None:
            raise SignerdError(f"Agent {name} was removed, and gets no new credential.")
    row = {"fingerprint": fingerprint, "agents": json.dumps(sorted(names)), "guard": guard}
    books.session.execute(insert(credentials).values(**row, at=books.now, expires_at=expires_at))
    books.controls_changed()
    made = books.controls.credentials[fingerprint]
    books.record(
        "credential.issued", actor, credential=made.id, agents=sorted(names), guard=guard, expires_at=expires_at
    )
    return made


def revoke_credential(books: Books, actor: str, credential_id: str) -> Credential:
    found = next((c for c in books.controls.credentials.values() if c.id == credential_id.strip().lower()), None)
    if found is None:
        raise NotFound(f"There is no credential {credential_id[:64]!a}. `signerd credential list` shows them.")
    if found.revoked_at is None:
        revoke = update(credentials).where(credentials.c.fingerprint == found.fingerprint).values(revoked_at=books.now)
        books.session.execute(revoke)
        books.controls_changed()
        books.record("credential.revoked", actor, credential=found.id, agents=sorted(found.agents))
    return found
