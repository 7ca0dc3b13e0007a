"""Answers the rules' questions about the past from the store."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Hashable
from itertools import accumulate
from typing import Any, TypeVar, cast

from sqlalchemy import bindparam, select

from policy.budgets import Budget, TotalKey, Usage
from policy.purchase import Purchase
from signerd.store import denials, payments
from signerd.store.payments import Payment
from signerd.store.session import Prepared
from signerd.store.tables import core
from signerd.store.totals import IS_COUNTED
from signerd.store.transaction import Transaction

T = TypeVar("T")

RECENT_COSTS = 5

_COLUMN = core.payments.c
_LAST_BOUGHT = Prepared(
    select(_COLUMN.at)
    .where(_COLUMN.purchase == bindparam("purchase"), _COLUMN.nonce != bindparam("nonce"), IS_COUNTED)
    .order_by(_COLUMN.id.desc())
    .limit(1)
)
_COSTS = Prepared(
    select(_COLUMN.cost)
    .where(_COLUMN.route == bindparam("route"), _COLUMN.id != bindparam("itself"), IS_COUNTED)
    .order_by(_COLUMN.id.desc())
    .limit(RECENT_COSTS)
)


def route_key(purchase: Purchase) -> int:
    return _key(purchase.agent, purchase.target.origin, purchase.method, purchase.target.path)


def purchase_key(purchase: Purchase) -> int:
    target = purchase.target
    return _key(purchase.agent, target.origin, purchase.method, target.path, target.secret_hash, purchase.body_hash)


def _key(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\n".join(parts).encode(), digest_size=8).digest(), signed=True)


class StoredHistory:
    """The past of one request, which is named by its nonce.

    It asks the store each question once, so a challenge with many offers holds the lock no longer than one with few.
    Budgets leave out the payment `without`: one that is judged again, or one whose place a requote would take.
    """

    def __init__(self, tx: Transaction, nonce: str, without: Payment | None = None) -> None:
        self._tx = tx
        self._nonce = nonce
        self._without = without
        self._without_keys = payments.total_keys(tx, without) if without else set()
        self._answers: dict[Hashable, Any] = {}

    def usage(self, key: TotalKey) -> Usage:
        return self._once(("usage", key), lambda: self._less(key, self._tx.totals.usage(key)))

    def ceiling(self, key: TotalKey) -> Usage:
        return self._once(("ceiling", key), lambda: self._less(key, self._tx.totals.ceiling(key)))

    def frees_at(self, budget: Budget, needed: int) -> int | None:
        def leaving() -> tuple[list[int], list[int]]:
            oldest = self._tx.totals.oldest(budget.key)
            freed = accumulate(1 if budget.counts_payments else charge for _, charge in oldest)
            return [at for at, _ in oldest], list(freed)

        if budget.key.window.since:
            return None
        times, freed = self._once(("leaving", budget), leaving)
        return budget.key.window.leaves(times[min(bisect_left(freed, needed), len(times) - 1)]) if times else None

    def last_bought(self, purchase: Purchase) -> int | None:
        found = self._column(_LAST_BOUGHT, purchase=purchase_key(purchase), nonce=self._nonce)
        return found[0] if found else None

    def earlier_costs(self, purchase: Purchase) -> list[int]:
        itself = self._without.id if self._without and self._without.state == "reserved" else 0
        return self._column(_COSTS, route=route_key(purchase), itself=itself)

    def denials_since(self, agent: str, since: int, enough: int) -> int:
        # Denials in this same transaction count from the next one on.
        known, asked = self._tx.denial_counts, (agent, since, enough)
        if asked not in known:
            known[asked] = denials.count_since(self._tx, agent, since, enough)
        return known[asked]

    def _less(self, key: TotalKey, usage: Usage) -> Usage:
        if not (self._without and key in self._without_keys and self._without.at >= key.window.start(self._tx.now)):
            return usage
        return Usage(usage.spent - self._without.spent, usage.payments - self._without.is_counted)

    def _column(self, statement: Prepared, **values: object) -> list[int]:
        asked = statement, *values.values()
        return self._once(asked, lambda: [row[0] for row in self._tx.session.rows(statement, **values)])

    def _once(self, question: Hashable, ask: Callable[[], T]) -> T:
        if question not in self._answers:
            self._answers[question] = ask()
        return cast(T, self._answers[question])
