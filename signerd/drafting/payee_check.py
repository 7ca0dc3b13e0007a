"""Compares what sellers ask and list today with what the policy pins."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from itertools import filterfalse
from typing import Literal, NamedTuple

from policy.model import Payee, Policy
from policy.money import Money, format_money
from policy.origin import Target, parse_target
from policy.prices import Price, exceeded
from policy.quoting import listed
from signerd.drafting.discovery.listed_routes import Route
from signerd.drafting.discovery.survey import State, Survey, without_query
from signerd.drafting.quotes import Quote, out_of_reach, payable_by_agents, quotes_of
from signerd.drafting.routes import Wanted, example_of
from signerd.drafting.unpaid_requests import Answer, Asker, Failure, Terms


class Problem(NamedTuple):
    tag: Literal["new_address", "over_cap", "cannot_pay", "not_for_sale", "no_answer"]
    message: str


class Checked(NamedTuple):
    payee: Payee
    request: str  # without its query and body, which can hold secrets
    quotes: Sequence[Quote]
    problems: Sequence[Problem]


class News(NamedTuple):
    """What the seller's own lists say. `route` is a pattern, or the path of a list."""

    payee: Payee
    route: str
    tag: Literal["new_route", "vanished", "not_asked", "over_cap", "no_list"]
    message: str
    is_problem: bool = False
    cost: Money | None = None


class Report(NamedTuple):
    checked: list[Checked]
    news: list[News]
    unchecked: list[str]  # the names of payees that have nothing to ask


async def check(policy: Policy, asker: Asker, allow_effects: bool) -> Report:
    """Beside the policy's probes, it sends only GETs and lists MCP tools, unless `allow_effects`."""
    payable = payable_by_agents(policy)
    asked = [each for each in policy.payees.values() if each.probes or _follows_lists(each)]
    found = await asyncio.gather(*(_Check(policy, payee, payable).run(asker, allow_effects) for payee in asked))
    names = {payee.name for payee in asked}
    return Report(
        [each for checked, _ in found for each in checked],
        [each for _, news in found for each in news],
        [name for name in policy.payees if name not in names],
    )


def _follows_lists(payee: Payee) -> bool:
    """Of any other payee, only the probes can fail the check."""
    return bool(payee.route_lists) or any(map(_is_tool, payee.prices))


def _is_tool(price: Price) -> bool:
    return price.pattern.startswith("TOOL ")


