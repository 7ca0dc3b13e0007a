"""Archived months in reports: whether an answer lacks them, how that is said, and the sums that stand in for them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import ColumnElement, Row, func, select

from policy.money import Money
from signerd.core import customers
from signerd.core.archives import checkpoint
from signerd.core.holdings import Movement, Place
from signerd.core.store.tables.archived import outflows, sums
from signerd.core.store.transaction import Transaction
from signerd.text.values import iso

if TYPE_CHECKING:
    from signerd.queries.payments import Query

SUMS = sums.c


class Gap(NamedTuple):
    """An answer reaches into archived time, and so may lack something."""

    before: int

    def __str__(self) -> str:
        return notice(iso(self.before))


def notice(before: str, lacking: str = "most of them are not included here") -> str:
    return f"Records from before {before} are archived, and {lacking}."


def gap_since(tx: Transaction, since: int | None = None) -> Gap | None:
    """For an answer about the time from then on."""
    return Gap(tx.state.archived_before) if (since or 0) < tx.state.archived_before else None


def gap_in(tx: Transaction, query: "Query") -> Gap | None:
    """Nothing is missing for a task, an agent or a customer that came later."""
    if not gap_since(tx, query.since):
        return None
    if query.task:
        return gap_since(tx, query.task.opened_at)
    if not (query.agents and set(query.agents) <= tx.registry.accounts.keys()):
        return gap_since(tx)
    starts = (
        customers.get(tx, name, query.customer).at or tx.now if query.customer else tx.registry.accounts[name].at
        for name in query.agents
    )
    return gap_since(tx, min(starts))


def first_whole(tx: Transaction, since: int) -> int:
    """That time, or the end of the archived months if it is later."""
    return max(since, min(tx.state.archived_before, tx.now))


def has_team(tx: Transaction, name: str) -> bool:
    return tx.session.execute(select(SUMS.slot).where(SUMS.team == name).limit(1)).first() is not None


def stamp(gap: Gap | None) -> str | None:
    """For a field or a column named `archived_before`."""
    return iso(gap.before) if gap else None


def last_entry(tx: Transaction) -> int:
    """The journal is whole only after it."""
    return checkpoint.newest(tx).seq


def spent_by(tx: Transaction, query: "Query", *keys: ColumnElement[Any]) -> Iterator[Row[*tuple[Any, ...]]]:
    """As `payments.sum_by`, of the sums. Each row ends in `spent` and `purchases`. A task has no sums."""
    if query.task or not gap_since(tx, query.since):
        return iter(())
    conditions = [SUMS.purchases > 0, SUMS.at >= (query.since or 0)]
    conditions += [] if query.until is None else [SUMS.at < query.until]
    conditions += [] if query.agents is None else [SUMS.agent.in_(query.agents)]
    conditions += [SUMS[name] == value for name in ("customer", "team") if (value := getattr(query, name))]
    *groups, spent, purchases = select(*keys, SUMS.spent, SUMS.purchases).where(*conditions).subquery().c
    found = select(*groups, func.sum(spent).label("spent"), func.sum(purchases).label("purchases"))
    return iter(tx.session.execute(found.group_by(*groups).having(func.count() > 0)))


def budget_sums(tx: Transaction, since: int) -> Iterator[Row[*tuple[Any, ...]]]:
    """Those that count in a window which starts then, oldest first."""
    found = select(sums).where(SUMS.at >= since, (SUMS.cost > 0) | (SUMS.counted > 0)).order_by(SUMS.at)
    return iter(tx.session.execute(found) if gap_since(tx, since) else ())


def unseen_since(tx: Transaction, place: Place, since: int) -> Money:
    """What was signed or entered from then on, and archived before a node had seen it leave."""
    unseen = SUMS.at >= since, SUMS.kind != "settled", place.rows_of(sums)
    return int(tx.session.execute(select(func.sum(SUMS.spent)).where(*unseen)).scalar() or 0)


def movements_since(tx: Transaction, place: Place, at: int) -> Iterator[Movement]:
    """Each stands for many, all of which the checked balance includes."""
    found = select(outflows.c.at, outflows.c.amount).where(place.rows_of(outflows), outflows.c.at >= at)
    return (Movement(*place, -1, 0, False, row.at, "payment", row.amount, "") for row in tx.session.execute(found))
