"""Which routes of a payee are open under its own list and under tasks' lists, and at what listed price.

The rules judge requests, and a catalogue shows patterns. So each pattern is turned into two sample requests that have
nothing else in common, and those are put to the rules' own `Price.lists` and `Price.caps`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple
from urllib.parse import quote as percent_encode
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from policy.descriptions import Description
from policy.model import Payee, Policy, Unlisted
from policy.money import Money
from policy.origin import Origin, Target
from policy.prices import SEGMENT, Price, is_ambiguous
from signerd.errors import SignerdError

ANY = "/*"
_HOLE = re.compile(r"\{id\}|\*")
_USUAL_SERVER = "/mcp"  # a tool is also judged by the path of its server, which a policy need not give
_COMPARED = 200  # characters of a path
_MILDEST_FIRST: tuple[Unlisted, ...] = ("allow", "ask", "deny")


class Effort:
    """How many more comparisons a call may make. An agent writes its tasks' patterns, and could make them endless."""

    def __init__(self, left: float = inf) -> None:
        self._left = left

    def spend(self, comparisons: int) -> None:
        self._left -= comparisons
        if self._left < 0:
            raise SignerdError(
                "This task's prices overlap with too many routes to list them. Ask for one payee at a time, or open "
                "the task with fewer * in its prices."
            )


@dataclass(frozen=True, eq=False)
class Route:
    pattern: str  # its path, if it has one, starts with a slash
    description: Description

    @cached_property
    def verb(self) -> str:
        """A method, TOOL, or empty for any method."""
        return self.pattern.rpartition(" ")[0]

    @cached_property
    def glob(self) -> str:
        return self.pattern.rpartition(" ")[2]

    @property
    def is_tool(self) -> bool:
        return self.verb == "TOOL"

    @property
    def path(self) -> str:
        """With the names of its inputs in place of its placeholders. For a tool, that of its server, if it is known."""
        names = (f"{{{each.name}}}" for each in self.description.inputs if each.place == "path")
        return self.description.endpoint if self.is_tool else _HOLE.sub(lambda hole: next(names, hole[0]), self.glob)

    @cached_property
    def samples(self) -> list[tuple[str, Target]]:
        paths = {_HOLE.sub("~", self.glob), self.glob.replace(SEGMENT, "!").replace("*", "!/!")}
        if self.is_tool:
            server = self.description.endpoint or _USUAL_SERVER
            paths = {f"{server}#{self.glob.replace('*', filler)}" for filler in "~!"}
        return [("POST" if self.is_tool else self.verb, Target(Origin(""), path, "")) for path in paths]

    @cached_property
    def ends(self) -> tuple[str, str]:
        """What comes before its first placeholder, and after its last."""
        parts = _HOLE.split(self.glob)
        return parts[0], parts[-1]

    @cached_property
    def spellings(self) -> str:
        """A price can match a sample only if its plain words are in here."""
        paths = "/".join(target.path for _, target in self.samples)
        return f"{paths} {unquote(paths)} {percent_encode(paths)}".lower()

    @cached_property
    def words(self) -> str:
        """What a search looks at."""
        names = (each.name for each in self.description.inputs)
        return " ".join([self.verb, unquote(self.glob), self.description.about, *names]).casefold()

    @cached_property
    def shape(self) -> int:
        return shape_of(_HOLE.sub("", self.glob))


class Listed(NamedTuple):
    route: Route
    held: bool  # some list leaves it to a person


