"""Budgets' totals that the store does not hold: added up together, remembered between looks, or for a draft policy.

A budget counts every signature that may still be spent in its window. What purchases have spent is `payments.sum_by`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import NamedTuple

from sqlalchemy import case, func, select

from policy.budgets import ScopeKey, TotalKey, Usage, added
from policy.origin import Origin
from policy.scopes import team_budgets
from signerd.core.payments import total_keys
from signerd.core.store.pages import pages
from signerd.core.store.tables.core import NET_COST, payments, totals
from signerd.core.store.totals import OUTSIDE_AT, Total, name_of, scopes_in
from signerd.core.store.transaction import Store, Transaction, scopes_covering
from signerd.queries import archived
from signerd.queries.journal import Mark, changed_payments

_QUICKER_SINGLY = 2  # the database alone adds up one team more quickly than this walk


def usage_since(tx: Transaction, starts: Mapping[TotalKey, int]) -> dict[TotalKey, Usage]:
    """Of the teams' and tasks' keys, each from its own start on, in one walk. `Totals.recount` walks once for each."""
    found = {key: Usage(0, 0) for key in starts if key.scope and key.scope.kind in ("team", "task")}
    if not found:
        return found
    keys = defaultdict(list)
    for key in found:
        keys[key.scope].append(key)
    covering = lru_cache(maxsize=50_000)(
        partial(scopes_covering, tx.counting_policy or tx.unchecked_policy, tx.registry)
    )
    column, start = payments.c, min(starts[key] for key in found)
    # Adding 0 keeps a planner from walking the key to find the first.
    first = tx.session.execute(select(func.min(column.id + 0)).where(column.at >= start)).scalar()
    terms = column.at, NET_COST, column.agent, column.origin, OUTSIDE_AT, column.scopes
    counted = select(column.id, *terms, case((column.overlapping, column.purchase))).where(column.counts)
    largest: dict[tuple[TotalKey, int], int] = {}  # so far, of each purchase that has several counted payments
    for page in pages(tx.session, counted, column.id, start=first) if first is not None else ():
        for _, at, cost, agent, origin, outside_at, recorded, purchase in page:
            for scope in {*scopes_in(recorded), *covering(agent, origin, outside_at)}:
                for key in (key for key in keys.get(scope, ()) if at >= starts[key]):
                    earlier = largest.get((key, purchase))
                    more = added(Usage(0, 0) if earlier is None else Usage(earlier, 1), cost)
                    found[key] = Usage(found[key].spent + more.spent, found[key].payments + more.payments)
                    if purchase:
                        largest[key, purchase] = max(earlier or 0, cost)
    for row in archived.budget_sums(tx, start):
        for scope in {*scopes_in(row.scopes), *covering(row.agent, row.origin, row.at if row.outside else 0)}:
            for key in (key for key in keys.get(scope, ()) if row.at >= starts[key]):
                found[key] = Usage(found[key].spent + row.cost, found[key].payments + row.counted)
    return found


def build_team_totals(tx: Transaction) -> None:
    """Those that the store lacks, as an idle team's. Only for a transaction that reads: they are not saved."""
    keys = [budget.key for team in tx.unchecked_policy.teams.values() for budget in team_budgets(team)]
    wanted = totals.c.name.in_([name_of(key) for key in keys])
    stored = set(tx.session.execute(select(totals.c.name).where(wanted)).scalars())
    starts = {key: key.window.start(tx.now) for key in keys if name_of(key) not in stored}
    if len(starts) > _QUICKER_SINGLY:
        for key, usage in usage_since(tx, starts).items():
            tx.totals.known_to_reader[key] = Total(starts[key], *usage)


class Spent(NamedTuple):
    """The sum of the counted payments that fall under the same scopes in any policy."""

    agent: str
    origin: Origin
    allowance: bool
    scopes: frozenset[ScopeKey]
    charge: int


def spent_since(tx: Transaction, start: int) -> Iterator[Spent]:
    alike = payments.c.agent, payments.c.origin, payments.c.allowance, payments.c.scopes
    largest = select(*alike, func.max(NET_COST).label("cost")).where(payments.c.at >= start, payments.c.counts)
    *groups, cost = largest.group_by(*alike, payments.c.purchase).subquery().c
    statement = select(*groups, func.sum(cost)).group_by(*groups)
    for agent, origin, allowance, scopes, charge in tx.session.execute(statement):
        yield Spent(agent, origin, bool(allowance), scopes_in(scopes), int(charge))
    for row in archived.budget_sums(tx, start):
        yield Spent(row.agent, row.origin, row.allowance, scopes_in(row.scopes), row.cost)


class RememberedTotals:
    """Totals kept from one look to the next, for one thread at a time.

    The store has a total only while payments use it, and a reader saves none. Without this, every look at an idle or
    frozen agent would add up its whole window again.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[TotalKey, Total | None] = {}
        self._mark: Mark | None = None
        self._basis, self._now = (0, 0), 0

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Like `store.read`."""
        with self._store.read() as tx:
            basis = tx.state.policy_id, len(tx.registry.accounts)
            same = basis == self._basis and tx.now >= self._now and tx.counting_policy
            changed = changed_payments(tx, self._mark) if same else None
            # What left a wallet counts for all of its agents.
            if changed is None or any(payment.outside for payment in changed):
                self._known.clear()
            else:
                alike = {
                    (each.agent, each.origin, each.allowance, each.scopes, each.task, each.customer): each
                    for each in changed
                }
                for key in {key for payment in alike.values() for key in total_keys(tx, payment)}:
                    self._known.pop(key, None)
            self._mark, self._basis, self._now = Mark.of(tx), basis, tx.now
            tx.totals.known_to_reader.update(self._known)
            self._known = tx.totals.known_to_reader
            yield tx
