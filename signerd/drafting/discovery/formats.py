"""Reads what sellers publish beside OpenAPI: the well-known list, Bazaar data, and an MCP server's tools."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from policy.fields import MAX_PROBE
from policy.origin import Origin
from policy.prices import METHODS, SEGMENT, Price
from signerd.drafting.discovery.listed_routes import (
    Listing,
    Route,
    Stated,
    described,
    http_route,
    merged,
    read_price,
    tool_route,
)
from signerd.drafting.discovery.schemas import Field, Schemas, items, table, text
from signerd.drafting.routes import path_on, request_for, route_of
from signerd.x402.challenge import Challenge

_LISTS = ("resources", "items", "endpoints", "routes")
_LINKS = ("url", "resource", "path", "endpoint")
_ENTRY = re.compile(r"(?:([A-Za-z]+) +)?((?:/|(?i:https?)://)\S*)")
_TOOL_NAME = re.compile(r"[\w./:-]{1,128}", re.ASCII)
# Cloudflare's `agents` marks paid tools so. No other library is known to mark them.
_IS_PAID, _DOLLARS = "agents-x402/paymentRequired", "agents-x402/priceUSD"


def entries_of(document: object) -> list[Any] | None:
    """Those of a well-known list, or None if this is no such list."""
    for found in (document, *map(table(document).get, _LISTS)):
        if isinstance(found, list):
            return found
        if found is not document and isinstance(found, dict):
            return [{"url": link, **table(each)} for link, each in found.items()]
    return None


def read_well_known(origin: Origin, entries: list[Any], exact: bool) -> Listing:
    """An entry is a URL or a path, with or without a method before it, or a table that has one."""
    listing = Listing()
    for entry in entries:
        about = table(entry)
        links = [entry, *map(about.get, _LINKS), table(about.get("resource")).get("url")]
        if not (parts := _ENTRY.fullmatch(next(filter(None, map(text, links)), "").strip())):
            listing.refuse("An entry", "It has no URL or path.")
        elif (path := path_on(origin, parts[2])) is None:
            listing.add_elsewhere()
        else:
            method = parts[1] or text(about.get("method")) or text(next(iter(items(about.get("methods"))), ""))
            try:
                route = url_route(origin, method.strip().upper() or "GET", path, exact)
            except ValueError as error:
                listing.refuse(path, error)
                continue
            # This list has no agreed unit, so a bare whole number could be dollars or base units.
            is_bare = re.fullmatch("[0-9]+", str(about.get("price")))
            listing.add(replace(route, stated=Stated() if is_bare else read_price(about), any_method=not method))
    return listing


def url_route(origin: Origin, method: str, path: str, exact: bool) -> Route:
    """Unless it is a template, its pattern is made as for a URL that the operator gives."""
    route = http_route(origin, method, path)
    return (
        route if route.filled else replace(route, pattern=route_of(method, route.requests[0].target, exact), loose=True)
    )


def read_tools(origin: Origin, path: str, tools: list[dict[str, Any]]) -> Listing:
    listing = Listing()
    marks_paid = any(_IS_PAID in table(tool["_meta"]) for tool in tools)
    for tool in tools:
        name, schema, meta = tool["name"], tool["inputSchema"], table(tool["_meta"])
        schemas = Schemas(schema)
        arguments = json.dumps(table(schemas.value(schema)))
        try:
            if not _TOOL_NAME.fullmatch(name):
                raise ValueError("Its name is not 1 to 128 ASCII letters, digits, _, ., /, : and -.")
            wanted = request_for(origin + path, "POST", arguments if len(arguments) <= MAX_PROBE else "{}", name)
            route = tool_route(wanted, schemas.fields("arguments", schema))
        except ValueError as error:
            listing.refuse(f"TOOL {name[:100]}", error)
            continue
        paid = meta.get(_IS_PAID) is True if marks_paid else None
        listing.add(replace(route, stated=read_price({"price": meta.get(_DOLLARS)}), paid=paid))
    return listing


def with_bazaar(route: Route, challenge: Challenge, exact: bool) -> Route:
    """What a 402 says of its own route: its inputs and, for a bare URL, its method and its template."""
    bazaar = table(table(challenge.extensions).get("bazaar"))
    first_offer = table(challenge.entries[0]) if challenge.entries else {}
    example = table(table(bazaar.get("info") or first_offer.get("outputSchema")).get("input"))
    fields, first = _bazaar_fields(bazaar, example), route.requests[0]
    if first.target.tool:
        fields = [each for each in fields if each.place == "arguments"]
        return replace(route, description=merged(route.description, described(fields)))
    method, said = route.method, text(example.get("method")).upper()
    if route.any_method and said in METHODS:
        method = "POST" if said == "GET" and "bodyType" in example else said
    places = ("path", "query") if method in ("GET", "HEAD") else ("path", "query", "body", "form")
    fields = [each for each in fields if each.place in places]
    route = replace(route, any_method=False) if method == route.method else route.by_method(method)
    with suppress(ValueError):
        general = http_route(first.target.origin, method, text(bazaar.get("routeTemplate")), fields)
        covers = all(Price(general.pattern, 0).lists(method, each.target) for each in route.requests)
        if route.loose and not exact and covers and SEGMENT in general.pattern:
            inputs = merged(general.description, route.description)
            return replace(route, pattern=general.pattern, description=inputs, loose=False)
    inputs = described([each for each in fields if each.place != "path"])
    # A bare URL shows only the names in its query, so the 402 knows better.
    better, other = (inputs, route.description) if route.loose else (route.description, inputs)
    return replace(route, description=merged(better, other))


def _bazaar_fields(bazaar: dict[str, Any], example: dict[str, Any]) -> list[Field]:
    whole = table(bazaar.get("schema"))
    parts = table(table(table(whole.get("properties")).get("input")).get("properties"))
    if not bazaar:  # version 1 has the fields' schemas where version 2 has an example
        parts = {
            "queryParams": {"properties": example.get("queryParams")},
            "body": {"properties": example.get("bodyFields")},
        }
    is_form = "form" in text(example.get("bodyType"))

    def read(place: Any, schema: object, given: object) -> list[Field]:
        return Schemas(schema, whole).fields(place, schema, given)

    return [
        *read("path", parts.get("pathParams"), example.get("pathParams")),
        *read("query", parts.get("queryParams"), example.get("queryParams")),
        *read("form" if is_form else "body", parts.get("body"), example.get("body")),
        *read("arguments", example.get("inputSchema"), None),
    ]
