"""The past as it would have been under a draft, in memory."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

from policy.budgets import Budget, Counted, ScopeKey, TotalKey, Usage, added, usage_of
from policy.model import buyer
from policy.money import Money
from policy.order import Funds, Offer, Order
from policy.verdict import Denial
from signerd.core import payments
from signerd.core.archives.archived_facts import RECENT_COSTS
from signerd.core.denials import NOT_PROBES
from signerd.core.gate.history import request_key, route_key
from signerd.core.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.queries import replay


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
    shares: dict[str, Usage] = field(default_factory=dict)  # by purchase

    def set(self, purchase: str, share: Usage) -> None:
        before = self.shares.pop(purchase, Usage(0, 0))
        self.spent += share.spent - before.spent
        self.payments += share.payments - before.payments
        if share.payments:
            self.shares[purchase] = share


class DraftHistory:
    """Starts empty at `horizon`. Set `now`, `nonce`, `customer` and `job` before each decision."""

    def __init__(self, tx: Transaction, horizon: int) -> None:
        self.now = horizon
        self.nonce = ""
        self.customer: str | None = None
        self.job: str | None = None  # if what other jobs bought is no duplicate
        self._tx = tx
        self._horizon = horizon
        self._totals: dict[TotalKey, _Total] = defaultdict(_Total)
        self._by_purchase: dict[str, list[Spend]] = defaultdict(list)  # without those that were voided or renewed
        self._by_route: dict[int, list[Spend]] = defaultdict(list)
        self._by_request: dict[int, list[Spend]] = defaultdict(list)
        self._denials: dict[str, deque[tuple[int, int]]] = defaultdict(deque)

    def attempts(self) -> Sequence[Spend]:
        """Of the purchase that is being decided."""
        return [each for each in self._by_purchase.get(self.nonce, ()) if each.row.state != "reserved"]

    def add(self, spend: Spend) -> None:
        new = spend.row
        self._by_route[new.route].append(spend)
        self._by_request[new.request].append(spend)
        for key in spend.keys:
            heapq.heappush(self._totals[key].spends, spend)
        self._change(spend, lambda old: payments.renewed(old, new) if new.state == "signed" else old)

    def move(self, spend: Spend, state: payments.PaymentState) -> None:
        self._change(spend, lambda each: payments.moved(each, state) if each is spend.row else each)

    def prove(self, spend: Spend, cost: Money) -> None:
        self._change(spend, lambda each: each._replace(proved_cost=cost) if each is spend.row else each)

    def refund(self, spend: Spend, total: Money) -> None:
        self._change(spend, lambda each: payments.refunded(each, total))

    def add_denials(self, agent: str, customer: str | None, tag: str, count: int = 1) -> None:
        if tag not in NOT_PROBES:
            self._denials[buyer(agent, customer)].append((self.now, count))

    def usage(self, key: TotalKey) -> Usage:
        total = self._totals[key]
        total.start = max(total.start, key.window.start(self.now))
        while total.spends and total.spends[0].row.at < total.start:
            purchase = _purchase_of(heapq.heappop(total.spends).row)
            total.set(purchase, usage_of(self._counted(purchase), key, total.start))
        return Usage(total.spent, total.payments)

    def adds(self, key: TotalKey, cost: Money) -> Usage:
        if any(each.row.state == "settled" for each in self.attempts()):
            return Usage(0, 0)
        return added(usage_of(self._counted(self.nonce), key, key.window.start(self.now)), cost)

    def funds(self, offer: Offer) -> Funds | None:
        """The journal has no balances. A denial for lack of funds is kept as it was."""
        return None

    def metering(self, offer: Offer) -> Denial | None:
        """Nor has it allowances."""
        return None

    def ceiling(self, key: TotalKey) -> Usage:
        return self.usage(key)

    def frees_at(self, budget: Budget, needed: int) -> int | None:
        """It changes no verdict."""
        return None

    def last_bought(self, order: Order, since: int) -> int | None:
        earlier = (spend.row for spend in reversed(self._by_request.get(request_key(order, self.customer), [])))
        for row in () if self.attempts() else takewhile(lambda row: row.at >= since, earlier):
            if row.counts and not (self.job and row.task and ScopeKey("task", self.job) not in row.scope_keys):
                return row.at
        return None

    def earlier_costs(self, order: Order) -> list[int]:
        route = route_key(order)
        newest_first = (spend.row.cost for spend in reversed(self._by_route.get(route, [])) if spend.row.counts)
        costs = list(islice(newest_first, RECENT_COSTS))
        if missing := RECENT_COSTS - len(costs):
            # A usual price has no window, so it can be older than the horizon.
            costs += replay.costs_before(self._tx, route, self._horizon, missing)
        return costs

    def denials_since(self, agent: str, since: int, enough: int) -> int:
        denials = self._denials[buyer(agent, self.customer)]
        while denials and denials[0][0] < since:
            denials.popleft()
        # The gate does not see denials of its own transaction either.
        return min(enough, sum(count for at, count in islice(denials, enough) if at < self.now))

    def _change(self, spend: Spend, edit: Callable[[Payment], Payment]) -> None:
        purchase = _purchase_of(spend.row)
        own = [*(each for each in self._by_purchase[purchase] if each is not spend), spend]
        own.sort(key=lambda each: each.row.at)
        for each, row in zip(own, payments.restated([edit(each.row) for each in own]), strict=True):
            each.row = row
        self._by_purchase[purchase] = [each for each in own if not each.row.retired]
        counted = self._counted(purchase)
        for key in {key for each in own for key in each.keys}:
            self._totals[key].set(purchase, usage_of(counted, key, self._totals[key].start))

    def _counted(self, purchase: str) -> list[Counted]:
        own = self._by_purchase.get(purchase, ())
        return [Counted(each.row.at, each.row.net_cost, each.keys) for each in own if each.row.counts]


def _purchase_of(row: Payment) -> str:
    """By its nonce, since the draft may sign what was denied and so has no record."""
    return f"outside {row.id}" if row.outside else row.nonce
