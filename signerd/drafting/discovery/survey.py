"""Finds a seller's lists, joins their routes, and says what is known of each once it has been asked."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from typing import Any, NamedTuple

from policy.model import EXACT, Policy, Probe
from policy.money import MAX_MONEY, Money
from policy.origin import Origin
from policy.prices import SEGMENT, Price
from policy.quoting import printable
from signerd.drafting.discovery import formats, openapi
from signerd.drafting.discovery.listed_routes import (
    MAX_ROUTES,
    BadList,
    Listing,
    Route,
    Stated,
    described,
    merged,
    tool_route,
)
from signerd.drafting.quotes import Quote, payable_by_agents, quotes_or_ceilings
from signerd.drafting.routes import Wanted, example_of, route_of
from signerd.drafting.unpaid_requests import MAX_DOCUMENT, Answer, Asker, Document, Failure, Terms
from signerd.text.values import counted
from signerd.x402.wire import InvalidChallenge, check_nesting

USUAL_LISTS = ("/openapi.json", "/.well-known/x402", "/.well-known/x402.json")
USUAL_SERVER = "/mcp"
PATIENCE = 300  # seconds, for one round of requests to the routes of one seller
_TOLD_OF_ONE_LIST = 5


class State(Enum):
    QUOTED = auto()  # by a live 402
    STATED = auto()  # it was not asked, and its list has a price
    UNPRICED = auto()  # it was not asked, and its list has no price to go by
    SIGN_IN = auto()
    UNPAYABLE = auto()
    FREE = auto()


class Standing(NamedTuple):
    state: State
    cost: Money | None = None
    why: str = ""  # it was not asked, or cannot be paid
    is_ceiling: bool = False


@dataclass
class Survey:
    """Of one seller. It sends only GETs and MCP's handshake, until `ask` is given a route that may have an effect."""

    policy: Policy
    origin: Origin
    exact: bool = False
    routes: list[Route] = field(default_factory=list)
    answers: dict[Wanted, Answer] = field(default_factory=dict)
    lists: list[str] = field(default_factory=list)  # the paths of the documents that were read
    servers: list[str] = field(default_factory=list)  # likewise, of MCP servers
    unread: dict[str, str] = field(default_factory=dict)  # by path, why something that is there could not be used
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.payee = self.policy.pins.get(self.origin)
        self.known_lists = self.payee.route_lists if self.payee else ()
        descriptions = self.payee.routes.values() if self.payee else ()
        self.known_servers = {each.endpoint for each in descriptions if each.endpoint}
        self._payable = payable_by_agents(self.policy)

    async def read(self, asker: Asker, given: Sequence[Wanted] = ()) -> None:
        """Each GET among `given` may be a list, an MCP server, a paid route, or the folder that holds a list."""
        paths = [each.probe.path for each in given if each.probe.method == "GET" and each.probe.path != "/"]
        usual = [*USUAL_LISTS, USUAL_SERVER, *(["/"] if given else [])]
        looked_at = list(dict.fromkeys([*paths, *self.known_lists, *usual]))
        documents = await asyncio.gather(*(asker.document(self.origin, path) for path in looked_at))
        own, servers = [each for each in given if each.probe.method != "GET"], set(self.known_servers)
        servers |= {each.probe.path for each in own if each.target.tool}
        for path, found in zip(looked_at, documents, strict=True):
            if isinstance(found, Document) and found.status == 402:
                own += [each for each in given if each.probe == Probe("GET", path) and path != "/"]
            elif _is_mcp(found, path, is_given=path in paths):
                servers.add(path)
            elif path in ("/", USUAL_SERVER) and path not in paths:
                continue
            elif not self._take(path, found, is_expected=path in self.known_lists) and path in paths:
                await self._look_below(asker, path, found)
        # A well-known list may name an MCP server among its URLs.
        named = {path for each in self.routes if each.loose and (path := each.requests[0].probe.path).endswith("/mcp")}
        for path in sorted(servers | set(sorted(named)[:4])):
            await self._read_tools(asker, path, is_expected=path in servers)
        self.routes = [each for each in self.routes if not (each.loose and each.requests[0].probe.path in self.servers)]
        self.routes += map(self._own_route, own)
        self._join()

    async def try_as_mcp(self, asker: Asker, path: str) -> None:
        """For a path that did not show itself as an MCP server. The handshake is a POST."""
        await self._read_tools(asker, path, is_expected=True)
        self._join()

    async def _read_tools(self, asker: Asker, path: str, *, is_expected: bool) -> None:
        tools = await asker.tools(self.origin, path)
        try:
            if isinstance(tools, Failure):
                raise BadList(tools.message)
            self._add(
                path, formats.read_tools(self.origin, path, _decoded(json.dumps(tools, ensure_ascii=False).encode()))
            )
            self.servers.append(path)
            self.unread.pop(path, None)
        except BadList as error:
            if is_expected:
                self.unread[path] = str(error)

    async def ask(self, asker: Asker, routes: Sequence[Route], *, twice: bool) -> list[Route]:
        """Returns those routes as their answers show them, and puts them in place of the old ones."""
        requests = [each for route in routes for each in route.requests if each not in self.answers]
        self.answers |= await (asker.ask_twice if twice else asker.ask_all)(requests, PATIENCE)
        asked, answered = {route.pattern for route in routes}, _by_pattern(map(self._as_answered, routes))
        shown = _by_pattern(part for route in answered for part in self._by_price(route))
        self.routes = _by_pattern([*shown, *(route for route in self.routes if route.pattern not in asked)])
        self.routes.sort(key=_order)
        patterns = {route.pattern for route in shown}
        return [route for route in self.routes if route.pattern in patterns]

    def answers_of(self, route: Route) -> dict[Wanted, Answer]:
        return {each: self.answers[each] for each in route.requests if each in self.answers}

    def needs_consent(self, route: Route) -> bool:
        return route.may_have_effect and route.paid is not False and not self.answers_of(route)

    def is_pinned(self, route: Route) -> bool:
        return self.payee is not None and _is_among(route, self.payee.prices)

    def may_be_skipped(self, route: Route) -> bool:
        """Also where a wider pattern lists it, at a price that may be too low for it."""
        if route.loose or not self.payee:
            return not self.is_pinned(route)
        return all(price.pattern != route.pattern for price in self.payee.prices)

    def is_skipped(self, route: Route) -> bool:
        skipped = self.payee.skipped if self.payee else ()
        is_named = route.pattern in skipped or (route.loose and _is_among(route, (Price(each, 0) for each in skipped)))
        return is_named and self.may_be_skipped(route)

    def standing(self, route: Route) -> Standing:
        answers, failures = list(self.answers_of(route).values()), []
        pinned, schemes = (self.payee.pay_to, self.payee.schemes) if self.payee else (None, {EXACT})
        quoted: list[Quote] = []
        for answer in answers:
            if isinstance(answer, Terms) and not answer.challenge.offers:
                return Standing(State.SIGN_IN)
            quotes = quotes_or_ceilings(answer, self.policy, self._payable, pinned or (), schemes)
            if isinstance(quotes, Failure):
                failures.append(quotes)
            else:
                quoted += quotes
        if quoted:
            dearest = max(quoted, key=lambda quote: quote.cost)
            return Standing(State.QUOTED, dearest.cost, is_ceiling=dearest.is_ceiling)
        if not failures:
            return self._unasked(route, "It could have an effect.")
        tag, message, status = failures[0]
        if tag == "cannot_pay":
            return Standing(State.UNPAYABLE, why=message)
        # With values that the seller may not know, or none, an error says nothing about the price.
        is_final = 200 <= status < 400 or (status in (404, 405, 410) and not route.filled)
        if is_final or (tag == "not_for_sale" and not route.paid and not route.signs_in and not route.may_have_effect):
            return Standing(State.UNPAYABLE if route.paid else State.FREE, why=message)
        return self._unasked(route, message)

    def _unasked(self, route: Route, why: str) -> Standing:
        if route.signs_in:
            return Standing(State.SIGN_IN)
        if route.paid is False:
            return Standing(State.FREE, why=why)
        cost = route.stated.cost(self.policy)
        cost = None if cost is None or cost > MAX_MONEY else cost
        if not route.stated.by_x402:
            return Standing(State.UNPRICED, cost, f"{why} It is listed for MPP, and not for x402.")
        return Standing(State.UNPRICED if cost is None else State.STATED, cost, why)

    async def _look_below(self, asker: Asker, path: str, found: Document | Failure) -> None:
        folder = path.partition("?")[0].rstrip("/")
        for below in (folder + each for each in USUAL_LISTS[:2]):
            if self._take(below, await asker.document(self.origin, below), is_expected=False):
                self.unread.pop(path, None)
                return
        self._take(path, found, is_expected=True)

    def _take(self, path: str, found: Document | Failure, *, is_expected: bool) -> bool:
        """Whether it is a list. Most sellers lack most of the usual ones, or answer any path with a web page."""
        try:
            if isinstance(found, Failure):
                raise BadList(found.message)
            is_absent = found.status != 429 and found.status < 500 and (found.status != 200 or _is_page(found.body))
            if is_absent and not is_expected:
                return False
            if found.status != 200:
                raise BadList(f"It answered {found.status}.")
            self._add(path, self._listing(found))
        except BadList as error:
            self.unread[path] = str(error)
            return False
        self.lists.append(path)
        return True

    def _listing(self, found: Document) -> Listing:
        document = _decoded(found.body)
        if openapi.is_openapi(document):
            return openapi.read_openapi(self.origin, found.path, document)
        if (entries := formats.entries_of(document)) is not None:
            return formats.read_well_known(self.origin, entries, self.exact)
        raise BadList("It is neither OpenAPI nor a list of `resources`.")

    def _add(self, path: str, listing: Listing) -> None:
        if len({(route.pattern, route.requests) for route in (*self.routes, *listing.routes)}) > 2 * MAX_ROUTES:
            raise BadList(f"With it, the seller's lists have more than the limit of {2 * MAX_ROUTES:,} entries.")
        self.routes += listing.routes
        notes = [*listing.notes, *listing.unlistable[:_TOLD_OF_ONE_LIST]]
        if more := listing.unlistable[_TOLD_OF_ONE_LIST:]:
            notes.append(f"Nor can {len(more):,} more.")
        if listing.elsewhere:
            notes.append(f"It lists {counted(listing.elsewhere, 'route')} on other origins, which are not followed.")
        self.notes += [f"{without_query(path)}: {note}" for note in notes]

    def _own_route(self, wanted: Wanted) -> Route:
        if wanted.target.tool:
            return replace(tool_route(wanted), own=True)
        pattern = route_of(wanted.probe.method, wanted.target, self.exact)
        return Route(pattern, (wanted,), described(()), loose=True, own=True)

    def _join(self) -> None:
        """A bare URL belongs to the template that covers it, and gives that a real path to ask."""
        firm = {route.pattern: route for route in _by_pattern(each for each in self.routes if not each.loose)}
        templates = sorted(firm, key=lambda each: (each.count(SEGMENT), firm[each].paid is False))
        # An earlier run may have learned the method of a URL that is listed without one.
        known = [price.pattern for price in self.payee.prices] if self.payee else []
        known += [each for each in self.payee.skipped if not each.startswith("GET ")] if self.payee else []
        joined = []
        for route in (each for each in self.routes if each.loose):
            if template := _covering(templates, route):
                joined.append(_at_url(firm[template], route))
            elif route.any_method and (pattern := _covering(known, route)):
                joined.append(route.by_method(pattern.partition(" ")[0]))
            else:
                joined.append(route)
        self.routes = sorted(_by_pattern([*firm.values(), *joined]), key=_order)

    def _by_price(self, route: Route) -> list[Route]:
        """A dear /items/premium leaves /items/{id}, which would get its price. A dear /items/17 stays."""
        if len(route.requests) == 1 or SEGMENT not in route.pattern:
            return [route]
        alone = {each: replace(route, requests=(each,)) for each in route.requests}
        costs = {each: said.cost or 0 for each in alone if (said := self.standing(alone[each])).state is State.QUOTED}
        least, inputs = min(costs.values(), default=0), route.description.inputs
        description = replace(route.description, inputs=tuple(each for each in inputs if each.place != "path"))
        dear = {
            each: replace(alone[each], pattern=pattern, description=description, stated=Stated())
            for each, cost in costs.items()
            if cost > least and SEGMENT not in (pattern := route_of(route.method, each.target))
        }
        return [replace(route, requests=tuple(each for each in route.requests if each not in dear)), *dear.values()]

    def _as_answered(self, route: Route) -> Route:
        answers = self.answers_of(route)
        if terms := next((each for each in answers.values() if isinstance(each, Terms)), None):
            shown = formats.with_bazaar(route, terms.challenge, self.exact)
            # Where the 402 names another method, it is still that route's 402.
            moved = zip(route.requests, shown.requests, strict=True)
            self.answers |= {new: answers[old] for old, new in moved if old in answers}
            return shown
        statuses = {each.status for each in answers.values() if isinstance(each, Failure)}
        if route.any_method and statuses in ({404}, {405}):
            # After a 404 it may just as well be gone, so its listed price is not enough to pin it.
            return replace(route.by_method("POST"), stated=route.stated if statuses == {405} else Stated())
        return route


