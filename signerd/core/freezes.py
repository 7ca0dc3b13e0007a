"""The kill switch: freezes, and the signatures and approvals that they cover.

Freezing never reads `tx.registry`, since it has to work past a damaged wallet or credential.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Table, delete, insert, or_, select, true, update

from policy.freezes import Freeze
from policy.model import Policy
from policy.money import Money
from policy.quoting import did_you_mean, quote
from signerd.core import approvals, payments
from signerd.core.actors import Actor, Right
from signerd.core.mandates import in_force
from signerd.core.payments import Payment
from signerd.core.purchases import RENEWABLE
from signerd.core.store.database import LOCK_TIMEOUT, give_up_after
from signerd.core.store.entries import FreezeChanged, FreezeLifted, FreezePut
from signerd.core.store.tables import core
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import NotFound, SignerdError, StoreError, unexpected

# Two freezes of everything that `unfreeze` cannot lift.
RESTORED = Freeze("all", "restored", reason="This store comes from a backup. To sign again: signerd restore confirm")
RETIRED = Freeze("all", "retired", reason="Another store has taken this one's place. Set `store` in signerd.toml.")

CUSTOMERS_LISTED = 100

NOT_FROZEN = (
    "NOT FROZEN. Stop every `signerd serve` that uses this store (systemctl stop signerd), or unplug the device, "
    "then freeze again."
)


class Frozen(NamedTuple):
    freezes: list[Freeze]
    # Signed before the freeze, and not known to be spent or run out. None if they cannot be read: a warning says why.
    spendable: list[Payment] | None
    warnings: list[str]


def in_place(tx: Transaction, wanted: Freeze) -> Freeze | None:
    row = tx.session.execute(select(core.freezes).where(*_same(wanted))).first()
    return None if row is None else _from_row(row)


def listed(tx: Transaction) -> list[Freeze]:
    """For an operator: all that the registry has, and then the newest of those on customers."""
    found = select(core.freezes).where(core.freezes.c.kind == "customer").order_by(core.freezes.c.at.desc())
    return [*tx.registry.freezes, *map(_from_row, tx.session.execute(found.limit(CUSTOMERS_LISTED)))]


def _from_row(row: Row[*tuple[Any, ...]]) -> Freeze:
    try:
        addresses, agents = tuple(json.loads(row.addresses)), frozenset(json.loads(row.agents))
    except (ValueError, TypeError):
        addresses, agents = (), frozenset()  # the registry refuses such a row, so nothing is signed meanwhile
    return Freeze(row.kind, row.subject, row.name, addresses, row.reason, row.actor, row.at, agents)


def spendable(tx: Transaction, freezes: Collection[Freeze]) -> list[Payment]:
    """The signatures under these freezes that may still be spent, the longest-lived last."""
    column = core.payments.c
    # Whichever of the two times is wrong, the earlier one leaves nothing out.
    live = column.state == "signed", column.valid_before >= min(tx.now, tx.wall) // 1000
    return payments.find(tx, *live, _covered(core.payments, freezes), order=[column.valid_before])


def most_spendable(signed: Iterable[Payment]) -> Money:
    """Of a purchase's signatures, only one can settle."""
    dearest = {each.purchase: each.cost for each in sorted(signed, key=lambda each: each.cost)}
    return sum(dearest.values())


@contextmanager
def or_not_frozen() -> Iterator[None]:
    """Around each step on the way to a freeze: whatever fails there says NOT FROZEN. A refusal keeps its class."""
    try:
        yield
    except SignerdError as error:
        if not str(error).startswith("NOT FROZEN."):
            error.args = (f"{NOT_FROZEN if isinstance(error, StoreError) else 'NOT FROZEN.'} {error}",)
        raise
    except UnicodeEncodeError as error:
        raise SignerdError(f"NOT FROZEN. What was typed is not valid {error.encoding} text. Type it again.") from error
    except Exception as error:
        raise StoreError(f"{NOT_FROZEN} {error if isinstance(error, OSError) else unexpected(error)}") from error


