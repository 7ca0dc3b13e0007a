"""The people who use the console, with their passkeys, one-time links and sessions."""

import hashlib
import secrets
from enum import StrEnum
from typing import Literal, NamedTuple

from sqlalchemy import delete, func, insert, select, update

from policy.window import DAY, HOUR
from signerd.core.store.tables import console as tables
from signerd.core.store.transaction import Transaction

TokenKind = Literal["link", "session"]

LIFETIMES: dict[TokenKind, int] = {"link": DAY, "session": 12 * HOUR}


class Role(StrEnum):
    VIEWER = "viewer"
    APPROVER = "approver"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class Operator(NamedTuple):
    name: str
    role: Role
    at: int
    removed_at: int | None
    passkeys: int

    @property
    def actor(self) -> str:
        return f"operator:{self.name}"


class Passkey(NamedTuple):
    id: str
    operator: str
    public_key: str
    sign_count: int
    used_seq: int


class Holder(NamedTuple):
    """Whom a link or a session is for."""

    operator: Operator | None  # None: whoever could read what `signerd console` printed


def operators(tx: Transaction) -> list[Operator]:
    """By name, the removed ones too."""
    table = tables.operators
    count = select(func.count()).where(tables.passkeys.c.operator == table.c.name).scalar_subquery()
    rows = tx.session.execute(select(table, count).order_by(table.c.name))
    return [Operator(name, Role(role), *rest) for name, role, *rest in rows]


def active(tx: Transaction, name: str) -> Operator | None:
    return next((each for each in operators(tx) if each.name == name and each.removed_at is None), None)


def save(tx: Transaction, operator: Operator) -> None:
    table = tables.operators
    row = {"name": operator.name, "role": operator.role.value, "at": operator.at, "removed_at": operator.removed_at}
    if not tx.session.execute(update(table).where(table.c.name == operator.name).values(row)).rowcount:
        tx.session.execute(insert(table), row)


def passkeys(tx: Transaction, name: str) -> list[Passkey]:
    rows = tx.session.execute(select(tables.passkeys).where(tables.passkeys.c.operator == name))
    return [Passkey(*row) for row in rows]


def passkey(tx: Transaction, passkey_id: str) -> Passkey | None:
    row = tx.session.execute(select(tables.passkeys).where(tables.passkeys.c.id == passkey_id)).first()
    return Passkey(*row) if row else None


def save_passkey(tx: Transaction, key: Passkey) -> None:
    tx.session.execute(delete(tables.passkeys).where(tables.passkeys.c.id == key.id))
    tx.session.execute(insert(tables.passkeys), key._asdict())


def lock_out(tx: Transaction, name: str) -> None:
    """Forgets that operator's passkeys, links and sessions."""
    for table in (tables.passkeys, tables.tokens):
        tx.session.execute(delete(table).where(table.c.operator == name))


def issue(tx: Transaction, kind: TokenKind, name: str | None) -> str:
    """A new link's or session's secret. A link replaces the earlier one for the same person."""
    table, token = tables.tokens, secrets.token_hex(24)
    # These go by the wall clock: the store's own time stands still during a clock fault.
    tx.session.execute(delete(table).where(table.c.expires_at <= tx.wall))
    if kind == "link":
        tx.session.execute(delete(table).where(table.c.kind == kind, table.c.operator == name))
    row = {"hash": _hash(token), "kind": kind, "operator": name, "expires_at": tx.wall + LIFETIMES[kind]}
    tx.session.execute(insert(table), row)
    return token


def holder(tx: Transaction, kind: TokenKind, token: str) -> Holder | None:
    table = tables.tokens.c
    live = table.hash == _hash(token), table.kind == kind, table.expires_at > tx.wall
    row = tx.session.execute(select(table.operator).where(*live)).first()
    if row is None:
        return None
    if row.operator is None:
        return Holder(None)
    operator = active(tx, row.operator)
    return Holder(operator) if operator else None


def end(tx: Transaction, token: str) -> None:
    tx.session.execute(delete(tables.tokens).where(tables.tokens.c.hash == _hash(token)))


def end_all_sessions(tx: Transaction) -> None:
    """And every link that has not been used."""
    tx.session.execute(delete(tables.tokens))


def note_origin(tx: Transaction, origin: str) -> None:
    tx.session.execute(delete(tables.address))
    tx.session.execute(insert(tables.address), {"origin": origin})


def last_origin(tx: Transaction) -> str | None:
    """Where the console last started."""
    return tx.session.execute(select(tables.address.c.origin)).scalar()


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
