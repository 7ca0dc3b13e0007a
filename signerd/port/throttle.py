"""Keeps one credential, with its tasks, from filling the queues, the memory, the journal or the daemon's time.

Two levels count each call. The credential's `Share` is known from the certificate, so it can refuse a call before its
message is read. An agent's `Lane` within it keeps a gateway's agents from using up each other's allowance.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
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

# One agent has no more than this many calls inside the gate. A large call takes the place of several.
MAX_ACTIVE = 64
# The rest wait outside it, up to these limits. A credential has one agent's bytes, and two agents' calls.
MAX_OPEN = 1024
MAX_OPEN_BYTES = 32 * 1024 * 1024
# A credential has the rates of as many agents as it has called for, up to this many.
MAX_WIDENING = 4
# For how many seconds after one credential's call the others are held to their part of the time.
CONTENDED_FOR = 10

_BYTES_PER_PLACE, _BYTES_PER_CALL = 8192, 4096
_MESSAGES_AT_ONCE = 4
# In seconds of the daemon's work: what may be had at once, and the debt past which calls are refused, not delayed.
_TIME_BURST, _MAX_DEBT = 0.25, 2.0
# What the event loop spends on a call and its answer, which no timer here sees.
CALL_SECONDS = 0.0006
# What a payment gives back: more than all the calls of one purchase cost, so that a caller who pays is never paced.
_EARNED_SECONDS = 0.01
_MAX_TASKS = 10_000

_TOO_MANY = "This agent has too many calls under way. Wait for some, then retry with the same id."
_TOO_OFTEN = "This agent calls too often. Wait a moment, then retry with the same request id."
_TOO_COSTLY = "This credential has had more than its share of the signer's time. Wait, then retry with the same id."
_UNPAID = "Too many of this agent's calls were denied or repeated. Wait a moment, then retry with the same id."


class Share:
    """The limits of one credential. The writer serves shares in turn, and charges each for its jobs."""

    def __init__(self, settings: ThrottleSettings, is_contended: Callable[[], bool]) -> None:
        self.calls = Bucket(settings.calls_per_second, settings.calls_burst)
        self.unpaid = Bucket(settings.unpaid_per_second, settings.unpaid_burst)
        self.prompt_refusals = Bucket(20, 200)
        self.receiving = Turns(_MESSAGES_AT_ONCE)
        self.thread = Turns(1)
        self.gate = Turns(2 * MAX_ACTIVE)
        self.is_paced = True
        self.open = 0
        self.bytes = 0
        self._settings = settings
        self._is_contended = is_contended
        self._lanes: dict[str, Lane] = {}
        self._time = Bucket(settings.time_share, _TIME_BURST)
        self._pacing = Turns(1)

    def lane(self, agent: str) -> "Lane":
        """Only for an agent that the credential names, which bounds how many there are."""
        if (lane := self._lanes.get(agent)) is None:
            if 0 < len(self._lanes) < MAX_WIDENING:
                self.calls.widen(self._settings.calls_per_second, self._settings.calls_burst)
                self.unpaid.widen(self._settings.unpaid_per_second, self._settings.unpaid_burst)
            lane = self._lanes[agent] = Lane(self, self._settings)
        return lane

    def only_agent(self) -> str:
        """Whose call it must be, when it is refused unread. Empty for a gateway."""
        return next(iter(self._lanes)) if len(self._lanes) == 1 else ""

    def admit(self, writes: bool) -> None:
        """At a call's arrival. If it returns, the call must run inside `under_way`."""
        if self.open >= MAX_OPEN * (2 if len(self._lanes) > 1 else 1):
            raise Throttled(_TOO_MANY)
        if self._debt() > _MAX_DEBT:
            raise Throttled(_TOO_COSTLY)
        self.check(writes)

    def check(self, writes: bool) -> None:
        """Whether another message may be read now."""
        self.check_room()
        if self.calls.is_empty():
            raise Throttled(_TOO_OFTEN)
        if writes and self.unpaid.is_empty():
            raise Throttled(_UNPAID)

    def check_room(self) -> None:
        if self.bytes >= MAX_OPEN_BYTES:
            raise Throttled(_TOO_MANY)

    def received(self, size: int) -> None:
        self.calls.take(1 + size // _BYTES_PER_CALL)

    @contextmanager
    def under_way(self, count: int = 1) -> Iterator[None]:
        """Calls are charged at their end, by when those that paid have earned it."""
        self.open += count
        try:
            yield
        finally:
            self.open -= count
            self.charge(count * CALL_SECONDS)

    def charge(self, seconds: float) -> None:
        if self.is_paced and self._is_contended():
            self._time.take(seconds)

    def paid(self) -> None:
        """A new signature that costs money has reached its caller."""
        self._time.take(-_EARNED_SECONDS)

    async def run(self, key: Hashable, queue: Turns, places: int, start: Callable[[], Awaitable[T]]) -> T:
        """Starts the work when the credential has time and a place for it, serving keys in turn.

        Work that has started goes on if its caller hangs up, so it keeps its place until it ends.
        """
        await queue.acquire(key, places)
        try:
            if self._debt() > 0:
                async with self._pacing.take(key):
                    while (debt := self._debt()) > 0:
                        await asyncio.sleep(min(debt / self._settings.time_share, 0.02))
            work = asyncio.ensure_future(start())
        except BaseException:
            queue.release(places)
            raise
        work.add_done_callback(lambda _: queue.release(places))
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            work.add_done_callback(_log_bug)
            raise
        return work.result()

    def _debt(self) -> float:
        return -self._time.level() if self.is_paced and self._is_contended() else 0


def _log_bug(work: asyncio.Future[T]) -> None:
    """For work that nobody awaits, of which asyncio would log every refusal with a traceback."""
    if not work.cancelled() and (error := work.exception()) and not isinstance(error, SignerdError):
        log.error("call failed", exc_info=error)


class Lane:
    """The limits of one agent on one credential."""

    def __init__(self, share: Share, settings: ThrottleSettings) -> None:
        self._share = share
        self._calls = Bucket(settings.calls_per_second, settings.calls_burst)
        self._unpaid = Bucket(settings.unpaid_per_second, settings.unpaid_burst)
        self._gate = Turns(MAX_ACTIVE)
        self._open = 0

    def enter(self, size: int) -> None:
        """Each call that enters must `leave`."""
        if self._open >= MAX_OPEN:
            raise Throttled(_TOO_MANY)
        if self._calls.is_empty():
            raise Throttled(_TOO_OFTEN)
        self._calls.take(1 + size // _BYTES_PER_CALL)
        self._open += 1

    def leave(self) -> None:
        self._open -= 1

    def check_unpaid(self) -> None:
        if self._unpaid.is_empty() or self._share.unpaid.is_empty():
            raise Throttled(_UNPAID)

    def take_unpaid(self, count: int = 1) -> None:
        self._unpaid.take(count)
        self._share.unpaid.take(count)

    async def in_gate(self, task: str | None, size: int, work: Callable[[], Awaitable[T]]) -> T:
        """Runs work that writes, holding places in the lane and in the share until it ends."""
        places, entered = 1 + size // _BYTES_PER_PLACE, False

        def start() -> asyncio.Future[T]:
            nonlocal entered
            started, entered = asyncio.ensure_future(work()), True
            started.add_done_callback(lambda _: self._gate.release(places))
            return started

        await self._gate.acquire(task, places)
        try:
            return await self._share.run((self, task), self._share.gate, places, start)
        finally:
            if not entered:
                self._gate.release(places)


class Standing(NamedTuple):
    depth: int
    is_open: bool


# Until the store has been asked.
_NEW_TASK = Standing(-1, True)
_NO_TASK = Standing(0, True)


class Throttle:
    def __init__(self, settings: ThrottleSettings) -> None:
        self._settings = settings
        self._shares: dict[Hashable, Share] = {}
        self._paces: dict[Hashable, Pace] = defaultdict(Pace)
        self._standings: dict[str, Standing] = {}  # by task, those last heard of coming last
        self._calling: set[str] = set()
        self._latest, self._latest_at, self._other_at = "", -math.inf, -math.inf

    def share(self, caller: Caller, stops: bool) -> Share:
        """Calls that stop spending have shares of their own, which no flood of payments uses up.

        There is one for each depth of task, so that a worker cannot keep its opener from closing it. Ended tasks have
        their own shares too, since their certificates still connect.
        """
        depth, is_open = self._standing(caller)
        if caller.task and is_open:
            self._calling.add(caller.task)
        key = caller.credential, stops, depth if stops and is_open else None, is_open
        if (share := self._shares.get(key)) is None:
            share = self._shares[key] = Share(self._settings, partial(self._is_contended, caller.credential))
        return share

    def pace(self, caller: Caller) -> Pace:
        """For the same reasons, a credential has one, its open tasks another, and its ended tasks a third."""
        return self._paces[caller.credential, caller.task is None, self._standing(caller).is_open]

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
        if credential != self._latest:
            self._latest, self._other_at = credential, self._latest_at
        self._latest_at = time.monotonic()

    def _is_contended(self, credential: str) -> bool:
        other_at = self._other_at if credential == self._latest else self._latest_at
        return self._settings.time_share < 1 and time.monotonic() - other_at < CONTENDED_FOR