def freeze(store: Store, actor: Actor, wanted: Sequence[Freeze], reason: str = "") -> Frozen:
    """Once this returns, nothing that it covers is committed or served again.

    An operator's new reason replaces that of a freeze in place. A credential's repeat does not even take the lock.
    """
    with or_not_frozen(), give_up_after(LOCK_TIMEOUT):
        if not all(_agent_of(each) in actor.agents for each in wanted):
            actor.require(Right.FREEZE)
        rewords = actor.may(Right.REWORD_FREEZE)
        made = None if rewords else _all_in_place(store, wanted)
        if made is None:
            with store.write(uses_policy=any(each.kind == "team" for each in wanted)) as tx:
                _require_in_use(tx)
                # A policy that was applied since the team was looked up may have added to it.
                wanted = [team_freeze(tx, each.subject) if each.kind == "team" else each for each in wanted]
                made = [_put(tx, actor, each, reason, new_reason=rewords) for each in wanted]
                _end_approvals(tx, actor, made)
    # Nothing that it covers is signed from here on, so the list is as complete without the lock.
    try:
        with store.read() as tx:
            return Frozen(made, spendable(tx, made), [])
    except Exception as error:
        return Frozen(made, None, [unlisted(error)])


def unlisted(error: Exception) -> str:
    why = error if isinstance(error, SignerdError) else unexpected(error)
    return f"It is frozen, but what can still be spent cannot be listed. {why}"


def put(tx: Transaction, actor: Actor, wanted: Freeze, reason: str = "") -> Freeze:
    """Adds a freeze within a transaction. One that is in place already is left as it is."""
    made = _put(tx, actor, wanted, reason, new_reason=False)
    _end_approvals(tx, actor, [made])
    return made


def follow_teams(tx: Transaction, actor: Actor, policy: Policy) -> None:
    """Holds whoever a new policy puts in a frozen team. Those that it takes out stay held."""
    for name in _of_teams(tx):
        if name in policy.teams:
            put(tx, actor, Freeze("team", name, agents=policy.teams[name].agents))


def unfreeze(tx: Transaction, actor: Actor, wanted: Freeze) -> Freeze | None:
    """Returns None if it was not in place. One that has its time is lifted only if it is still that very freeze."""
    actor.require(Right.UNFREEZE)
    found = in_place(tx, wanted)
    if found and found.kind == "all" and found.subject:
        raise SignerdError(f"Everything is frozen, and unfreezing cannot lift that. {found.reason}")
    if found and wanted.at not in (0, found.at):
        raise SignerdError(f"Nothing was lifted: {found} was frozen anew after you opened that page.")
    return lift(tx, actor, wanted)


def lift(tx: Transaction, actor: Actor, wanted: Freeze) -> Freeze | None:
    """Returns None if it was not in place."""
    if lifted := in_place(tx, wanted):
        _remove(tx, lifted)
        tx.record(actor, _entry(FreezeLifted, lifted, ""))
    return lifted


def team_freeze(tx: Transaction, name: str) -> Freeze:
    """Of those who are in it now."""
    policy = in_force.readable(tx)
    if policy is None:
        raise SignerdError("The policy cannot be read, so nor can who is in a team. Freeze its agents, or everything.")
    if name not in policy.teams:
        raise NotFound(f"The policy has no team {quote(name)}.{did_you_mean(name, policy.teams)}")
    return Freeze("team", name, agents=policy.teams[name].agents)


def _of_teams(tx: Transaction) -> list[str]:
    """The names of the teams that are frozen."""
    return list(tx.session.execute(select(core.freezes.c.subject).where(core.freezes.c.kind == "team")).scalars())


def _save(tx: Transaction, freeze: Freeze) -> None:
    _remove(tx, freeze)
    row = {name: getattr(freeze, name) for name in ("kind", "subject", "name", "reason", "actor", "at")}
    tx.session.execute(
        insert(core.freezes),
        {**row, "addresses": json.dumps(freeze.addresses), "agents": json.dumps(sorted(freeze.agents))},
    )


def _remove(tx: Transaction, freeze: Freeze) -> None:
    tx.session.execute(delete(core.freezes).where(*_same(freeze)))
    if freeze.customer:
        tx.customers.pop(freeze.customer, None)
    else:
        tx.registry_changed()


def _agent_of(freeze: Freeze) -> str | None:
    """If it stops nothing but one agent, or one of its customers."""
    return freeze.customer[0] if freeze.customer else freeze.subject if freeze.kind == "agent" else None


