"""The overview's figures and its chart, added up in threads of their own so that no page waits for a long history."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from policy.money import Money
from policy.window import HOUR, Window, midnight, parse_duration
from signerd.console.rendering import usable_policy, zone
from signerd.core.store.transaction import Store
from signerd.queries.budget_totals import RememberedTotals
from signerd.queries.overview import Activity, Summary
from signerd.queries.status import (
    AgentStatus,
    Gauge,
    agent_payee_gauges,
    payee_gauges,
    shared_gauges,
    statuses,
    team_statuses,
    tightest_over,
)

T = TypeVar("T")

PATIENCE = 0.6  # seconds


SPANS = ("24h", "7d", "30d")


class Period(NamedTuple):
    start: int
    label: str


def chart_periods(span: str, now: int, zone: ZoneInfo) -> list[Period]:
    """Hours or calendar days. Together they are the same window as a budget's of that length, so the first is cut."""
    start, local = Window(parse_duration(span)).start(now), datetime.fromtimestamp(now // 1000, zone)
    if span == "24h":
        hour = int(local.replace(minute=0, second=0).timestamp()) * 1000
        starts, label = list(range(hour - 24 * HOUR, hour + 1, HOUR)), "{0:%H:%M}"
    else:
        days = (local.date() - timedelta(days=ago) for ago in reversed(range(int(span.removesuffix("d")) + 1)))
        starts, label = [midnight(day, zone.key) for day in days], "{0.day} {0:%b}"
    starts = [start, *(each for each in starts if each > start)]
    return [Period(each, label.format(datetime.fromtimestamp(each // 1000, zone))) for each in starts]


def ceiling(highest: Money) -> Money:
    """A round figure for the top of the chart, whose half is round too."""
    return next(top for power in count(1) for step in (1, 2, 3, 4, 6, 8) if (top := step * int(10**power)) >= highest)


class Spent(NamedTuple):
    at: int
    periods: list[Period]
    summary: Summary


class Budgets(NamedTuple):
    at: int
    shared: list[Gauge]
    teams: dict[str, list[Gauge]]
    agents: dict[str, AgentStatus]
    payees: list[Gauge]
    tightest: dict[str, Gauge | None]  # over each agent


class _Job(Generic[T]):
    """Runs once at a time, for however many pages ask."""

    def __init__(self, work: Callable[[], T]) -> None:
        self.last: T | None = None
        self._work = work
        self._lock = threading.Lock()
        self._running: Future[T] | None = None

    def start(self) -> Future[T]:
        with self._lock:
            if self._running is None or self._running.done():
                self._running = Future()
                threading.Thread(target=self._run, args=(self._running,), daemon=True).start()
            return self._running

    def _run(self, future: Future[T]) -> None:
        try:
            self.last = result = self._work()
        except Exception as error:
            self.last = None
            future.set_exception(error)
        else:
            future.set_result(result)


class Figures:
    def __init__(self, store: Store, patience: float = PATIENCE) -> None:
        self.patience = patience
        self._store = store
        self._totals = RememberedTotals(store)
        self._spent = {span: _Job(partial(self._add_up, span, Activity())) for span in SPANS}
        self._budgets = _Job(self._measure)

    def latest(self, span: str) -> tuple[Spent | None, Budgets | None]:
        """Each as it is now if that is known in time, or else as it last was. None until its first count is done."""
        spent, budgets = self._spent[span].start(), self._budgets.start()
        wait([spent, budgets], self.patience)  # type: ignore[arg-type]
        return (
            spent.result() if spent.done() else self._spent[span].last,
            budgets.result() if budgets.done() else self._budgets.last,
        )

    def _add_up(self, span: str, activity: Activity) -> Spent:
        with self._store.read() as tx:
            periods = chart_periods(span, tx.now, zone(tx))
            return Spent(tx.now, periods, activity.summary(tx, [period.start for period in periods]))

    def _measure(self) -> Budgets:
        with self._totals.read() as tx:
            if usable_policy(tx) is None:
                return Budgets(tx.now, [], {}, {}, [], {})
            return Budgets(
                tx.now,
                shared_gauges(tx),
                {status.team.name: status.gauges for status in team_statuses(tx)},
                {status.account.name: status for status in statuses(tx)},
                [*payee_gauges(tx), *agent_payee_gauges(tx)],
                {name: tightest_over(tx, name) for name in tx.unchecked_policy.agents},
            )
