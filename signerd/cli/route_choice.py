"""`payee add --discover` at the terminal: shows a seller's routes, and has the operator choose among them."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import typer

from policy.model import Policy
from policy.money import format_money
from policy.prices import SEGMENT, Price, parse_pattern
from policy.quoting import quote
from signerd.cli.output import agrees, progress_bars, say, table, warn
from signerd.drafting.discovery.listed_routes import Route
from signerd.drafting.discovery.survey import USUAL_LISTS, USUAL_SERVER, State, Survey, without_query
from signerd.drafting.payee_add import Sale
from signerd.drafting.routes import Wanted
from signerd.drafting.unpaid_requests import Asker, Terms, with_asker
from signerd.errors import SignerdError
from signerd.text.values import counted

T = TypeVar("T")

_PINNABLE = (State.QUOTED, State.STATED, State.SIGN_IN)


class Chosen(NamedTuple):
    sales: list[Sale]
    refusals: list[str]
    notes: list[str]
    lists: list[str]
    declined: list[str]


@dataclass(frozen=True)
class Discovery:
    only: Sequence[str]
    skip: Sequence[str]
    exact: bool
    allow_effects: bool
    yes: bool
    seconds: float

    def run(self, policy: Policy, given: Sequence[Wanted]) -> Chosen:
        origin, *others = {each.target.origin for each in given}
        if others:
            raise SignerdError("--discover is for one seller, and these URLs have several origins. Give one at a time.")
        filters = _Filters(_patterns("--only", self.only), _patterns("--skip", self.skip))
        survey = self._read(Survey(policy, origin, self.exact), given)
        filters.require_use(survey)
        self._ask(survey, [route for route in survey.routes if filters.allow(route) and not route.may_have_effect])
        for_sale = [route for route in survey.routes if survey.standing(route).state is not State.FREE]
        if not (shown := [route for route in for_sale if filters.allow(route)]):
            raise SignerdError(f"{origin} asks for a payment at none of those routes.")
        free = len(survey.routes) - len(for_sale)
        chosen = [route for route in shown if self.only or not survey.is_skipped(route)]
        if not self.yes:
            _show(survey, shown, free=free, numbered=not self.only)
            chosen = chosen if self.only else _prompt(shown, chosen)
        declined = _declined(survey, for_sale, chosen)
        if (risky := [route for route in chosen if survey.needs_consent(route)]) and self._may_send(risky):
            answered = self._ask(survey, risky)
            shown, chosen = (_updated(survey, each, risky, answered) for each in (shown, chosen))
            if not self.yes:
                _show(survey, answered)
        if self.yes:
            _show(survey, shown, free=free)
        return self._chosen(survey, chosen, declined)

    def _with_asker(self, work: Callable[[Asker], Awaitable[T]]) -> T:
        with progress_bars() as progress:
            return with_asker(work, self.seconds, progress)

    def _ask(self, survey: Survey, routes: Sequence[Route]) -> list[Route]:
        return self._with_asker(lambda asker: survey.ask(asker, routes, twice=True))

    def _read(self, survey: Survey, given: Sequence[Wanted]) -> Survey:
        self._with_asker(lambda asker: survey.read(asker, given))
        server = USUAL_SERVER if (path := given[0].probe.path) == "/" else path
        is_silent = not survey.lists and not survey.servers and not survey.routes
        question = f"No list was found. Send a POST to {without_query(server)}, to see if it is an MCP server?"
        if is_silent and (self.allow_effects or (not self.yes and agrees(question))):
            self._with_asker(lambda asker: survey.try_as_mcp(asker, server))
        for path, why in survey.unread.items():
            warn(f"{without_query(path)} was not read. {why}")
        for note in survey.notes:
            warn(note)
        if not survey.routes:
            raise SignerdError(
                f"No routes were found for {survey.origin}. signerd looks at {', '.join(USUAL_LISTS[:2])} and "
                f"{USUAL_SERVER}. Give the URL of its OpenAPI file in JSON, of its MCP server, or of a paid route."
            )
        return survey

    def _may_send(self, routes: Sequence[Route]) -> bool:
        if self.allow_effects or self.yes:
            return self.allow_effects
        say("\nTo learn their prices, signerd would send these with example values, and pay nothing:")
        for request in (each for route in routes for each in route.requests):
            say(f"  {request}")
        return agrees("One that turns out to be free will really run. Send them?")

    def _chosen(self, survey: Survey, routes: Sequence[Route], declined: list[str]) -> Chosen:
        sales, refusals, stated, unpriced = [], [], 0, 0
        for route in routes:
            state, _, why, _ = survey.standing(route)
            live = [Sale(*each, route) for each in survey.answers_of(route).items() if isinstance(each[1], Terms)]
            if state in _PINNABLE:
                sales += live or [Sale(route.requests[0], None, route)]
                stated += state is State.STATED and not survey.is_pinned(route)
            elif self.only and not survey.is_pinned(route):
                refusals.append(f"{route.pattern}: It has no price that signerd can pay. {why}")
            else:
                unpriced += not survey.is_pinned(route)
        notes = []
        if stated:
            notes.append(
                f"For {counted(stated, 'route')} marked NOT ASKED, the price is only the one in the seller's list. "
                "If a 402 there names a higher one, or another address or network, the purchase will be denied."
            )
        if unpriced:
            notes.append(f"Left out, for lack of a price that signerd can pay: {counted(unpriced, 'route')}.")
        if any(survey.needs_consent(route) for route in routes):
            say("To ask the routes that could have an effect, add --allow-effects. Nothing is paid.")
        return Chosen(sales, refusals, notes, survey.lists, declined)


class _Filters(NamedTuple):
    only: Sequence[Price]
    skip: Sequence[Price]

    def allow(self, route: Route) -> bool:
        """A URL with no method is allowed while it may yet turn out to have a wanted one."""
        is_named = not self.only or any(_matches(each, route, route.any_method) for each in self.only)
        return is_named and not any(_matches(each, route, any_method=False) for each in self.skip)

    def require_use(self, survey: Survey) -> None:
        """A slip in --skip would pin what was meant to be left out."""
        for flag, patterns in (("--only", self.only), ("--skip", self.skip)):
            for each in patterns:
                if not any(_matches(each, route, route.any_method) for route in survey.routes):
                    raise SignerdError(f"{flag}: {survey.origin} lists no route like {quote(each.pattern)}.")


def _patterns(flag: str, texts: Sequence[str]) -> list[Price]:
    """As in a policy, though a placeholder may have any name."""
    try:
        return [Price(parse_pattern(re.sub(r"/(\{[^/]*\}|:\w+)", f"/{SEGMENT}", each)), 0) for each in texts]
    except ValueError as error:
        raise SignerdError(f"{flag}: {error}") from None


def _matches(wanted: Price, route: Route, any_method: bool) -> bool:
    method = wanted.pattern.rpartition(" ")[0] if any_method else route.method
    return any(wanted.lists(method, each.target) for each in route.requests)


def _declined(survey: Survey, routes: Sequence[Route], chosen: Sequence[Route]) -> list[str]:
    """One that cannot be paid is not among them, so that it counts as new once it can."""
    taken = {route.pattern for route in chosen}
    left = (route for route in routes if route.pattern not in taken and survey.may_be_skipped(route))
    return [route.pattern for route in left if survey.standing(route).state is not State.UNPAYABLE]


def _updated(survey: Survey, routes: Sequence[Route], old: Sequence[Route], new: Sequence[Route]) -> list[Route]:
    patterns = {route.pattern for route in routes} - {route.pattern for route in old} | {r.pattern for r in new}
    return [route for route in survey.routes if route.pattern in patterns]


def _show(survey: Survey, routes: Sequence[Route], *, free: int = 0, numbered: bool = False) -> None:
    def row(number: int, route: Route) -> list[object]:
        state, cost, why, is_ceiling = survey.standing(route)
        price = "-" if cost is None else format_money(cost)
        if route.stated.varies and (most := route.stated.cost(survey.policy)) is not None:
            price = f"{price}, up to {format_money(most)}" if state is State.QUOTED else f"up to {price}"
        source = {
            State.QUOTED: "live 402" + ", a ceiling (upto)" * is_ceiling,
            State.STATED: f"NOT ASKED, as listed. {why}",
            State.UNPRICED: f"NOT ASKED. {why}",
            State.SIGN_IN: "asks for a sign-in"
            if _is_live(survey, route)
            else "NOT ASKED. It is listed for a sign-in.",
            State.UNPAYABLE: f"cannot be paid. {why}",
            State.FREE: f"free. {why}",
        }[state]
        known = "skipped" if survey.is_skipped(route) else "pinned" if survey.is_pinned(route) else "new"
        return [number] * numbered + [route.pattern, price, known, source]

    headings = ["#"] * numbered + ["route", survey.policy.currency, "policy", "price from"]
    table(headings, (row(*each) for each in enumerate(routes, 1)))
    say(f"Not shown: {counted(free, 'route')} that the seller does not sell.\n" if free else "")


def _is_live(survey: Survey, route: Route) -> bool:
    return any(isinstance(answer, Terms) for answer in survey.answers_of(route).values())


def _prompt(routes: Sequence[Route], suggested: Sequence[Route]) -> list[Route]:
    default = "all" if len(suggested) == len(routes) else "all but the skipped"
    while True:
        try:
            answer = typer.prompt("Which routes? Give numbers such as 1 3-5, or all, or none", default).strip().lower()
        except typer.Abort:
            print()  # the question's line was never ended
            raise SignerdError(
                "Nothing was written. In a script, add --yes, and choose with --only or --skip."
            ) from None
        if answer in (default, "all", "none"):
            return list(suggested if answer == default else routes if answer == "all" else ())
        spans = [re.fullmatch("([0-9]{1,6})(?:-([0-9]{1,6}))?", each) for each in re.findall(r"[^\s,]+", answer)]
        ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
        if (
            ranges
            and len(ranges) == len(spans)
            and all(each and each[0] >= 1 and each[-1] <= len(routes) for each in ranges)
        ):
            return [route for number, route in enumerate(routes, 1) if any(number in each for each in ranges)]
        say(f"That is not a choice. The numbers go from 1 to {len(routes)}.")