class PriceList:
    """One scope's prices. Each is tried only on routes that have its rarest word, or 1,000 would take seconds."""

    def __init__(self, prices: Sequence[Price], unlisted: Unlisted) -> None:
        self.prices, self._unlisted = prices, unlisted
        self._has_overrides = any(price.overrides for price in prices)

    def says(self, route: Route, effort: Effort) -> Unlisted:
        return "allow" if self._unlisted == "allow" or any(self.listing(route, effort)) else self._unlisted

    def listing(self, route: Route, effort: Effort) -> Iterator[Price]:
        """Those that list the whole of it."""
        return (each for each in self._likely(route, effort) if all(each.lists(*sample) for sample in route.samples))

    def cap(self, route: Route, effort: Effort) -> Money | None:
        overriding = [each for each in self._likely(route, effort) if each.overrides] if self._has_overrides else []
        for price in self._likely(route, effort):
            if any(price.caps(*sample) and not price.gives_way(overriding, *sample) for sample in route.samples):
                return price.cap
        return None

    def _likely(self, route: Route, effort: Effort) -> Iterator[Price]:
        """The lowest first."""
        text = route.spellings
        effort.spend(1 + len(self.prices) * len(text) // 10_000)
        for price in [price for word, price in self._by_word if word in text]:
            effort.spend(1 + price.pattern.count("*") + price.pattern.count(SEGMENT))
            yield price

    @cached_property
    def _by_word(self) -> list[tuple[str, Price]]:
        words = [(_plain_words(price.pattern), price) for price in sorted(self.prices, key=lambda price: price.cap)]
        counts = Counter(word for own, _ in words for word in own)
        return [(min(own, key=lambda word: (counts[word], -len(word)), default=""), price) for own, price in words]


class PayeeRoutes:
    """What the policy alone says of one payee's routes. It is worked out once for each policy."""

    def __init__(self, payee: Payee) -> None:
        self.payee = payee
        self.words = " ".join([payee.name, payee.origin, payee.category or "", payee.about]).casefold()
        self._prices = PriceList(payee.prices, payee.unlisted)
        self._descriptions = {_rooted(pattern): each for pattern, each in payee.routes.items()}
        self._described = PriceList([Price(pattern, 0) for pattern in self._descriptions], "deny")
        self._caps: dict[Route, Money | None] = {}
        priced = dict.fromkeys(_rooted(price.pattern) for price in payee.prices)
        self._server = _only_server(payee)
        found = []
        for pattern in dict.fromkeys([*priced, *self._descriptions, ANY]):
            route = self._route(pattern, self._descriptions.get(pattern, Description()))
            was_checked = pattern in priced and payee.unlisted != "allow"  # when the policy was loaded
            if (said := "allow" if was_checked else _strictest([self._prices], route, Effort())) != "deny":
                found.append(Listed(route, said == "ask"))
        self.listed = _in_order(found)
        self._own = {each.route for each in found}

    def within(self, lists: Sequence[PriceList], effort: Effort) -> list[Listed]:
        """What is left under these lists too: the routes of each that the others allow, and what two have in common."""
        found, scopes = self.listed, [self._prices]
        for prices in lists:
            scopes.append(prices)
            kept, outside = {}, []
            for route, held in found:
                if (said := prices.says(route, effort)) != "deny":
                    kept[route.pattern] = Listed(route, held or said == "ask")
                if said != "allow" and (not route.verb or _HOLE.search(route.glob)) and not route.is_tool:
                    outside.append(route)
            for pattern in [each for price in prices.prices if (each := _rooted(price.pattern)) not in kept]:
                route = self._part(pattern, effort)
                if (said := _strictest(scopes, route, effort)) != "deny":
                    kept[pattern] = Listed(route, said == "ask")
                for shared in _in_common(route, outside, effort) if said != "allow" and not route.is_tool else ():
                    if shared not in kept and _strictest(scopes, part := self._part(shared, effort), effort) == "allow":
                        kept[shared] = Listed(part, False)
            found = _in_order(kept.values())
        return found

    def with_route(self, found: list[Listed], pattern: str, lists: Sequence[PriceList], effort: Effort) -> list[Listed]:
        """With one more in front, if the lists leave it to a person and it has no entry of its own."""
        route = self._part(pattern, effort)
        is_new = all(each.route.pattern != pattern for each in found)
        is_held = _strictest([self._prices, *lists], route, effort) == "ask"
        return [Listed(route, True), *found] if is_new and is_held else found

    def price(self, route: Route, lists: Sequence[PriceList], effort: Effort) -> Money | None:
        """The lowest that any list has for it."""
        if route in self._own and route not in self._caps:
            self._caps[route] = self._prices.cap(route, Effort())
        own = self._caps[route] if route in self._own else self._prices.cap(route, effort)
        return min(
            (cap for cap in (own, *(each.cap(route, effort) for each in lists)) if cap is not None), default=None
        )

    def _part(self, pattern: str, effort: Effort) -> Route:
        """A task's route, described as the narrowest route of the policy that it is a part of."""
        effort.spend(5 + len(pattern) // 16)
        route = self._route(pattern, Description())
        wider = (each.pattern for each in self._described.listing(route, effort))
        whole = max(wider, key=lambda each: len(_HOLE.sub("", each)), default=None)
        if whole is None or whole.startswith("TOOL ") != route.is_tool:
            return route
        description = self._descriptions[whole]
        names = dict(zip(_holes(whole), (each for each in description.inputs if each.place == "path"), strict=False))
        path = [names[hole] for hole in _holes(pattern)] if names.keys() >= {*_holes(pattern)} else []
        others = (each for each in description.inputs if each.place != "path")
        return self._route(pattern, replace(description, inputs=(*path, *others)))

    def _route(self, pattern: str, description: Description) -> Route:
        lacks_server = pattern.startswith("TOOL ") and not description.endpoint
        return Route(pattern, replace(description, endpoint=self._server) if lacks_server else description)


_OF_POLICY: WeakKeyDictionary[Policy, dict[str, PayeeRoutes]] = WeakKeyDictionary()


def routes_of(policy: Policy, payee: str) -> PayeeRoutes:
    known = _OF_POLICY.setdefault(policy, {})
    return known.get(payee) or known.setdefault(payee, PayeeRoutes(policy.payees[payee]))


def shape_of(path: str) -> int:
    """Its pairs and triples of letters as bits, so that two paths are compared in one step, however long."""
    text = path[:_COMPARED].lower().strip("/").encode(errors="replace")
    bits = 0
    for first, second, third in zip(b"//" + text, b"/" + text + b"/", text + b"//", strict=True):
        pair = first * 257 + second
        bits |= 1 << pair % 1021 | 1 << (pair * 263 + third) % 1021
    return bits


def _only_server(payee: Payee) -> str:
    """The path of its MCP server, if the policy names just one."""
    listed = (re.fullmatch(r"(?:POST )?((?:/[\w-]+)*/mcp/?)", price.pattern) for price in payee.prices)
    paths = {each.endpoint for each in payee.routes.values() if each.endpoint} | {each[1] for each in listed if each}
    return paths.pop() if len(paths) == 1 else ""


def _rooted(pattern: str) -> str:
    return pattern if pattern.startswith("TOOL ") else re.sub(r"(^| )\*", r"\1/*", pattern)


def _plain_words(pattern: str) -> set[str]:
    """Those that no server or client spells in another way."""
    glob = pattern.rpartition(" ")[2].lower()
    return set() if "%" in glob else set(re.findall("[a-z0-9]+", glob.replace(SEGMENT, "/")))


def _holes(pattern: str) -> list[tuple[int, int, str]]:
    """Where each placeholder stands."""
    segments = enumerate(pattern.split("/"))
    return [(at, hole.start(), segment) for at, segment in segments for hole in _HOLE.finditer(segment)]


def _strictest(scopes: Iterable[PriceList], route: Route, effort: Effort) -> Unlisted:
    if any(is_ambiguous(target) for _, target in route.samples):
        return "deny"
    return max((each.says(route, effort) for each in scopes), key=_MILDEST_FIRST.index)


def _in_order(found: Iterable[Listed]) -> list[Listed]:
    return sorted(found, key=lambda each: (each.held, each.route.pattern == ANY))


def _in_common(one: Route, others: Sequence[Route], effort: Effort) -> Iterator[str]:
    """Patterns that may lie within both it and one of the others."""
    head, tail = one.ends
    effort.spend(len(others) // 25)
    for other in others:
        start, end = other.ends
        if not (tail.endswith(end) or end.endswith(tail)) or not (head.startswith(start) or start.startswith(head)):
            continue
        effort.spend(1 + len(one.glob) // 64)
        if len(verbs := {one.verb, other.verb} - {""}) <= 1:
            merged = _merged(one.glob.split("/"), other.glob.split("/"))
            for glob in [merged] if merged else [one.glob, other.glob] if one.verb != other.verb else []:
                yield " ".join([*verbs, glob])


def _merged(one: list[str], other: list[str]) -> str | None:
    """Segment by segment, the narrower of the two."""
    shared: list[str] = []
    for at, (mine, theirs) in enumerate(zip(one, other, strict=False)):
        for wide, narrow in ((one, other), (other, one)):
            if at == len(wide) - 1 and wide[at].endswith("*") and narrow[at].startswith(wide[at][:-1]):
                return "/".join([*shared, *narrow[at:]])
        if mine != theirs and not {mine, theirs} & {SEGMENT, "*"}:
            return None
        shared.append(max(mine, theirs, key=lambda segment: (segment != "*", segment != SEGMENT)))
    return "/".join(shared) if len(one) == len(other) else None
