"""Reads the start of an httpx response's body within a bound, and leaves the whole body for the caller."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx

# A decoder expands all that it is fed at once, so it is fed little.
_PIECE = 64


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
    response.stream = Resumed(bytes(start), rest, source)
    return _decoded(bytes(start), response.headers, limit)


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
    response.stream = Resumed(bytes(start), rest, source)
    return _decoded(bytes(start), response.headers, limit)


def _decoded(raw: bytes, headers: httpx.Headers, limit: int) -> bytes:
    """Empty if the encoding is broken, or is stacked, which no size of piece would bound."""
    encodings = headers.get_list("content-encoding", split_commas=True)
    if not encodings:
        return raw[:limit]
    if len(encodings) > 1:
        return b""
    pieces = (raw[at : at + _PIECE] for at in range(0, len(raw), _PIECE))
    body = bytearray()
    try:
        for chunk in httpx.Response(200, headers=headers, content=pieces).iter_bytes():
            body += chunk
            if len(body) >= limit:
                break
    except httpx.DecodingError:
        return b""
    return bytes(body[:limit])