def _open_approvals(tx: Transaction, freezes: Collection[Freeze]) -> list[str]:
    """The ids of those under these freezes, newest first."""
    column = core.approvals.c
    statement = select(column.id).where(core.approval_is_open(tx.now), _covered(core.approvals, freezes))
    return list(tx.session.execute(statement.order_by(column.seq.desc())).scalars())


def _stop_renewals(tx: Transaction, freezes: Collection[Freeze]) -> None:
    """No approval under these freezes lets its purchase be signed again, even once they are lifted."""
    column = core.approvals.c
    renewable = column.state == "used", column.expires_at > tx.now - RENEWABLE, column.used_with.is_not(None)
    tx.session.execute(
        update(core.approvals).where(*renewable, _covered(core.approvals, freezes)).values(used_with=None)
    )


def _same(freeze: Freeze) -> tuple[ColumnElement[bool], ...]:
    return core.freezes.c.kind == freeze.kind, core.freezes.c.subject == freeze.subject


def _covered(table: Table, freezes: Collection[Freeze]) -> ColumnElement[bool]:
    """`Freeze.covers` in SQL, so that an agent's freeze loads no other agent's rows."""
    if any(each.kind == "all" for each in freezes):
        return true()
    agents = [each.subject for each in freezes if each.kind == "agent"]
    agents += [name for each in freezes for name in each.agents]
    payees = [text for each in freezes if each.kind == "payee" for text in (each.subject, *each.addresses)]
    customers = [each.subject for each in freezes if each.customer]
    of_customer = (table.c.agent + "/" + table.c.customer).in_(customers)
    return or_(table.c.agent.in_(agents), table.c.origin.in_(payees), table.c.payee.in_(payees), of_customer)


def _require_in_use(tx: Transaction) -> None:
    if in_place(tx, RETIRED):
        raise SignerdError(RETIRED.reason)


def _all_in_place(store: Store, wanted: Sequence[Freeze]) -> list[Freeze] | None:
    with store.read() as tx:
        _require_in_use(tx)
        found = [earlier for each in wanted if (earlier := in_place(tx, each)) and _is_as_wide(earlier, each)]
    return found if len(found) == len(wanted) else None


def _is_as_wide(earlier: Freeze, wanted: Freeze) -> bool:
    return set(wanted.addresses) <= set(earlier.addresses) and wanted.agents <= earlier.agents


def _put(tx: Transaction, actor: Actor, wanted: Freeze, reason: str, new_reason: bool) -> Freeze:
    made = replace(wanted, reason=reason, actor=str(actor), at=tx.now)
    if earlier := in_place(tx, wanted):
        kept = reason if reason and new_reason else earlier.reason
        if kept == earlier.reason and _is_as_wide(earlier, wanted):
            return earlier
        addresses = tuple(sorted({*wanted.addresses, *earlier.addresses}))
        made = replace(
            earlier, name=wanted.name or earlier.name, addresses=addresses, agents=wanted.agents | earlier.agents
        )
        if kept != earlier.reason:
            made = replace(made, reason=kept, actor=str(actor))
    _save(tx, made)
    tx.record(actor, _entry(FreezePut, made, reason or made.reason))
    return made


def _end_approvals(tx: Transaction, actor: Actor, made: Sequence[Freeze]) -> None:
    _stop_renewals(tx, made)
    grants = [grant_id for grant_id, _ in approvals.standing_grants(tx, _covered(core.approvals, made))]
    for approval_id in (*_open_approvals(tx, made), *grants):
        try:
            approval = approvals.get(tx, approval_id)
        except Exception:
            continue  # a damaged one cannot be collected either, and a failure of the store shows at the commit
        if approval and approval.is_open:
            approvals.end(tx, actor, approval, approvals.Ending.FROZEN)
        elif approval:
            approvals.end_grant(tx, actor, approval, "A freeze ended it.")


def _entry(kind: type[FreezeChanged], what: Freeze, reason: str) -> FreezeChanged:
    return kind(
        target=str(what),
        scope=what.kind,
        subject=what.subject or None,
        agent=_agent_of(what),
        customer=what.customer[1] if what.customer else None,
        addresses=list(what.addresses) or None,
        agents=sorted(what.agents) or None,
        reason=reason or None,
    )
