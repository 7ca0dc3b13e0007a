"""Jobs, open and ended: finding and sorting them, each with its subtasks and its whole cost."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal, NamedTuple

from sqlalchemy import CTE, ColumnElement, Select, Text, bindparam, func, literal_column, select

from policy.model import Task
from policy.money import Money
from policy.quoting import did_you_mean, quote
from policy.window import DAY, MINUTE, Window
from signerd.core import tasks
from signerd.core.store.entries import ApprovalRequested, PaymentDenied
from signerd.core.store.pages import PAGE
from signerd.core.store.tables import core
from signerd.core.store.tables.core import IS_JOB, IS_UNENDED
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries.journal import every_entry
from signerd.queries.payments import FEW_TASKS, Query, paying_tasks, searched_since, spent_by, sum_by
from signerd.queries.search_words import Words, joined

LATELY = Window(15 * MINUTE)  # what a job has spent in it, it is spending now
MOST_MATCHES = 5_000  # in a quick search: of tasks by their own words, and as many by payments and by other requests
SORTS = {
    "now": "Spending now",
    "cost": "Cost",
    "newest": "Newest",
    "oldest": "Oldest",
    "name": "Name",
    "agent": "Agent",
    "customer": "Customer",
}
State = Literal["open", "ended"]

_TASK = core.tasks.c
_NONE = literal_column("''", Text)
_LONGEST_LIFE = 7 * DAY
_UNPAID = PaymentDenied.KIND, ApprovalRequested.KIND
_AT_ONCE = 100  # jobs that are added up together
_Conditions = list[ColumnElement[bool]]


@dataclass
class Tally:
    """What a task has spent, with those below it."""

    id: str
    seq: int
    is_open: bool
    spent: Money = 0
    purchases: int = 0
    lately: Money = 0
    matches: bool = False  # the search found it, or one below it
    below: list["Tally"] = field(default_factory=list)

    @property
    def ids(self) -> set[str]:
        return {each.id for _, each in self.walk()}

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Tally"]]:
        yield depth, self
        for each in self.below:
            yield from each.walk(depth + 1)


class Line(NamedTuple):
    task: Task
    tally: Tally
    depth: int


class Job(NamedTuple):
    lines: list[Line]  # its own, and then each subtask's under its parent's
    left_out: int  # subtasks


class Matches(NamedTuple):
    """What a search found. The first two are ids of jobs."""

    exactly: set[str]  # by a whole name, id or label
    by_words: set[str]  # with those
    tasks: dict[str, str]  # the job of each task that matches, by its words or by a request's
    is_cut: bool  # a quick search left out some that match
    since: int | None  # a quick search left out the requests before then


class Found(NamedTuple):
    ids: list[str]
    open: int  # how many match, on all pages
    ended: int
    matches: Matches | None


def find_jobs(
    tx: Transaction,
    query: Query,
    state: State | None = None,
    sort: str = "now",
    skip: int = 0,
    size: int | None = None,
    quick: bool = False,
) -> Found:
    """By agent, customer and words, by its agent's present team, and by a period in which it was open."""
    if sort not in SORTS:
        hint = did_you_mean(sort, SORTS)
        raise SignerdError(f"Jobs cannot be sorted by {quote(sort)}.{hint} Give one of: {', '.join(SORTS)}.")
    matches = _search(tx, query, query.words, quick) if query.words else None
    conditions = [IS_JOB, *_whose(tx, query)]
    conditions += [] if query.since is None else [func.coalesce(_TASK.ended_at, _TASK.expires_at) >= query.since]
    conditions += [] if query.until is None else [_TASK.opened_at < query.until]
    is_open = IS_UNENDED & (_TASK.expires_at > tx.now)
    states = {"open": is_open, "ended": ~is_open}
    ranks: list[_Conditions] = [[]]
    if matches:
        jobs = set(matches.tasks.values())
        best_first = matches.exactly, matches.by_words - matches.exactly, jobs - matches.by_words
        ranks = [[_is_among(ids)] for ids in (best_first if sort == "now" else [jobs]) if ids]
    ids: list[str] = []
    counts = {"open": 0, "ended": 0}
    for rank in ranks:
        within = [*conditions, *rank, *([states[state]] if state else [])]
        opened = 0 if state == "ended" else _count(tx, [*within, is_open])
        ended = 0 if state == "open" else _count(tx, within) - opened
        counts = {"open": counts["open"] + opened, "ended": counts["ended"] + ended}
        parts = [(opened, [*within, is_open], "now"), (ended, [*within, ~is_open], "newest")]
        for count, part, order in parts if sort == "now" else [(opened + ended, within, sort)]:
            if skip < count and (size is None or len(ids) < size):
                page = _sorted(tx, part, order).offset(skip).limit(size and size - len(ids))
                ids += tx.session.execute(page).scalars()
            skip = max(skip - count, 0)
    return Found(ids, counts["open"], counts["ended"], matches)


