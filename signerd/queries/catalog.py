"""What a caller may buy now: the payees and routes that every scope over it allows, and the most that each may cost.

It leaves out what depends on the request or the instant: duplicates, risk rules, reviewers and `rate`.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from policy.address import ZERO_ADDRESS
from policy.assets import Asset
from policy.decide import Moment, admitted
from policy.model import Agent, Payee
from policy.money import MAX_MONEY, UNIT, Money
from policy.order import UPTO, Offer, Order
from policy.origin import Target, parse_target
from policy.rules import UNLISTED
from policy.scope import Scope, Spending
from policy.scopes import scopes_over
from policy.verdict import TWO_APPROVERS, Denial
from signerd.core import approvals, grants, tasks
from signerd.core.actors import Caller
from signerd.core.approvals import Approval
from signerd.core.gate.metering import NO_HOST, Host
from signerd.core.gate.next_step import full_for, removed
from signerd.core.gate.request import identify, moment_for
from signerd.core.store.transaction import Transaction
from signerd.drafting.routes import route_of
from signerd.errors import SignerdError
from signerd.queries.catalog_routes import Effort, Listed, PayeeRoutes, PriceList, Route, routes_of, shape_of

MAX_WORDS = 16
NEAREST = 3
# In comparisons of a pattern with a route, which take a few microseconds each.
_EFFORT, _EFFORT_FOR_NEAREST = 40_000, 15_000
_ROUTES_COMPARED = 2000
_FILLERS = {"a", "an", "and", "at", "by", "for", "from", "in", "of", "on", "or", "the", "to", "with"}


class Entry(NamedTuple):
    payee: Payee
    route: Route
    max_price: Money
    listed_price: Money | None
    approval_from: Money | None  # None if no price up to `max_price` needs a person
    gap: tuple[Money, Money] | None  # the prices between these two are denied


class OpenPayee:
    """One payee as a caller finds it. Budgets are read only when a price is asked for."""

    def __init__(self, catalog: "Catalog", routes: PayeeRoutes, held: bool, all_thawed: bool) -> None:
        self._catalog, self._routes, self._held = catalog, routes, held
        self._is_pinned = routes.payee.origin in catalog.moment.policy.pins
        self.payee, self.words = self._routes.payee, self._routes.words
        self.sign_in = self.payee.sign_in and all_thawed and not held

    @cached_property
    def schemes(self) -> list[str]:
        return [each for each in sorted(self.payee.schemes) if self._catalog.covered(each) is not None]

    @cached_property
    def covered(self) -> Money:
        """The most that the wallet can pay it at once."""
        return max(self._catalog.covered(each) or 0 for each in self.payee.schemes)

    @cached_property
    def listed(self) -> list[Listed]:
        if not self.schemes:
            return []
        found = self._routes.within(self._lists, self._catalog.effort)
        if self.payee.pay_to is not None:
            for pattern in self._granted_routes():
                found = self._routes.with_route(found, pattern, self._lists, self._catalog.effort)
            return found
        # Such a payee is never put up for approval.
        return [] if self._held or self._catalog.threshold == 0 else [each for each in found if not each.held]

    @property
    def left(self) -> Money:
        return self._catalog.left_in(self._scopes(approved=False))

    def entry(self, listed: Listed) -> Entry:
        price, threshold = self._routes.price(listed.route, self._lists, self._catalog.effort), self._catalog.threshold
        ceiling = self.covered if price is None else min(price, self.covered)
        unasked = min(ceiling, self._most(approved=False), threshold - 1)
        may_ask = self.payee.pay_to is not None and ceiling >= threshold
        if not self._is_pinned:  # it is held at any price, so the terms for approved payments always apply
            most = unasked = min(ceiling, self._most(approved=True))
        elif not may_ask or (most := min(ceiling, self._most(approved=True))) < threshold:
            most = unasked
        gap = (unasked, threshold) if unasked + 1 < threshold <= most else None
        granted = (each.cost + 1 for each in self._catalog.granted if self._is_answered(listed, each, most))
        asks_from = max([0 if listed.held or self._held else threshold, *granted])
        return Entry(self.payee, listed.route, most, price, asks_from if asks_from <= most else None, gap)

    def _granted_routes(self) -> Iterator[str]:
        """What a person has approved for the rest of the job is mostly in no list."""
        for grant in self._catalog.granted:
            if grant.origin == self.payee.origin and not grants.is_for_any_route(grant):
                with suppress(ValueError):  # no pattern says just that route
                    yield route_of(grant.method, Target(grant.origin, grant.path, ""), exact=True)

    def _is_answered(self, listed: Listed, grant: Approval, most: Money) -> bool:
        """Whether a person's yes for the rest of the job covers the whole route, up to that grant's price."""
        if grant.origin != self.payee.origin or grant.payee not in (self.payee.pay_to or ()):
            return False
        terms, cost = self._catalog.agent.approval, min(grant.cost, most)
        held_for = {
            UNLISTED: listed.held and self._is_pinned,
            "payee.unknown": not self._is_pinned,
            "payee.not_for_task": self._held,
            "approval.threshold": terms.at is not None and cost >= terms.at,
            TWO_APPROVERS: terms.two_approvers_above is not None and cost > terms.two_approvers_above,
        }
        holds = [tag for tag, is_held in held_for.items() if is_held]
        samples = listed.route.samples
        orders = (Order(grant.agent, replace(target, origin=grant.origin), method) for method, target in samples)
        return all(grants.answers(grant, order, grant.offer, holds) for order in orders)

    @cached_property
    def _lists(self) -> list[PriceList]:
        """Those besides the payee's own."""
        scopes = self._scopes(approved=False) if self.payee.name in self._catalog.narrowed else ()
        return [PriceList(s.prices, s.unlisted) for s in scopes if s.prices is not None and s.kind != "payee"]

    def _scopes(self, approved: bool) -> Sequence[Scope]:
        return scopes_over(self._catalog.spending._replace(origin=self.payee.origin, approved=approved))

    def _most(self, approved: bool) -> Money:
        scopes = self._scopes(approved)
        return min([self._catalog.left_in(scopes), *(scope.cap for scope in scopes if scope.cap is not None)])


