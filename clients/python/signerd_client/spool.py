"""Keeps a request's body so that it can be sent again: in memory while it is small, and on disk after that."""

from __future__ import annotations

import hashlib
import re
import tempfile
import threading
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator

import httpx

IN_MEMORY = 1024 * 1024
PIECE = 256 * 1024


class Spool(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Can be read any number of times. Its file has no name, and goes when it does."""

    def __init__(self, chunks: Iterable[bytes] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115 (a redirect may need it later)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.size = 0
        for chunk in chunks:
            self.add(chunk)

    @classmethod
    async def collect(cls, chunks: AsyncIterable[bytes]) -> Spool:
        spool = cls()
        async for chunk in chunks:
            spool.add(chunk)
        return spool

    def add(self, chunk: bytes) -> None:
        with self._lock:
            self._file.seek(self.size)
            self.size += self._file.write(chunk)
            # A full disk is an error now, and not when the body is read.
            self._file.flush()

    def piece(self, offset: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(PIECE)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.piece, range(0, self.size, PIECE))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self:
            yield piece


def body_hash(chunks: Iterable[bytes], content_type: str) -> str:
    """SHA-256 in hex, or empty for no body. A multipart boundary is left out: each retry of an upload has a new one."""
    named = re.match(r'\s*multipart/.*?;\s*boundary="?([^";]+)', content_type, re.I)
    boundary = named[1].strip().encode() if named else b""
    digest, tail, empty = hashlib.sha256(), b"", True
    for chunk in chunks:
        empty = empty and not chunk
        if not boundary:
            digest.update(chunk)
            continue
        *whole, last = (tail + chunk).split(boundary)
        cut = max(0, len(last) - len(boundary) + 1)
        digest.update(b"".join([*whole, last[:cut]]))
        tail = last[cut:]
    digest.update(tail)
    return "" if empty else digest.hexdigest()