def without_query(path: str) -> str:
    """A query can hold a secret."""
    return printable(path.partition("?")[0], 200)


def _is_page(body: bytes) -> bool:
    return body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def _decoded(body: bytes) -> Any:
    if len(body) > MAX_DOCUMENT:
        raise BadList(f"It is larger than the limit of {MAX_DOCUMENT // 2**20} MB.")
    try:
        check_nesting(body, "list")
        return json.loads(body.decode("utf-8-sig"))
    except InvalidChallenge as error:
        raise BadList(str(error)) from None
    except UnicodeDecodeError:
        raise BadList("It is not UTF-8 text.") from None
    except ValueError as error:
        raise BadList(f"It is not valid JSON: {printable(str(error), 120)}.") from None


def _is_mcp(found: Document | Failure, path: str, *, is_given: bool) -> bool:
    """By its answer to a GET, since the handshake is a POST, which anything else might act on."""
    status, body = (found.status, found.body) if isinstance(found, Document) else (0, b"")
    if 400 <= status < 500 and b'"jsonrpc"' in body[:1024]:
        return True
    return path.partition("?")[0].rstrip("/").endswith(USUAL_SERVER) and (is_given or status in (400, 405, 406))


def _is_among(route: Route, prices: Iterable[Price]) -> bool:
    """Whether they list all of it. A bare URL stands only for itself."""
    first = route.requests[0]
    target = first.target if route.loose or first.target.tool else example_of(route.pattern, first.target.origin)[1]
    return any(price.pattern == route.pattern or price.lists(route.method, target) for price in prices)


