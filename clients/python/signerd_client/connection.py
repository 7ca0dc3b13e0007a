"""Gets a call to some replica of the signer, under the credential that is in the file now."""

from __future__ import annotations

import logging
import re
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from signerd_client import credential, errors
from signerd_client.endpoint import BlockingEndpoint, Endpoint, Hung
from signerd_client.memory import Memory

_log = logging.getLogger("signerd_client")

_ANSWERS: dict[grpc.StatusCode, type[errors.SignerError]] = {
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.Throttled,
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidRequest,
    grpc.StatusCode.UNAUTHENTICATED: errors.Unauthenticated,
    grpc.StatusCode.PERMISSION_DENIED: errors.PermissionDenied,
    grpc.StatusCode.NOT_FOUND: errors.NotFound,
}
# gRPC gives its own failures the same code as the daemon's, so only its words tell them apart.
_UNREACHED = re.compile(
    r"GOAWAY|failed to connect|socket closed|connection reset|broken pipe|errors resolving", re.IGNORECASE
)
# Longer than the longest pause between two attempts to reconnect.
_RECONNECT_SECONDS = 2.0


@dataclass
class _Replicas:
    """The channels of one version of the credential. They are closed when it is replaced and their calls are over."""

    credential: credential.Credential
    owner: object
    endpoints: list[Endpoint]
    preferred: int = 0
    users: int = 1


class Connection:
    """Shared by every thread, task and agent of one signer object."""

    def __init__(self, source: Path | credential.Credential, kind: type[Endpoint]) -> None:
        """Nothing is dialled before the first call."""
        self._path = source if isinstance(source, Path) else None
        self.blocks = kind is BlockingEndpoint
        #: Where unfinished purchases are kept. A command that ends before they do puts one on disk here.
        self.memory = Memory()
        self._kind = kind
        self._lock = threading.Lock()
        self._stamp = self._file_stamp()
        self.credential = credential.read(source) if isinstance(source, Path) else source
        self._replicas: _Replicas | None = None
        self.closed = False

    async def call(self, method: str, request: object, timeout: float, request_id: str = "") -> Any:
        """Every call of the service is safe to repeat, which is what allows trying it elsewhere."""
        deadline = time.monotonic() + timeout
        while True:
            replicas, replaced = self._acquire()
            try:
                await self._release(replaced)
                return await _ask_any(replicas, method, request, deadline, request_id)
            except errors.Unauthenticated:
                with self._lock:
                    self._reload()
                # The old credential may have been revoked, after its replacement, while this call was on its way.
                if self.credential is replicas.credential:
                    raise
            finally:
                await self._release(replicas)

    async def close(self) -> None:
        self.closed = True
        await self.disconnect()

    async def disconnect(self) -> None:
        """Closes the channels once their calls are over. A later call opens new ones."""
        with self._lock:
            replicas, self._replicas = self._replicas, None
        await self._release(replicas)

    def _acquire(self) -> tuple[_Replicas, _Replicas | None]:
        owner = self._kind.owner()
        with self._lock:
            if self.closed:
                raise errors.SignerError("This signer object is closed. Make another with from_file().")
            self._reload()
            current, replaced = self._replicas, None
            if current is None or current.credential is not self.credential or current.owner is not owner:
                endpoints = [self._kind(address, self.credential) for address in self.credential.endpoints]
                current, replaced = _Replicas(self.credential, owner, endpoints), current
                self._replicas = current
            current.users += 1
            return current, replaced

    async def _release(self, replicas: _Replicas | None) -> None:
        if replicas is None:
            return
        with self._lock:
            replicas.users -= 1
            if replicas.users:
                return
        for endpoint in replicas.endpoints:
            await endpoint.close()

    def _reload(self) -> None:
        stamp = self._file_stamp()
        if self._path is None or stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            fresh = credential.read(self._path)
        except errors.CredentialError as error:
            # A file that is being copied into place is missing or cut short for a moment.
            _log.warning("Keeping the credential in use. %s", error)
            return
        if fresh != self.credential:
            self.credential = fresh

    def _file_stamp(self) -> tuple[int, ...]:
        if self._path is None:
            return ()
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


async def _ask_any(replicas: _Replicas, method: str, request: object, deadline: float, request_id: str) -> Any:
    """Tries each endpoint, from the one that answered last. One that was out of reach gets a second chance."""
    count, first = len(replicas.endpoints), replicas.preferred
    turns = [((first + step) % count, False) for step in range(count)]
    failures: dict[str, str] = {}
    for index, again in turns:
        endpoint = replicas.endpoints[index]
        left = deadline - time.monotonic()
        if failures and left <= 0:
            break
        # A channel fails calls at once between its attempts to reconnect, though the daemon may be back.
        if again and not await endpoint.answers(min(_RECONNECT_SECONDS, left)):
            continue
        try:
            answer = await endpoint.send(method, request, deadline - time.monotonic(), watched=count > 1)
        except Hung:
            failures[endpoint.address] = "it answers no health check"
        except grpc.RpcError as error:
            details = error.details() or error.code().name
            if kind := _ANSWERS.get(error.code()):
                raise kind(details, request_id=request_id) from None
            if _UNREACHED.search(details):
                details = _unreached(details)
                if not again:
                    turns.append((index, True))
            failures[endpoint.address] = details
        else:
            replicas.preferred = index
            return answer
        replicas.preferred = (index + 1) % count
    message = " ".join(f"The signer at {address} failed: {why.rstrip('.')}." for address, why in failures.items())
    if request_id:
        message += f" The outcome is unknown: retry with the same request id, {request_id!r}."
    raise errors.Unavailable(message, request_id=request_id)


def _unreached(details: str) -> str:
    if "refused" in details.lower():
        return "connection refused. Check that `signerd serve` is running there"
    return (
        f"{details}. Check that `signerd serve` is running there, and that this credential is its own and not expired"
    )
