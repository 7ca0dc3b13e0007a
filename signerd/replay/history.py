"""The past as it would have been under a draft, in memory."""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

from sqlalchemy import select

from policy.budgets import Budget, TotalKey, Usage
from policy.purchase import Purchase
from signerd.store.history import purchase_key, route_key
from signerd.store.tables.core import payments
from signerd.store.totals import IS_COUNTED
from signerd.store.transaction import Transaction

_RECENT_COSTS = 5


@dataclass(slots=True)
class Spend:
    at: int
    cost: int
    nonce: str
    valid_before: int
    tallies: Collection[TotalKey]
    approved: Collection[str] = ()
    counted: bool = True
    invented: bool = False  # signed under the draft only

    def __lt__(self, other: "Spend") -> bool:
        return self.at < other.at


@dataclass(slots=True)
class _Total:
    start: int = 0
    spent: int = 0
    payments: int = 0
    spends: list[Spend] = field(default_factory=list)  # a heap, since outside spending is found late


class DraftHistory:
    """Starts empty at `horizon`. Set `now` and `nonce` before each decision."""

    def __init__(self, tx: Transaction, horizon: int) -> None:
        self.now = horizon
        self.nonce = ""
        self._books = tx
        self._horizon = horizon
        self._totals: dict[TotalKey, _Total] = defaultdict(_Total)
        self._by_route: dict[int, list[Spend]] = defaultdict(list)
        self._by_purchase: dict[int, list[Spend]] = defaultdict(list)
        self._denials: dict[str, deque[int]] = defaultdict(deque)

    def add(self, spend: Spend, route: int, purchase: int) -> None:
        self._by_route[route].append(spend)
        self._by_purchase[purchase].append(spend)
        for tally in spend.tallies:
            if spend.at >= (total := self._totals[tally]).start:
                heapq.heappush(total.spends, spend)
                total.spent, total.payments = total.spent + spend.cost, total.payments + 1

    def release(self, spend: Spend) -> None:
        for tally in spend.tallies if spend.counted else ():
            if spend.at >= (total := self._totals[tally]).start:
                total.spent, total.payments = total.spent - spend.cost, total.payments - 1
        spend.counted = False

    def add_denial(self, agent: str) -> None:
        self._denials[agent].append(self.now)

    def usage(self, tally: TotalKey) -> Usage:
        total = self._totals[tally]
        total.start = max(total.start, tally.window.start(self.now))
        while total.spends and total.spends[0].at < total.start:
            if (gone := heapq.heappop(total.spends)).counted:
                total.spent, total.payments = total.spent - gone.cost, total.payments - 1
        return Usage(total.spent, total.payments)

    def ceiling(self, tally: TotalKey) -> Usage:
        return self.usage(tally)

    def frees_at(self, budget: Budget, needed: int) -> int | None:
        """It changes no verdict."""
        return None

    def last_bought(self, purchase: Purchase) -> int | None:
        earlier = reversed(self._by_purchase.get(purchase_key(purchase), []))
        return next((spend.at for spend in earlier if spend.counted and spend.nonce != self.nonce), None)

    def earlier_costs(self, purchase: Purchase) -> list[int]:
        route = route_key(purchase)
        newest_first = (spend.cost for spend in reversed(self._by_route.get(route, [])) if spend.counted)
        costs = list(islice(newest_first, _RECENT_COSTS))
        if missing := _RECENT_COSTS - len(costs):
            # A usual price has no window, so it can be older than the horizon.
            older = select(payments.c.cost).where(
                payments.c.route == route, payments.c.at + 0 < self._horizon, IS_COUNTED
            )
            costs += self._books.session.execute(older.order_by(payments.c.id.desc()).limit(missing)).scalars()
        return costs

    def denials_since(self, agent: str, since: int, enough: int) -> int:
        times = self._denials[agent]
        while times and times[0] < since:
            times.popleft()
        # The gate does not see denials of its own transaction either.
        return sum(at < self.now for at in islice(times, enough))
