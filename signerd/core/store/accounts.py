"""Changing wallets, agents and credentials. `tx.registry` reads them."""

import difflib
import json
from collections.abc import Iterable

from sqlalchemy import func, insert, select, update

from signerd.core.store.entries.accounts import AuthorityReplaced
from signerd.core.store.registry import Credential, Wallet
from signerd.core.store.tables.core import agents, credentials, journal, wallets
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound


def agent_names(tx: Transaction) -> set[str]:
    """Removed ones too. It reads no wallet or credential, so a damaged one cannot make it fail."""
    return set(tx.session.execute(select(agents.c.name)).scalars())


def no_such_agent(name: str, known: Iterable[str]) -> NotFound:
    close = difflib.get_close_matches(name[:64], known, n=1)
    hint = f"Did you mean {close[0]}?" if close else "`signerd agent list` shows them."
    return NotFound(f"There is no agent {name[:64]!a}. {hint}")


def name_like(tx: Transaction, name: str) -> str | None:
    """Of the agent that has this name in any case."""
    return tx.session.execute(select(agents.c.name).where(func.lower(agents.c.name) == name.lower())).scalar()


def add_wallet(tx: Transaction, wallet: Wallet) -> None:
    row = {"address": wallet.address, "device": wallet.device, "key": wallet.key, "at": wallet.at}
    tx.session.execute(insert(wallets), row)
    tx.registry_changed()


def add_agent(tx: Transaction, name: str, wallet: Wallet) -> None:
    tx.session.execute(insert(agents), {"name": name, "wallet": wallet.address, "at": tx.now})
    tx.registry_changed()


def remove_agent(tx: Transaction, name: str) -> None:
    tx.session.execute(update(agents).where(agents.c.name == name).values(removed_at=tx.now))
    tx.registry_changed()


def add_credential(tx: Transaction, credential: Credential) -> None:
    row = {
        "fingerprint": credential.fingerprint,
        "agents": json.dumps(sorted(credential.agents)),
        "guard": credential.guard,
        "at": credential.at,
        "expires_at": credential.expires_at,
    }
    tx.session.execute(insert(credentials), row)
    tx.registry_changed()


def revoke_credential(tx: Transaction, fingerprint: str) -> None:
    tx.session.execute(update(credentials).where(credentials.c.fingerprint == fingerprint).values(revoked_at=tx.now))
    tx.registry_changed()


def authority_fingerprint(tx: Transaction) -> str | None:
    """None while the store has the authority that it was made with."""
    replaced = select(journal.c.entry).where(journal.c.kind == AuthorityReplaced.KIND)
    entry = tx.session.execute(replaced.order_by(journal.c.seq.desc()).limit(1)).scalar()
    return None if entry is None else str(json.loads(entry)["fingerprint"])
