"""The people who use the console: their roles, passkeys, one-time links and sessions."""

import hashlib
import re
import secrets
from collections.abc import Callable
from typing import Literal, NamedTuple

from sqlalchemy import delete, func, insert, select, update

from policy.quoting import did_you_mean, quote
from policy.window import DAY, HOUR
from signerd.core import approvals, grants
from signerd.core.actors import Actor, Kind, Right, Role
from signerd.core.approvals import Approval
from signerd.core.store.entries import (
    ConsoleStarted,
    OperatorAdded,
    OperatorEnrolled,
    OperatorInvited,
    OperatorRemoved,
    OperatorSignedIn,
    OperatorSignedOut,
)
from signerd.core.store.tables import core
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import Forbidden, NotFound, SignerdError

TokenKind = Literal["link", "session"]

LIFETIMES: dict[TokenKind, int] = {"link": DAY, "session": 12 * HOUR}
LINK_GONE = (
    "This link has been used, replaced or has run out. For a new one, run `signerd operator link NAME`, "
    "or start `signerd console` again."
)


class Operator(NamedTuple):
    name: str
    role: Role
    at: int
    removed_at: int | None
    passkeys: int

    @property
    def actor(self) -> Actor:
        return Actor(Kind.OPERATOR, self.name, self.role)


class Passkey(NamedTuple):
    id: str
    operator: str
    public_key: str
    sign_count: int
    used_seq: int


class Person(NamedTuple):
    """Whom a link or a session is for."""

    operator: Operator | None  # None: whoever could read what `signerd console` printed
    actor: Actor


class Invited(NamedTuple):
    operator: Operator
    link: str  # the secret of a link that enrols one passkey


class Assertion(NamedTuple):
    """A passkey's answer that has been checked."""

    passkey: Passkey  # as it is to be saved
    proof: dict[str, str]  # all that is needed to check it again, given the public key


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


def holder(tx: Transaction, kind: TokenKind, token: str) -> Person | None:
    table = core.tokens.c
    live = table.hash == _hash(token), table.kind == kind, table.expires_at > tx.wall
    row = tx.session.execute(select(table.operator).where(*live)).first()
    if row is None:
        return None
    if row.operator is None:
        # The local link is for a first look. It must not be a way round passkeys once there are operators.
        return Person(None, Actor(Kind.LOCAL_LINK, "local", Role.VIEWER if operators(tx) else Role.ADMIN))
    operator = active(tx, row.operator)
    return Person(operator, operator.actor) if operator else None


def end_all_sessions(tx: Transaction) -> None:
    """And every link that has not been used."""
    tx.session.execute(delete(core.tokens))


def console_started(tx: Transaction, actor: Actor, origin: str, is_local: bool) -> str | None:
    """Returns the secret of the local link, which only a console on loopback has."""
    actor.require(Right.ADMINISTER)
    tx.session.execute(delete(core.address))
    tx.session.execute(insert(core.address), {"origin": origin})
    tx.record(actor, ConsoleStarted(url=origin))
    return issue(tx, "link", None) if is_local else None


def last_origin(tx: Transaction) -> str | None:
    """Where the console last started."""
    return tx.session.execute(select(core.address.c.origin)).scalar()


def add(tx: Transaction, actor: Actor, typed: str, role: Role) -> Invited:
    actor.require(Right.ADMINISTER)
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
    return invite(tx, actor, name)


def lookup(tx: Transaction, typed: str) -> Operator:
    if operator := active(tx, typed.strip().lower()):
        return operator
    names = [each.name for each in operators(tx) if each.removed_at is None]
    raise NotFound(
        f"There is no operator {quote(typed)}.{did_you_mean(typed, names)} `signerd operator list` lists them."
    )


def invite(tx: Transaction, actor: Actor, typed: str, reset: bool = False) -> Invited:
    """With `reset`, the earlier passkeys stop working."""
    actor.require(Right.ADMINISTER)
    operator = lookup(tx, typed)
    if reset:
        _lock_out(tx, actor, operator)
    tx.record(actor, OperatorInvited(operator=operator.name, reset=reset or None))
    return Invited(operator, issue(tx, "link", operator.name))


def remove(tx: Transaction, actor: Actor, typed: str) -> Operator:
    actor.require(Right.ADMINISTER)
    operator = lookup(tx, typed)
    save(tx, operator._replace(removed_at=tx.now))
    tx.record(actor, OperatorRemoved(operator=operator.name))
    _lock_out(tx, actor, operator)
    return operator


def sign_in(store: Store, check: Callable[[Transaction], Assertion], earlier_session: str) -> str:
    """Returns a new session's secret. `check` runs under the lock, so that an answer is good only once."""
    with store.write(uses_policy=False) as tx:
        used = check(tx).passkey
        save_passkey(tx, used)
        tx.record(Actor(Kind.OPERATOR, used.operator), OperatorSignedIn(passkey=used.id))
        _end(tx, earlier_session)
        return issue(tx, "session", used.operator)


def use_link(store: Store, link: str, enrolled: Passkey | None, earlier_session: str) -> str:
    """Returns a new session's secret. An operator's link enrols a passkey, and the local one has none."""
    with store.write(uses_policy=False) as tx:
        person, name = holder(tx, "link", link), enrolled.operator if enrolled else None
        if person is None or name != (person.operator and person.operator.name):
            raise NotFound(LINK_GONE)
        if enrolled:
            save_passkey(tx, enrolled)
            tx.record(person.actor, OperatorEnrolled(passkey=enrolled.id, public_key=enrolled.public_key))
        else:
            tx.record(person.actor, OperatorSignedIn(passkey=None))
        _end(tx, link, earlier_session)
        return issue(tx, "session", name)


def sign_out(tx: Transaction, actor: Actor, session: str) -> None:
    actor.require(Right.LOOK)
    tx.record(actor, OperatorSignedOut())
    _end(tx, session)


def approve(
    tx: Transaction,
    actor: Actor,
    approval_id: str,
    check: Callable[[Transaction, Actor, Approval], Assertion],
    for_job: bool = False,
) -> None:
    """A yes from the console. An operator's needs a fresh answer from their own passkey, which `check` verifies."""
    actor.require(Right.APPROVE)
    approval, proof = approvals.lookup(tx, approval_id), None
    if actor in approval.approvers and approval.state in ("pending", "approved", "used"):
        return  # a second tap
    if actor.kind is Kind.OPERATOR:
        used, proof = check(tx, actor, approval)
        if used.operator != actor.name:
            raise Forbidden(f"That passkey is not {actor.name}'s, so nothing was approved.")
        save_passkey(tx, used)
    (grants.approve if for_job else approvals.approve)(tx, actor, approval.id, proof)


def _lock_out(tx: Transaction, actor: Actor, operator: Operator) -> None:
    for table in (core.passkeys, core.tokens):
        tx.session.execute(delete(table).where(table.c.operator == operator.name))
    approvals.withdraw(tx, actor, operator.actor)


def _end(tx: Transaction, *tokens: str) -> None:
    tx.session.execute(delete(core.tokens).where(core.tokens.c.hash.in_([_hash(each) for each in tokens])))


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
