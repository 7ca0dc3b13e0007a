"""Gets a call to some replica of the signer, under the credential that is in the file now."""

from __future__ import annotations

import logging
import re
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from signerd_client import credential, errors
from signerd_client.endpoint import BlockingEndpoint, Endpoint, Hung
from signerd_client.tries import Tries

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
    r"GOAWAY|RST_STREAM|failed to connect|errors resolving|ping timeout|keepalive|stream removed|sendmsg|recvmsg|"
    r"(socket|transport) closed|connection reset|broken pipe|end of TCP stream",
    re.IGNORECASE,
)
# A replica that says this has ended the connection, so that a load balancer can choose again.
_TRY_ELSEWHERE = " Another replica may be ready."
# When to try again, in seconds since every endpoint first failed. A channel reconnects twice a second or more, and a
# load balancer takes a few seconds to learn that a replica is not ready.
_AFTER_UNREACHED = (0, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2)
_AFTER_UNREADY = (0, 1, 4)


class _Failure(NamedTuple):
    why: str
    again: tuple[float, ...]


@dataclass
class _Replicas:
    """The channels of one version of the credential. They are closed when it is replaced and their calls are over."""

    credential: credential.Credential
    owner: object
    endpoints: list[Endpoint]
    preferred: int = 0
    users: int = 1
    abandoned: list[Endpoint] = field(default_factory=list)  # other calls may still be waiting on these


class Connection:
    """Shared by every thread, task and agent of one signer object."""

    def __init__(self, source: Path | credential.Credential, kind: type[Endpoint]) -> None:
        """Nothing is dialled before the first call."""
        self._path = source if isinstance(source, Path) else None
        self.blocks = kind is BlockingEndpoint
        self.tries = Tries(self)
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
                return await self._ask_any(replicas, method, request, deadline, request_id)
            except errors.Unauthenticated:
                with self._lock:
                    self._reload()
                # The old credential may have been revoked, after its replacement, while this call was on its way.
                if self.credential is replicas.credential:
                    raise
            finally:
                await self._release(replicas)

    async def close(self) -> None:
        await self.tries.close()
        self.closed = True
        await self.disconnect()

    async def disconnect(self) -> None:
        """Closes the channels once their calls are over. A later call opens new ones."""
        with self._lock:
            replicas, self._replicas = self._replicas, None
        await self._release(replicas)

    async def _ask_any(
        self, replicas: _Replicas, method: str, request: object, deadline: float, request_id: str
    ) -> Any:
        """Tries each endpoint, from the one that answered last, and then again those whose failure may soon pass."""
        count = len(replicas.endpoints)
        turns = [(replicas.preferred + step) % count for step in range(count)]
        failures: dict[int, _Failure] = {}
        failed_at = None
        while True:
            for index in turns:
                endpoint, left = replicas.endpoints[index], deadline - time.monotonic()
                if failures and left <= 0:
                    break
                try:
                    answer = await endpoint.send(method, request, left, patient=count == 1 and not failures)
                except Hung:
                    self._abandon(replicas, endpoint)
                    failure = _Failure("it answers no health check", _AFTER_UNREACHED)
                except grpc.RpcError as error:
                    failure = _diagnose(error, request_id)
                else:
                    replicas.preferred = index
                    return answer
                # A replica's reason for being unready says more than a load balancer that then has none to offer.
                if index not in failures or failures[index].again is not _AFTER_UNREADY:
                    failures[index] = failure
                replicas.preferred = (index + 1) % count
            now = time.monotonic()
            failed_at = failed_at or now
            due = [failed_at + at for each in failures.values() for at in each.again if failed_at + at >= now]
            if min(due, default=deadline) >= deadline:
                raise _unavailable(replicas, failures, request_id)
            turns = [index for index, each in failures.items() if each.again]
            await self._kind.sleep(min(due) - now)

    def _abandon(self, replicas: _Replicas, endpoint: Endpoint) -> None:
        with self._lock:
            if endpoint in replicas.endpoints:
                replicas.endpoints[replicas.endpoints.index(endpoint)] = endpoint.redial()
                replicas.abandoned.append(endpoint)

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
            if replicas.users > (replicas is self._replicas):
                return
            unused, replicas.abandoned = replicas.abandoned, []
            if not replicas.users:
                unused += replicas.endpoints
        for endpoint in unused:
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


def _diagnose(error: grpc.RpcError, request_id: str) -> _Failure:
    """Raises if the failure is the signer's answer."""
    details = error.details() or error.code().name
    if kind := _ANSWERS.get(error.code()):
        raise kind(details, request_id=request_id) from None
    if details.endswith(_TRY_ELSEWHERE):
        return _Failure(details.removesuffix(_TRY_ELSEWHERE), _AFTER_UNREADY)
    if not _UNREACHED.search(details):
        return _Failure(details, ())
    advice = "Check that `signerd serve` is running there"
    if "connection refused" in details.lower():
        return _Failure(f"connection refused. {advice}", _AFTER_UNREACHED)
    return _Failure(f"{details}. {advice}, and that this credential is its own and not expired", _AFTER_UNREACHED)


def _unavailable(replicas: _Replicas, failures: dict[int, _Failure], request_id: str) -> errors.Unavailable:
    message = " ".join(
        f"The signer at {replicas.endpoints[index].address} failed: {failure.why.rstrip('.')}."
        for index, failure in failures.items()
    )
    if request_id:
        message += f" The outcome is unknown: retry with the same request id, {request_id!r}."
    return errors.Unavailable(message, request_id=request_id)