def _covering(patterns: Sequence[str], route: Route) -> str | None:
    """The first that lists a bare URL, by any method if it came with none."""
    target = route.requests[0].target
    for pattern in patterns:
        method, _, path = pattern.rpartition(" ")
        may_fit = target.path.startswith(path.partition(SEGMENT)[0]) and (route.any_method or method == route.method)
        if may_fit and method and Price(pattern, 0).lists(method, target):
            return pattern
    return None


def _at_url(template: Route, bare: Route) -> Route:
    """The template, to be asked at that URL. Only the template may have a query and a body to send."""
    (target, probe), theirs = bare.requests[0], template.requests[0].probe
    query = "".join(theirs.path.partition("?")[1:]) * ("?" not in probe.path)
    wanted = Wanted(target, probe if bare.own else replace(theirs, path=probe.path + query))
    return replace(template, requests=(wanted,), paid=True, filled=False, own=bare.own)


def _by_pattern(routes: Iterable[Route]) -> list[Route]:
    """One for each pattern. It is asked by the operator's requests, or else at real paths, or else at made-up ones."""
    groups: dict[str, list[Route]] = defaultdict(list)
    for route in routes:
        groups[route.pattern].append(route)
    joined = []
    for group in groups.values():
        best = max(group, key=lambda route: (route.own, not route.filled))
        alike = (route for route in group if (route.own, route.filled) == (best.own, best.filled))
        marks = [route.paid for route in group]
        joined.append(
            replace(
                best,
                requests=tuple(dict.fromkeys(each for route in alike for each in route.requests)),
                description=reduce(merged, (route.description for route in sorted(group, key=lambda r: r.loose))),
                stated=max((route.stated for route in group), key=lambda each: (each.dollars or 0, each.units)),
                paid=True if True in marks else None if None in marks else False,
                loose=all(route.loose for route in group),
            )
        )
    return joined


def _order(route: Route) -> tuple[bool, str, str]:
    method, _, path = route.pattern.partition(" ")
    return method == "TOOL", path, method
