"""The people who use the console: their roles, passkeys, one-time links and sessions."""

import hashlib
import re
import secrets
from typing import Literal, NamedTuple

from sqlalchemy import delete, func, insert, select, update

from policy.quoting import did_you_mean, quote
from policy.window import DAY, HOUR
from signerd.core import approvals
from signerd.core.actors import Role
from signerd.core.approvals import named
from signerd.core.store.entries import ApprovalWithdrawn, OperatorAdded, OperatorInvited, OperatorRemoved
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError

TokenKind = Literal["link", "session"]

LIFETIMES: dict[TokenKind, int] = {"link": DAY, "session": 12 * HOUR}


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


_NAME = re.compile(r"[a-z0-9][a-z0-9_.@+-]{0,63}")


def operators(tx: Transaction) -> list[Operator]:
    """By name, the removed ones too."""
    table = core.operators
    count = select(func.count()).where(core.passkeys.c.operator == table.c.name).scalar_subquery()
    rows = tx.session.execute(select(table, count).order_by(table.c.name))
    return [Operator(name, Role(role), *rest) for name, role, *rest in rows]


def active(tx: Transaction, name: str) -> Operator | None:
    return next((each for each in operators(tx) if each.name == name and each.removed_at is None), None)


def save(tx: Transaction, operator: Operator) -> None:
    table = core.operators
    row = {"name": operator.name, "role": operator.role.value, "at": operator.at, "removed_at": operator.removed_at}
    if not tx.session.execute(update(table).where(table.c.name == operator.name).values(row)).rowcount:
        tx.session.execute(insert(table), row)


def passkeys(tx: Transaction, name: str) -> list[Passkey]:
    rows = tx.session.execute(select(core.passkeys).where(core.passkeys.c.operator == name))
    return [Passkey(*row) for row in rows]


def passkey(tx: Transaction, passkey_id: str) -> Passkey | None:
    row = tx.session.execute(select(core.passkeys).where(core.passkeys.c.id == passkey_id)).first()
    return Passkey(*row) if row else None


def save_passkey(tx: Transaction, key: Passkey) -> None:
    tx.session.execute(delete(core.passkeys).where(core.passkeys.c.id == key.id))
    tx.session.execute(insert(core.passkeys), key._asdict())


def issue(tx: Transaction, kind: TokenKind, name: str | None) -> str:
    """A new link's or session's secret. A link replaces the earlier one for the same person."""
    table, token = core.tokens, secrets.token_hex(24)
    # These go by the wall clock: the store's own time stands still during a clock fault.
    tx.session.execute(delete(table).where(table.c.expires_at <= tx.wall))
    if kind == "link":
        tx.session.execute(delete(table).where(table.c.kind == kind, table.c.operator == name))
    row = {"hash": _hash(token), "kind": kind, "operator": name, "expires_at": tx.wall + LIFETIMES[kind]}
    tx.session.execute(insert(table), row)
    return token


def holder(tx: Transaction, kind: TokenKind, token: str) -> Holder | None:
    table = core.tokens.c
    live = table.hash == _hash(token), table.kind == kind, table.expires_at > tx.wall
    row = tx.session.execute(select(table.operator).where(*live)).first()
    if row is None:
        return None
    if row.operator is None:
        return Holder(None)
    operator = active(tx, row.operator)
    return Holder(operator) if operator else None


def end(tx: Transaction, token: str) -> None:
    tx.session.execute(delete(core.tokens).where(core.tokens.c.hash == _hash(token)))


def end_all_sessions(tx: Transaction) -> None:
    """And every link that has not been used."""
    tx.session.execute(delete(core.tokens))


def note_origin(tx: Transaction, origin: str) -> None:
    tx.session.execute(delete(core.address))
    tx.session.execute(insert(core.address), {"origin": origin})


def last_origin(tx: Transaction) -> str | None:
    """Where the console last started."""
    return tx.session.execute(select(core.address.c.origin)).scalar()


def add(tx: Transaction, actor: str, typed: str, role: Role) -> Operator:
    # One spelling for each name, so that Alice and alice are not two approvers.
    name = typed.strip().lower()
    if not _NAME.fullmatch(name):
        raise SignerdError(
            f"{quote(typed)} cannot be an operator's name. Use up to 64 of a-z, 0-9 and _ . @ + -, as in ana.silva."
        )
    if active(tx, name):
        raise SignerdError(
            f"{name} is an operator already. For a new link: signerd operator link {name}. "
            "For another role, remove them and add them again."
        )
    operator = Operator(name, role, tx.now, None, 0)
    save(tx, operator)
    tx.record(actor, OperatorAdded(operator=name, role=role.value))
    return operator


def lookup(tx: Transaction, typed: str) -> Operator:
    if operator := active(tx, typed.strip().lower()):
        return operator
    names = [each.name for each in operators(tx) if each.removed_at is None]
    raise NotFound(
        f"There is no operator {quote(typed)}.{did_you_mean(typed, names)} `signerd operator list` lists them."
    )


def invite(tx: Transaction, actor: str, operator: Operator, reset: bool = False) -> str:
    """The secret of a link that enrols one passkey. With `reset`, the earlier passkeys stop working."""
    if reset:
        _lock_out(tx, actor, operator)
    tx.record(actor, OperatorInvited(operator=operator.name, reset=reset or None))
    return issue(tx, "link", operator.name)


def remove(tx: Transaction, actor: str, operator: Operator) -> None:
    save(tx, operator._replace(removed_at=tx.now))
    tx.record(actor, OperatorRemoved(operator=operator.name))
    _lock_out(tx, actor, operator)


def _forget_access(tx: Transaction, name: str) -> None:
    """Forgets that operator's passkeys, links and sessions."""
    for table in (core.passkeys, core.tokens):
        tx.session.execute(delete(table).where(table.c.operator == name))


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _lock_out(tx: Transaction, actor: str, operator: Operator) -> None:
    """Also takes back each yes of theirs that no agent has used yet."""
    _forget_access(tx, operator.name)
    for approval in approvals.still_open(tx):
        if operator.actor in approval.approvers and not approval.approvers[-1].startswith("shell:"):
            others = [each for each in approval.approvers if each != operator.actor]
            approvals.save(tx, approval._replace(approvers=others, state="pending"))
            tx.record(actor, ApprovalWithdrawn(**named(approval), operator=operator.name))