class Found(NamedTuple):
    payee: OpenPayee
    listed: list[Listed]  # empty for a payee that is only there to sign in at


class Catalog:
    """For an agent that `admitted` lets pay at this moment."""

    def __init__(self, moment: Moment, agent: Agent, granted: Sequence[Approval] = (), effort: int = _EFFORT) -> None:
        self.moment, self.agent, self.granted, self.effort = moment, agent, granted, Effort(effort)
        self.spending = Spending(moment.policy, agent.name, tasks=moment.tasks, customer=moment.customer)
        self.narrowed = {name for task in moment.tasks for name in task.terms.prices}
        self._limiting = [scope for scope in scopes_over(self.spending) if scope.payees is not None]
        at, two_above = agent.approval.at, agent.approval.two_approvers_above
        # The lowest price at which a person is asked.
        self.threshold = min(MAX_MONEY + 1 if at is None else at, (MAX_MONEY if two_above is None else two_above) + 1)
        freezes = (each for each in moment.freezes if each.kind == "payee")
        self.frozen = {subject for each in freezes for subject in (each.subject, *each.addresses)}
        self._covered: dict[str, Money | None] = {}

    @property
    def left(self) -> Money:
        return self.left_in(scopes_over(self.spending))

    @property
    def asks_about_unknown_payees(self) -> bool:
        return self.agent.unknown_payee == "ask" and not self._limiting

    def left_in(self, scopes: Iterable[Scope]) -> Money:
        """The least that any of their budgets has left. So a shared one shows only if it is the tighter limit."""
        left = MAX_MONEY
        for budget in (budget for scope in scopes for budget in scope.budgets if budget.tag != "rate"):
            room = max(budget.limit - budget.used(self.moment.history.usage(budget.key)), 0)
            left = left if budget.counts_payments and room else min(left, room)
        return left

    def covered(self, scheme: str) -> Money | None:
        """The most that the wallet can pay at once in that scheme, in its best token. None if it cannot use it."""
        if scheme not in self._covered:
            agent, assets = self.agent, self.moment.policy.assets.values()
            own = (each for each in assets if each.chain_id in agent.networks and each.symbol in agent.assets)
            found = (self._covered_in(asset, scheme) for asset in own)
            self._covered[scheme] = max((most for most in found if most >= 0), default=None)
        return self._covered[scheme]

    def _covered_in(self, asset: Asset, scheme: str) -> Money:
        """-1 if even a free payment would be denied."""
        history, scale = self.moment.history, 10**asset.decimals

        def offer(cost: Money) -> Offer:
            return Offer(0, asset.chain_id, asset.address, ZERO_ADDRESS, cost * scale // UNIT, scheme=scheme)

        def is_denied(cost: Money) -> bool:
            return scheme == UPTO and history.metering(offer(cost)) is not None

        most = MAX_MONEY
        if funds := history.funds(offer(most)):
            most = 0 if funds.blocked else min(most, max(funds.balance - funds.promised, 0) * UNIT // scale)
        return bisect_left(range(most), True, key=is_denied) - 1 if is_denied(most) else most

    def payees(self, only: str = "") -> Iterator[OpenPayee]:
        """By name, and then the sellers with no pin that were approved for the rest of the job."""
        policy, agent = self.moment.policy, self.agent
        firm = (scope.payees or frozenset() for scope in self._limiting if scope.unlisted != "ask")
        for name in sorted((agent.payees & {only} if only else agent.payees).intersection(*firm)):
            payee = policy.payees[name]
            if payee.origin not in self.frozen and not (payee.pay_to and payee.pay_to <= self.frozen):
                held = any(name not in (scope.payees or ()) for scope in self._limiting)
                yield OpenPayee(self, routes_of(policy, name), held, self.frozen.isdisjoint(payee.pay_to or ()))
        unpinned = [each for each in self.granted if "payee.unknown" in each.holds and each.origin not in policy.pins]
        for origin in sorted({each.origin for each in unpinned}) if self.asks_about_unknown_payees else ():
            if only in ("", origin):
                addresses = frozenset(each.payee for each in unpinned if each.origin == origin)
                seller = Payee(origin, origin, addresses, None, None, {}, (), unlisted="ask")
                yield OpenPayee(self, PayeeRoutes(seller), held=False, all_thawed=False)

    def find(self, search: str = "", payee: str = "") -> list[Found]:
        """What has every word of the search or, if nothing does, what has the most of them."""
        with suppress(ValueError, KeyError):  # a model may as well name a payee by its origin, or by a URL there
            payee = self.moment.policy.pins[parse_target(payee).origin].name
        everything = [Found(each, each.listed) for each in self.payees(payee) if each.listed or each.sign_in]
        if not (words := _words(search)):
            return everything
        best, found = 1, list[Found]()
        for each, listed in everything:
            missing = [word for word in words if word not in each.words]
            counts = [len(words) - sum(word not in one.route.words for word in missing) for one in listed]
            if (most := max(counts, default=len(words) - len(missing))) > best:
                best, found = most, []
            if most == best:
                found.append(Found(each, [one for one, count in zip(listed, counts, strict=True) if count == most]))
        return found

    def nearest(self, order: Order) -> list[Entry]:
        """The routes most like a request: at its own payee or, if that has none for this caller, at the others."""
        target, pin = order.target, self.moment.policy.pins.get(order.target.origin)
        wanted, verb = shape_of(target.tool or target.url_path), "TOOL" if target.tool else order.method

        def at(payees: Iterable[OpenPayee]) -> list[tuple[OpenPayee, Listed]]:
            return list(islice(((each, one) for each in payees for one in each.listed), _ROUTES_COMPARED))

        def likeness(pair: tuple[OpenPayee, Listed]) -> tuple[bool, float, bool]:
            route = pair[1].route
            shared = (route.shape & wanted).bit_count() / (route.shape | wanted).bit_count()
            return route.is_tool == bool(target.tool), shared, route.verb in (verb, "")

        pairs = at(self.payees(pin.name) if pin else ()) or at(islice(self.payees(), _ROUTES_COMPARED))
        return [payee.entry(listed) for payee, listed in nlargest(NEAREST, pairs, key=likeness)]


def catalog_for(
    tx: Transaction, caller: Caller, agent: str, host: Host = NO_HOST, effort: int = _EFFORT
) -> Catalog | Denial:
    """The denial is the one that any payment of the caller's would get."""
    _, account = identify(tx, caller, agent, only_reads=True)
    moment = moment_for(tx, agent, caller.customer, caller.task, host=host)
    limits = removed(account) or admitted(moment, agent)
    if isinstance(limits, Denial):
        return limits
    granted = approvals.grants_of(tx, tasks.job_of(tx, caller.task))
    return full_for(tx, moment.customer) or Catalog(moment, limits, granted, effort)


def nearest_to(tx: Transaction, caller: Caller, order: Order, host: Host) -> list[Entry]:
    catalog = catalog_for(tx, caller, order.agent, host, _EFFORT_FOR_NEAREST)
    return [] if isinstance(catalog, Denial) else catalog.nearest(order)


def in_turn(found: Sequence[Found]) -> Iterator[tuple[Found, Listed | None]]:
    """Each payee's first route, then each one's second, so that one with 1,000 hides no other from the first page."""
    depth = 0
    while found:
        yield from ((each, each.listed[depth] if each.listed else None) for each in found)
        depth += 1
        found = [each for each in found if len(each.listed) > depth]


def _words(search: str) -> set[str]:
    """Models search in phrases, and "for" would find every forecast. A plural also finds its singular."""
    given = set(re.findall(r"[^\W_]+", search.casefold()))
    words = {word.removesuffix("s") if len(word) > 3 else word for word in given - _FILLERS or given}
    if len(words) > MAX_WORDS:
        raise SignerdError(f"search has {len(words)} words; the limit is {MAX_WORDS}.")
    return words
