"""What the signed payments of a period needed, as far as a policy still allows them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from policy.budgets import TotalKey
from policy.model import Policy
from policy.money import Money
from policy.order import UPTO, History
from policy.origin import Target
from policy.scope import Spending
from policy.scopes import budgets_over
from signerd.audit.hash_chain import ParsedEntry
from signerd.drafting.replay import recorded
from signerd.drafting.replay.report import Outcome
from signerd.drafting.routes import route_of


class Route(NamedTuple):
    """Requests that the payee's prices, today's and the suggested ones, all treat alike."""

    pattern: str | None  # None if it cannot be listed
    capped_by: frozenset[str]  # today's patterns
    listed_by: frozenset[str]


class Dearest(NamedTuple):
    cost: Money
    method: str
    target: Target


@dataclass
class Needs:
    """Filled by a replay under `policy`, of which it is the observer."""

    policy: Policy
    payments: int = 0
    first_at: int = 0  # when the first of them was signed
    left_out: int = 0  # signed then, and denied by this policy
    signed: set[int] = field(default_factory=set)  # the entries that this policy signs too, and that can be listed
    payees: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by agent
    askers: set[str] = field(default_factory=set)  # agents that paid an origin with no pin
    metered: set[str] = field(default_factory=set)  # payees that were paid by `upto`
    dearest: Counter[str] = field(default_factory=Counter)  # by agent
    routes: dict[str, dict[Route, Dearest]] = field(default_factory=lambda: defaultdict(dict))  # by payee
    cheapest: dict[tuple[str, Route], Money] = field(default_factory=dict)  # by payee and route, free calls apart
    peaks: Counter[TotalKey] = field(default_factory=Counter)
    unlistable: Counter[tuple[str, str]] = field(default_factory=Counter)  # by request and cause

    def __post_init__(self) -> None:
        self._route = lru_cache(maxsize=4096)(self._find_route)

    def __call__(self, entry: ParsedEntry, now: Outcome | None, history: History) -> None:
        if entry["kind"] != "payment.signed":
            return
        if now and now.result == "denied":
            self.left_out += 1
            return
        agent, cost, method, target = entry["agent"], entry["cost"], entry["method"], recorded.target(entry)
        self.payments += 1
        self.first_at = self.first_at or entry["at"]
        self.dearest[agent] = max(self.dearest[agent], cost)
        held = bool(now and now.result == "held")
        for budget in budgets_over(Spending(self.policy, agent, target.origin)):
            self.peaks[budget.key] = max(self.peaks[budget.key], history.usage(budget.key).spent + cost * held)

        why = ""
        if payee := self.policy.pins.get(target.origin):
            self.payees[agent].add(payee.name)
            if entry.get("scheme") == UPTO:
                self.metered.add(payee.name)
            route, why = self._route(payee.name, method, Target(target.origin, target.path, "", target.spelled))
            routes = self.routes[payee.name]
            if not why and cost >= routes.get(route, (0,))[0]:
                routes[route] = Dearest(cost, method, target)
            if 0 < cost < self.cheapest.get((payee.name, route), cost + 1):
                self.cheapest[payee.name, route] = cost
        else:
            self.askers.add(agent)
        if why:
            self.unlistable[f"{method} {target.origin}{target.spelled or target.path}", why] += 1
        elif not held:
            self.signed.add(entry["seq"])

    def _find_route(self, name: str, method: str, target: Target) -> tuple[Route, str]:
        """With why it cannot be listed, if the payee is one that lists nothing yet."""
        payee = self.policy.payees[name]
        capped_by = frozenset(price.pattern for price in payee.prices if price.caps(method, target))
        listed_by = frozenset(price.pattern for price in payee.prices if price.lists(method, target))
        try:
            return Route(route_of(method, target), capped_by, listed_by), ""
        except ValueError as error:
            return Route(None, capped_by, listed_by), str(error) if payee.unlisted == "allow" else ""
