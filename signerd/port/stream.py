"""One gRPC call on an HTTP/2 stream: its messages, which are read only when asked for, and its status."""

import asyncio
import re
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Protocol
from urllib.parse import quote

import grpc

from signerd.errors import SignerdError, Throttled
from signerd.port.http2 import STREAM_WINDOW, Http2
from signerd.port.pace import Pace
from signerd.port.refusals import Failure

MAX_MESSAGE = 1024 * 1024

_PREFIX = struct.Struct(">?I")  # whether a message is compressed, and its size
_CONTENT_TYPE = re.compile(rb"application/grpc(\+proto)?[ \t]*(;|$)", re.IGNORECASE)
_ENCODINGS = b"identity", b"deflate", b"gzip"
_HEADERS = (b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"deflate,gzip")
_TIMEOUT = re.compile(rb"(\d{1,8})([HMSmun])")
_SECONDS_IN = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_GZIP_OR_DEFLATE = zlib.MAX_WBITS + 32
# What it costs to go on with an answer, for which a caller can make room one byte at a time.
_RESUME_SECONDS = 0.0001
_TOO_LARGE = "The call's message is over 1 MB."
_NOT_GRPC = Failure(
    grpc.StatusCode.INVALID_ARGUMENT,
    "Nothing was done. This port takes only gRPC: a POST of protobuf messages, with the content type application/grpc.",
)
_UNKNOWN_ENCODING = Failure(grpc.StatusCode.UNIMPLEMENTED, "Compress the call with gzip or deflate, or not at all.")


class Carrier(Protocol):
    """What a stream needs of its connection."""

    http: Http2

    @property
    def pace(self) -> Pace: ...

    async def send(self, stream_id: int, data: memoryview) -> int: ...

    def flush_soon(self) -> None: ...


class Stream:
    def __init__(self, carrier: Carrier, number: int, headers: Mapping[bytes, bytes]) -> None:
        self.method = headers.get(b":path", b"")[:200].decode("latin-1")
        timeout = _TIMEOUT.fullmatch(headers.get(b"grpc-timeout", b""))
        self.seconds = int(timeout[1]) * _SECONDS_IN[timeout[2]] if timeout else None  # that its caller will wait
        self._http_status, self.refusal = _judge(headers)
        self._carrier, self._number = carrier, number
        self._unread: bytearray | None = bytearray()
        self._window = STREAM_WINDOW
        self._arrived, self._widened = asyncio.Event(), asyncio.Event()
        self._has_ended = self._has_answered = False

    def arrived(self, data: bytes, window_used: int) -> None:
        if self._unread is not None:
            self._unread += data
        self._window -= window_used
        self._arrived.set()

    def ended(self) -> None:
        self._has_ended = True
        self._arrived.set()

    def widened(self) -> None:
        self._widened.set()

    def discard(self) -> None:
        """Nothing more will be read."""
        self._unread = None

    async def hear_out(self) -> None:
        """Waits a moment for the caller to end. If it is cut short, curl shows a broken stream and not the answer."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while not self._has_ended:
                    self._arrived.clear()
                    await self._arrived.wait()

    async def is_large(self) -> bool:
        """Waits until the next message is here, or turns out to be one that `read` will have to ask for."""
        if not await self._wait_for(_PREFIX.size):
            return False
        assert self._unread
        size: int = _PREFIX.size + _PREFIX.unpack_from(self._unread)[1]
        if size <= STREAM_WINDOW:
            await self._wait_for(size)
        return size > STREAM_WINDOW

    async def read(self) -> bytes | None:
        """The caller's next message, or None if it has sent its last."""
        if (prefix := await self._take(_PREFIX.size)) is None:
            return None
        is_compressed, size = _PREFIX.unpack(prefix)
        if size > MAX_MESSAGE:
            raise Throttled(_TOO_LARGE)
        if (data := await self._take(size)) is None:
            raise SignerdError("The call's message is cut short.")
        if not is_compressed:
            return data
        with self._carrier.pace.timed():
            return _decompressed(data)

    async def write(self, data: bytes) -> None:
        """Returns once the caller has room for all of it."""
        if not self._has_answered:
            self._has_answered = True
            self._carrier.http.send_headers(self._number, self._headers())
        unsent = memoryview(_PREFIX.pack(False, len(data)) + data)
        while unsent:
            sent = await self._carrier.send(self._number, unsent)
            unsent = unsent[sent:]
            if not sent:
                self._widened.clear()
                await self._widened.wait()
                self._carrier.pace.charge(_RESUME_SECONDS)

    def finish(self, status: int = 0, details: str = "") -> None:
        headers = [*(() if self._has_answered else self._headers()), (b"grpc-status", b"%d" % status)]
        if details:
            headers.append((b"grpc-message", quote(details.strip(), safe=" ", errors="replace").encode()))
        self._carrier.http.send_headers(self._number, headers, end_stream=True)
        if not self._has_ended:
            self._carrier.http.reset_stream(self._number)  # with no error, it tells the caller to stop sending
        self._carrier.flush_soon()

    def _headers(self) -> list[tuple[bytes, bytes]]:
        allowed = [(b"allow", b"POST")] if self._http_status is HTTPStatus.METHOD_NOT_ALLOWED else []
        return [(b":status", b"%d" % self._http_status), *_HEADERS, *allowed]

    async def _take(self, size: int) -> bytes | None:
        if not await self._wait_for(size):
            return None
        assert self._unread is not None
        taken, self._unread = bytes(self._unread[:size]), self._unread[size:]
        return taken

    async def _wait_for(self, size: int) -> bool:
        """False if the caller ends before it has sent that much."""
        assert self._unread is not None
        while (missing := size - len(self._unread)) > 0:
            if self._has_ended:
                return False
            if missing > self._window:
                self._carrier.http.increment_flow_control_window(missing - self._window + STREAM_WINDOW, self._number)
                self._window = missing + STREAM_WINDOW
                self._carrier.flush_soon()
            self._arrived.clear()
            await self._arrived.wait()
        return True


def _judge(headers: Mapping[bytes, bytes]) -> tuple[HTTPStatus, Failure | None]:
    """gRPC's failures have the HTTP status 200, which a caller that speaks no gRPC would take for success."""
    if headers[b":method"] != b"POST":
        return HTTPStatus.METHOD_NOT_ALLOWED, _NOT_GRPC
    if not _CONTENT_TYPE.match(headers.get(b"content-type", b"")):
        return HTTPStatus.UNSUPPORTED_MEDIA_TYPE, _NOT_GRPC
    return HTTPStatus.OK, None if headers.get(b"grpc-encoding", b"identity") in _ENCODINGS else _UNKNOWN_ENCODING


def _decompressed(data: bytes) -> bytes:
    reader = zlib.decompressobj(_GZIP_OR_DEFLATE)
    try:
        message = reader.decompress(data, MAX_MESSAGE + 1)
    except zlib.error:
        message = b""
    if len(message) > MAX_MESSAGE:
        raise Throttled(_TOO_LARGE)
    if not reader.eof:
        raise SignerdError("The call's message is marked as compressed, but is neither gzip nor deflate.")
    return message
