"""Answers the rules' questions about the past from the store."""

import hashlib

from sqlalchemy import bindparam, func, literal_column, select

from policy.budgets import Budget, TotalKey, Usage
from policy.purchase import Purchase
from signerd.store.session import Prepared
from signerd.store.tables.core import journal, payments
from signerd.store.totals import IS_COUNTED
from signerd.store.transaction import Transaction

_RECENT_COSTS = 5

_LAST_BOUGHT = Prepared(
    select(payments.c.at)
    .where(payments.c.purchase == bindparam("purchase"), payments.c.nonce != bindparam("nonce"), IS_COUNTED)
    .order_by(payments.c.id.desc())
    .limit(1)
)
_COSTS = Prepared(
    select(payments.c.cost)
    .where(payments.c.route == bindparam("route"), IS_COUNTED)
    .order_by(payments.c.id.desc())
    .limit(_RECENT_COSTS)
)
_DENIALS = Prepared(
    select(func.count()).select_from(
        select(literal_column("1"))
        .select_from(journal)
        .where(journal.c.agent == bindparam("agent"), journal.c.at >= bindparam("since"), journal.c.code.is_not(None))
        .limit(bindparam("enough"))
        .subquery()
    )
)


def route_key(purchase: Purchase) -> int:
    return _key(purchase.agent, purchase.target.origin, purchase.method, purchase.target.path)


def purchase_key(purchase: Purchase) -> int:
    target = purchase.target
    return _key(purchase.agent, target.origin, purchase.method, target.path, target.secret_hash, purchase.body_hash)


def _key(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\n".join(parts).encode(), digest_size=8).digest(), signed=True)


class StoredHistory:
    """The past of one request, which is named by its nonce."""

    def __init__(self, tx: Transaction, nonce: str) -> None:
        self._books = tx
        self._nonce = nonce

    def usage(self, tally: TotalKey) -> Usage:
        return self._books.totals.usage(tally)

    def ceiling(self, tally: TotalKey) -> Usage:
        return self._books.totals.ceiling(tally)

    def frees_at(self, budget: Budget, needed: int) -> int | None:
        return self._books.totals.frees_at(budget, needed)

    def last_bought(self, purchase: Purchase) -> int | None:
        rows = self._books.session.rows(_LAST_BOUGHT, purchase=purchase_key(purchase), nonce=self._nonce)
        return int(rows[0][0]) if rows else None

    def earlier_costs(self, purchase: Purchase) -> list[int]:
        return [row[0] for row in self._books.session.rows(_COSTS, route=route_key(purchase))]

    def denials_since(self, agent: str, since: int, enough: int) -> int:
        # Denials in this same transaction are not written yet, and count from the next one on.
        known, asked = self._books.denial_counts, (agent, since, enough)
        if asked not in known:
            known[asked] = int(self._books.session.rows(_DENIALS, agent=agent, since=since, enough=enough)[0][0])
        return known[asked]
