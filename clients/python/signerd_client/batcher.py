"""Sends Authorize calls that are made in one turn of the event loop together, since gRPC's cost is for each call."""

from __future__ import annotations

import asyncio
import base64
from contextlib import suppress
from typing import Any, NamedTuple

import grpc

from signerd_client.gen import signer_pb2 as pb

# Together these stay well under the signer's limit for one message.
_MAX_CALLS = 64
_MAX_BYTES = 8192

_STATUSES = {status.value[0]: status for status in grpc.StatusCode}


class _Call(NamedTuple):
    request: pb.AuthorizeRequest
    timeout: float
    answer: asyncio.Future[pb.AuthorizeResponse | None]  # None tells the caller to send it alone


class Batcher:
    def __init__(self, stub: Any) -> None:
        self._stub = stub
        self._gathering: list[_Call] = []
        self._sending: set[asyncio.Task[None]] = set()

    async def authorize(self, request: pb.AuthorizeRequest, timeout: float) -> pb.AuthorizeResponse:
        """Returns and raises what the stub's Authorize would."""
        is_alone = request.ByteSize() > _MAX_BYTES or _may_wait(request.challenge)
        response = None if is_alone else await self._together(request, timeout)
        if response is None:
            response = await self._stub.Authorize(request, timeout=timeout)
        return response

    async def _together(self, request: pb.AuthorizeRequest, timeout: float) -> pb.AuthorizeResponse | None:
        loop = asyncio.get_running_loop()
        call = _Call(request, timeout, loop.create_future())
        if not self._gathering:
            loop.call_soon(self._flush)
        self._gathering.append(call)
        timer = loop.call_later(timeout, _fail, call, grpc.StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded")
        try:
            return await call.answer
        finally:
            timer.cancel()

    def _flush(self) -> None:
        calls, self._gathering = [call for call in self._gathering if not call.answer.done()], []
        if len(calls) == 1:
            calls[0].answer.set_result(None)
            return
        for start in range(0, len(calls), _MAX_CALLS):
            task = asyncio.create_task(self._send(calls[start : start + _MAX_CALLS]))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    async def _send(self, calls: list[_Call]) -> None:
        status, details = grpc.StatusCode.UNAVAILABLE, "the call ended with no answer"
        try:
            many = pb.AuthorizeManyRequest(requests=[call.request for call in calls])
            async for message in self._stub.AuthorizeMany(many, timeout=max(call.timeout for call in calls)):
                for outcome in message.outcomes:
                    call = calls[outcome.index]
                    if outcome.status:
                        _fail(call, _STATUSES[outcome.status], outcome.error)
                    elif not call.answer.done():
                        call.answer.set_result(outcome.response)
        except grpc.aio.AioRpcError as error:
            status, details = error.code(), error.details() or ""
        finally:
            for call in calls:
                _fail(call, status, details)


def _may_wait(challenge: pb.Challenge) -> bool:
    """A metered payment may. The signer must see its caller leave, or it signs a permit that holds up the wallet."""
    text = challenge.header.encode() or challenge.body
    if challenge.header and not challenge.header.startswith("{"):
        with suppress(ValueError):
            text = base64.urlsafe_b64decode(text + b"==")
    return b'"upto"' in text


def _fail(call: _Call, status: grpc.StatusCode, details: str) -> None:
    if not call.answer.done():
        call.answer.set_exception(grpc.aio.AioRpcError(status, grpc.aio.Metadata(), grpc.aio.Metadata(), details))
