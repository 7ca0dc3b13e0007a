"""Keeps one caller from filling the queues, the memory, the journal or the daemon's time.

Shares nest: a credential's holds its agents', an agent's its customers', and those hold their jobs'. A call counts in
all that are over it. The narrowest has the limits in the settings, and the wider ones grow to two, three and four
times those, so that whoever uses up their own leaves room for the others.

A certificate names its credential and, for a task, all the rest. So those shares can refuse a call before it is read.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import structlog

from signerd.core.actors import Caller
from signerd.errors import SignerdError, Throttled
from signerd.port.pace import Bucket, Pace
from signerd.settings.sections import ThrottleSettings
from signerd.turns import Turns

T = TypeVar("T")

log = structlog.get_logger()

# The narrowest share has no more than this many calls inside the gate. A large call takes the place of several.
MAX_ACTIVE = 64
# The rest wait outside it, up to these limits. Each widening of a share adds half of them.
MAX_OPEN = 1024
MAX_OPEN_BYTES = 32 * 1024 * 1024
MAX_WIDENING = 4
# For how many seconds after one's call the others are held to their part of the time.
CONTENDED_FOR = 10

_BYTES_PER_PLACE, _BYTES_PER_CALL = 8192, 4096
# In seconds of the daemon's work: what may be had at once.
_TIME_BURST = 0.25
# What the event loop spends on a call and its answer, which no timer here sees.
CALL_SECONDS = 0.0006
# What a payment gives back: more than all the calls of one purchase cost, so that a caller who pays is never paced.
_EARNED_SECONDS = 0.01
# How many more journal entries that pay nothing each payment allows: its task and subtasks, its retries and polls.
_EARNED_ENTRIES = 20
# Past a day's allowance of those, what each takes from its caller's unpaid calls. So retries slow, and still work.
_LATE_ENTRY = 100
_DAY = 24 * 3600
_MAX_TASKS = 10_000
# Shares of customers and jobs, for each credential. One that has not called for longest starts afresh.
_MAX_PARTS = 4_000

_TOO_MANY = "This {} has too many calls under way. Wait for some, then retry with the same id."
_TOO_OFTEN = "This {} calls too often. Wait a moment, then retry with the same request id."
_TOO_COSTLY = "This {} has had more than its share of the signer's time. Wait, then retry with the same id."
_STORED = (
    "This {} has opened too many tasks, or made too many free payments or retries, for what it has bought today. "
    "It can still pay, and the allowance comes back by itself. The owner can raise [throttle] entries_per_day."
)
_UNPAID = "Too many of this {}'s calls were denied or repeated. Wait a moment, then retry with the same id."


class _Level(NamedTuple):
    name: str
    widest: int  # in times the rates of the settings
    places: int  # in the gate
    messages: int  # large ones that are read at once
    time: float = 0  # as a part of `time_share`. With none, only the shares above limit its time
    debt: float = 0  # in seconds of work, past which its calls are refused, and no longer delayed
    entries: float = 0  # as a part of `entries_per_day`. With none, only the shares above limit those


_CREDENTIAL = _Level("credential", MAX_WIDENING, 2 * MAX_ACTIVE, 4, 1, 2.0)
_AGENT = _Level("agent", 3, MAX_ACTIVE + 32, 4, entries=1)
_CUSTOMER = _Level("customer", 2, MAX_ACTIVE + 16, 3, 0.75, 1.0, entries=0.75)
_JOB = _Level("job", 1, MAX_ACTIVE, 2, 0.5, 0.5, entries=0.5)
# What an agent or a customer does outside any job.
_AGENTS_OWN = _Level("agent", 1, MAX_ACTIVE, 4)
_CUSTOMERS_OWN = _JOB._replace(name="customer", entries=0)


class _Company:
    """Whether anyone but the one who asks has called lately."""

    def __init__(self) -> None:
        self._latest: Hashable = None
        self._latest_at = self._other_at = -math.inf

    def saw(self, who: Hashable) -> None:
        if who != self._latest:
            self._latest, self._other_at = who, self._latest_at
        self._latest_at = time.monotonic()

    def has_other(self, who: Hashable) -> bool:
        other_at = self._other_at if who == self._latest else self._latest_at
        return time.monotonic() - other_at < CONTENDED_FOR


class Share:
    """The limits of one credential, agent, customer or job. Its methods act on those above it too."""

    def __init__(self, level: _Level, settings: ThrottleSettings, above: "Share | None", whole: "Whole") -> None:
        self.calls = Bucket(settings.calls_per_second, settings.calls_burst)
        self.unpaid = Bucket(settings.unpaid_per_second, settings.unpaid_burst)
        self.open = 0
        self.bytes = 0
        # The writer serves credentials in turn, and charges this share for its jobs.
        self.line = whole
        self._level, self._settings, self._width, self._has_parts = level, settings, 1, False
        self._above: tuple[Share, ...] = (above, *above._above) if above else ()
        self._time = Bucket(settings.time_share * level.time, _TIME_BURST)
        self._entries = Bucket((daily := settings.entries_per_day * level.entries) / _DAY, daily)
        self._gate, self._receiving = Turns(level.places), Turns(level.messages)
        self._thread, self._pacing = Turns(1), Turns(1)

    def admit(self, writes: bool) -> None:
        """At a call's arrival. If it returns, the call must run inside `under_way`."""
        for each in (self, *self._above):
            each._admit()
        self.check(writes)

    def check(self, writes: bool) -> None:
        """Whether another message may be read now."""
        for each in (self, *self._above):
            each._check()
        if writes:
            self.check_unpaid()

    def check_room(self) -> None:
        for each in (self, *self._above):
            each._check_room()

    def check_unpaid(self) -> None:
        for each in (self, *self._above):
            if each.unpaid.is_empty():
                raise Throttled(_UNPAID.format(each._level.name))

    def take_unpaid(self, count: int = 1) -> None:
        for each in (self, *self._above) if count else ():
            each.unpaid.take(count)

    def check_entries(self) -> None:
        """Before a call that only adds to the store: a new task, or a free payment."""
        if full := self._without_entries():
            raise Throttled(_STORED.format(full._level.name))

    def take_entries(self, count: int) -> None:
        """For journal entries that pay nothing, which no budget bounds."""
        if self._without_entries():
            self.unpaid.take(count * _LATE_ENTRY)
        else:
            for each in (self, *self._above):
                each._entries.take(count)

    def take_calls(self, count: int) -> None:
        for each in (self, *self._above):
            each.calls.take(count)

    def received(self, size: int) -> None:
        self.take_calls(1 + size // _BYTES_PER_CALL)

    def hold(self, size: int) -> None:
        """Bytes of memory. A negative size gives them back."""
        for each in (self, *self._above):
            each.bytes += size

    @contextmanager
    def under_way(self, count: int = 1) -> Iterator[None]:
        yield from _under_way((self, *self._above), count, 0)

    @contextmanager
    def entered(self, wider: "Share", size: int) -> Iterator[None]:
        """For a call that `wider` has admitted, once its message has shown that it is this share's."""
        narrower = (self, *self._above)[: len(self._above) - len(wider._above)]
        for each in narrower:
            each._admit()
            each._check()
        for each in narrower:
            each.calls.take(1 + size // _BYTES_PER_CALL)
        yield from _under_way(narrower, 1, size)

    def charge(self, seconds: float) -> None:
        for each in (self, *self._above):
            each._charge(seconds)

    def paid(self) -> None:
        """A new signature that costs money has reached its caller."""
        for each in (self, *self._above):
            each._time.take(-_EARNED_SECONDS)
            each._entries.take(-_EARNED_ENTRIES)

    @asynccontextmanager
    async def receiving(self, key: Hashable) -> AsyncIterator[None]:
        """While a large message is read."""
        async with AsyncExitStack() as held:
            for each in (self, *self._above):
                await held.enter_async_context(each._receiving.take(key))
                key = each
            yield

    async def in_gate(self, key: Hashable, size: int, work: Callable[[], Awaitable[T]]) -> T:
        """Runs work that writes."""
        return await self._run(key, lambda each: each._gate, 1 + size // _BYTES_PER_PLACE, work)

    async def on_thread(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """One at a time for each credential."""
        return await self._run(key, lambda each: each._thread, 1, work)

    def widen(self, for_part: bool = False) -> None:
        """For one more agent below it or, with `for_part`, one more customer or job."""
        if self._width < self._level.widest:
            self._width += 1
            self.calls.widen(self._settings.calls_per_second, self._settings.calls_burst)
            self.unpaid.widen(self._settings.unpaid_per_second, self._settings.unpaid_burst)
        if for_part and not self._has_parts:
            self._has_parts = True
            self._time.widen(0, _TIME_BURST + _JOB.debt)  # all that one job can take before it is refused

    async def _run(
        self, key: Hashable, queue: Callable[["Share"], Turns], places: int, start: Callable[[], Awaitable[T]]
    ) -> T:
        """Starts the work when each share has time and a place for it. Each serves those below it in turn.

        Work that has started goes on if its caller hangs up, so it keeps its places until it ends.
        """
        held: list[Turns] = []

        def release(_: object = None) -> None:
            for turns in held:
                turns.release(places)

        try:
            for each in (self, *self._above):
                await queue(each).acquire(key, places)
                held.append(queue(each))
                if each._debt() > 0:
                    await each._pay_off(key)
                key = each
            work = asyncio.ensure_future(start())
        except BaseException:
            release()
            raise
        work.add_done_callback(release)
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            work.add_done_callback(_log_bug)
            raise
        return work.result()

    async def _pay_off(self, key: Hashable) -> None:
        async with self._pacing.take(key):
            while (debt := self._debt()) > 0:
                await asyncio.sleep(min(debt / self._settings.time_share, 0.02))

    def _without_entries(self) -> "Share | None":
        return next((each for each in (self, *self._above) if each._level.entries and each._entries.is_empty()), None)

    def _admit(self) -> None:
        if 2 * self.open >= MAX_OPEN * (1 + self._width):
            raise Throttled(_TOO_MANY.format(self._level.name))
        if self._debt() > self._level.debt:
            raise Throttled(_TOO_COSTLY.format(self._level.name))

    def _check(self) -> None:
        self._check_room()
        if self.calls.is_empty():
            raise Throttled(_TOO_OFTEN.format(self._level.name))

    def _check_room(self) -> None:
        if 2 * self.bytes >= MAX_OPEN_BYTES * (1 + self._width):
            raise Throttled(_TOO_MANY.format(self._level.name))

    def _charge(self, seconds: float) -> None:
        if self._level.time and self.line.is_contended(self):
            self._time.take(seconds)

    def _debt(self) -> float:
        return -self._time.level() if self._level.time and self.line.is_contended(self) else 0


def _under_way(shares: Sequence[Share], count: int, size: int) -> Iterator[None]:
    """Calls are charged at their end, by when those that paid have earned it."""
    for each in shares:
        each.open, each.bytes = each.open + count, each.bytes + size
    try:
        yield
    finally:
        for each in shares:
            each.open, each.bytes = each.open - count, each.bytes - size
            each._charge(count * CALL_SECONDS)


class Whole(Share):
    """One credential's share, and those within it."""

    def __init__(self, settings: ThrottleSettings, has_other: Callable[[], bool]) -> None:
        super().__init__(_CREDENTIAL, settings, None, self)
        self.prompt_refusals = Bucket(20, 200)
        self.is_paced = True
        self._has_other = has_other
        self._company = _Company()
        self._agents: dict[str, Share] = {}
        self._parts: dict[tuple[str | None, ...], Share] = {}  # those that called last come last

    def part(self, agent: str, customer: str | None = None, job: str | None = None) -> Share:
        """The narrowest. Only for an agent that the credential names, which bounds how many of those there are."""
        if (above := self._agents.get(agent)) is None:
            if self._agents:
                self.widen()
            above = self._agents[agent] = Share(_AGENT, self._settings, self, self)
        if customer:
            above = self._parts.pop((agent, customer), None) or Share(_CUSTOMER, self._settings, above, self)
        if (share := self._parts.pop((agent, customer, job), None)) is None:
            level = _JOB if job else _CUSTOMERS_OWN if customer else _AGENTS_OWN
            share = Share(level, self._settings, above, self)
            # A customer or a job has neighbours, whose first call must not find all that is above them full.
            for each in share._above if customer or job else ():
                each.widen(for_part=True)
        self._parts[agent, customer, job] = share
        if customer:
            self._parts[agent, customer] = above
        while len(self._parts) > _MAX_PARTS:
            del self._parts[next(iter(self._parts))]
        self._company.saw(share)
        return share

    def only_agent(self) -> str:
        """Whose call it must be, when it is refused unread. Empty if the credential has called for several."""
        return next(iter(self._agents)) if len(self._agents) == 1 else ""

    def is_contended(self, share: Share) -> bool:
        """Time is shared out only while there is someone to leave it to."""
        if not self.is_paced or self._settings.time_share >= 1:
            return False
        return self._has_other() or (share is not self and self._company.has_other(share))


def _log_bug(work: asyncio.Future[T]) -> None:
    """For work that nobody awaits, of which asyncio would log every refusal with a traceback."""
    if not work.cancelled() and (error := work.exception()) and not isinstance(error, SignerdError):
        log.error("call failed", exc_info=error)


class Standing(NamedTuple):
    depth: int
    is_open: bool


# Until the store has been asked.
_NEW_TASK = Standing(-1, True)
_NO_TASK = Standing(0, True)


class Throttle:
    def __init__(self, settings: ThrottleSettings) -> None:
        self._settings = settings
        self._shares: dict[Hashable, Whole] = {}
        self._paces: dict[Hashable, Pace] = defaultdict(Pace)
        self._all_jobs_paces: dict[str, Pace] = defaultdict(Pace.for_all_jobs)
        self._jobs_paces: dict[str, Pace] = {}  # those last used come last
        self._standings: dict[str, Standing] = {}  # by task, those last heard of coming last
        self._calling: set[str] = set()
        self._company = _Company()

    def share(self, caller: Caller, stops: bool, reports: bool = False) -> Share:
        """Calls that stop spending have shares of their own, which no flood of payments uses up.

        There is one for each depth of task, so that a worker cannot keep its opener from closing it. Ended tasks have
        their own shares too, since their certificates still connect. So do reports, since a month's bill takes seconds.
        """
        depth, is_open = self._standing(caller)
        if caller.task and is_open:
            self._calling.add(caller.task)
        key = caller.credential, stops, reports, depth if stops and is_open else None, is_open
        if (share := self._shares.get(key)) is None:
            share = self._shares[key] = Whole(self._settings, partial(self._company.has_other, caller.credential))
        return share.part(caller.agent, caller.customer, caller.job) if caller.agent else share

    def pace(self, caller: Caller) -> Pace:
        """For the same reasons, a credential has one, its ended tasks another, and each job one within a third."""
        if (job := caller.job) is None or not self._standing(caller).is_open:
            return self._paces[caller.credential, job is None]
        pace = self._jobs_paces.pop(job, None) or Pace(self._all_jobs_paces[caller.credential])
        self._jobs_paces[job] = pace
        if len(self._jobs_paces) > _MAX_TASKS:
            del self._jobs_paces[next(iter(self._jobs_paces))]
        return pace

    def take_calling(self) -> set[str]:
        """The tasks that have called since this was last asked, and are not known to have ended."""
        calling, self._calling = self._calling, set()
        return calling

    def learn(self, task: str, standing: Standing) -> None:
        """A task that has ended stays so, whatever an older reading says."""
        before = self._standings.pop(task, _NEW_TASK)
        self._standings[task] = standing if before.is_open else before
        if len(self._standings) > _MAX_TASKS:
            del self._standings[next(iter(self._standings))]

    def _standing(self, caller: Caller) -> Standing:
        return self._standings.get(caller.task, _NEW_TASK) if caller.task else _NO_TASK

    def saw(self, credential: str) -> None:
        """Notes a call by a credential that is in force."""
        self._company.saw(credential)
