"""The kill switch."""

import json
import re
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import delete, insert

from policy.address import parse_address
from policy.freezes import Freeze
from policy.model import Policy
from policy.origin import Origin, is_secure, parse_target
from signerd.admin.accounts import account
from signerd.errors import NotFound, SignerdError, StoreError, Unavailable
from signerd.gate import approvals as asking
from signerd.mandates import in_force
from signerd.store import approvals, payments
from signerd.store.approvals import Ending
from signerd.store.database import LOCK_TIMEOUT, give_up_after
from signerd.store.payments import Payment
from signerd.store.tables import core
from signerd.store.transaction import Store, Transaction

NOT_FROZEN = (
    "NOT FROZEN. Stop every `signerd serve` that uses this store (systemctl stop signerd), or unplug the device, "
    "then freeze again."
)

# Two freezes of everything that `unfreeze` cannot lift.
RESTORED = Freeze("all", "restored", reason="This store comes from a backup. To sign again: signerd restore confirm")
RETIRED = Freeze("all", "retired", reason="Another store has taken this one's place. Set `store` in signerd.toml.")


class Frozen(NamedTuple):
    freezes: list[Freeze]
    spendable: list[Payment]  # signed before the freeze, and not known to be spent or run out


def target(tx: Transaction, agent: str | None = None, payee: str | None = None) -> Freeze:
    """What an operator's words mean. With neither, everything."""
    if agent is not None and payee is not None:
        raise SignerdError("Give an agent or a payee, not both.")
    if agent is not None:
        return Freeze("agent", account(tx, agent).name)
    return Freeze("all") if payee is None else _payee(tx, payee.strip())


def _payee(tx: Transaction, text: str) -> Freeze:
    try:
        if text.lower().startswith("0x") and len(text) == 42:
            return Freeze("payee", parse_address(text))
        policy = _any_policy(tx)
        pinned = policy.payees.get(text) if policy else None
        if pinned is None and not re.search(r"\.|:[0-9/]", text):
            raise NotFound(f"The policy has no payee {text[:64]!a}. Give a payee's name, an origin or an address.")
        origin = pinned.origin if pinned else _origin(text, policy.pins if policy else ())
    except ValueError as error:
        raise SignerdError(f"That is not a payee's name, an origin or an address: {error}") from error
    if policy and (pinned := policy.pins.get(origin)):
        return Freeze("payee", origin, pinned.name, tuple(sorted(pinned.pay_to or ())))
    return Freeze("payee", origin)


def _origin(text: str, pins: Container[Origin]) -> Origin:
    """A missing or wrong scheme must not freeze an origin that nobody pays, and leave the pinned one open."""
    if "://" in text:
        if is_secure(typed := parse_target(text).origin):
            return typed
        text = text.partition("://")[2]
    secure, plain = (parse_target(f"{scheme}://{text}").origin for scheme in ("https", "http"))
    return plain if plain in pins and secure not in pins else secure


def _any_policy(tx: Transaction) -> Policy | None:
    try:
        return tx.policy
    except Unavailable:
        return in_force.readable(tx)


def freeze(store: Store, actor: str, targets: list[Freeze], reason: str = "") -> Frozen:
    """Once this returns, nothing that it covers is committed or served again."""
    try:
        with give_up_after(LOCK_TIMEOUT), store.write(uses_policy=False) as tx:
            if in_place(tx, RETIRED):
                raise SignerdError(f"NOT FROZEN. {RETIRED.reason}")
            made = [put(tx, actor, each, reason) for each in targets]
            return Frozen(made, spendable(tx, made))
    except StoreError as error:
        raise StoreError(f"{NOT_FROZEN} {error}") from error


def put(tx: Transaction, actor: str, wanted: Freeze, reason: str = "") -> Freeze:
    """Adds a freeze within a transaction. One that is in place already is left as it is."""
    earlier = in_place(tx, wanted)
    if earlier and set(wanted.addresses) <= set(earlier.addresses):
        return earlier
    addresses = sorted({*wanted.addresses, *(earlier.addresses if earlier else ())})
    made = replace(wanted, addresses=tuple(addresses), reason=reason, actor=actor, at=tx.now)
    _delete(tx, made)
    row = {"kind": made.kind, "subject": made.subject, "name": made.name, "addresses": json.dumps(addresses)}
    tx.session.execute(insert(core.freezes).values(**row, reason=reason, actor=actor, at=made.at))
    _record(tx, "freeze", actor, made, reason)
    for approval in approvals.still_open(tx):
        if made.covers(approval.agent, approval.origin, approval.payee):
            asking.end(tx, actor, approval, Ending.FROZEN)
    return made


def unfreeze(tx: Transaction, actor: str, agent: str | None = None, payee: str | None = None) -> Freeze:
    """Lifts that one freeze. A payee's is also found by the name that it had, should the policy have changed since."""
    present = tx.registry.freezes
    typed = payee.strip() if payee and agent is None else ""
    named = next(
        (each for each in present if typed and each.kind == "payee" and typed in (each.name, each.subject)), None
    )
    wanted = named or target(tx, agent, payee)
    if lifted := lift(tx, actor, wanted):
        return lifted
    if special := in_place(tx, RETIRED) or in_place(tx, RESTORED):
        raise SignerdError(f"Everything is frozen, and unfreezing cannot lift that. {special.reason}")
    others = f"These are frozen: {', '.join(map(str, present))}." if present else "Nothing is frozen."
    raise NotFound(f"There is no freeze on {wanted}. {others}")


def lift(tx: Transaction, actor: str, wanted: Freeze) -> Freeze | None:
    """Returns None if it was not in place."""
    if lifted := in_place(tx, wanted):
        _delete(tx, lifted)
        _record(tx, "unfreeze", actor, lifted, "")
    return lifted


def spendable(tx: Transaction, freezes: list[Freeze]) -> list[Payment]:
    """The signatures under these freezes that may still be spent, the longest-lived last."""
    table = core.payments.c
    # Whichever of the two times is wrong, the earlier one leaves nothing out.
    live = table.state == "signed", table.valid_before >= min(tx.now, tx.wall) // 1000
    return [
        payment
        for payment in payments.find(tx, *live, order=[table.valid_before])
        if any(each.covers(payment.agent, payment.origin, payment.payee) for each in freezes)
    ]


def in_place(tx: Transaction, wanted: Freeze) -> Freeze | None:
    return next((f for f in tx.registry.freezes if (f.kind, f.subject) == (wanted.kind, wanted.subject)), None)


def _delete(tx: Transaction, old: Freeze) -> None:
    table = core.freezes
    tx.session.execute(delete(table).where(table.c.kind == old.kind, table.c.subject == old.subject))
    tx.registry_changed()


def _record(tx: Transaction, kind: str, actor: str, what: Freeze, reason: str) -> None:
    tx.record_untyped(
        kind,
        actor,
        target=str(what),
        scope=what.kind,
        subject=what.subject or None,
        agent=what.subject if what.kind == "agent" else None,
        addresses=list(what.addresses) or None,
        reason=reason or None,
    )
