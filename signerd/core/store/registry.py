"""Who may ask and what is stopped: agents, credentials and freezes, read whole. Customers and theirs are not."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import select

from policy.address import Address
from policy.freezes import Freeze
from signerd.core.actors import Actor, Kind, Role
from signerd.core.store.session import Session
from signerd.core.store.tables.core import agents, credentials, forgotten, freezes, rotations, wallets
from signerd.errors import StoreError


@dataclass(frozen=True, slots=True)
class Wallet:
    address: Address
    device: str
    key: str  # the device's own name for the key
    at: int
    upgraded_at: int | None = None  # if an earlier format has had it


@dataclass(frozen=True, slots=True)
class Rotation:
    wallet: Wallet  # the one that was left
    at: int
    shared: bool  # other agents stayed on it


@dataclass(frozen=True, slots=True)
class Account:
    """An agent as the store knows it. Its limits are in the policy."""

    name: str
    wallet: Wallet
    at: int
    removed_at: int | None
    rotations: tuple[Rotation, ...] = ()

    @property
    def addresses(self) -> tuple[Address, ...]:
        """Of every wallet that it has had, the present one first."""
        return self.wallet.address, *(each.wallet.address for each in self.rotations)

    @property
    def retired(self) -> list[Address]:
        """The wallets that it was the last to leave."""
        return [each.wallet.address for each in self.rotations if not each.shared]

    def had_left(self, wallet: str, at: int) -> bool:
        """Whether by that time the wallet was other agents' alone, so that its spending is not this one's."""
        return any(each.shared and each.wallet.address == wallet and each.at < at for each in self.rotations)


@dataclass(frozen=True, slots=True)
class Credential:
    fingerprint: str
    agents: frozenset[str]
    guard: bool
    at: int
    expires_at: int
    revoked_at: int | None
    viewer: bool = False

    @property
    def id(self) -> str:
        return self.fingerprint[:12]

    @property
    def actor(self) -> Actor:
        if self.viewer:
            return Actor(Kind.CREDENTIAL, self.id)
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
    treasuries: tuple[Address, ...]  # oldest first
    alarmed: frozenset[Address]
    forgotten: frozenset[tuple[int, Address, Address, Address]]  # that table's rows

    @property
    def treasury(self) -> Address | None:
        return self.treasuries[-1] if self.treasuries else None

    def answerable(self, name: str, at: int = 0) -> list[str]:
        """Outside spending that no agent answers for bears its wallet's address, and counts for its agents.

        Given its time, those that had left the wallet to others are not among them.
        """
        if name not in self.wallets:
            return [name]
        return [each.name for each in self._holders.get(name, ()) if not each.had_left(name, at)] or [name]

    def users(self, wallet: str) -> list[Account]:
        """The agents that make new purchases from it."""
        holders = self._holders.get(wallet, ())
        return [each for each in holders if each.wallet.address == wallet and each.removed_at is None]

    def successor(self, wallet: str) -> Address | None:
        """For a retired wallet, the one that its money belongs in now."""
        if wallet in self.treasuries[:-1]:
            return self.treasury
        heirs = (each for each in self._holders.get(wallet, ()) if wallet in each.retired and each.removed_at is None)
        return next((each.wallet.address for each in heirs), None)

    @cached_property
    def credentials_by_id(self) -> Mapping[str, Credential]:
        return {each.id: each for each in self.credentials.values()}

    @cached_property
    def _holders(self) -> Mapping[str, list[Account]]:
        found: dict[str, list[Account]] = defaultdict(list)
        for account in self.accounts.values():
            for address in account.addresses:
                found[address].append(account)
        return found


def read_registry(session: Session, stamp: str) -> Registry:
    try:
        return _read(session, stamp)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise StoreError(
            "A wallet, agent, credential or freeze in the store is damaged, so nothing is signed. "
            "`signerd audit verify` names it."
        ) from error


def _read(session: Session, stamp: str) -> Registry:
    rows = session.execute(select(wallets).order_by(wallets.c.at)).all()
    keys = {row.address: Wallet(row.address, row.device, row.key, row.at, row.upgraded_at) for row in rows}
    left = defaultdict(list)
    for row in session.execute(select(rotations).order_by(rotations.c.at)):
        left[row.agent].append(Rotation(keys[row.wallet], row.at, row.shared))
    return Registry(
        stamp,
        keys,
        {
            row.name: Account(row.name, keys[row.wallet], row.at, row.removed_at, tuple(left[row.name]))
            for row in session.execute(select(agents).order_by(agents.c.name))
        },
        {
            row.fingerprint: Credential(
                row.fingerprint,
                frozenset(json.loads(row.agents)),
                row.guard,
                row.at,
                row.expires_at,
                row.revoked_at,
                row.viewer,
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
            for row in session.execute(select(freezes).where(freezes.c.kind != "customer").order_by(freezes.c.at))
        ),
        tuple(address for _, address in sorted((row.treasury, row.address) for row in rows if row.treasury)),
        frozenset(row.address for row in rows if row.alarmed),
        frozenset(map(tuple, session.execute(select(forgotten)))),
    )
