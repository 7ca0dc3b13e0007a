"""Payments and the journal as CSV. Each page of rows is a transaction of its own, so none stays open for long."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from typing import TypeVar

from starlette.responses import Response, StreamingResponse

from signerd.console.filters import Filter
from signerd.console.pages.records import journal_list, payment_list
from signerd.console.rendering import zone
from signerd.console.request import PageRequest, route
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries import archived, journal
from signerd.queries.export import Export
from signerd.queries.payments import Query, find_payments
from signerd.text.untrusted import csv_line

T = TypeVar("T")

PAGE = 2_000

_ENTRY_COLUMNS = (
    "seq",
    "at",
    "kind",
    "actor",
    "agent",
    "payment",
    "code",
    "message",
    "hash",
    "details",
    "archived_before",
)


def payments_csv(request: PageRequest) -> Response:
    try:
        with request.store.read() as tx:
            query = Filter.of(request.fields).query(tx)
            before = archived.stamp(archived.gap_in(tx, query))
            export, name = Export.of(tx)._replace(archived_before=before), _name(request, tx, "payments", before)
    except SignerdError:
        return payment_list(request)  # which keeps the form, and says what is wrong
    return _download(name, export.lines(_every(request, find_payments, query, lambda each: each.id)))


def journal_csv(request: PageRequest) -> Response:
    try:
        with request.store.read() as tx:
            query, local = Filter.of(request.fields).query(tx), zone(tx)
            before = archived.stamp(archived.gap_in(tx, query))
            name = _name(request, tx, "journal", before)
    except SignerdError:
        return journal_list(request)

    def lines() -> Iterator[str]:
        yield ",".join(_ENTRY_COLUMNS) + "\r\n"
        for entry in _every(request, journal.find_entries, query, lambda each: each["seq"]):
            details = {name: value for name, value in entry.items() if name not in _ENTRY_COLUMNS}
            at = datetime.fromtimestamp(entry["at"] // 1000, local).isoformat().replace("+00:00", "Z")
            row = entry | {"at": at, "archived_before": before, "details": json.dumps(details, ensure_ascii=False)}
            yield csv_line(row.get(column) for column in _ENTRY_COLUMNS)

    return _download(name, lines())


def _every(
    request: PageRequest,
    find: Callable[[Transaction, Query, int | None, int], list[T]],
    query: Query,
    key: Callable[[T], int],
) -> Iterator[T]:
    before = None
    while True:
        with request.store.read() as tx:
            request.person(tx)
            rows = find(tx, query, before, PAGE)
        if not rows:
            return
        yield from rows
        before = key(rows[-1])


def _name(request: PageRequest, tx: Transaction, what: str, archived_before: str | None) -> str:
    """Says what is in the file, as in payments_agent-ana_since-2027-01-01_made-2027-02-03.csv."""
    made = datetime.fromtimestamp(tx.now // 1000, zone(tx)).date()
    typed = Filter.of(request.fields).typed.items()
    parts = [f"{name}-{re.sub('[^A-Za-z0-9.]+', '-', value)[:42]}" for name, value in typed]
    lacking = f"_archived-before-{archived_before[:10]}" if archived_before else ""
    return f"{what}_{'_'.join(parts or ['all'])[:180]}{lacking}_made-{made}.csv"


def _download(name: str, lines: Iterator[str]) -> Response:
    def chunks() -> Iterator[str]:
        yield "\ufeff"  # without it, Excel does not read UTF-8
        while chunk := "".join(islice(lines, PAGE)):
            yield chunk

    return StreamingResponse(chunks(), 200, {"content-disposition": f'attachment; filename="{name}"'}, "text/csv")


ROUTES = [route("GET", "/payments.csv", payments_csv), route("GET", "/journal.csv", journal_csv)]
