"""GetCatalog's pages, and the nearest routes that a denial names."""

import hashlib
import re
from contextlib import suppress
from itertools import islice

from policy.money import Money, format_money
from policy.order import Order
from policy.quoting import printable
from policy.rules import UNLISTED
from policy.verdict import Denial
from signerd.api import reading
from signerd.api.answers import denied_message
from signerd.core.actors import Caller
from signerd.core.gate.metering import Host
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries.catalog import Entry, Found, catalog_for, in_turn, nearest_to
from signerd_client.gen import signer_pb2 as pb

MAX_SEARCH, MAX_PAYEE = 200, 253
# A page goes to a model whole. Its size is that of the JSON which the clients make of it.
PAGE_ROUTES, PAGE_CHARACTERS = 50, 20_000
_KEYS_OF_PAGE, _KEYS_OF_PAYEE, _KEYS_OF_ROUTE, _KEYS_OF_INPUT = 630, 130, 200, 60
#: The denials that name the nearest routes.
OFF_THE_LIST = (UNLISTED, "payee.not_for_task")


def catalog_response(
    tx: Transaction, asked: pb.GetCatalogRequest, caller: Caller, agent: str, host: Host
) -> pb.GetCatalogResponse:
    search, payee = reading.text("search", asked.search, MAX_SEARCH), reading.text("payee", asked.payee, MAX_PAYEE)
    catalog = catalog_for(tx, caller, agent, host)
    response = pb.GetCatalogResponse(
        agent=agent, customer=caller.customer, task=caller.task, currency=tx.policy.currency
    )
    if isinstance(catalog, Denial):
        response.left = format_money(0)
        response.inactive.CopyFrom(denied_message(catalog))
        return response
    found = catalog.find(search, payee.strip())
    response.left, response.asks_about_unknown_payees = format_money(catalog.left), catalog.asks_about_unknown_payees
    response.total, response.total_payees = sum(len(each.listed) for each in found), len(found)
    # A token counts entries, so it is good only while the same ones are found.
    listing = [tx.policy.hash, caller.task, search, [each.payee.payee.name for each in found]]
    mark = hashlib.sha256(ascii(listing).encode()).hexdigest()[:8]
    start, size, shown = _start(asked.page_token, mark), _KEYS_OF_PAGE, dict[str, pb.CatalogPayee]()
    for count, (each, listed) in enumerate(islice(in_turn(found), start, None)):
        name, entries = each.payee.payee.name, [each.payee.entry(listed)] if listed else []
        routes = [*map(_route, entries)]
        heading = shown.get(name) or _payee(each)
        size += 0 if name in shown else heading.ByteSize() + _KEYS_OF_PAYEE
        size += sum(route.ByteSize() + _KEYS_OF_ROUTE + _KEYS_OF_INPUT * len(route.inputs) for route in routes)
        size += _KEYS_OF_INPUT * any(entry.gap for entry in entries)
        if count == PAGE_ROUTES or (count and size > PAGE_CHARACTERS):
            response.next_page_token = f"{start + count}-{mark}"
            break
        shown.setdefault(name, heading).routes.extend(routes)
        response.wallet_is_low |= any(entry.max_price == each.payee.covered for entry in entries)
    response.payees.extend(shown.values())
    return response


def name_nearest(tx: Transaction, denied: pb.Denied, caller: Caller, order: Order, host: Host) -> None:
    """Adds them to a denial that is for a route or a task's payee. It stands whether or not they can be found."""
    with suppress(SignerdError):
        if denied.tag in OFF_THE_LIST and (entries := nearest_to(tx, caller, order, host)):
            named = "; ".join(_in_words(each, order, tx.policy.currency) for each in entries)
            denied.nearest.extend(map(_route, entries))
            denied.message += f" The nearest that may be bought: {named}."


def _start(token: str, mark: str) -> int:
    if not token:
        return 0
    if not (parts := re.fullmatch(rf"([0-9]{{1,9}})-{mark}", token.strip())):
        raise SignerdError(
            "page_token is not from this search, or the catalogue has changed since. Start again without it."
        )
    return int(parts[1])


def _payee(found: Found) -> pb.CatalogPayee:
    payee = found.payee.payee
    return pb.CatalogPayee(
        name=payee.name,
        origin=payee.origin,
        about=payee.about,
        category=payee.category,
        left=format_money(found.payee.left),
        sign_in=found.payee.sign_in,
        schemes=found.payee.schemes,
        total=len(found.listed),
    )


def _route(entry: Entry) -> pb.CatalogRoute:
    route, path = entry.route, entry.route.path
    gap = entry.gap and pb.PriceGap(above=format_money(entry.gap[0]), below=format_money(entry.gap[1]))
    return pb.CatalogRoute(
        payee=entry.payee.name,
        pattern=route.pattern,
        method="" if route.is_tool else route.verb or "*",
        path=path,
        url=entry.payee.origin + path if path else "",
        tool=route.glob if route.is_tool else "",
        about=route.description.about,
        inputs=[
            pb.RouteInput(name=each.name, place=each.place, type=each.type, required=each.required)
            for each in route.description.inputs
        ],
        max_price=format_money(entry.max_price),
        listed_price=_optional(entry.listed_price),
        needs_approval=entry.approval_from is not None,
        approval_from=_optional(entry.approval_from),
        denied_between=gap,
    )


def _in_words(entry: Entry, order: Order, currency: str) -> str:
    where = "" if entry.payee.origin == order.target.origin else f" at {entry.payee.origin}"
    asks = "" if entry.approval_from is None else " if a person approves"
    listed = "" if entry.listed_price in (None, entry.max_price) else f" (listed at {_optional(entry.listed_price)})"
    price = f"{format_money(entry.max_price)} {currency}{listed}"
    return f"{printable(entry.route.pattern, 200)}{where}, up to {price}{asks}"


def _optional(amount: Money | None) -> str:
    return "" if amount is None else format_money(amount)
