"""What lies between the client's stubs and the daemons' ports. It loses and delays calls, and notes what it carries."""

import asyncio
from functools import partial

import grpc

from signerd_client.gen import signer_pb2 as pb
from tests.simulation.purchases.clock import Host
from tests.simulation.purchases.history import Answer, Trouble
from tests.simulation.purchases.seller import offer_in
from tests.simulation.world import SECOND

_WAY = 0.002
_LATE = 3 * SECOND
_STATUSES = {status.value[0]: status for status in grpc.StatusCode}


def _error(status, details):
    return grpc.aio.AioRpcError(status, grpc.aio.Metadata(), grpc.aio.Metadata(), details)


_BROKEN = partial(_error, grpc.StatusCode.UNAVAILABLE, "Socket closed")


class Network:
    def __init__(self, history, loop, start_daemon):
        self.history, self.loop = history, loop
        self.mishaps = []  # each is a method and what befalls its next call
        self._start_daemon, self._daemons, self._down_until = start_daemon, {}, {}

    def restart(self, name, down):
        if running := self._daemons.pop(name, None):
            running[0].kill()
        self._down_until[name] = self.loop.now + down
        self.history.troubles.append(Trouble(None, self.loop.now, self.loop.now + down))

    def cut(self, process, milliseconds):
        process.cut_until = max(process.cut_until, self.loop.now + milliseconds)
        self.history.troubles.append(Trouble(process, self.loop.now, process.cut_until))
        for stream in list(process.streams):
            stream.break_off()

    def reaches(self, process, name):
        return self.loop.now >= max(process.cut_until, self._down_until.get(name, 0))

    async def carry(self, process, name, path, request, timeout):
        """Yields the answers to one call, as bytes."""
        process.check_alive()
        method, mishap = path.rpartition("/")[2], None
        if planned := next((each for each in self.mishaps if method.startswith(each[0])), None):
            self.mishaps.remove(planned)
            mishap = planned[1]
            self.history.troubles.append(Trouble(process, self.loop.now, self.loop.now + _LATE * ("late" in mishap)))
        await asyncio.sleep(_WAY)
        if mishap == "lost" or not self.reaches(process, name):
            raise _BROKEN()
        stream = _Stream(self, process, path, request, timeout)
        serving = self._serve(name, stream, _LATE if mishap in ("late", "late and lost") else 0)
        if mishap == "late and lost":
            raise _BROKEN()  # and the daemon runs it all the same
        process.streams[stream] = None
        try:
            async with asyncio.timeout(timeout):
                while isinstance(said := await stream.said.get(), bytes):
                    await asyncio.sleep(_LATE / 1000 if mishap == "answer late" else _WAY)
                    if mishap == "answer lost":
                        self.history.troubles.append(Trouble(process, self.loop.now, self.loop.now))
                        raise _BROKEN()
                    yield said
            if said:
                raise said
        except TimeoutError:
            raise _error(grpc.StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded") from None
        finally:
            del process.streams[stream]
            serving.cancel()

    def _serve(self, name, stream, delay):
        if name not in self._daemons:
            host = Host(name)
            self._daemons[name] = host, self._start_daemon(host)
        host, daemon = self._daemons[name]

        async def serve():
            await asyncio.sleep(delay / 1000)
            stream.arrive()
            try:
                await daemon.answer(stream.process, stream)
            except Exception as error:
                self.loop.errors.append(error)

        task = host.start(serve())
        task.add_done_callback(lambda _: stream.break_off())
        return task


class Process(Host):
    """One of an agent's, with the channels that its client opens."""

    def __init__(self, name, agent, network):
        super().__init__(name)
        self.agent, self.network, self.cut_until, self.streams = agent, network, 0, {}
        self.task = None


class Channel:
    """As much of grpc.aio.Channel as the client uses."""

    def __init__(self, process, name):
        self._process, self._name, self._network = process, name, process.network

    def unary_stream(self, path, request_serializer=None, response_deserializer=None, **_):
        async def call(request, timeout):
            async for answer in self._network.carry(self._process, self._name, path, request, timeout):
                yield response_deserializer(answer)

        return call

    def unary_unary(self, path, **options):
        async def call(request, timeout):
            (answer,) = [each async for each in self.unary_stream(path, **options)(request, timeout)]
            return answer

        return self._health if "Health" in path else call

    async def close(self):
        pass

    async def _health(self, request, timeout, wait_for_ready):
        for _ in range(int(timeout * 10) + 1):
            self._process.check_alive()
            if self._network.reaches(self._process, self._name):
                return b""
            await asyncio.sleep(0.1)
        raise _error(grpc.StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded")


class _Stream:
    """One call, as the daemon's port takes it."""

    refusal = None

    def __init__(self, network, process, path, request, timeout):
        self.process, self.method, self.seconds, self.said = process, path, timeout, asyncio.Queue()
        self._history, self._loop, self._data = network.history, network.loop, request.SerializeToString()
        self._request = type(request).FromString(self._data)
        alone = isinstance(request, pb.AuthorizeRequest)
        self._authorizes = [self._request] if alone else getattr(self._request, "requests", [])

    def arrive(self):
        for request in self._authorizes:
            this = self._history.tries[request.reason]
            this.asked.append(self._loop.now)
            if hasattr(request, "this_try"):  # the release has none
                this.ids.add(request.this_try.id)

    def break_off(self):
        self.said.put_nowait(_BROKEN())

    async def is_large(self):
        return False

    async def read(self):
        return self._data

    def discard(self):
        pass

    async def write(self, data):
        if self.method.endswith("/Authorize"):
            self._note(self._request, pb.AuthorizeResponse.FromString(data))
        elif self._authorizes:
            # The daemon takes them from a set, whose order no seed decides.
            outcomes = sorted(pb.AuthorizeManyResponse.FromString(data).outcomes, key=lambda each: each.index)
            data = pb.AuthorizeManyResponse(outcomes=outcomes).SerializeToString()
            for outcome in outcomes:
                if not outcome.status:
                    self._note(self._authorizes[outcome.index], outcome.response)
        else:
            self._note_reports(self._request)
        self.said.put_nowait(data)

    def finish(self, status=0, details=""):
        if _STATUSES[status] is grpc.StatusCode.INTERNAL:
            self._loop.errors.append(AssertionError(f"The daemon failed at {self.method}. Its log says how."))
        self.said.put_nowait(_error(_STATUSES[status], details) if status else None)

    def _note(self, request, response):
        self._note_reports(request)
        signed, held = response.signed.eip3009, response.pending
        self._history.tries[request.reason].answers.append(
            Answer(
                self._loop.now,
                getattr(response, "request_id", "") or request.request_id,
                response.WhichOneof("result"),
                response.denied.tag,
                held.approval_id,
                (signed.valid_before or held.expires_at) * 1000,
                signed.nonce,
                offer_in(request.challenge.header),
            )
        )

    def _note_reports(self, request):
        ended = {report.of.id for report in getattr(request, "reports", ()) if report.ending}
        for this in self._history.tries.values():
            if this.ids & ended:
                this.reported = min(this.reported, self._loop.now)
