"""The agents' port: admits each call, then reads its message, and turns errors into statuses.

Every method is registered as one that streams its requests, which looks the same on the wire. gRPC then starts the
handler when the headers arrive and leaves the message with the caller until it is asked for, so a call that is refused
or has to wait costs a few kilobytes.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError, Message

from signerd.errors import SignerdError, Throttled
from signerd.gate.writer import payer
from signerd.identity import certificates
from signerd.identity.caller import Caller
from signerd.server.connections import Connections
from signerd.server.failures import Failure, failure_of
from signerd.server.refusals import Refusals
from signerd.server.throttle import CALL_SECONDS, Share, Throttle
from signerd.store.database import Database

Context = grpc.aio.ServicerContext[bytes, bytes]

MAX_MESSAGE = 1024 * 1024
OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE),
    # How much of a message a caller may send unasked. Probing would widen that to megabytes on a fast link.
    ("grpc.http2.lookahead_bytes", 8 * 1024),
    ("grpc.http2.bdp_probe", 0),
    # gRPC cancels anyone's calls once 1,000 are waiting to be taken up. One connection may not fill that queue.
    ("grpc.max_concurrent_streams", 512),
    # A caller waits for a free stream. With this on, it is refused at random while the last call's is being freed.
    ("grpc.http.overload_protection", 0),
    ("grpc.server.max_pending_requests", 8192),
    ("grpc.server.max_pending_requests_hard_limit", 16384),
    # By default it also cancels a call that has waited 30 s there, whatever its deadline.
    ("grpc.server_max_unrequested_time_in_server", 600),
    ("grpc.server_handshake_timeout_ms", 20_000),
    # Without this, a second daemon would share the port unnoticed.
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
)
# A caller that heeds no refusal would send the next call at once, so past the first few each is answered this late.
REFUSAL_DELAY = 3
# A call that is given up counts as this many refusals, since no delay can hold its caller back.
_GIVEN_UP = 4
_RECEIVE_SECONDS = 30
# Below this size, neither a message's parsed form nor an answer that is left unread is worth counting.
_SMALL = 4096
_BYTES_PER_ENTRY = 128

_caller_of = lru_cache(maxsize=4096)(certificates.caller_of)


@dataclass(slots=True)
class Call:
    caller: Caller
    share: Share
    context: Context
    agent: str = ""  # once it is known
    size: int = 0  # the memory that its message takes
    held: int = field(default=0, repr=False)  # what it has added to the share's bytes

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Charges the caller for work on the event loop, which everybody waits for."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self.share.charge(time.perf_counter() - started)


class Method(NamedTuple):
    request: type[Message]
    # Returns the answer. One that streams sends its answers with `Port.send`, and returns None.
    answer: Callable[[Any, Call], Awaitable[Message | None]]
    streams: bool = False
    converses: bool = False  # it takes any number of messages
    writes: bool = False  # it can add to the journal
    stops: bool = False  # it only stops spending


class Port(grpc.GenericRpcHandler):
    def __init__(self, throttle: Throttle, refusals: Refusals, connections: Connections, database: Database) -> None:
        self._throttle, self._refusals, self._connections, self._database = throttle, refusals, connections, database
        self._handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
        self._unknown = self._handler(None)

    def add(self, service: str, methods: Mapping[str, Method]) -> None:
        self._handlers |= {f"/{service}/{name}": self._handler(method) for name, method in methods.items()}

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        return self._handlers.get(details.method, self._unknown)

    def failure(self, error: Exception, call: Call) -> Failure:
        failure = failure_of(error, self._database)
        if isinstance(error, SignerdError):
            self._refusals.count(call.caller.credential, call.agent or call.share.only_agent(), failure.status.name)
        return failure

    async def send(self, call: Call, answer: Message) -> None:
        data = answer.SerializeToString()
        call.share.bytes += len(data)
        try:
            await call.context.write(data)
        finally:
            call.share.bytes -= len(data)

    def _handler(self, method: Method | None) -> "grpc.RpcMethodHandler[bytes, bytes]":
        # A unary handler sends an empty message before its status, which a caller of an unknown stream would read.
        streams = method is None or method.streams
        make = grpc.stream_stream_rpc_method_handler if streams else grpc.stream_unary_rpc_method_handler
        return make(partial(self._handle, method))

    async def _handle(self, method: Method | None, _: AsyncIterator[bytes], context: Context) -> bytes | None:
        caller = _caller_of(next(iter(context.auth_context()["x509_pem_cert"])))
        call, peer = Call(caller, self._throttle.share(caller, bool(method and method.stops)), context), context.peer()
        payer.set(call.share)
        self._connections.note(peer, caller.credential)
        try:
            if method:
                return await self._serve(method, call)
            failure = Failure(grpc.StatusCode.UNIMPLEMENTED, "This signerd has no such call. It may be an older one.")
        except asyncio.CancelledError:
            self._wasted(call, peer, _GIVEN_UP)
            raise
        except grpc.aio.BaseError:  # the caller has gone
            self._wasted(call, peer, _GIVEN_UP)
            return None
        except Exception as error:
            failure = self.failure(error, call)
        if failure.status is grpc.StatusCode.RESOURCE_EXHAUSTED or not method:
            await self._hold_back(call, peer)
        # Not abort(), whose exception keeps the request in memory until the collector runs.
        context.set_code(failure.status)
        context.set_details(failure.details)
        return None

    async def _serve(self, method: Method, call: Call) -> bytes | None:
        share = call.share
        share.admit(method.writes)
        try:
            with share.under_way():
                if method.converses:
                    while (message := await self._receive(method, call)) is not None:
                        await method.answer(message, call)
                        share.admit(method.writes)
                        share.charge(CALL_SECONDS)
                    return None
                if (message := await self._receive(method, call)) is None:
                    raise Throttled("The call has a message over 1 MB, or none.")
                answer = await method.answer(message, call)
        finally:
            share.bytes -= call.held
        return None if answer is None else _held_until_sent(answer.SerializeToString(), call)

    async def _receive(self, method: Method, call: Call) -> Message | None:
        share = call.share
        async with share.receiving.take(call.caller.task):
            # Those before it may have used up what was left when it arrived.
            share.check(method.writes)
            try:
                async with asyncio.timeout(_RECEIVE_SECONDS):
                    data = await call.context.read()
            except TimeoutError:
                raise Throttled(f"The call's message did not arrive within {_RECEIVE_SECONDS} s.") from None
        if not isinstance(data, bytes):
            # gRPC refuses an oversized message at once and by itself. This has the next ones refused unread.
            share.received(0 if method.converses else MAX_MESSAGE)
            return None
        share.received(len(data))
        with call.timed():
            try:
                message = method.request.FromString(data)
            except DecodeError:
                raise SignerdError(f"The call's message is not a {method.request.__name__}.") from None
            call.size = len(data) + (_BYTES_PER_ENTRY * _entries(message) if len(data) > _SMALL else 0)
        share.bytes += call.size - call.held
        call.held = call.size
        return message

    async def _hold_back(self, call: Call, peer: str) -> None:
        self._wasted(call, peer)
        if call.share.prompt_refusals.is_empty():
            await asyncio.sleep(REFUSAL_DELAY)
        else:
            call.share.prompt_refusals.take()

    def _wasted(self, call: Call, peer: str, count: int = 1) -> None:
        wasted = call.share.wasted_by_tasks if call.caller.task else call.share.wasted
        if wasted.is_empty():
            self._connections.close(peer)
        else:
            wasted.take(count)


def _held_until_sent(data: bytes, call: Call) -> bytes:
    """A caller can leave its answers unread, so a large one counts against its share until it has gone."""
    if (size := len(data)) > 16 * _SMALL:
        share = call.share
        share.check_room()
        share.bytes += size

        def sent(_: object) -> None:
            share.bytes -= size

        call.context.add_done_callback(sent)  # type: ignore[arg-type]
    return data


def _entries(message: Message) -> int:
    """How many entries its lists and maps have. Each takes a few bytes on the wire and many once parsed."""
    count = 0
    for _, value in message.ListFields():
        if isinstance(value, Message):
            count += _entries(value)
        elif not isinstance(value, str | bytes | int):
            inner = value.values() if isinstance(value, Mapping) else value
            count += len(value) + sum(_entries(each) for each in islice(inner, 256) if isinstance(each, Message))
    return count
