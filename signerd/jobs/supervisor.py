"""Watches every background job by when it last succeeded, and logs each trouble of the daemon once.

A job has stopped when it has failed three times in a row, or has not succeeded within its patience. That rests on
nothing that the job does, so one that hangs, dies or never starts is noticed like one that fails.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from signerd.errors import SignerdError

log = structlog.get_logger()

FAILURES = 3
PATIENCE = 60.0  # seconds, for a job that runs every few


class Pulse(NamedTuple):
    """What a job says of itself. With no `failure` it has succeeded, unless it is only `busy` with long work."""

    job: str
    failure: str | None = None
    busy: bool = False


@dataclass
class Job:
    patience: float
    due_from: float  # its last success or progress, or its start
    heard_at: float
    succeeded_at: float | None = None
    failures: int = 0  # in a row
    failure: str = ""

    def why_stopped(self, now: float) -> str | None:
        if self.failures < FAILURES and now - self.due_from <= self.patience:
            return None
        return self.failure or f"It has finished nothing for over {self.patience:.0f} seconds, and may be stuck."


class Supervisor:
    """Any thread may call it, and each dictionary is copied in one step before it is gone through."""

    def __init__(self, steady: Callable[[], float] = time.monotonic) -> None:
        self.steady = steady
        self.jobs: dict[str, Job] = {}
        self.troubles: dict[str, str | None] = {}  # by part: the jobs, and whatever else is reported
        self.devices: Mapping[str, str | None] = {}  # the trouble of each, by its name

    def watch(self, patience: Mapping[str, float]) -> None:
        """A job that is watched already keeps its past, so that restarting it hides nothing."""
        for name, seconds in patience.items():
            self.jobs.setdefault(name, Job(seconds, self.steady(), self.steady())).patience = seconds

    def forget(self, name: str) -> None:
        self.jobs.pop(name, None)
        self.troubles.pop(name, None)

    def hear(self, pulse: Pulse) -> None:
        if job := self.jobs.get(pulse.job):
            job.heard_at = now = self.steady()
            if pulse.failure:
                job.failures, job.failure = job.failures + 1, pulse.failure
            elif pulse.busy:
                job.due_from = now
            else:
                job.due_from, job.succeeded_at, job.failures, job.failure = now, now, 0, ""

    def stopped(self) -> dict[str, str]:
        """Why, for each job that has."""
        return {name: why for name, job in dict(self.jobs).items() if (why := job.why_stopped(self.steady()))}

    async def attempt(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Runs one round of a job in this process. Signing needs none of them, so nothing that it raises gets out."""
        self.watch({name: PATIENCE})
        try:
            await work()
        except Exception as error:
            if not isinstance(error, SignerdError) and cause(error) != self.jobs[name].failure:
                log.error(cause(error), part=name, exc_info=error)
            self.hear(Pulse(name, cause(error)))
        else:
            self.hear(Pulse(name))

    async def repeat(self, name: str, work: Callable[[], Awaitable[object]], seconds: float) -> None:
        while True:
            await self.attempt(name, work)
            await asyncio.sleep(seconds)

    async def run(self) -> None:
        """Apart from the heartbeat, so that the log tells of a job even while the store does not answer."""
        while True:
            self.look()
            await asyncio.sleep(1)

    def look(self) -> None:
        stopped = self.stopped()
        for name in list(self.jobs):
            self.report(name, f"This job has stopped. {stopped[name]}" if name in stopped else None)

    def report(self, part: str, trouble: str | None, bug: Exception | None = None) -> None:
        before, self.troubles[part] = self.troubles.get(part), trouble
        _log_change(part, before, trouble, bug)

    def report_devices(self, troubles: Mapping[str, str | None]) -> None:
        """All of them at once, so one that is left out is forgotten."""
        before, self.devices = self.devices, troubles
        for name, trouble in troubles.items():
            _log_change(f"device {name}", before.get(name), trouble)


def _log_change(part: str, before: str | None, trouble: str | None, bug: Exception | None = None) -> None:
    """Logs each trouble once, and its end."""
    if trouble == before:
        return
    if bug:
        log.error(trouble, part=part, exc_info=bug)
    elif trouble:
        log.warning(trouble, part=part)
    else:
        log.info("in order again", part=part)


def cause(error: Exception) -> str:
    """The text of any other error than signerd's own could quote a URL or a row."""
    if isinstance(error, SignerdError):
        return str(error)
    return f"It failed with {type(error).__name__}, and will be tried again."
