"""Reads the routes of an OpenAPI 3 or Swagger 2 file."""

import json
import re
from dataclasses import replace
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from policy.origin import Origin
from policy.prices import METHODS
from signerd.drafting.discovery.listed_routes import Listing, http_route, read_price
from signerd.drafting.discovery.schemas import MAX_WIDTH, Field, Schemas, items, table, text
from signerd.drafting.routes import path_on
from signerd_client.reply import PAYMENT_HEADERS

_MAX_SERVERS = 16
_FORM = "application/x-www-form-urlencoded"


def is_openapi(document: object) -> bool:
    return bool({"openapi", "swagger", "paths"} & table(document).keys())


def read_openapi(origin: Origin, found_at: str, document: dict[str, Any]) -> Listing:
    listing, schemas = Listing(), Schemas(document)
    servers = document.get("servers") or _swagger_servers(origin, document)
    # A file often still names the server on which it was written. Then only a live 402 shows that a route is here.
    if is_foreign := _base(origin, found_at, servers) is None:
        listing.notes.append("Its `servers` are on other origins, which are not followed. Its paths are tried here.")
        servers = [{"url": re.sub(r"\A[^/]*//[^/]*", "", text(table(each).get("url")))} for each in items(servers)]
    for path, node in table(document.get("paths")).items():
        shared = schemas.resolve(node)
        for method in METHODS:
            if not isinstance(operation := shared.get(method.lower()), dict) or path.startswith("x-"):
                continue
            if (base := _base(origin, found_at, operation.get("servers") or shared.get("servers") or servers)) is None:
                listing.add_elsewhere()
                continue
            listed = map(schemas.resolve, [*items(shared.get("parameters")), *items(operation.get("parameters"))])
            parameters = {(text(each.get("in")), text(each.get("name"))): each for each in listed}
            try:
                if not text(path).startswith("/"):
                    raise ValueError("Its path is too long, or does not start with a slash.")
                route = http_route(origin, method, base + path, *_inputs(schemas, parameters, operation, method))
            except ValueError as error:
                listing.refuse(f"{method} {path[:100]}", error)
                continue
            info = operation.get("x-payment-info", shared.get("x-payment-info"))
            signs_in = info is None and _signs_in(schemas, document, operation)
            paid = info is not None or (not signs_in and "402" in table(operation.get("responses")))
            stated = read_price({} if is_foreign else schemas.resolve(info))
            needs_more = route.needs_more or any(map(_is_required_header, parameters.values()))
            listing.add(replace(route, stated=stated, paid=paid, signs_in=signs_in, needs_more=needs_more))
    if not any(route.paid for route in listing.routes):
        listing.routes = [replace(route, paid=None) for route in listing.routes]
    if schemas.has_remote:
        listing.notes.append("It refers to other files, which are not fetched. Routes or inputs may be missing.")
    return listing


def _swagger_servers(origin: Origin, document: dict[str, Any]) -> list[dict[str, str]]:
    host = text(document.get("host"))
    return [{"url": (f"//{host}" if host else origin) + text(document.get("basePath"))}]


def _base(origin: Origin, found_at: str, servers: object) -> str | None:
    """The path of the first server that is on this origin."""
    for server in map(table, items(servers)[:_MAX_SERVERS]):
        variables, parts = table(server.get("variables")), re.split(r"\{(\w+)\}", text(server.get("url")), maxsplit=8)
        parts[1::2] = [text(table(variables.get(name)).get("default")) for name in parts[1::2]]
        if (path := path_on(origin, "".join(parts) or "/", found_at)) is not None:
            return path.partition("?")[0].rstrip("/")
    return None


def _inputs(
    schemas: Schemas, parameters: dict[tuple[str, str], dict[str, Any]], operation: dict[str, Any], method: str
) -> tuple[list[Field], str]:
    """With a body to send."""
    content, fields = table(schemas.resolve(operation.get("requestBody")).get("content")), []
    for (place, name), each in parameters.items():
        # Swagger 2 has the type on the parameter itself, and the body among the parameters.
        terms = name, each.get("schema", each), place == "path" or each.get("required") is True, schemas.example(each)
        if place == "body":
            content = {"application/json": each}
        elif place in ("path", "query", "formData"):
            fields.append(schemas.field("path" if place == "path" else "query" if place == "query" else "form", *terms))
    kinds = {text(kind).partition(";")[0].strip(): table(media) for kind, media in islice(content.items(), MAX_WIDTH)}
    if method in ("GET", "HEAD"):
        return [each for each in fields if each.place != "form"], ""
    if (media := next((each for kind, each in kinds.items() if kind.endswith("json")), None)) is not None:
        example = schemas.example(media)
        value = example or (schemas.value(media["schema"]) if "schema" in media else {})
        fields = [each for each in fields if each.place != "form"] + schemas.fields(
            "body", media.get("schema"), example
        )
        return fields, json.dumps(value if isinstance(value, dict | list) else {})
    media = kinds.get(_FORM) or kinds.get("multipart/form-data") or {}
    values = {each.name: each.value for each in fields if each.place == "form" and each.required}
    values |= table(schemas.example(media) or schemas.value(media.get("schema")))
    return fields + schemas.fields("form", media.get("schema")), urlencode(values, errors="replace")


def _is_required_header(parameter: dict[str, Any]) -> bool:
    """Apart from the one that carries the payment."""
    is_payment = text(parameter.get("name")).upper() in PAYMENT_HEADERS
    return parameter.get("in") in ("header", "cookie") and parameter.get("required") is True and not is_payment


def _signs_in(schemas: Schemas, document: dict[str, Any], operation: dict[str, Any]) -> bool:
    known = table(table(document.get("components")).get("securitySchemes"))
    ways = items(operation.get("security", document.get("security")))[:_MAX_SERVERS]
    names = (name for way in ways for name in islice(table(way), _MAX_SERVERS))
    return any(schemas.resolve(known.get(name)).get("x-agentcash-auth-kind") == "siwx" for name in names)