def jobs_of(
    tx: Transaction, ids: Sequence[str], most: int | None, matches: Matches | None = None, only_open: bool = False
) -> Iterator[Job]:
    """Those tasks in that order, each with up to `most` of its subtasks: the open first, and then the dearest."""
    for chunk in _chunks(ids, _AT_ONCE):
        tallies = _tallies(tx, chunk, matches.tasks if matches else ())
        for job_id in chunk:
            every = [each for each in tallies[job_id].walk() if each[1].is_open or not only_open]
            shown = every if most is None else every[: most + 1]
            loaded = tasks.each_of(tx, (tally.id for _, tally in shown))
            lines = [Line(task, tally, depth) for task, (depth, tally) in zip(loaded, shown, strict=True)]
            yield Job(lines, len(every) - len(shown))


def _whose(tx: Transaction, query: Query) -> _Conditions:
    """A subtask has these in common with its job."""
    found: _Conditions = [] if query.agents is None else [_TASK.agent.in_(query.agents)]
    found += [] if query.customer is None else [_TASK.customer == query.customer]
    if query.team is not None:
        agents = policy.agents.values() if (policy := tx.counting_policy) else ()
        found.append(_TASK.agent.in_([agent.name for agent in agents if (agent.team or "") == query.team]))
    return found


def _is_among(ids: Collection[str]) -> ColumnElement[bool]:
    """They are written into the statement, which takes only so many parameters."""
    return _TASK.id.in_(bindparam(None, sorted(ids), expanding=True, literal_execute=True))


def _count(tx: Transaction, conditions: _Conditions) -> int:
    return int(tx.session.execute(select(func.count()).select_from(core.tasks).where(*conditions)).scalar_one())


def _sorted(tx: Transaction, conditions: _Conditions, sort: str) -> Select[str]:
    if sort in ("now", "cost"):
        family = _families(conditions).c
        periods = [LATELY.start(tx.now), 0] if sort == "now" else [0]
        dearest = (func.sum(spent_by(family.id, since)).desc() for since in periods)
        return select(family.job).group_by(family.job).order_by(*dearest, func.min(family.seq).desc())
    keys: dict[str, list[Any]] = {
        "newest": [],
        "oldest": [_TASK.seq],
        "name": [_TASK.name.is_(None), func.lower(_TASK.name)],
        "agent": [func.lower(_TASK.agent)],
        "customer": [_TASK.customer == "", func.lower(_TASK.customer), _TASK.agent],
    }
    return select(_TASK.id).where(*conditions).order_by(*keys[sort], _TASK.seq.desc())


def _families(conditions: _Conditions) -> CTE:
    """Those tasks and all below them, each with the one that it was reached from as its `job`."""
    columns = _TASK["id", "parent", "seq", "ended_at", "expires_at"]
    found = select(_TASK.id.label("job"), *columns).where(*conditions).cte(recursive=True)
    return found.union_all(select(found.c.job, *columns).where(_TASK.parent == found.c.id, _TASK.parent != _NONE))


