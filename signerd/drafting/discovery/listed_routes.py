"""A route as a seller lists it. Of the seller's words it holds a pattern, and the names and types of inputs."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from policy.descriptions import INPUT_NAME, MAX_INPUT_NAME, MAX_INPUTS, Description, Input, parse_endpoint
from policy.fields import MAX_PROBE
from policy.model import Policy
from policy.money import Money, parse_money
from policy.origin import Origin
from policy.prices import SEGMENT, parse_pattern
from policy.quoting import printable
from signerd.drafting.discovery.schemas import Field, items, table, text
from signerd.drafting.routes import Wanted, request_for, route_of

MAX_ROUTES = 2000
MAX_READING = 20  # seconds of processor time, since a small file can give every route a great many inputs

# As OpenAPI, Flask, Next.js and Express write a placeholder, and a wildcard.
_HOLE = re.compile(r"\{([^{}]*)\}|<(?:\w+:)?([^<>]*)>|\[+([^\[\]]*)\]+|(?<![^.-]):([A-Za-z_]\w*)|\*(\w*)")
_PATH_VALUE = re.compile(r"\w[\w .~@:,+=-]{0,99}")


class BadList(Exception):
    """Says why a whole list cannot be used."""


@dataclass(frozen=True)
class Stated:
    """A price as a list has it. Of a range, it is the top."""

    dollars: Money | None = None
    units: tuple[tuple[str, int], ...] = ()  # a token's address in lower case, and an amount in its base units
    varies: bool = False
    by_x402: bool = True  # False if the list names only other protocols

    def cost(self, policy: Policy) -> Money | None:
        if self.dollars is not None and policy.currency == "USD":
            return self.dollars
        known = {asset.address.lower(): asset for asset in policy.assets.values() if asset.currency == policy.currency}
        return max((known[token].cost(amount) for token, amount in self.units if token in known), default=None)


@dataclass(frozen=True)
class Route:
    pattern: str
    requests: tuple[Wanted, ...]  # that ask its price
    description: Description
    stated: Stated = Stated()
    paid: bool | None = True  # None if its list marks no route as paid
    signs_in: bool = False
    filled: bool = False  # its path holds an example or a made-up value
    loose: bool = False  # it was listed as one URL, so its pattern is signerd's guess
    any_method: bool = False  # it was listed with no method
    needs_more: bool = False  # it requires an input that its description cannot hold
    own: bool = False  # the operator gave its requests

    @property
    def method(self) -> str:
        return self.requests[0].probe.method

    @property
    def may_have_effect(self) -> bool:
        return self.method != "GET" and not self.own

    def by_method(self, method: str) -> "Route":
        """For one that was listed with none."""
        body = "{}" if method in ("POST", "PUT", "PATCH") else ""
        requests = tuple(Wanted(target, replace(probe, method=method, body=body)) for target, probe in self.requests)
        return replace(self, pattern=f"{method} {self.pattern.partition(' ')[2]}", requests=requests, any_method=False)


@dataclass
class Listing:
    """What one document lists."""

    routes: list[Route] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unlistable: list[str] = field(default_factory=list)
    elsewhere: int = 0  # routes on other origins
    _started: float = field(default_factory=time.thread_time)

    def add(self, route: Route) -> None:
        self.routes.append(route)
        self._count()

    def refuse(self, what: str, why: object) -> None:
        self.unlistable.append(f"{printable(what.partition('?')[0])} cannot be pinned. {why}")
        self._count()

    def add_elsewhere(self) -> None:
        self.elsewhere += 1
        self._count()

    def _count(self) -> None:
        if len(self.routes) + len(self.unlistable) + self.elsewhere > MAX_ROUTES:
            raise BadList(f"It lists more than the limit of {MAX_ROUTES:,} routes. Pin those that you need by URL.")
        if time.thread_time() - self._started > MAX_READING:
            raise BadList(f"Reading it takes longer than the limit of {MAX_READING}s. Pin its routes by URL.")


def http_route(origin: Origin, method: str, template: str, fields: Sequence[Field] = (), body: str = "") -> Route:
    """`template` is a path, with any placeholders and query. Raises ValueError if no policy could list it."""
    path, _, query = template.partition("#")[0].partition("?")
    if not path.startswith("/"):
        raise ValueError("Its path does not start with a slash.")
    given = {each.name: each for each in fields if each.place == "path"}
    segments = re.sub("%(7[BD]|3[CE])", lambda escape: unquote(escape[0]), path, flags=re.IGNORECASE).split("/")
    holes = {at: each for at, each in enumerate(segments) if _HOLE.search(each)}

    def fill(hole: re.Match[str]) -> str:
        value = _as_text(given[name].value) if (name := _name(hole)) in given else ""
        return quote(value, safe="@:,+=") if _PATH_VALUE.fullmatch(value) else "1"

    needed = [(each.name, _as_text(each.value)) for each in fields if each.place == "query" and each.required]
    sent = "&".join(filter(None, [re.sub(r"\{[^{}]*\}", "1", query), urlencode(needed, errors="replace")]))
    filled = "/".join(_HOLE.sub(fill, each) for each in segments)
    wanted = request_for(origin + filled + f"?{sent}" * bool(sent), method, body if len(body) <= MAX_PROBE else "")
    plain = (SEGMENT if at in holes else each for at, each in enumerate(wanted.target.path.split("/")))
    pattern = parse_pattern(f"{wanted.probe.method} {'/'.join(plain)}")
    if len(holes) > MAX_INPUTS:
        raise ValueError(f"It has more than {MAX_INPUTS} placeholders.")
    # A pattern has only whole segments, so {name}.json is described as the input "name.json".
    names = [_HOLE.sub(_name, each) for each in holes.values()]
    in_path = [given.get(name) or Field("path", name, "string", True) for name in names]
    in_query = [Field("query", name, "string", False) for name, _ in parse_qsl(query, keep_blank_values=True)]
    others = [each for each in fields if each.place != "path"]
    description = described([*in_path, *others, *in_query])
    return Route(pattern, (wanted,), description, filled=bool(holes), needs_more=_lacks_any(description, others))


def tool_route(wanted: Wanted, fields: Sequence[Field] = ()) -> Route:
    description = described(fields)
    with suppress(ValueError):
        description = replace(description, endpoint=parse_endpoint(wanted.target.url_path))
    return Route(route_of("POST", wanted.target), (wanted,), description, needs_more=_lacks_any(description, fields))


def _lacks_any(description: Description, fields: Sequence[Field]) -> bool:
    kept = {(each.place, each.name) for each in description.inputs}
    return any(each.required and (each.place, each.name) not in kept for each in fields)


def described(fields: Sequence[Field]) -> Description:
    """An input whose name a policy cannot hold is left out, and optional ones go first where there are too many."""
    inputs: dict[tuple[str, str], Input] = {}
    for each in fields:
        name, number = each.name, 1
        if each.place == "path":
            name = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_.-")[:MAX_INPUT_NAME] or "id"
            while ("path", name) in inputs:
                name = f"{name[: MAX_INPUT_NAME - 4]}_{(number := number + 1)}"
        if INPUT_NAME.fullmatch(name):
            required = each.required or each.place == "path"
            inputs.setdefault((each.place, name), Input(each.place, name, each.type, required))
    kept = set(sorted(inputs.values(), key=lambda each: not each.required)[:MAX_INPUTS])
    return Description(inputs=tuple(each for each in inputs.values() if each in kept))


def merged(first: Description, other: Description) -> Description:
    """All of `first`, and those inputs of `other` that a policy can hold beside its own."""
    places, names = {each.place for each in first.inputs}, {(each.place, each.name) for each in first.inputs}
    taken = {"path"} & places | {"body" if each == "form" else "form" for each in places & {"body", "form"}}
    more = [each for each in other.inputs if each.place not in taken and (each.place, each.name) not in names]
    room = MAX_INPUTS - len(first.inputs)
    if sum(each.place == "path" for each in more) > room:
        more = [each for each in more if each.place != "path"]
    more.sort(key=lambda each: each.place != "path")
    return Description(first.about, (*first.inputs, *more[:room]), first.endpoint or other.endpoint)


def read_price(info: dict[str, Any]) -> Stated:
    """AgentCash's `price` is in decimal dollars. MPP's `offers` and x402's `accepts` are in a token's base units."""
    protocols = [name for each in items(info.get("protocols")) for name in table(each) or [text(each)]]
    by_x402 = not protocols or "x402" in map(str.lower, protocols)
    if (price := info.get("price", info.get("maxPrice"))) is not None:
        terms = price if isinstance(price, dict) else {**info, "amount": price}
        mode = terms.get("mode", terms.get("pricingMode"))
        varies = mode not in (None, "fixed") or "max" in terms or "maxPrice" in terms
        top = terms.get("max", terms.get("maxPrice")) if varies else terms.get("amount")
        with suppress(ValueError):
            if text(terms.get("currency", "USD")).upper() in ("USD", "USDC"):
                return Stated(parse_money(top), varies=varies, by_x402=by_x402)
        return Stated(varies=varies, by_x402=by_x402)
    offers = [table(each) for each in items(info.get("offers") or info.get("accepts")) or [info]]
    units = tuple(
        (text(offer.get("asset", offer.get("currency"))).lower(), int(amount))
        for offer in offers
        if re.fullmatch("[0-9]{1,30}", amount := _as_text(offer.get("amount", offer.get("maxAmountRequired"))))
    )
    by_mpp = all("intent" in offer and offer.get("method") != "x402" for offer in offers)
    return Stated(units=units, by_x402=by_x402 if protocols else not by_mpp)


def _name(hole: re.Match[str]) -> str:
    return "".join(hole.groups(""))


def _as_text(value: object) -> str:
    one = value[0] if isinstance(value, list) and value else value
    return one if isinstance(one, str) else "" if one is None else json.dumps(one)
