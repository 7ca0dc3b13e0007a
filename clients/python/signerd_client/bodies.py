"""Reads the start of a response's body within a bound, and leaves the whole body for the caller.

It serves httpx and httpx2, which have the same members and accept none of each other's classes.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx

# A decoder expands all that it is fed at once, so it is fed little.
_PIECE = 64


def library_of(message: object) -> Any:
    """The module that made a request or a response. httpx2 is never loaded for this."""
    two = sys.modules.get("httpx2")
    return two if two and isinstance(message, two.Request | two.Response) else httpx


def stream_for(message: object, kind: Any) -> Any:
    """One of our kinds of stream, as the library of that request or response accepts it."""
    return _with_bases(kind, library_of(message))


@functools.cache
def _with_bases(kind: Any, library: Any) -> Any:
    if issubclass(kind, library.SyncByteStream):
        return kind
    return type(kind.__name__, (kind, library.SyncByteStream, library.AsyncByteStream), {})


class Resumed(httpx.SyncByteStream, httpx.AsyncByteStream):
    """What was read already, then the rest of `source`."""

    def __init__(self, start: bytes, rest: Any, source: Any) -> None:
        self._start, self._rest, self._source = start, rest, source

    def __iter__(self) -> Iterator[bytes]:
        return itertools.chain([self._start], self._rest)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._start
        async for chunk in self._rest:
            yield chunk

    def close(self) -> None:
        self._source.close()

    async def aclose(self) -> None:
        await self._source.aclose()


def peek(response: httpx.Response, limit: int) -> bytes:
    """Up to `limit` bytes of the decoded body."""
    if response.is_stream_consumed:
        return response.content[:limit]
    source: Any = response.stream
    rest, start = iter(source), bytearray()
    for chunk in rest:
        start += chunk
        if len(start) >= limit:
            break
    else:
        source.close()
    response.stream = stream_for(response, Resumed)(bytes(start), rest, source)
    return _decoded(bytes(start), response, limit)


async def apeek(response: httpx.Response, limit: int) -> bytes:
    if response.is_stream_consumed:
        return response.content[:limit]
    source: Any = response.stream
    rest, start = aiter(source), bytearray()
    async for chunk in rest:
        start += chunk
        if len(start) >= limit:
            break
    else:
        await source.aclose()
    response.stream = stream_for(response, Resumed)(bytes(start), rest, source)
    return _decoded(bytes(start), response, limit)


def _decoded(raw: bytes, response: httpx.Response, limit: int) -> bytes:
    """Empty if the encoding is broken, or is stacked, which no size of piece would bound."""
    library, headers = library_of(response), response.headers
    encodings = headers.get_list("content-encoding", split_commas=True)
    if not encodings:
        return raw[:limit]
    if len(encodings) > 1:
        return b""
    pieces = (raw[at : at + _PIECE] for at in range(0, len(raw), _PIECE))
    body = bytearray()
    try:
        for chunk in library.Response(200, headers=headers, content=pieces).iter_bytes():
            body += chunk
            if len(body) >= limit:
                break
    except library.DecodingError:
        return b""
    return bytes(body[:limit])
