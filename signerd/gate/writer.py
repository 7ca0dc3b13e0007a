"""One thread that commits all waiting work as a group, so that many payments share one write to disk."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from signerd.errors import SignerdError, StoreError
from signerd.store.transaction import Store, Transaction

T = TypeVar("T")

# Bounds how long the lock is held, which is how long `freeze` waits.
_MAX_GROUP = 128


class _Job(NamedTuple):
    work: Callable[[Transaction], Any]
    future: asyncio.Future[Any]


class Writer:
    """A job may raise SignerdError only before it has changed anything: the rest of its group is still committed."""

    def __init__(self, store: Store, linger: Callable[[], float] = float) -> None:
        """`linger` says for how many seconds work can now wait for more to join it."""
        self._store = store
        self._linger = linger
        self._gathering: list[_Job] = []
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="writer", daemon=True).start()

    def run(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Its result comes only once the transaction is durable."""
        future = self._loop.create_future()
        if not self._gathering:
            if seconds := self._linger():
                self._loop.call_later(seconds, self._hand_over)
            else:
                self._loop.call_soon(self._hand_over)
        self._gathering.append(_Job(work, future))
        return future

    def close(self) -> None:
        self._jobs.put(None)

    def _hand_over(self) -> None:
        for job in self._gathering:
            self._jobs.put(job)
        self._gathering = []

    def _serve(self) -> None:
        while first := self._jobs.get():
            group = [first, *self._waiting(_MAX_GROUP - 1)]
            try:
                outcomes = self._commit(group)
            except StoreError as error:
                # Those behind would only wait for the same failure in their turn.
                group += self._waiting(self._jobs.qsize())
                outcomes = [StoreError(str(error)) for _ in group]
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(_deliver, group, outcomes)

    def _waiting(self, most: int) -> list[_Job]:
        jobs: list[_Job] = []
        while len(jobs) < most and not self._jobs.empty():
            if (job := self._jobs.get()) is None:
                self.close()
                break
            jobs.append(job)
        return jobs

    def _commit(self, group: list[_Job]) -> list[Any]:
        try:
            with self._store.write() as tx:
                return [_outcome(job, tx) for job in group]
        except StoreError:
            raise
        except Exception as error:
            # All was rolled back. Alone, a job with a bug fails nobody else.
            return [error] if len(group) == 1 else [self._commit([job])[0] for job in group]


def _outcome(job: _Job, tx: Transaction) -> Any:
    try:
        return job.work(tx)
    except SignerdError as error:
        return error


def _deliver(group: list[_Job], outcomes: list[Any]) -> None:
    for job, outcome in zip(group, outcomes, strict=True):
        if job.future.done():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)
