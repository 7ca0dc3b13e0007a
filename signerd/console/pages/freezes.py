"""The kill switch, and what can still be spent in spite of it."""

from dataclasses import replace
from typing import Any

from starlette.responses import Response

from policy.freezes import Freeze
from policy.quoting import printable
from signerd.admin import kill_switch
from signerd.admin.kill_switch import unmatched
from signerd.admin.writing import act
from signerd.console import filters
from signerd.console.request import PageRequest, route, status_of
from signerd.core import freezes
from signerd.core.actors import Right
from signerd.core.freezes import RESTORED, RETIRED, in_place, spendable
from signerd.core.store.entries import FreezeLifted
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError, StoreError
from signerd.queries import journal
from signerd.queries.customers import frozen_customers
from signerd.queries.status import widest_first


def listing(request: PageRequest) -> Response:
    with request.store.read() as tx:
        seq = filters.number(request["lifted"])
        entry = journal.entry(tx, seq) if seq else None
        if not entry or entry["kind"] != FreezeLifted.KIND:
            return _page(request, tx)
        is_back = in_place(tx, Freeze(entry["scope"], entry.get("subject", "")))
        return _page(request, tx, lifted=None if is_back else entry)


def freeze(request: PageRequest) -> Response:
    try:
        with freezes.or_not_frozen(), request.store.read() as tx:
            actor, what = request.person(tx).actor, request["what"] or "all"
            if what not in ("all", "agent", "team", "payee", "customer"):
                raise SignerdError("Choose what to freeze.")
            target = kill_switch.target(tx, **({} if what == "all" else {what: _typed(request, what)}))
    except StoreError:
        raise
    except SignerdError as error:
        with request.store.read() as tx:
            request.person(tx)
            return _page(request, tx, status_of(error), mistake=str(error))
    freezes.freeze(request.store, actor, [target], printable(request["reason"], 500))
    return request.go_to("/freezes", kind=target.kind, subject=target.subject)


def confirm_unfreeze(request: PageRequest) -> Response:
    with request.store.read() as tx:
        if found := _named(request, tx):
            others = [each for each in freezes.listed(tx) if (each.kind, each.subject) != (found.kind, found.subject)]
            return request.page(tx, "unfreeze.html", lifting=found, others=widest_first(others))
        return _show_lifted(request, tx)


def unfreeze(request: PageRequest) -> Response:
    with request.store.read() as tx:
        found = _named(request, tx)
    if found:
        seen_at = (filters.number(request["at"]) or -1) if request["at"] else 0
        act(request.store, request.actor, freezes.unfreeze, replace(found, at=seen_at))
    with request.store.read() as tx:
        return _show_lifted(request, tx)


def _page(request: PageRequest, tx: Transaction, status: int = 200, **values: Any) -> Response:
    present = widest_first(freezes.listed(tx))
    warnings = {each: unmatched(tx, each) for each in present}
    named = request["kind"], _typed(request, "subject")
    just_made = next((each for each in present if (each.kind, each.subject) == named), None)
    present.sort(key=lambda each: (each is not just_made, each.kind != "all", not warnings[each]))
    unlisted = max(frozen_customers(tx) - freezes.CUSTOMERS_LISTED, 0)
    values = {"lifted": None, "mistake": None, "present": present, "made": just_made, "unlisted": unlisted, **values}
    return request.page(tx, "freezes.html", status, spendable=spendable(tx, present), unmatched=warnings, **values)


def _typed(request: PageRequest, field: str) -> str:
    """With its spaces, if it is a customer's name."""
    return request.fields.get(field, "") if "customer" in (field, request["kind"]) else request[field]


def _named(request: PageRequest, tx: Transaction) -> Freeze | None:
    named = request["kind"], _typed(request, "subject")
    found = next((each for each in tx.registry.freezes if (each.kind, each.subject) == named), None)
    if named[0] == "customer" and named[1].isprintable():
        found = in_place(tx, Freeze("customer", named[1]))
    special = in_place(tx, RESTORED) or in_place(tx, RETIRED)
    if special and named[0] == "all" and (named[1] or not found):
        raise SignerdError(f"The console cannot lift that freeze. {special.reason}")
    return found


def _show_lifted(request: PageRequest, tx: Transaction) -> Response:
    """For one that is not frozen, or no longer."""
    for entry in journal.latest(tx, [FreezeLifted.KIND], tx.journal.head.seq + 1, 50):
        if (entry["scope"], entry.get("subject", "")) == (request["kind"], _typed(request, "subject")):
            return request.go_to("/freezes", lifted=str(entry["seq"]))
    raise SignerdError("There is no such freeze, so nothing was lifted.")


ROUTES = [
    route("GET", "/freezes", listing),
    route("POST", "/freeze", freeze),
    route("GET", "/unfreeze", confirm_unfreeze, Right.UNFREEZE),
    route("POST", "/unfreeze", unfreeze, Right.UNFREEZE),
]