def _tallies(tx: Transaction, ids: Sequence[str], matching: Collection[str]) -> dict[str, Tally]:
    rows = {row.id: row for row in tx.session.execute(select(_families([_TASK.id.in_(ids)])))}.values()
    found = {
        row.id: Tally(row.id, row.seq, row.ended_at is None and row.expires_at > tx.now, matches=row.id in matching)
        for row in rows
    }
    is_recent = (core.payments.c.at >= LATELY.start(tx.now)).label("is_recent")
    for chunk in _chunks(list(found), FEW_TASKS):
        for each in sum_by(tx, Query(tasks=tuple(chunk)), core.payments.c.task, is_recent):
            tally = found[each.key.task]
            tally.spent += each.spent
            tally.purchases += each.purchases
            tally.lately += each.spent if each.key.is_recent else 0
    for row in sorted(rows, key=lambda row: -row.seq):  # a task is opened after its parent
        tally = found[row.id]
        tally.below.sort(key=lambda each: (not each.matches, not each.is_open, -each.spent, each.seq))
        if parent := found.get(row.parent):
            parent.below.append(tally)
            parent.spent += tally.spent
            parent.purchases += tally.purchases
            parent.lately += tally.lately
            parent.matches |= tally.matches
    return found


def _search(tx: Transaction, query: Query, words: Words, quick: bool) -> Matches:
    own = _whose(tx, query)
    own += [] if query.since is None else [_TASK.opened_at >= query.since - _LONGEST_LIFE]
    own += [] if query.until is None else [_TASK.opened_at < query.until + _LONGEST_LIFE]
    most = MOST_MATCHES + 1 if quick else None
    worded = dict(islice(_with_words(tx, own, words), most))
    named = select(_TASK.id).where(_TASK.name == words.typed, *own).limit(most)
    worded |= dict.fromkeys(tx.session.execute(named).scalars(), True)
    asked = Query(agents=query.agents, customer=query.customer, since=query.since, until=query.until, words=words)
    since = searched_since(tx, asked) if quick else None
    asked = replace(asked, since=since or query.since)
    paying = paying_tasks(tx, asked, most)
    unpaid = [each.get("task") for each in islice(every_entry(tx, replace(asked, kinds=_UNPAID)), most)]
    job_of = _jobs_above(tx, {*worded, *paying, *filter(None, unpaid)})
    return Matches(
        {job_of[each] for each, is_exact in worded.items() if is_exact},
        {job_of[each] for each in worded},
        job_of,
        quick and max(len(worded), len(paying), len(unpaid)) > MOST_MATCHES,
        since,
    )


def _with_words(tx: Transaction, conditions: _Conditions, words: Words) -> Iterator[tuple[str, bool]]:
    """The open first and then the newest, each with whether the words are its whole id or one whole label."""
    columns = _TASK["id", "name", "customer", "agent", "terms"]
    found = select(*columns).where(*conditions, words.may_be_in(joined(*columns)))
    found = found.order_by(~IS_UNENDED, _TASK.seq.desc()).execution_options(yield_per=PAGE)
    typed = words.typed.replace(" = ", "=")
    with closing(tx.session.execute(found)) as rows:
        for *texts, stored in rows:
            terms = json.loads(stored)
            if words.are_in([*texts, terms["purpose"]], labels := terms["labels"]):
                yield texts[0], typed in (texts[0], *labels.values(), *map("=".join, labels.items()))


def _jobs_above(tx: Transaction, ids: Collection[str]) -> dict[str, str]:
    """The job of each of those tasks."""
    parents: dict[str, str] = {}
    unknown = set(ids)
    while unknown:
        for chunk in _chunks(sorted(unknown), FEW_TASKS):
            parents |= dict.fromkeys(chunk, "")
            rows = tx.session.execute(select(_TASK.id, _TASK.parent).where(_TASK.id.in_(chunk)))
            parents |= {row.id: row.parent for row in rows}
        unknown = set(parents.values()) - parents.keys() - {""}

    def job_of(task_id: str) -> str:
        return job_of(parents[task_id]) if parents[task_id] else task_id

    return {each: job_of(each) for each in ids}


def _chunks(ids: Sequence[str], size: int) -> Iterable[Sequence[str]]:
    return (ids[start : start + size] for start in range(0, len(ids), size))
