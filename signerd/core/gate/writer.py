"""One thread that commits waiting work as a group, so that many payments share one write to disk."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from signerd.core.store.transaction import Store, Transaction
from signerd.errors import StoreError

T = TypeVar("T")

# A group takes no more work past either. That bounds how long `freeze`, and every other caller, waits for the lock.
_MAX_GROUP = 128
_MAX_SECONDS = 0.2
# Sooner once it has the work of two callers, since each then waits for the other's.
_SHARED_PART = 0.1


class Payer(Protocol):
    @property
    def line(self) -> Hashable:
        """Several payers may stand in one."""

    def charge(self, seconds: float) -> None: ...


# Whose work this is. Lines with work waiting are served in turn, and each payer is charged for the time that it took.
payer: ContextVar[Payer | None] = ContextVar("payer", default=None)


@dataclass(slots=True)
class _Job:
    work: Callable[[Transaction], Any]
    future: asyncio.Future[Any]
    payer: Payer | None
    outcome: Any = None
    seconds: float = 0

    @property
    def line(self) -> Hashable:
        return self.payer.line if self.payer else None


class Writer:
    """A job that raises leaves nothing behind, and fails no other. So the rest of its group may be run twice."""

    def __init__(self, store: Store, linger: Callable[[], float] = float) -> None:
        """`linger` says for how many seconds work can now wait for more to join it."""
        self._store = store
        self._linger = linger
        self._gathering: list[_Job] = []
        self._loop = asyncio.get_running_loop()
        self._lines: dict[Hashable, deque[_Job]] = {}
        self._changed = threading.Condition()
        self._closed = False
        threading.Thread(target=self._serve, name="writer", daemon=True).start()

    def run(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Its result comes only once the transaction is durable. An exception that it returns is raised then."""
        future = self._loop.create_future()
        if not self._gathering:
            self._loop.call_later(self._linger(), self._hand_over)
        self._gathering.append(_Job(work, future, payer.get()))
        return future

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def commit_next_group(self) -> None:
        group: list[_Job] = []
        started = time.thread_time()
        self._commit(group, fill=True)
        used = time.thread_time() - started
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(_deliver, group, used)

    def _hand_over(self) -> None:
        with self._changed:
            for job in self._gathering:
                self._lines.setdefault(job.line, deque()).append(job)
            self._changed.notify()
        self._gathering = []

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._closed)
                if not self._lines:
                    return
            self.commit_next_group()

    def _take(self) -> _Job | None:
        with self._changed:
            if not self._lines:
                return None
            line = self._lines.pop(whose := next(iter(self._lines)))
            if len(line) > 1:
                self._lines[whose] = line
            return line.popleft()

    def _commit(self, group: list[_Job], fill: bool = False) -> None:
        """Gives each job its outcome. With `fill`, it adds those that wait to the group as it goes."""
        stage = "begin"
        try:
            with self._store.write() as tx:
                stage, started, seconds, done = "work", time.monotonic(), _MAX_SECONDS, 0
                while True:
                    has_room = not done or (done < _MAX_GROUP and time.monotonic() - started < seconds)
                    if fill and has_room and (job := self._take()):
                        group.append(job)
                        if job.line is not group[0].line:
                            seconds = _MAX_SECONDS * _SHARED_PART
                    if done == len(group):
                        break
                    _work(group[done], tx)
                    done += 1
                stage = "flush"
                tx.flush()
                stage = "commit"
        except Exception as error:
            if stage == "work":
                group[done].outcome = error
                if others := group[:done] + group[done + 1 :]:
                    self._commit(others)
            elif stage == "flush" and len(group) > 1:
                for job in group:
                    self._commit([job])
            else:
                # Those behind would only wait for the same failure in their turn.
                group += iter(self._take, None) if fill else ()
                for job in group:
                    job.outcome = StoreError(str(error)) if isinstance(error, StoreError) else error


def _work(job: _Job, tx: Transaction) -> None:
    started = time.perf_counter()
    try:
        job.outcome = job.work(tx)
    finally:
        job.seconds += time.perf_counter() - started


def _deliver(group: list[_Job], used: float) -> None:
    """Shares out the processor time that the group `used`, its commit included, by each job's duration."""
    rate = used / (sum(job.seconds for job in group) or 1)
    for job in group:
        if job.payer:
            job.payer.charge(job.seconds * rate)
        if job.future.done():
            continue
        if isinstance(job.outcome, Exception):
            job.future.set_exception(job.outcome)
        else:
            job.future.set_result(job.outcome)
