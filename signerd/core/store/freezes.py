"""Freezes, and the signatures and approvals that they cover.

Nothing here reads `tx.registry`: the kill switch has to work past a damaged wallet or credential.
"""

import json
from collections.abc import Collection, Iterable

from sqlalchemy import ColumnElement, Table, delete, insert, or_, select, true, update

from policy.freezes import Freeze
from policy.money import Money
from signerd.core.store import payments
from signerd.core.store.payments import Payment
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction
from signerd.core.store.unfinished import RENEWABLE

# Two freezes of everything that `unfreeze` cannot lift.
RESTORED = Freeze("all", "restored", reason="This store comes from a backup. To sign again: signerd restore confirm")
RETIRED = Freeze("all", "retired", reason="Another store has taken this one's place. Set `store` in signerd.toml.")


def in_place(tx: Transaction, wanted: Freeze) -> Freeze | None:
    row = tx.session.execute(select(core.freezes).where(*_same(wanted))).first()
    if row is None:
        return None
    try:
        addresses, agents = tuple(json.loads(row.addresses)), frozenset(json.loads(row.agents))
    except (ValueError, TypeError):
        addresses, agents = (), frozenset()  # the registry refuses such a row, so nothing is signed meanwhile
    return Freeze(row.kind, row.subject, row.name, addresses, row.reason, row.actor, row.at, agents)


def of_teams(tx: Transaction) -> list[str]:
    """The names of the teams that are frozen."""
    return list(tx.session.execute(select(core.freezes.c.subject).where(core.freezes.c.kind == "team")).scalars())


def save(tx: Transaction, freeze: Freeze) -> None:
    remove(tx, freeze)
    row = {name: getattr(freeze, name) for name in ("kind", "subject", "name", "reason", "actor", "at")}
    tx.session.execute(
        insert(core.freezes),
        {**row, "addresses": json.dumps(freeze.addresses), "agents": json.dumps(sorted(freeze.agents))},
    )


def remove(tx: Transaction, freeze: Freeze) -> None:
    tx.session.execute(delete(core.freezes).where(*_same(freeze)))
    tx.registry_changed()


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


def open_approvals(tx: Transaction, freezes: Collection[Freeze]) -> list[str]:
    """The ids of those under these freezes, newest first."""
    column = core.approvals.c
    statement = select(column.id).where(core.approval_is_open(tx.now), _covered(core.approvals, freezes))
    return list(tx.session.execute(statement.order_by(column.seq.desc())).scalars())


def stop_renewals(tx: Transaction, freezes: Collection[Freeze]) -> None:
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
    return or_(table.c.agent.in_(agents), table.c.origin.in_(payees), table.c.payee.in_(payees))
