"""The past as it would have been under a draft, in memory."""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

from policy.budgets import Budget, TotalKey, Usage
from policy.purchase import Purchase
from signerd.store import past
from signerd.store.history import RECENT_COSTS, purchase_key, route_key
from signerd.store.payments import Payment
from signerd.store.transaction import Transaction


@dataclass(slots=True)
class Spend:
    row: Payment  # as it would stand now
    keys: Collection[TotalKey]
    follows: int = 0  # the real payment whose fate it shares; none if only the draft would have signed it

    def __lt__(self, other: "Spend") -> bool:
        return self.row.at < other.row.at


@dataclass(slots=True)
class _Total:
    start: int = 0
    spent: int = 0
    payments: int = 0
    spends: list[Spend] = field(default_factory=list)  # a heap, since outside spending is found late

    def count(self, row: Payment, sign: int) -> None:
        self.spent += sign * row.spent
        self.payments += sign * row.is_counted


class DraftHistory:
    """Starts empty at `horizon`. Set `now` and `nonce` before each decision."""

    def __init__(self, tx: Transaction, horizon: int) -> None:
        self.now = horizon
        self.nonce = ""
        self._tx = tx
        self._horizon = horizon
        self._left_out: Spend | None = None
        self._totals: dict[TotalKey, _Total] = defaultdict(_Total)
        self._by_route: dict[int, list[Spend]] = defaultdict(list)
        self._by_purchase: dict[int, list[Spend]] = defaultdict(list)
        self._denials: dict[str, deque[tuple[int, int]]] = defaultdict(deque)

    def add(self, spend: Spend) -> None:
        self._by_route[spend.row.route].append(spend)
        self._by_purchase[spend.row.purchase].append(spend)
        for total in self._totals_of(spend):
            heapq.heappush(total.spends, spend)
            total.count(spend.row, 1)

    def change(self, spend: Spend, row: Payment) -> None:
        for total in self._totals_of(spend):
            total.count(spend.row, -1)
            total.count(row, 1)
        spend.row = row

    def add_denials(self, agent: str, count: int = 1) -> None:
        self._denials[agent].append((self.now, count))

    def without(self, spend: Spend) -> Self:
        """The same past, with budgets that leave out the signature whose place a requote would take."""
        other = copy(self)
        other._left_out = spend
        return other

    def usage(self, key: TotalKey) -> Usage:
        total = self._totals[key]
        total.start = max(total.start, key.window.start(self.now))
        while total.spends and total.spends[0].row.at < total.start:
            total.count(heapq.heappop(total.spends).row, -1)
        if (out := self._left_out) and key in out.keys and out.row.at >= total.start:
            return Usage(total.spent - out.row.spent, total.payments - out.row.is_counted)
        return Usage(total.spent, total.payments)

    def ceiling(self, key: TotalKey) -> Usage:
        return self.usage(key)

    def frees_at(self, budget: Budget, needed: int) -> int | None:
        """It changes no verdict."""
        return None

    def last_bought(self, purchase: Purchase) -> int | None:
        earlier = (spend.row for spend in reversed(self._by_purchase.get(purchase_key(purchase), [])))
        return next((row.at for row in earlier if row.is_counted and row.nonce != self.nonce), None)

    def earlier_costs(self, purchase: Purchase) -> list[int]:
        route = route_key(purchase)
        newest_first = (spend.row.cost for spend in reversed(self._by_route.get(route, [])) if spend.row.is_counted)
        costs = list(islice(newest_first, RECENT_COSTS))
        if missing := RECENT_COSTS - len(costs):
            # A usual price has no window, so it can be older than the horizon.
            costs += past.costs_before(self._tx, route, self._horizon, missing)
        return costs

    def denials_since(self, agent: str, since: int, enough: int) -> int:
        denials = self._denials[agent]
        while denials and denials[0][0] < since:
            denials.popleft()
        # The gate does not see denials of its own transaction either.
        return min(enough, sum(count for at, count in islice(denials, enough) if at < self.now))

    def _totals_of(self, spend: Spend) -> list[_Total]:
        return [total for key in spend.keys if spend.row.at >= (total := self._totals[key]).start]
