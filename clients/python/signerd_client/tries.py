"""Tells the signer which tries are still working and how each one ended, so that it knows what is unfinished.

A try that is still working makes an equal request a separate purchase. So a try's end must reach the signer before this
client's next request does: a report that has not been acknowledged rides in every Authorize of its agent. Each
report names its own customer, so nothing here is kept for a customer that has no try under way.
"""

from __future__ import annotations

import atexit
import logging
import math
import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from signerd_client import blocking
from signerd_client.background import THREADS, Clock, EventLoop, Work
from signerd_client.errors import SignerError, Throttled, Unavailable
from signerd_client.exchange import Order
from signerd_client.gen import signer_pb2 as pb
from signerd_client.kept import Kept
from signerd_client.outcome import Outcome
from signerd_client.tracing import Span

_log = logging.getLogger("signerd_client")

#: A paid answer is held back for no longer than this by a signer that is away.
REPORT_SECONDS = 3.0
MAX_REPORTS = 4096

_KEPT_FROM = 0.75  # with the next tick, a second
_KEEP_SECONDS = 20.0
_PER_CALL = 64
_LATE_AUTHORIZE_SECONDS = 60
# No purchase is continued for longer.
_GIVE_UP_SECONDS = 3900


class Line(Protocol):
    """What the tries need of a connection."""

    blocks: bool

    async def call(self, method: str, request: object, timeout: float, request_id: str = "") -> Any: ...


@dataclass(eq=False)
class Try:
    """One request of a caller, from its first Authorize until the caller has its answer or has given up."""

    agent: str
    #: All that is known so far. Its ending is filled in last.
    report: pb.TryReport
    span: Span
    began: float
    #: A try whose owner has been collected as garbage has ended with no answer.
    owner: weakref.ref[Any]
    #: Whether the signer may count it as working.
    watched: bool = False
    #: Whether an Authorize is on its way, or was never answered.
    unanswered: bool = False
    #: What was passed on ahead of its end.
    told: _Report | None = None
    #: It ends by itself at this time, as `report` says.
    ends_at: float = math.inf
    #: What its caller asked for, and the request id that the caller gave.
    order: Order = field(default=Order(""), repr=False)
    own_id: str = ""


@dataclass(eq=False)
class _Report:
    agent: str
    message: pb.TryReport
    made: float
    #: It rides until then, even once it has been acknowledged.
    rides_until: float = 0
    acknowledged: bool = False


