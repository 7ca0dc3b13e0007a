"""Payments, the journal and the policy in force, on pages and as CSV."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields
from typing import Any
from urllib.parse import urlencode

from starlette.responses import Response, StreamingResponse

from policy.assets import network_id
from policy.money import format_money
from policy.quoting import visible
from signerd.console import search
from signerd.console.search import Entry, JournalFilter, PaymentFilter
from signerd.console.visit import Visit, route
from signerd.errors import NotFound
from signerd.store import payments
from signerd.store.payments import Payment
from signerd.store.tables import core
from signerd.store.transaction import Transaction
from signerd.text.values import iso

PAGE = 50
EXPORT_PAGE = 2_000

_PAYMENT_COLUMNS = (
    *("id", "at", "state", "agent", "request_id", "cost", "currency", "origin", "method", "path", "network", "asset"),
    *("payee", "amount", "wallet", "approval", "outside", "seller_success", "transaction", "reason", "labels"),
    "policy_hash",
)
_ENTRY_COLUMNS = ("seq", "at", "kind", "actor", "agent", "payment", "code", "message", "hash", "details")


def payment_list(visit: Visit) -> Response:
    wanted = _payment_filter(visit)
    with visit.store.read() as tx:
        found = search.payments_page(tx, wanted.conditions(tx), search.number(visit["before"]), PAGE + 1)
        return visit.page(
            tx,
            "payments.html",
            payments=found[:PAGE],
            older=found[PAGE - 1].id if len(found) > PAGE else None,
            wanted=wanted,
            query=_query(wanted),
            states=search.STATES,
        )


def payment_detail(visit: Visit) -> Response:
    with visit.store.read() as tx:
        payment = payments.get(tx, search.number(visit["id"]) or 0)
        if payment is None:
            raise NotFound(f"There is no payment {visit['id']}.")
        same_request = [] if payment.outside else payments.find(tx, core.payments.c.nonce == payment.nonce, limit=50)
        others = [each for each in same_request if each.id != payment.id]
        story = search.story(tx, payment.nonce, [payment.id, *(each.id for each in others)])
        return visit.page(
            tx, "payment.html", payment=payment, others=others, story=story, labels=json.loads(payment.labels)
        )


def journal_list(visit: Visit) -> Response:
    wanted = _journal_filter(visit)
    with visit.store.read() as tx:
        found = search.journal_page(tx, wanted.conditions(tx), search.number(visit["before"]), PAGE + 1)
        return visit.page(
            tx,
            "journal.html",
            entries=found[:PAGE],
            older=found[PAGE - 1]["seq"] if len(found) > PAGE else None,
            wanted=wanted,
            query=_query(wanted),
            kinds=search.kinds(tx),
            head=tx.journal.head,
        )


def policy_in_force(visit: Visit) -> Response:
    with visit.store.read() as tx:
        return visit.page(tx, "policy.html", stored=tx.stored_policy(), drift=visit.console.home.drift(tx))


def payments_csv(visit: Visit) -> Response:
    with visit.store.read() as tx:
        conditions, currency = _payment_filter(visit).conditions(tx), tx.stored_policy().currency

    def page(tx: Transaction, before: int | None) -> list[dict[str, Any]]:
        return [_payment_row(each, currency) for each in search.payments_page(tx, conditions, before, EXPORT_PAGE)]

    return _download(visit, "payments.csv", _PAYMENT_COLUMNS, page)


def journal_csv(visit: Visit) -> Response:
    with visit.store.read() as tx:
        conditions = _journal_filter(visit).conditions(tx)

    def page(tx: Transaction, before: int | None) -> list[dict[str, Any]]:
        return [_entry_row(each) for each in search.journal_page(tx, conditions, before, EXPORT_PAGE)]

    return _download(visit, "journal.csv", _ENTRY_COLUMNS, page)


def _download(
    visit: Visit, name: str, columns: Sequence[str], page: Callable[[Transaction, int | None], list[dict[str, Any]]]
) -> Response:
    """Each page is a transaction of its own, so a slow download holds no snapshot open."""

    def chunks() -> Iterator[str]:
        # Without the mark, Excel does not read UTF-8.
        yield "\ufeff" + ",".join(columns) + "\r\n"
        before = None
        while True:
            with visit.store.read() as tx:
                visit.person(tx)
                rows = page(tx, before)
            if not rows:
                return
            text = io.StringIO()
            csv.writer(text, quoting=csv.QUOTE_ALL).writerows([_cell(row.get(key)) for key in columns] for row in rows)
            yield text.getvalue()
            before = rows[-1][columns[0]]

    return StreamingResponse(chunks(), 200, {"content-disposition": f'attachment; filename="{name}"'}, "text/csv")


def _cell(value: object) -> str:
    text = "" if value is None else visible(str(value))
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text


def _payment_row(payment: Payment, currency: str) -> dict[str, Any]:
    return payment._asdict() | {
        "at": iso(payment.at),
        "cost": format_money(payment.cost),
        "currency": currency,
        "network": network_id(payment.chain_id),
    }


def _entry_row(entry: Entry) -> dict[str, Any]:
    details = {name: value for name, value in entry.items() if name not in _ENTRY_COLUMNS}
    return entry | {"at": iso(entry["at"]), "details": json.dumps(details)}


def _payment_filter(visit: Visit) -> PaymentFilter:
    return PaymentFilter(*(visit[field.name] for field in fields(PaymentFilter)))


def _journal_filter(visit: Visit) -> JournalFilter:
    return JournalFilter(*(visit[field.name] for field in fields(JournalFilter)))


def _query(wanted: PaymentFilter | JournalFilter) -> str:
    return urlencode({name: value for name, value in asdict(wanted).items() if value})


ROUTES = [
    route("GET", "/payments", payment_list),
    route("GET", "/payments.csv", payments_csv),
    route("GET", "/payments/{id}", payment_detail),
    route("GET", "/journal", journal_list),
    route("GET", "/journal.csv", journal_csv),
    route("GET", "/policy", policy_in_force),
]
