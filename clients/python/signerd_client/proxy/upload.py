"""Sends a request's body on to the seller while it comes, and keeps it for the paid repeat."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import replace

from signerd_client.exchange import Proof
from signerd_client.httpx_exchange import HttpxExchange, order_of
from signerd_client.reply import Reply
from signerd_client.spool import IN_MEMORY, Spool


class Upload(Spool):
    """Can be read while it is filled. If the filling fails, its readers wait until they are cancelled."""

    def __init__(self) -> None:
        super().__init__()
        self.whole = asyncio.Event()
        self._changed = asyncio.Event()

    async def fill(self, chunks: AsyncIterable[bytes]) -> None:
        async for chunk in chunks:
            self.add(chunk)
            self._changed.set()
        self.whole.set()
        self._changed.set()

    async def goes_past(self, offset: int) -> bool:
        while self.size <= offset and not self.whole.is_set():
            self._changed.clear()
            await self._changed.wait()
        return self.size > offset

    async def __aiter__(self) -> AsyncIterator[bytes]:
        offset = 0
        while await self.goes_past(offset):
            piece = self.piece(offset)
            offset += len(piece)
            yield piece


class UploadExchange(HttpxExchange):
    """For a request whose body is an `Upload`. Its `order` has the body's hash once the first `send` has returned."""

    async def send(self, proof: Proof | None = None, wait: float = 0) -> Reply:
        if self._sent:
            return await super().send(proof, wait)
        request, body = self._request, self._request.stream
        assert isinstance(body, Upload)
        # So a body that is refused at its first piece does not reach the seller at all.
        await body.goes_past(0)
        reply = await super().send(proof, wait)
        # A seller may answer before it has read everything.
        await body.whole.wait()
        # Other callers' streams must go on while a large one is hashed.
        whole = await asyncio.to_thread(order_of, request) if body.size > IN_MEMORY else order_of(request)
        self.order = replace(self.order, body_hash=whole.body_hash)
        return reply
