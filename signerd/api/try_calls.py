"""The calls by which a client says that it is still working on a purchase, and how each try ended."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextvars import Context
from functools import partial

from signerd.api import reading
from signerd.api.work import Work
from signerd.core.gate import tries
from signerd.core.gate.request import Report
from signerd.core.gate.writer import Writer
from signerd.errors import SignerdError, Unavailable
from signerd.port.calls import TRY_ELSEWHERE, Call
from signerd_client.gen import signer_pb2 as pb

# A client whose host has gone without closing its connection seems to be working for no longer than this.
KEEP_SECONDS = 10
_NOTE_EVERY = 0.5
# Seconds. It leaves a client time to reach another replica before it is taken to have gone.
_PATIENCE = 1.5


class TryCalls:
    def __init__(self, writer: Writer, work: Work) -> None:
        self._writer, self._work = writer, work
        self._closing = False
        self._failed = asyncio.Event()  # sends the clients whose calls are open on to another replica
        self._working: Counter[tuple[str, str]] = Counter()  # open calls, by agent and client
        self._noting: asyncio.Task[None] | None = None

    def close(self) -> None:
        self._closing = True
        self._failed.set()

    async def take(self, call: Call, reports: Sequence[Report]) -> None:
        taking = partial(tries.take_reports, caller=call.caller, agent=call.agent, reports=reports)
        call.share.take_unpaid(await self._writer.run(taking))

    async def report(self, message: pb.ReportTriesRequest, call: Call) -> pb.ReportTriesResponse:
        reports = reading.read_reports(message.reports, call.caller, call.agent)
        await self._work.write(call, partial(self.take, call, reports))
        call.share.take_unpaid(-1)
        return pb.ReportTriesResponse()

    async def report_settlement(self, message: pb.ReportSettlementRequest, call: Call) -> pb.ReportSettlementResponse:
        note = partial(tries.note_claim, caller=call.caller, agent=call.agent, claim=reading.read_claim(message))
        if await self._work.write(call, lambda: self._writer.run(note)) == "first":
            call.share.take_unpaid(-1)
        return pb.ReportSettlementResponse()

    async def keep(self, message: pb.KeepTriesRequest, call: Call) -> pb.KeepTriesResponse:
        who = call.agent, reading.name("client", message.client)
        self._working[who] += 1
        if self._noting is None or self._noting.done():
            self._noting = asyncio.create_task(self._note_clients(), context=Context())  # charged to no caller
        try:
            async with asyncio.timeout(KEEP_SECONDS):
                await self._failed.wait()
        except TimeoutError:
            return pb.KeepTriesResponse()
        finally:
            self._working[who] -= 1
            if not self._working[who]:
                del self._working[who]
        raise Unavailable(f"This signer is stopping, or its store does not answer. {TRY_ELSEWHERE}")

    async def _note_clients(self) -> None:
        """One write for all of them, in the store, where every replica sees it."""
        while self._working:
            try:
                async with asyncio.timeout(_PATIENCE):
                    await self._writer.run(partial(tries.keep_working, clients=list(self._working)))
            except (SignerdError, TimeoutError):
                self._failed.set()
                if not self._closing:
                    self._failed.clear()
            await asyncio.sleep(_NOTE_EVERY)
