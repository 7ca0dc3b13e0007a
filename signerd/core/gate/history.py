"""Answers the rules' questions about the past from the store."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import inf
from typing import Any, TypeVar, cast

from sqlalchemy import bindparam, case, false, select

from policy.address import Address
from policy.budgets import Budget, ScopeKey, TotalKey, Usage, added, usage_of
from policy.model import buyer
from policy.money import Money
from policy.order import Funds, Offer, Order
from policy.verdict import PASSING, Denial
from policy.window import SECOND
from signerd.core import covers, denials, holdings, payments
from signerd.core.archives import archived_facts
from signerd.core.archives.archived_facts import RECENT_COSTS
from signerd.core.gate.metering import NO_HOST, Host, Meter
from signerd.core.gate.unfinished import GONE_AFTER
from signerd.core.holdings import Place
from signerd.core.payments import Payment
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.totals import Held, scopes_text
from signerd.core.store.transaction import Transaction

T = TypeVar("T")

_LONGEST_FETCH = 30 * SECOND

_COLUMN = core.payments.c
_BOUGHT = (
    select(_COLUMN.at)
    .where(_COLUMN.request == bindparam("request"), _COLUMN.id != bindparam("itself"), _COLUMN.counts)
    .order_by(_COLUMN.id.desc())
    .limit(1)
)
_LAST_BOUGHT = Prepared(_BOUGHT)
_TASK, _TRY, _PURCHASE = core.tasks.c, core.unfinished.c, core.purchases.c
# Only for a purchase with no id of its caller's does a client keep saying that it is at work.
_BEING_FETCHED = _TASK.ended_at.is_(None) & case(
    (_TRY.purchase.is_(None), _PURCHASE.awaited & (_COLUMN.at > bindparam("now") - _LONGEST_FETCH)),
    else_=_TRY.client.is_not(None) & (_TRY.heard_at > bindparam("now") - GONE_AFTER),
)
_FIRST_SINCE = select(_COLUMN.id).where(_COLUMN.at >= bindparam("since"), _COLUMN.outside == false())
_LAST_BOUGHT_FOR_JOB = Prepared(
    _BOUGHT.join_from(core.payments, core.purchases, _PURCHASE.id == _COLUMN.purchase)
    .outerjoin(core.tasks, _TASK.id == _COLUMN.task)
    .outerjoin(core.unfinished, _TRY.purchase == _COLUMN.purchase)
    .where(_COLUMN.id >= _FIRST_SINCE.order_by(_COLUMN.at, _COLUMN.id).limit(1).correlate(None).scalar_subquery())
    .where(_COLUMN.task.is_(None) | _COLUMN.scopes.contains(bindparam("job")) | ~(_PURCHASE.received | _BEING_FETCHED))
)
_COSTS = Prepared(
    select(_COLUMN.id, _COLUMN.cost)
    .where(_COLUMN.route == bindparam("route"), _COLUMN.id != bindparam("itself"), _COLUMN.counts)
    .order_by(_COLUMN.id.desc())
    .limit(RECENT_COSTS)
)


def route_key(order: Order) -> int:
    return _key(order.agent, order.target.origin, order.method, order.target.path)


def request_key(order: Order, customer: str | None) -> int:
    target, who = order.target, buyer(order.agent, customer)
    return order.key or _key(who, target.origin, order.method, target.path, target.secret_hash, order.body_hash)


def _key(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\n".join(parts).encode(), digest_size=8).digest(), signed=True)


class StoredHistory:
    """The past of one purchase, given its attempts. One that is still reserved is being judged again, and is left out.

    It asks the store each question once, so a challenge with many offers holds the lock no longer than one with few.
    """

    def __init__(
        self,
        tx: Transaction,
        wallet: Address,
        attempts: Sequence[Payment] = (),
        customer: str | None = None,
        job: str | None = None,
        agent: str = "",
        host: Host = NO_HOST,
    ) -> None:
        self._tx = tx
        self._customer, self._job, self._agent, self._host = customer, job, agent, host
        self._wallet = wallet
        self._attempts = attempts
        self._earlier = [each for each in attempts if each.state != "reserved"]
        self._itself = next((each.id for each in attempts if each.state == "reserved"), 0)
        self._counted = payments.counted(tx, self._earlier)
        self._answers: dict[Hashable, Any] = {}

    def usage(self, key: TotalKey) -> Usage:
        return self._once(("usage", key), lambda: self._less_itself(key, self._tx.totals.usage(key)))

    def ceiling(self, key: TotalKey) -> Usage:
        return self._once(("ceiling", key), lambda: self._less_itself(key, self._tx.totals.ceiling(key)))

    def adds(self, key: TotalKey, cost: Money) -> Usage:
        if not self._earlier:
            return Usage(cost, 1)
        if any(each.state == "settled" for each in self._earlier):
            return Usage(0, 0)
        return added(usage_of(self._counted, key, key.window.start(self._tx.now)), cost)

    def frees_at(self, budget: Budget, needed: int) -> int | None:
        releases, horizon = self._once(("releases", budget), lambda: self._releases(budget))
        for at, freed in releases:
            if (needed := needed - freed) <= 0:
                return min(at, horizon or at)
        return horizon

    def funds(self, offer: Offer) -> Funds | None:
        if any(offer.amount <= int(each.amount) or each.state == "settled" for each in self._attempts):
            return None
        place = Place(offer.chain_id, offer.asset, self._wallet)
        if (cover := self._once(place, lambda: covers.get(self._tx, place))) is None:
            return None
        others = max(cover.promised - payments.promised(self._attempts, cover), 0)
        return Funds(self._wallet, cover.balance, others, cover.blocked)

    def metering(self, offer: Offer) -> Denial | None:
        if self._itself:
            return None
        place = Place(offer.chain_id, offer.asset, self._wallet)
        meter = self._once(("meter", place), lambda: Meter(self._tx, place, self._attempts, self._host))
        draw = meter.draw(self._agent, offer.amount)
        return draw if isinstance(draw, Denial) and not (self._host.waits and draw.tag in PASSING) else None

    def last_bought(self, order: Order, since: int) -> int | None:
        alike = {"request": request_key(order, self._customer), "itself": self._itself}
        found = [] if self._earlier else self._column(_LAST_BOUGHT, **alike)
        if self._job and found and found[0] >= since:
            job = scopes_text([ScopeKey("task", self._job)])
            found = self._column(_LAST_BOUGHT_FOR_JOB, **alike, job=job, since=since, now=self._tx.now)
        if self._earlier or (found and found[0] >= self._tx.state.archived_before):
            return found[0] if found else None
        asked = alike["request"], since, bool(self._job)
        archived = self._once(asked, lambda: archived_facts.last_bought(self._tx, *asked))
        return max(filter(None, [*found, archived]), default=None)

    def earlier_costs(self, order: Order) -> list[int]:
        def newest() -> list[int]:
            stored = self._tx.session.rows(_COSTS, route=route, itself=self._itself)
            found = [*stored, *archived_facts.costs(self._tx, route)]
            return [cost for _, cost in sorted(found, reverse=True)[:RECENT_COSTS]]

        return self._once(("costs", route := route_key(order)), newest)

    def denials_since(self, agent: str, since: int, enough: int) -> int:
        # Denials in this same transaction count from the next one on.
        known, asked = self._tx.denial_counts, (agent, self._customer, since, enough)
        if asked not in known:
            archived = archived_facts.denials_since(self._tx, agent, self._customer, since)
            known[asked] = min(denials.count_since(self._tx, *asked) + archived, enough)
        return known[asked]

    def _less_itself(self, key: TotalKey, usage: Usage) -> Usage:
        if not self._itself:
            return usage
        start = key.window.start(self._tx.now)
        whole, earlier = (
            usage_of(payments.counted(self._tx, self._attempts), key, start),
            usage_of(self._counted, key, start),
        )
        return Usage(usage.spent - whole.spent + earlier.spent, usage.payments - whole.payments + earlier.payments)

    def _releases(self, budget: Budget) -> tuple[list[tuple[int, int]], int | None]:
        """When other purchases could free how much, soonest first, and when those not looked at could begin to."""
        polls = {node.chain_id: node.poll for node in holdings.node_states(self._tx)}
        window, own = budget.key.window, {each.purchase for each in self._attempts}
        oldest, looked_until = self._tx.totals.walk(budget.key)
        newest = self._tx.totals.walk(budget.key, newest=True)[0] if polls else []
        by_purchase = defaultdict(list)
        for held in {*oldest, *newest}:
            if held.purchase not in own:
                ends = [at for at in (window.leaves(held.at), self._could_expire(held, polls)) if at]
                by_purchase[held.purchase].append((min(ends, default=inf), budget.used(Usage(held.cost, 1))))
        releases = []
        for signatures in by_purchase.values():
            stays = 0  # the largest that leaves later
            for at, amount in sorted(signatures, reverse=True):
                if amount > stays and at != inf:
                    releases.append((int(at), amount - stays))
                stays = max(stays, amount)
        return sorted(releases), window.leaves(looked_until) if looked_until else None

    def _could_expire(self, held: Held, polls: Mapping[int, int]) -> int | None:
        """When a node could prove it unspent. Not expected of one that its seller is said to have settled."""
        if held.state == "settled" or held.chain_id not in polls:
            return None
        if held.facilitator:  # any round may prove that it cost next to nothing
            return self._tx.now + polls[held.chain_id]
        if held.seller_success:
            return None
        over = (held.valid_before + 1) * SECOND
        return over if over > self._tx.now else self._tx.now + polls[held.chain_id]

    def _column(self, statement: Prepared, **values: object) -> list[int]:
        asked = statement, *values.values()
        return self._once(asked, lambda: [row[0] for row in self._tx.session.rows(statement, **values)])

    def _once(self, question: Hashable, ask: Callable[[], T]) -> T:
        if question not in self._answers:
            self._answers[question] = ask()
        return cast(T, self._answers[question])