class _Check:
    def __init__(self, policy: Policy, payee: Payee, payable: Collection[tuple[int, str]]) -> None:
        self._policy, self._payee, self._payable = policy, payee, payable
        self._survey = Survey(policy, payee.origin)
        self._probes = [
            Wanted(parse_target(payee.origin + probe.path.partition("?")[0][:4096]), probe) for probe in payee.probes
        ]

    async def run(self, asker: Asker, allow_effects: bool) -> tuple[list[Checked], list[News]]:
        survey = self._survey
        probed, _ = await asyncio.gather(asker.ask_all(self._probes), survey.read(asker))
        survey.answers |= probed
        checked = [self._checked(wanted, probed[wanted]) for wanted in self._probes]

        def may_ask(route: Route) -> bool:
            if survey.is_pinned(route):
                return self._is_due(route) and (not route.may_have_effect or allow_effects)
            return not route.may_have_effect

        await survey.ask(
            asker, [route for route in survey.routes if not survey.is_skipped(route) and may_ask(route)], twice=False
        )
        news = [*self._unread(), *self._vanished(probed)]
        for route in filterfalse(survey.is_skipped, survey.routes):
            state, cost, why, _ = survey.standing(route)
            if not survey.is_pinned(route):
                if state not in (State.FREE, State.UNPAYABLE):
                    news.append(self._new(route, state, cost))
            elif self._is_due(route):
                answers = survey.answers_of(route)
                is_down = any(isinstance(each, Failure) and each.tag == "no_answer" for each in answers.values())
                if answers and (is_down or state not in (State.STATED, State.UNPRICED, State.SIGN_IN)):
                    checked += [self._checked(*each, route) for each in answers.items()]
                elif state is not State.SIGN_IN:
                    news.append(self._not_asked(route, cost, why))
        return checked, news

    def _is_due(self, route: Route) -> bool:
        """Whether a pinned route is checked by the seller's list, for lack of a probe."""
        price = Price(route.pattern, 0)
        has_probe = any(price.lists(each.probe.method, each.target) for each in self._probes)
        return _follows_lists(self._payee) and not has_probe

    def _checked(self, wanted: Wanted, answer: Answer, route: Route | None = None) -> Checked:
        payee, method = self._payee, wanted.probe.method
        request = route.pattern if route else f"{method} {wanted.probe.path.partition('?')[0]}"
        quotes = quotes_of(answer, self._policy, self._payable, payee.pay_to or (), payee.schemes)
        if isinstance(quotes, Failure):
            signs_in = payee.sign_in and isinstance(answer, Terms) and not answer.challenge.offers
            return Checked(payee, request, [], [] if signs_in else [Problem(quotes.tag, quotes.message)])
        problems = []
        if payee.pay_to is not None and (new := {quote.address for quote in quotes} - payee.pay_to):
            message = f"It asks to be paid at {listed(new)}, but is pinned to {listed(payee.pay_to)}."
            problems.append(Problem("new_address", message))
        if above := self._above_cap(method, wanted.target, max(quote.cost for quote in quotes)):
            costs = "Its ceiling is" if max(quotes, key=lambda quote: quote.cost).is_ceiling else "It costs"
            problems.append(Problem("over_cap", f"{costs} {above}"))
        if unreachable := out_of_reach(quotes, self._payable):
            problems.append(Problem("cannot_pay", unreachable))
        return Checked(payee, request, quotes, problems)

    def _above_cap(self, method: str, target: Target, cost: Money) -> str | None:
        payee = self._payee
        caps = [(p.cap, f"the price of {p.pattern}") for p in exceeded(payee.prices, method, target, cost)]
        if payee.max_payment is not None and payee.max_payment < cost:
            caps.append((payee.max_payment, "its max_payment"))
        if not caps:
            return None
        cap, what = min(caps)
        return f"{format_money(cost)} {self._policy.currency}, above {what}, {format_money(cap)}."

    def _new(self, route: Route, state: State, cost: Money | None) -> News:
        price = "" if cost is None else f" at {format_money(cost)} {self._policy.currency}"
        asked = "" if state in (State.QUOTED, State.SIGN_IN) else " It was not asked."
        return News(self._payee, route.pattern, "new_route", f"It is listed{price}, and not pinned.{asked}", cost=cost)

    def _not_asked(self, route: Route, cost: Money | None, why: str) -> News:
        target = route.requests[0].target
        if cost is not None and not route.stated.varies and (above := self._above_cap(route.method, target, cost)):
            return News(
                self._payee, route.pattern, "over_cap", f"It was not asked, but is listed at {above}", True, cost
            )
        return News(self._payee, route.pattern, "not_asked", why, cost=cost)

    def _unread(self) -> Iterator[News]:
        survey = self._survey
        for path, why in survey.unread.items():
            if path in survey.known_lists or path in survey.known_servers:
                yield News(self._payee, without_query(path), "no_list", why, is_problem=True)

    def _vanished(self, probed: dict[Wanted, Answer]) -> Iterator[News]:
        survey, payee = self._survey, self._payee
        patterns = {route.pattern for route in survey.routes}
        for price in (each for each in payee.prices if each.pattern not in patterns):
            method, example = example_of(price.pattern, payee.origin)
            if any(price.lists(r.method, each.target) for r in survey.routes for each in r.requests) or any(
                Price(pattern, 0).lists(method, example) for pattern in patterns
            ):
                continue
            answers = any(
                isinstance(said, Terms) and price.lists(w.probe.method, w.target) for w, said in probed.items()
            )
            if _is_tool(price):
                server = payee.routes[price.pattern].endpoint if price.pattern in payee.routes else ""
                if server in survey.servers or (not server and survey.servers):
                    yield News(payee, price.pattern, "vanished", "Its MCP server no longer lists it.", True)
                elif not server:
                    yield News(payee, price.pattern, "not_asked", "The policy has no `endpoint` for its MCP server.")
            elif payee.route_lists and not survey.unread.keys() & {*payee.route_lists}:
                still = ", but it still answers 402" * answers
                # A route at the price of 0 is one to sign in at, which few sellers list.
                is_lost = not answers and price.cap > 0
                yield News(payee, price.pattern, "vanished", f"The seller does not list it{still}.", is_lost)
            elif survey.lists and not payee.route_lists and not answers:
                yield News(payee, price.pattern, "vanished", "The seller does not list it.")
