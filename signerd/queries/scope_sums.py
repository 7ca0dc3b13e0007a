"""Adds up many teams and tasks in one walk over the payments, for reports. `Totals.recount` walks once for each."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache, partial

from sqlalchemy import case, func, select

from policy.budgets import TotalKey, Usage, added
from policy.scopes import team_budgets
from signerd.core.store.pages import pages
from signerd.core.store.tables.core import payments, totals
from signerd.core.store.totals import Total, name_of
from signerd.core.store.transaction import Transaction, scopes_covering

_QUICKER_SINGLY = 2  # the database alone adds up one team more quickly than this walk


def usage_since(tx: Transaction, starts: Mapping[TotalKey, int]) -> dict[TotalKey, Usage]:
    """Of those keys that are a team's or a task's, each from its own start on."""
    found = {key: Usage(0, 0) for key in starts if str(key.scope).startswith(("team:", "task:"))}
    if not found:
        return found
    keys = defaultdict(list)
    for key in found:
        keys[key.scope].append(key)
    covering = lru_cache(maxsize=50_000)(partial(scopes_covering, tx.counting_policy or tx.policy, tx.registry))
    column, start = payments.c, min(starts[key] for key in found)
    # Adding 0 keeps a planner from walking the key to find the first.
    first = tx.session.execute(select(func.min(column.id + 0)).where(column.at >= start)).scalar()
    terms = column.at, column.cost, column.agent, column.origin, column.scopes
    counted = select(column.id, *terms, case((column.overlapping, column.purchase))).where(column.counts)
    largest: dict[tuple[TotalKey, int], int] = {}  # so far, of each purchase that has several counted payments
    for page in pages(tx.session, counted, column.id, start=first) if first is not None else ():
        for _, at, cost, agent, origin, recorded, purchase in page:
            for scope in {*recorded.split("\n"), *covering(agent, origin)}:
                for key in (key for key in keys.get(scope, ()) if at >= starts[key]):
                    earlier = largest.get((key, purchase))
                    more = added(Usage(0, 0) if earlier is None else Usage(earlier, 1), cost)
                    found[key] = Usage(found[key].spent + more.spent, found[key].payments + more.payments)
                    if purchase:
                        largest[key, purchase] = max(earlier or 0, cost)
    return found


def build_team_totals(tx: Transaction) -> None:
    """Those that the store lacks, as an idle team's. Only for a transaction that reads: they are not saved."""
    stored = set(tx.session.execute(select(totals.c.name).where(totals.c.name.contains('"team:'))).scalars())
    keys = (budget.key for team in tx.policy.teams.values() for budget in team_budgets(team))
    starts = {key: key.window.start(tx.now) for key in keys if name_of(key) not in stored}
    if len(starts) > _QUICKER_SINGLY:
        tx.totals.known.update({key: Total(starts[key], *usage) for key, usage in usage_since(tx, starts).items()})
