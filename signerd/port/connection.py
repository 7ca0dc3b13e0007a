"""One caller's connection: reads it at that caller's pace, and runs each of its calls as a task."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import NamedTuple

import structlog
from h2 import events
from h2.exceptions import ProtocolError

from signerd.core.actors import Caller
from signerd.port.http2 import Http2
from signerd.port.pace import WASTED_SECONDS, Pace
from signerd.port.stream import Stream
from signerd.port.throttle import Throttle
from signerd.port.tls import Tls

log = structlog.get_logger()

# What is read in one turn. Even this can hold a hundred calls.
_PIECE = 2048
_FRAME = 16 * 1024
# A caller that is silent this long is pinged, which also keeps a load balancer from forgetting the connection. If it
# stays silent as long again, it has gone. TCP's own probes would not tell: a proxy in between answers them.
QUIET_SECONDS = 30
_ARE_YOU_THERE, _LAST_ORDERS = b"anybody?", b"leaving."


class Peer:
    """What a call may know of the connection that it came on."""

    def __init__(self, send_away: Callable[[], None]) -> None:
        self.send_away = send_away
        self.is_open = True


Answer = Callable[[Caller, Stream, Peer], Coroutine[None, None, None]]


class _Open(NamedTuple):
    stream: Stream
    task: asyncio.Task[None]


class Connection:
    def __init__(self, tls: Tls, caller: Caller, throttle: Throttle, answer: Answer) -> None:
        self.http, self._peer = Http2(), Peer(self.send_away)
        self._tls, self.caller, self._throttle, self._answer = tls, caller, throttle, answer
        self._calls: dict[int, _Open] = {}
        self._called_at = time.monotonic()
        self._sending = asyncio.Lock()
        self._window_opened = asyncio.Event()
        self._flushing: asyncio.Handle | None = None
        self._has_started = self._is_sent_away = False
        self.has_left = asyncio.Event()  # it starts no more calls

    @property
    def pace(self) -> Pace:
        return self._throttle.pace(self.caller)

    def use(self) -> tuple[bool, float]:
        """Sorts first the connection that would be missed least."""
        return bool(self._calls), self._called_at

    def calls(self) -> list[asyncio.Task[None]]:
        return [each.task for each in self._calls.values()]

    async def run(self) -> None:
        """Until the caller hangs up or breaks the protocol, which cancels its calls."""
        try:
            with suppress(OSError, ProtocolError):
                await self.pace.wait(self.caller.task)
                if self.has_left.is_set():
                    return
                self.http.start()
                self._has_started = True
                while True:
                    self.flush_soon()
                    await self._tls.drain()
                    await self._hear()
                    await (pace := self.pace).wait(self.caller.task)
                    with pace.timed():
                        for event in self.http.receive(self._tls.read(_PIECE)):
                            self._follow(event)
        finally:
            self._flush()
            for number in list(self._calls):
                self._give_up(number)
            self.has_left.set()
            self._peer.is_open = False

    def send_away(self) -> None:
        """Tells the caller to make its next calls on a new connection, and takes those that it has sent already."""
        if not self._has_started:
            self.leave()
        elif not (self._is_sent_away or self.has_left.is_set()):
            self._is_sent_away = True
            self._flush()
            self._tls.write(self.http.warning())
            self._ping(_LAST_ORDERS)

    def leave(self) -> None:
        """Takes no more calls, and tells the caller which was the last."""
        if self._has_started and not self.has_left.is_set():
            self._flush()
            self._tls.write(self.http.farewell())
        self.has_left.set()

    async def send(self, stream_id: int, data: memoryview) -> int:
        """Waits for room on the connection, and returns how much went. None does while the stream has no room."""
        async with self._sending:
            await self._tls.drain()
            while self.http.outbound_flow_control_window <= 0:
                self._window_opened.clear()
                await self._window_opened.wait()
            if size := max(0, min(len(data), _FRAME, self.http.local_flow_control_window(stream_id))):
                self.http.send_data(stream_id, data[:size])
            if size < len(data):
                self._flush()
            else:
                self.flush_soon()
            return size

    def flush_soon(self) -> None:
        """Answers that are ready together leave together."""
        self._flushing = self._flushing or asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._flushing = None
        self._tls.write(self.http.data_to_send())

    def _ping(self, data: bytes) -> None:
        self.http.ping(data)
        self.flush_soon()

    async def _hear(self) -> None:
        try:
            async with asyncio.timeout(QUIET_SECONDS):
                await self._tls.readable()
        except TimeoutError:
            self._ping(_ARE_YOU_THERE)
            async with asyncio.timeout(QUIET_SECONDS):
                await self._tls.readable()

    def _follow(self, event: events.Event) -> None:
        match event:
            case events.RequestReceived():
                self._open(event.stream_id, Stream(self, event.stream_id, dict(event.headers)))
            case events.DataReceived() if call := self._calls.get(event.stream_id):
                call.stream.arrived(event.data, event.flow_controlled_length)
            case events.StreamEnded() if call := self._calls.get(event.stream_id):
                call.stream.ended()
            case events.StreamReset():
                self._give_up(event.stream_id)
            case events.PingAckReceived() if event.ping_data == _LAST_ORDERS:
                self.leave()
            case events.WindowUpdated(stream_id=0):
                self._window_opened.set()
            case events.WindowUpdated() if call := self._calls.get(event.stream_id):
                call.stream.widened()
            case events.RemoteSettingsChanged() if event.changed_settings:
                for each in self._calls.values():
                    each.stream.widened()

    def _open(self, number: int, stream: Stream) -> None:
        self._called_at = time.monotonic()
        task = asyncio.create_task(self._answer(self.caller, stream, self._peer))
        task.add_done_callback(lambda _: self._calls.pop(number, None))
        self._calls[number] = _Open(stream, task)

    def _give_up(self, number: int) -> None:
        if (call := self._calls.pop(number, None)) and call.task.cancel():
            self.pace.charge(WASTED_SECONDS)
