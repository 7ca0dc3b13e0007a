"""Who may ask and what is stopped: agents, credentials and freezes, read whole."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import select

from policy.address import Address
from policy.freezes import Freeze
from signerd.core.actors import Actor, Kind, Role
from signerd.core.store.session import Session
from signerd.core.store.tables.core import agents, credentials, freezes, wallets
from signerd.errors import StoreError


@dataclass(frozen=True, slots=True)
class Wallet:
    address: Address
    device: str
    key: str  # the device's own name for the key
    at: int


@dataclass(frozen=True, slots=True)
class Account:
    """An agent as the store knows it. Its limits are in the policy."""

    name: str
    wallet: Wallet
    at: int
    removed_at: int | None


@dataclass(frozen=True, slots=True)
class Credential:
    fingerprint: str
    agents: frozenset[str]
    guard: bool
    at: int
    expires_at: int
    revoked_at: int | None

    @property
    def id(self) -> str:
        return self.fingerprint[:12]

    @property
    def actor(self) -> Actor:
        return Actor(Kind.CREDENTIAL, self.id, Role.GUARD if self.guard else Role.AGENT, self.agents)

    def state(self, now: int) -> str:
        return "revoked" if self.revoked_at is not None else "expired" if now >= self.expires_at else "valid"


@dataclass(frozen=True)
class Registry:
    stamp: str
    wallets: Mapping[str, Wallet]
    accounts: Mapping[str, Account]
    credentials: Mapping[str, Credential]  # by fingerprint
    freezes: tuple[Freeze, ...]

    def answerable(self, name: str) -> list[str]:
        """Outside spending that no agent answers for bears its wallet's address, and counts for all who share that."""
        if name not in self.wallets:
            return [name]
        return [each.name for each in self.accounts.values() if each.wallet.address == name] or [name]


def read_registry(session: Session, stamp: str) -> Registry:
    try:
        return _read(session, stamp)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise StoreError(
            "A wallet, agent, credential or freeze in the store is damaged, so nothing is signed. "
            "`signerd audit verify` names it."
        ) from error


def _read(session: Session, stamp: str) -> Registry:
    keys = {row.address: Wallet(*row) for row in session.execute(select(wallets).order_by(wallets.c.at))}
    return Registry(
        stamp,
        keys,
        {
            row.name: Account(row.name, keys[row.wallet], row.at, row.removed_at)
            for row in session.execute(select(agents).order_by(agents.c.name))
        },
        {
            row.fingerprint: Credential(
                row.fingerprint, frozenset(json.loads(row.agents)), row.guard, row.at, row.expires_at, row.revoked_at
            )
            for row in session.execute(select(credentials).order_by(credentials.c.at))
        },
        tuple(
            Freeze(
                row.kind,
                row.subject,
                row.name,
                tuple(json.loads(row.addresses)),
                row.reason,
                row.actor,
                row.at,
                frozenset(json.loads(row.agents)),
            )
            for row in session.execute(select(freezes).order_by(freezes.c.at))
        ),
    )