class Tries:
    """Those of one signer object, for all of its agents, customers, threads and tasks."""

    def __init__(self, line: Line, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self.kept = Kept(self.clock)
        self._line = line
        self._background = THREADS if line.blocks else EventLoop()
        self._start_afresh()
        if line.blocks:
            _blocking.add(self)

    def _start_afresh(self) -> None:
        self.client, self._process = self.clock.new_id(), os.getpid()
        self._lock = threading.RLock()
        # Dicts as sets that keep their order.
        self._working: dict[Try, None] = {}
        self._reports: dict[_Report, None] = {}
        self._place: object = None
        self._ticking = False
        self._calls: set[tuple[str, str]] = set()

    def begin(self, agent: str, report: pb.TryReport, span: Span, owner: object) -> Try:
        if self._process != os.getpid():
            # A forked worker can die alone, so it is a client of its own.
            self._start_afresh()
        report.of.client = self.client
        this = Try(agent, report, span, self.clock.monotonic(), weakref.ref(owner))
        with self._lock:
            self._working[this] = None
            self._wake()
        return this

    def resume(self, this: Try) -> bool:
        """Keeps a try from ending by itself. False if it is over."""
        with self._lock:
            this.ends_at = math.inf
            return this in self._working

    def tell(self, this: Try) -> None:
        """Passes on the seller's claim and the URLs to poll ahead of the try's end."""
        with self._lock:
            known = pb.TryReport()
            known.CopyFrom(this.report)
            known.ClearField("ending")
            known.ClearField("job_done")
            if not (this.told and this.told.message == known):
                this.told = _Report(this.agent, known, self.clock.monotonic())
                self._add(this.told)

    def end(self, this: Try, ending: pb.TryEnding, *, after: float = 0) -> None:
        """Reports it in the background."""
        with self._lock:
            if after:
                this.report.ending, this.ends_at = ending, self.clock.monotonic() + after
            elif report := self._last_report(this, ending):
                self._add(report)
                self._run("report", this.agent, partial(self.send_reports, this.agent))

    async def finish(self, this: Try, ending: pb.TryEnding) -> None:
        """Waits a few seconds at most for the signer to hear of it, and raises none of the signer's errors."""
        with self._lock:
            report = self._last_report(this, ending)
        try:
            if report:
                await self._send(this.agent, [report])
        except BaseException:
            assert report
            # The caller is interrupted while it waits for its answer, so it does not get that after all.
            report.message.ending, report.message.job_done = pb.TRY_ENDING_UNANSWERED, False
            if ending in (pb.TRY_ENDING_DELIVERED, pb.TRY_ENDING_REFUSED):
                # The signer may have finished the purchase already, and then no longer knows what it was for.
                asked, order = report.message.taken_back, this.order
                asked.url, asked.method, asked.body_hash, asked.tool = (
                    order.url,
                    order.method,
                    order.body_hash,
                    order.tool,
                )
                asked.request_id = this.own_id
            raise
        finally:
            if report and (report.rides_until or not report.acknowledged):
                with self._lock:
                    self._add(report)

    async def authorize(self, request: pb.AuthorizeRequest, timeout: float, retry_id: str) -> pb.AuthorizeResponse:
        """Makes that call, with the reports that the signer must have first."""
        riding = self._waiting(request.agent, acknowledged=True) if self._reports else []
        if len(riding) > _PER_CALL:
            await self.send_reports(request.agent)
            riding = riding[-_PER_CALL:]
        request.reports.extend(report.message for report in riding)
        request.caller_time = int(self.clock.time())
        answer: pb.AuthorizeResponse = await self._line.call("Authorize", request, timeout, retry_id)
        self._acknowledge(riding)
        return answer

    async def send_reports(self, agent: str) -> None:
        while (reports := self._waiting(agent)[:_PER_CALL]) and await self._send(agent, reports):
            pass

    async def close(self) -> None:
        """Makes a last attempt at the reports, including those of tries that were about to end by themselves."""
        with self._lock:
            for this in [this for this in self._working if this.ends_at < math.inf]:
                if report := self._last_report(this, this.report.ending):
                    self._reports[report] = None
            agents = dict.fromkeys(report.agent for report in self._reports)
        for agent in agents:
            await self.send_reports(agent)
        with self._lock:
            self._working.clear()
            self._reports.clear()
        self.kept.clear()
        await self._background.stop()

    def _last_report(self, this: Try, ending: pb.TryEnding) -> _Report | None:
        self._working.pop(this, None)
        if not (this.watched or this.unanswered):
            return None
        now, message = self.clock.monotonic(), pb.TryReport()
        message.CopyFrom(this.report)
        message.ending = ending
        # The last report repeats the claim, since the signer must have that no later than the ending.
        if this.told and this.told.message.settlement == message.settlement:
            self._reports.pop(this.told, None)
        # The signer may yet run a call that it has not answered, and would then take the try to be working.
        return _Report(this.agent, message, now, this.unanswered * (now + _LATE_AUTHORIZE_SECONDS))

    def _add(self, report: _Report) -> None:
        self._reports[report] = None
        if len(self._reports) > MAX_REPORTS:
            del self._reports[next(iter(self._reports))]
        self._wake()

    def _waiting(self, agent: str, *, acknowledged: bool = False) -> list[_Report]:
        with self._lock:
            return [each for each in self._reports if each.agent == agent and (acknowledged or not each.acknowledged)]

    def _acknowledge(self, reports: Sequence[_Report]) -> None:
        with self._lock:
            for report in reports:
                report.acknowledged = True
                if not report.rides_until:
                    self._reports.pop(report, None)

    async def _send(self, agent: str, reports: Sequence[_Report]) -> bool:
        request = pb.ReportTriesRequest(agent=agent, reports=[report.message for report in reports])
        try:
            await self._line.call("ReportTries", request, REPORT_SECONDS)
        except (Unavailable, Throttled):
            return False
        except SignerError as error:
            # Kept, a report that the signer refuses would spoil each Authorize that it rides in.
            _log.warning("The signer was not told how a purchase ended. %s", error)
            for report in reports:
                report.rides_until = 0
        self._acknowledge(reports)
        return True

    async def _keep(self, agent: str) -> None:
        request = pb.KeepTriesRequest(agent=agent, client=self.client)
        try:
            while agent in self._agents_to_keep():
                asked = self.clock.monotonic()
                await self._line.call("KeepTries", request, _KEEP_SECONDS)
                # A signer that is stopping answers at once, and must not be asked in a tight loop.
                if self.clock.monotonic() - asked < 0.01:
                    return
        except SignerError:
            return  # the next tick asks again

    def _agents_to_keep(self) -> list[str]:
        old = self.clock.monotonic() - _KEPT_FROM
        with self._lock:
            slow = (this for this in self._working if this.began <= old)
            return list(dict.fromkeys(this.agent for this in slow if this.watched or this.unanswered))

    def _wake(self) -> None:
        place = self._background.place()
        if place is not self._place:
            self._place, self._ticking, self._calls = place, False, set()
        if place and not self._ticking:
            self._ticking = True
            self._background.later(self._tick)

    def _tick(self) -> None:
        with self._lock:
            now, self._ticking = self.clock.monotonic(), False
            for this in list(self._working):
                if this.ends_at <= now:
                    self.end(this, this.report.ending)
                elif this.ends_at == math.inf and this.owner() is None:
                    this.span.end(Outcome.UNKNOWN)
                    self.end(this, pb.TRY_ENDING_UNANSWERED)
                elif this.began <= now - _KEPT_FROM and this.report.HasField("settlement"):
                    self.tell(this)
            for report in list(self._reports):
                if report.acknowledged and 0 < report.rides_until <= now:
                    # Once more, for a call that the signer ran after it had this.
                    report.acknowledged, report.rides_until = False, 0
                if now >= (report.rides_until if report.acknowledged else report.made + _GIVE_UP_SECONDS):
                    del self._reports[report]
                elif not report.acknowledged:
                    self._run("report", report.agent, partial(self.send_reports, report.agent))
            for agent in self._agents_to_keep():
                self._run("keep", agent, partial(self._keep, agent))
            if self._working or self._reports:
                self._wake()

    def _run(self, kind: str, agent: str, work: Work) -> None:
        """One of each kind at a time for an agent."""
        calls = self._calls

        async def once() -> None:
            try:
                await work()
            finally:
                calls.discard((kind, agent))

        if self._place and (kind, agent) not in calls:
            calls.add((kind, agent))
            self._background.start(once)


_blocking: weakref.WeakSet[Tries] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """For a script that never closes its signer object."""
    for tries in list(_blocking):
        # Some versions of Python start no thread this late, and gRPC may need one.
        with suppress(RuntimeError):
            if tries._process == os.getpid():
                blocking.run(tries.close())
