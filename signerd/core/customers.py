"""Customers: those whom a gateway pays for. `gate/own_customers.py` says what a caller may set.

There may be millions, so each is read by its key, with its freeze, and none is in the registry.
"""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Text, bindparam, exists, func, insert, literal_column, select, update

from policy.model import Customer
from policy.quoting import quote
from policy.scopes import customer_budgets
from signerd.core.actors import Actor
from signerd.core.store.entries import CustomerAdded, CustomerChanged
from signerd.core.store.journal import canonical
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import agents, customers, freezes
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError, StoreError

MAX_CUSTOMERS = 10_000_000  # of each agent
MAX_NAME = 200


def _is_frozen(agent: ColumnElement[str], name: ColumnElement[str]) -> ColumnElement[bool]:
    subject = agent + literal_column("'/'", Text) + name
    return exists().where(freezes.c.kind == literal_column("'customer'"), freezes.c.subject == subject)


_COLUMN = customers.c
_NAME = bindparam("key", type_=Text)
_ONE = (_COLUMN.agent == bindparam("of")) & (_COLUMN.name == _NAME)
# One that does not exist yet can be frozen too.
_GET = Prepared(
    select(agents.c.name, _NAME, *list(_COLUMN)[2:], _is_frozen(agents.c.name, _NAME))
    .select_from(agents.outerjoin(customers, _ONE))
    .where(agents.c.name == bindparam("of"))
)
_INSERT = Prepared(insert(customers))
_TERMS = ("budgets", "active", "labels")
_UPDATE = Prepared(update(customers).where(_ONE).values({name: bindparam(f"new_{name}") for name in _TERMS}))
_COUNT = Prepared(select(func.max(_COLUMN.number)).where(_COLUMN.agent == bindparam("of")))
WHOLE = select(customers, _is_frozen(_COLUMN.agent, _COLUMN.name))


def is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME and text.isprintable()


def split_name(typed: str) -> tuple[str, str]:
    agent, slash, name = typed.partition("/")
    if not slash:
        raise SignerdError(f"{quote(typed)} does not say whose customer it is. Write AGENT/NAME, as in gateway/acme.")
    return agent.strip(), name


def get(tx: Transaction, agent: str, name: str) -> Customer:
    """One that does not exist yet comes as its first payment would find it."""
    if (agent, name) not in tx.customers:
        rows = tx.session.rows(_GET, of=agent, key=name)
        tx.customers[agent, name] = from_row(rows[0]) if rows else Customer(agent, name)
    return tx.customers[agent, name]


def named(tx: Transaction, agent: str, name: str | None) -> Customer | None:
    return None if name is None else get(tx, agent, name)


def from_row(row: Sequence[Any]) -> Customer:
    agent, name, budgets, active, labels, number, at, frozen = row
    if number is None:
        return Customer(agent, name, frozen=bool(frozen))
    try:
        return Customer(agent, name, _pairs(budgets), bool(active), _pairs(labels), number, at, bool(frozen))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise StoreError("A customer in the store is damaged. `signerd audit verify` names it.") from error


def count(tx: Transaction, agent: str) -> int:
    return int(tx.session.rows(_COUNT, of=agent)[0][0] or 0)


def has_no_room(tx: Transaction, customer: Customer) -> str | None:
    """Why it cannot be made."""
    if customer.number or count(tx, customer.agent) < MAX_CUSTOMERS:
        return None
    return f"Agent {customer.agent} has {MAX_CUSTOMERS:,} customers, which is the limit."


def meet(tx: Transaction, actor: Actor, agent: str, name: str | None) -> None:
    """Makes it, if this is its first payment, approval or task."""
    if (customer := named(tx, agent, name)) and not customer.number:
        save(tx, actor, customer)


def save(tx: Transaction, actor: Actor, customer: Customer) -> Customer:
    """What it has spent is in its payments, so no new terms give budget back."""
    before = get(tx, customer.agent, customer.name)
    budgets, labels = dict(customer.budgets), dict(customer.labels)
    terms = {"budgets": canonical(budgets), "active": customer.active, "labels": canonical(labels)}
    if not before.number:
        customer = customer._replace(number=count(tx, customer.agent) + 1, at=tx.now)
        tx.session.run(_INSERT, customer._asdict() | terms)
    elif customer == before:
        return before
    else:
        new = {f"new_{name}": value for name, value in terms.items()}
        tx.session.run(_UPDATE, {"of": customer.agent, "key": customer.name, **new})
    if customer.budgets != before.budgets:
        # No payment would keep the total of a window that it no longer has, and the window could come back.
        was, now = ({budget.key for budget in customer_budgets(tx.policy, each)} for each in (before, customer))
        for key in was ^ now:
            tx.totals.forget(key)
    tx.customers[customer.agent, customer.name] = customer
    kind = CustomerChanged if before.number else CustomerAdded
    who = {"agent": customer.agent, "customer": customer.name}
    tx.record(actor, kind(**who, budgets=budgets or None, active=customer.active, labels=labels or None))
    return customer


def _pairs(text: str) -> tuple[tuple[str, Any], ...]:
    return () if text == "{}" else tuple(json.loads(text).items())
