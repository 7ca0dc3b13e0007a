"""One gRPC channel to one daemon, in a blocking and an asyncio form with the same coroutines."""

from __future__ import annotations

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import grpc

from signerd_client.batcher import Batcher
from signerd_client.credential import Credential
from signerd_client.gen.signer_pb2_grpc import SignerStub

#: A watched call that is unanswered this long has its daemon probed, and the probe gets as long again.
PATIENCE = 2.0
# Watching a call costs a thread, which is spared on a channel that has answered this lately.
_JUST_NOW = 0.05

# Called with raw bytes, which spares a dependency: an empty request asks about the whole server.
_HEALTH = "/grpc.health.v1.Health/Check"
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Pings end calls on a dead connection, however long their deadline.
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # The status of an agent with many thousand pins is over gRPC's default of 4 MB.
    ("grpc.max_receive_message_length", 64 * 1024 * 1024),
)


class Hung(Exception):
    """Neither the call nor a health check was answered. The daemon or the connection may be what is dead."""


class Endpoint(ABC):
    _secure_channel: Any

    def __init__(self, address: str, credential: Credential) -> None:
        self.address, self._credential = address, credential
        self._answered_at = 0.0
        self._redialling = threading.Lock()
        self._is_dead = False
        tls = grpc.ssl_channel_credentials(credential.ca, credential.key, credential.certificate)
        options = (*_OPTIONS, ("grpc.ssl_target_name_override", credential.server_name))
        self._channel = self._secure_channel(f"dns:///{address}", tls, options)
        self._stub = SignerStub(self._channel)  # type: ignore[no-untyped-call]
        self._health = self._channel.unary_unary(_HEALTH)

    @staticmethod
    def owner() -> object:
        """What a channel made now would be tied to."""
        return None

    @staticmethod
    @abstractmethod
    async def sleep(seconds: float) -> None: ...

    def redial(self) -> Endpoint:
        """A channel to the same address, on a connection of its own."""
        return type(self)(self.address, self._credential)

    async def send(self, method: str, request: object, timeout: float, *, patient: bool) -> Any:
        """Makes one call, which may take minutes. Raises Hung once health checks go unanswered meanwhile.

        A patient call waits for a daemon that may just be busy, unless that answers on a new connection.
        """
        rpc = self._rpc(method)
        if patient and time.monotonic() - self._answered_at < _JUST_NOW:
            answer = await self._call(rpc, request, timeout=timeout)
        else:
            answer = await self._watch(self._start(rpc, request, timeout), patient)
        self._answered_at = time.monotonic()
        return answer

    async def _watch(self, call: Any, patient: bool) -> Any:
        try:
            while not await self._finishes(call):
                is_silent = self._is_dead or not await self._answers()
                if is_silent and not call.done() and (not patient or await self._is_forgotten()) and not call.done():
                    raise Hung
            return call.result()
        finally:
            call.cancel()

    async def _is_forgotten(self) -> bool:
        """Whether the network has lost this connection alone. One call finds out for all that wait."""
        if not self._is_dead and self._redialling.acquire(blocking=False):
            fresh = self.redial()
            try:
                self._is_dead = await fresh._answers()
            finally:
                self._redialling.release()
                await fresh.close()
        return self._is_dead

    async def _answers(self) -> bool:
        """Whether the daemon is there. One that says it is not serving may still finish the calls that it has."""
        try:
            await self._call(self._health, b"", timeout=PATIENCE, wait_for_ready=True)
        except grpc.RpcError as error:
            return error.code() not in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE)
        return True

    def _rpc(self, method: str) -> Any:
        return getattr(self._stub, method)

    @abstractmethod
    async def _call(self, rpc: Any, request: object, **options: object) -> Any: ...

    @abstractmethod
    def _start(self, rpc: Any, request: object, timeout: float) -> Any: ...

    @abstractmethod
    async def _finishes(self, call: Any) -> bool: ...

    @abstractmethod
    async def close(self) -> None: ...


class _Gathered:
    """Makes a blocking stream look like a call with one answer: the list of its messages."""

    def __init__(self, rpc: Any) -> None:
        self._rpc = rpc

    def __call__(self, request: object, timeout: float) -> list[Any]:
        return list(self._rpc(request, timeout=timeout))

    def future(self, request: object, timeout: float) -> Future[list[Any]]:
        stream, answer = self._rpc(request, timeout=timeout), Future[list[Any]]()

        def gather() -> None:
            # A cancelled future takes no answer.
            with suppress(InvalidStateError):
                try:
                    answer.set_result(list(stream))
                except grpc.RpcError as error:
                    answer.set_exception(error)

        answer.add_done_callback(lambda _: stream.cancel())
        threading.Thread(target=gather, name="signerd-client", daemon=True).start()
        return answer


class BlockingEndpoint(Endpoint):
    """Its coroutines block and never suspend, so `blocking.run` can drive them without an event loop."""

    _secure_channel = staticmethod(grpc.secure_channel)

    @staticmethod
    async def sleep(seconds: float) -> None:
        time.sleep(seconds)

    def _rpc(self, method: str) -> Any:
        return _Gathered(self._stub.Spending) if method == "Spending" else super()._rpc(method)

    async def _call(self, rpc: Any, request: object, **options: object) -> Any:
        return rpc(request, **options)

    def _start(self, rpc: Any, request: object, timeout: float) -> Any:
        return rpc.future(request, timeout=timeout)

    async def _finishes(self, call: Any) -> bool:
        try:
            call.exception(PATIENCE)
        except (grpc.FutureTimeoutError, TimeoutError):
            return False
        return True

    async def close(self) -> None:
        self._channel.close()


class AsyncioEndpoint(Endpoint):
    _secure_channel = staticmethod(grpc.aio.secure_channel)

    def __init__(self, address: str, credential: Credential) -> None:
        super().__init__(address, credential)
        self._batcher = Batcher(self._stub)

    def _rpc(self, method: str) -> Any:
        if method == "Authorize":
            return self._batcher.authorize
        return self._spending if method == "Spending" else super()._rpc(method)

    async def _spending(self, request: object, timeout: float) -> list[Any]:
        return [message async for message in self._stub.Spending(request, timeout=timeout)]

    @staticmethod
    def owner() -> object:
        return asyncio.get_running_loop()

    @staticmethod
    async def sleep(seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def _call(self, rpc: Any, request: object, **options: object) -> Any:
        return await rpc(request, **options)

    def _start(self, rpc: Any, request: object, timeout: float) -> Any:
        return asyncio.ensure_future(rpc(request, timeout=timeout))

    async def _finishes(self, call: Any) -> bool:
        done, _ = await asyncio.wait([call], timeout=PATIENCE)
        return bool(done)

    async def close(self) -> None:
        await self._channel.close()
