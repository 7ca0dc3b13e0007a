"""Follows the journal, and tells the operator when a route's price has risen, whichever agents paid for it.

Any agent can invent a URL and a price. So nothing here is read by a rule or sent to an agent, only a signed payment
sets a usual price, and each agent has its own share of the table and of the notices.
"""

import hashlib
from collections import Counter
from typing import NamedTuple

from policy.window import DAY, HOUR
from signerd.audit.hash_chain import ParsedEntry, parse_entry
from signerd.core.actors import SIGNERD
from signerd.core.store.entries import PaymentSigned, PriceRose
from signerd.core.store.transaction import Transaction
from signerd.drafting import route_prices
from signerd.drafting.route_prices import RoutePrice
from signerd.drafting.routes import without_ids

RISE_PERCENT = 20
ROUTES_PER_AGENT = 1000
RISES_PER_AGENT = 10  # in a day
RISES_IN_ALL = 1000  # likewise

_BATCH = 4000  # entries in one look
_NEW_ROUTES = 100  # of one agent in one look, which keeps the write short
_MAX_LAG = 100_000  # entries further back are skipped, as after an upgrade
_MAX_PATH = 500


class Seen(NamedTuple):
    position: int  # from which the journal was read
    last: int
    rows: list[RoutePrice]
    rises: list[PriceRose]


def look(tx: Transaction) -> Seen | None:
    """Does all the reading, outside the write lock. None if there is nothing to keep."""
    position, head = route_prices.position(tx), tx.state.journal_seq
    after = max(position, head - _MAX_LAG)
    last = min(after + _BATCH, head)
    entries = filter(None, map(parse_entry, route_prices.quotes(tx, after, last)))
    # A quote with another address may not be the seller's, and has an alarm of its own.
    quotes = [(_route(entry), entry) for entry in entries if entry.get("cost") and entry.get("tag") != "payee.changed"]
    if not quotes:
        return Seen(position, last, [], []) if last - after == _BATCH else None
    stored = route_prices.known(tx, {route for route, _ in quotes})
    watch = _Watch(dict(stored), route_prices.rises_by_agent(tx, tx.now - DAY, RISES_IN_ALL), tx.now)
    for route, entry in quotes:
        watch.take(route, entry)
    return Seen(position, last, [row for row in watch.rows.values() if row != stored.get(row.route)], watch.rises)


def keep(tx: Transaction, seen: Seen) -> list[PriceRose]:
    """Returns the rises that it journaled, which is none if another replica was first."""
    if route_prices.position(tx) != seen.position:
        return []
    route_prices.move_to(tx, seen.last)
    route_prices.save(tx, seen.rows, ROUTES_PER_AGENT)
    for rise in seen.rises:
        tx.remark(SIGNERD, rise)
    return seen.rises


class _Watch:
    def __init__(self, rows: dict[str, RoutePrice], told: Counter[str], now: int) -> None:
        self.rows = rows
        self.rises: list[PriceRose] = []
        self._told = told
        self._now = now
        self._added: Counter[str] = Counter()

    def take(self, route: str, entry: ParsedEntry) -> None:
        agent, cost, at, paid = entry["agent"], entry["cost"], entry["at"], entry["kind"] == PaymentSigned.KIND
        if (row := self.rows.get(route)) is None:
            if paid and self._added[agent] < _NEW_ROUTES:
                self._added[agent] += 1
                self.rows[route] = RoutePrice(route, agent, cost, at)
            return
        if _is_rise(row.usual, cost) and at >= self._now - DAY:
            row = self._tell(row, entry)
            # A higher price is usual only once the operator has heard of it, so small steps add up to a rise.
            if paid and self._was_told(row, cost):
                row = row._replace(usual=cost)
        elif paid and (cost < row.usual or at < self._now - DAY):
            row = row._replace(usual=cost)
        self.rows[route] = row._replace(paid_at=at) if paid and at - row.paid_at > HOUR else row

    def _tell(self, row: RoutePrice, entry: ParsedEntry) -> RoutePrice:
        agent, cost = entry["agent"], entry["cost"]
        # One agent's invented quote must not hide the lower, real one that another brings.
        said = self._was_told(row, cost) or (row.told_by == agent and cost < row.told and self._is_fresh(row))
        if said or self._told[agent] >= RISES_PER_AGENT or self._told.total() >= RISES_IN_ALL:
            return row
        self._told[agent] += 1
        route = {name: entry[name] for name in ("origin", "payee", "method")} | {"path": entry["path"][:_MAX_PATH]}
        self.rises.append(PriceRose(agent=agent, **route, was=row.usual, now=cost, scheme=entry.get("scheme")))
        return row._replace(told=cost, told_at=self._now, told_by=agent)

    def _was_told(self, row: RoutePrice, cost: int) -> bool:
        return self._is_fresh(row) and not _is_rise(*sorted((row.told, cost)))

    def _is_fresh(self, row: RoutePrice) -> bool:
        return self._now - row.told_at < DAY


def _is_rise(was: int, now: int) -> bool:
    return now * 100 >= was * (100 + RISE_PERCENT)


def _route(entry: ParsedEntry) -> str:
    path, _, tool = entry["path"].partition("#")
    named = ascii([entry["origin"], entry["method"], without_ids(path), tool])
    return hashlib.blake2b(named.encode(), digest_size=16).hexdigest()
