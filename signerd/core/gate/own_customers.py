"""A gateway sets its own customers' terms. The policy's ceiling binds them, now and after every edit."""

from collections.abc import Mapping
from typing import NamedTuple

from policy import task_terms
from policy.model import Customer
from signerd.core import customers
from signerd.core.actors import Caller
from signerd.core.gate.next_step import removed
from signerd.core.gate.request import identify
from signerd.core.store.transaction import Transaction
from signerd.errors import Forbidden, SignerdError


class Change(NamedTuple):
    """As the gateway wrote it. What is None stays as it is."""

    budgets: Mapping[str, str] | None = None
    active: bool | None = None
    labels: Mapping[str, str] | None = None


def set_customer(tx: Transaction, caller: Caller, agent: str, change: Change) -> Customer:
    """Sets the caller's customer. It works for an agent that is frozen or inactive too, since it signs nothing."""
    credential, account = identify(tx, caller, agent)
    if caller.task:
        raise Forbidden("A task's credential cannot set a customer. That needs the gateway's own.")
    if caller.customer is None:
        raise SignerdError("customer is required.")
    if denial := removed(account):
        raise Forbidden(f"No customer was set ({denial.tag}). {denial.message}")
    if (limits := tx.policy.agents.get(agent)) is None or limits.customers is None:
        raise Forbidden(f"No customer was set (customer.not_allowed). The policy has no [agents.{agent}.customers].")
    customer = customers.get(tx, agent, caller.customer)
    if full := customers.has_no_room(tx, customer):
        raise SignerdError(full)
    try:
        if change.budgets is not None:
            budgets = task_terms.parse_budgets(change.budgets, limits.customers, tx.policy.timezone)
            customer = customer._replace(budgets=tuple(sorted(budgets.items())))
        if change.labels is not None:
            customer = customer._replace(labels=tuple(sorted(task_terms.parse_labels(change.labels).items())))
    except ValueError as error:
        raise SignerdError(str(error)) from error
    if change.active is not None:
        customer = customer._replace(active=change.active)
    return customers.save(tx, credential.actor, customer)
