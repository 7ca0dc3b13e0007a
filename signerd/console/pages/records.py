"""Payments, customers, the journal and the policy in force."""

import json
from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from policy.rules import NEAR_LIMIT
from signerd.console import filters
from signerd.console.filters import Filter
from signerd.console.request import PageRequest, route, status_of
from signerd.core import accounts, approvals, customers, payments, tasks
from signerd.core.archives import checkpoint
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError, StoreError
from signerd.queries import archived, denials, journal
from signerd.queries.customers import Page, customer_status, find_customers, tightest_of
from signerd.queries.payments import Query, find_payments, total
from signerd.queries.search_words import Words

PAGE = 50
ADDED_UP = 5_000  # a list's total covers this many, unless the reader asks for all


def payment_list(request: PageRequest) -> Response:
    def find(tx: Transaction, query: Query, before: int | None) -> dict[str, Any]:
        found, most = find_payments(tx, query, before, PAGE + 1), None if request["total"] else ADDED_UP
        summed = total(tx, query, most)
        older = found[PAGE - 1].id if len(found) > PAGE else None
        return {"payments": found[:PAGE], "older": older, "total": summed, "partial": summed.payments == most}

    with request.store.read() as tx:
        return filtered(request, tx, "payments.html", find, states=filters.STATES)


def customer_list(request: PageRequest) -> Response:
    with request.store.read() as tx:
        gateways = (each.name for each in tx.unchecked_policy.agents.values() if each.customers)
        agent, name = request["agent"] or next(gateways, ""), request.fields.get("customer", "")
        if not agent:
            raise NotFound("No agent has customers. A gateway needs [agents.NAME.customers] in the policy.")
        accounts.account(tx, agent)
        if name:
            named = [customers.get(tx, agent, name)] if customers.is_name(name) else []
            page = Page([customer_status(tx, each) for each in named if each.number], None)
        else:
            before, words = filters.number(request["before"]), Words.of(request["q"]) if request["q"] else None
            page = find_customers(tx, agent, before, PAGE, NEAR_LIMIT * bool(request["near"]), words)
        found = [(each, tightest_of(tx, each)) for each in page.found]
        count = customers.count(tx, agent)
        return request.page(tx, "customers.html", agent=agent, name=name, found=found, older=page.ends_at, count=count)


def journal_list(request: PageRequest) -> Response:
    def find(tx: Transaction, query: Query, before: int | None) -> dict[str, Any]:
        found = journal.find_entries(tx, query, before, PAGE + 1)
        of_denials = query.kinds and set(query.kinds) <= set(journal.DENIALS)
        denied = denials.count(tx, query, None if request["total"] else ADDED_UP) if of_denials else None
        older = found[PAGE - 1]["seq"] if len(found) > PAGE else None
        return {"entries": found[:PAGE], "older": older, "denied": denied}

    with request.store.read() as tx:
        return filtered(request, tx, "journal.html", find, kinds=journal.kinds(tx), head=tx.journal.head)


def filtered(
    request: PageRequest,
    tx: Transaction,
    template: str,
    find: Callable[[Transaction, Query, int | None], dict[str, Any]],
    **values: Any,
) -> Response:
    """A mistake in the filter keeps the form as it was typed."""
    wanted = Filter.of(request.fields)
    try:
        query, before = wanted.query(tx), filters.number(request["before"])
    except StoreError:
        raise
    except SignerdError as error:
        return request.page(tx, template, status_of(error), wanted=wanted, mistake=str(error), **values)
    values["gap"] = archived.gap_in(tx, query)
    return request.page(tx, template, wanted=wanted, mistake=None, **values, **find(tx, query, before))


def payment_detail(request: PageRequest) -> Response:
    with request.store.read() as tx:
        payment = payments.get(tx, filters.number(request["id"]) or 0)
        if payment is None:
            raise NotFound(f"There is no payment {request['id']}.{checkpoint.hint(tx)}")
        same_request = [] if payment.outside else find_payments(tx, Query(nonces=(payment.nonce,)), None, 50)
        others = [each for each in same_request if each.id != payment.id]
        sources = json.loads(payment.label_sources)
        labels: dict[str, dict[str, str]] = {"policy": {}, "customer": {}, "task": {}, "caller": {}}
        for name, value in json.loads(payment.labels).items():
            labels[sources.get(name, "caller")][name] = value
        return request.page(
            tx,
            "payment.html",
            payment=payment,
            others=others,
            story=journal.story(tx, payment.nonce, [payment.id, *(each.id for each in others)]),
            labels=labels,
            tasks=tasks.chain(tx, payment.task),
            was_pinned=payment.payee_name or "payee.unknown" not in approvals.holds_of(tx, payment.approval),
        )


def policy_in_force(request: PageRequest) -> Response:
    with request.store.read() as tx:
        return request.page(tx, "policy.html", stored=tx.stored_policy(), drift=request.console.home.drift(tx))


ROUTES = [
    route("GET", "/payments", payment_list),
    route("GET", "/payments/{id}", payment_detail),
    route("GET", "/customers", customer_list),
    route("GET", "/journal", journal_list),
    route("GET", "/policy", policy_in_force),
]
