"""Admits each call, then reads its message, and turns errors into statuses.

A call starts when its headers arrive. Its message stays with the caller until it is asked for, so a call that is
refused or has to wait costs a few kilobytes.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError, Message

from signerd.core.actors import Caller
from signerd.errors import SignerdError, Throttled, Unavailable
from signerd.port.connection import Peer
from signerd.port.pace import WASTED_SECONDS
from signerd.port.refusals import Failure, Refusals, failure_of
from signerd.port.stream import Stream
from signerd.port.throttle import CALL_SECONDS, Share, Throttle, Whole

# A caller that heeds no refusal would send the next call at once, so past the first few each is answered this late.
REFUSAL_DELAY = 3
# The clients look for these words, since one payment among many in a call has only a status and a text.
TRY_ELSEWHERE = "Another replica may be ready."
_RECEIVE_SECONDS = 30
# Below this size, neither a message's parsed form nor an answer that is left unread is worth counting.
_SMALL = 4096
_BYTES_PER_ENTRY = 128
_UNKNOWN = Failure(grpc.StatusCode.UNIMPLEMENTED, "This signerd has no such call. It may be an older one.")
_TOO_LATE = Failure(grpc.StatusCode.DEADLINE_EXCEEDED, "The call's deadline has passed. Retry with the same id.")


@dataclass(slots=True)
class Call:
    caller: Caller
    share: Share  # the narrowest that it is known to be within
    stream: Stream
    connection: Peer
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

    async def send(self, answer: Message) -> None:
        """A caller can leave its answers unread, so each counts against its share until it has gone."""
        data = answer.SerializeToString()
        if len(data) > 16 * _SMALL:
            self.share.check_room()
        (share := self.share).hold(len(data))
        try:
            await self.stream.write(data)
        finally:
            share.hold(-len(data))


class Method(NamedTuple):
    request: type[Message]
    # Returns the answer. One that streams sends its answers with `Call.send`, and returns None.
    answer: Callable[[Any, Call], Awaitable[Message | None]]
    converses: bool = False  # it takes any number of messages
    writes: bool = False  # it can add to the journal
    stops: bool = False  # it only stops spending
    reports: bool = False  # it only reads, and may take long


class Port:
    def __init__(
        self,
        throttle: Throttle,
        refusals: Refusals,
        wording: Callable[[SignerdError], str],
        on_call: Callable[[Share], object],
    ) -> None:
        """`wording` gives what a caller may read of an error. `on_call` runs first in each call's own task."""
        self._throttle, self._refusals, self._wording, self._on_call = throttle, refusals, wording, on_call
        self._methods: dict[str, Method] = {}
        # Whether another replica might do what this one has failed to.
        self.is_better_elsewhere: Callable[[Unavailable], bool] = lambda _: False

    def add(self, service: str, methods: Mapping[str, Method]) -> None:
        self._methods |= {f"/{service}/{name}": method for name, method in methods.items()}

    def failure(self, error: Exception, call: Call) -> Failure:
        failure = failure_of(error, self._wording)
        if isinstance(error, SignerdError):
            agent = call.agent or call.caller.agent or call.share.line.only_agent()
            self._refusals.count(call.caller.credential, agent, failure.status.name)
        if isinstance(error, Unavailable) and self.is_better_elsewhere(error):
            call.connection.send_away()
            return failure._replace(details=f"{failure.details} {TRY_ELSEWHERE}")
        return failure

    async def answer(self, caller: Caller, stream: Stream, connection: Peer) -> None:
        """It is cancelled if the caller gives up."""
        method = None if stream.refusal else self._methods.get(stream.method)
        share = self._throttle.share(caller, bool(method and method.stops), bool(method and method.reports))
        call = Call(caller, share, stream, connection)
        self._on_call(call.share)
        failure, deadline = stream.refusal or _UNKNOWN, asyncio.timeout(stream.seconds)
        try:
            if method:
                async with deadline:
                    await self._serve(method, call)
                stream.finish()
                return
        except Exception as error:
            failure = _TOO_LATE if deadline.expired() else self.failure(error, call)
        stream.discard()
        (pace := self._throttle.pace(caller)).charge(WASTED_SECONDS)
        if failure.status is grpc.StatusCode.RESOURCE_EXHAUSTED or not method:
            await _hold_back(share.line)
        if stream.refusal:
            await stream.hear_out()
        with pace.timed():  # the words may be long, and the caller's own
            stream.finish(failure.status.value[0], failure.details)

    async def _serve(self, method: Method, call: Call) -> None:
        share = call.share
        share.admit(method.writes)
        try:
            with share.under_way():
                if method.converses:
                    while (message := await self._receive(method, call)) is not None:
                        await method.answer(message, call)
                        share.admit(method.writes)
                        share.charge(CALL_SECONDS)
                        # One frame can hold thousands of messages, and nothing else here would let others go first.
                        (pace := self._throttle.pace(call.caller)).charge(WASTED_SECONDS)
                        await pace.wait(call.caller.task)
                    return
                if (message := await self._receive(method, call)) is None:
                    raise SignerdError("The call has no message.")
                call.stream.discard()
                if (answer := await method.answer(message, call)) is not None:
                    await call.send(answer)
        finally:
            share.hold(-call.held)

    async def _receive(self, method: Method, call: Call) -> Message | None:
        share = call.share
        try:
            async with asyncio.timeout(None if method.converses else _RECEIVE_SECONDS):
                is_large = await call.stream.is_large()
            # A small message is here already, so it need not wait behind those that may never come.
            async with share.receiving(call.caller.task) if is_large else nullcontext():
                # Those before it may have used up what was left when it arrived.
                share.check(method.writes)
                async with asyncio.timeout(_RECEIVE_SECONDS if is_large else None):
                    data = await call.stream.read()
        except TimeoutError:
            raise Throttled(f"The call's message did not arrive within {_RECEIVE_SECONDS} s.") from None
        share.received(len(data or b""))
        if data is None:
            return None
        with call.timed():
            try:
                message = method.request.FromString(data)
            except DecodeError:
                raise SignerdError(f"The call's message is not a {method.request.__name__}.") from None
            call.size = len(data) + (_BYTES_PER_ENTRY * _entries(message) if len(data) > _SMALL else 0)
        share.hold(call.size - call.held)
        call.held = call.size
        return message


async def _hold_back(share: Whole) -> None:
    if share.prompt_refusals.is_empty():
        await asyncio.sleep(REFUSAL_DELAY)
    else:
        share.prompt_refusals.take()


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
