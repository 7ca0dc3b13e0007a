"""Accepts agents' connections, learns whose each one is, and bounds how many there are.

This is not grpcio's server, which has one queue for the calls of all connections and says whose a call is only once it
has passed that queue. There, one credential's flood stands in front of every other agent, and of `Freeze`.
"""

import asyncio
import errno
import socket
import ssl
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from signerd.core.actors import Caller
from signerd.core.identity.certificates import caller_of
from signerd.port.connection import Answer, Connection
from signerd.port.throttle import Throttle
from signerd.port.tls import Tls
from signerd.settings.sections import split_endpoint
from signerd.turns import Turns

# For one credential, and as many for its tasks, so that a worker cannot cut the connection that would close it.
MAX_CONNECTIONS = 512
# Connections that have not yet shown a certificate.
MAX_STRANGERS = 1024
HANDSHAKE_SECONDS = 20

# What a connection past the limit costs its credential. The one that it replaces may be back at once.
_SURPLUS_SECONDS = 0.005
_BUFFER = 16 * 1024
_BACKLOG = 4096
# For a caller to confirm that it has been sent away.
_ROUND_TRIP_SECONDS = 1
# For a caller to read its last answers.
_LINGER_SECONDS = 0.1
# A caller that vanishes while it is written to answers no ping either, but then nothing is reading to notice that.
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_USER_TIMEOUT": 60_000}

_Task = asyncio.Task[None]


def bind(address: str) -> list[socket.socket]:
    """Raises OSError. A wildcard stands for IPv4 and IPv6 alike, and a name for each address of it that is here."""
    host, port = split_endpoint(address)
    if host in ("0.0.0.0", "::") and socket.has_dualstack_ipv6():
        return [socket.create_server(("::", port), family=socket.AF_INET6, backlog=_BACKLOG, dualstack_ipv6=True)]
    found = socket.getaddrinfo("0.0.0.0" if host == "::" else host, port, type=socket.SOCK_STREAM)
    bound = []
    for family, at in dict.fromkeys((each[0], each[4]) for each in found):
        try:
            bound.append(socket.create_server(at, family=family, backlog=_BACKLOG))
        except OSError as error:
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                raise
    if not bound:
        raise OSError(errno.EADDRNOTAVAIL, "The address is not this host's")
    return bound


class Listener:
    def __init__(
        self, sockets: list[socket.socket], context: ssl.SSLContext, throttle: Throttle, answer: Answer
    ) -> None:
        self._sockets, self._context, self._throttle, self._answer = sockets, context, throttle, answer
        self._servers: list[asyncio.Server] = []
        self._tasks: set[_Task] = set()
        self._strangers: dict[str, dict[_Task, None]] = {}  # by host, oldest first
        self._known: dict[Hashable, dict[Connection, _Task]] = {}
        self._handshakes, self._handshake_turns = ThreadPoolExecutor(1, "handshake"), Turns(1)

    async def start(self) -> None:
        for each in self._sockets:
            # Connections inherit it. The buffer bounds what asyncio takes in one read.
            each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * _BUFFER)
            self._servers.append(await asyncio.start_server(self._accept, sock=each, limit=_BUFFER))
            each.listen(_BACKLOG)  # asyncio shortens it to the number that it accepts at a time

    def send_away(self) -> None:
        """Has every caller dial again for its next call, so that a load balancer can give it another replica."""
        for connection in self._connections():
            connection.send_away()

    async def drain(self, patience: float) -> None:
        """Takes no more connections or calls, and gives the calls under way or on their way `patience` seconds."""
        for listening in self._servers or self._sockets:
            listening.close()
        for task in [task for tasks in self._strangers.values() for task in tasks]:
            task.cancel()
        self.send_away()
        with suppress(TimeoutError):
            async with asyncio.timeout(min(patience, _ROUND_TRIP_SECONDS)):
                for connection in self._connections():
                    await connection.has_left.wait()
        for connection in self._connections():
            connection.leave()
        if calls := [call for connection in self._connections() for call in connection.calls()]:
            await asyncio.wait(calls, timeout=patience)

    async def stop(self, patience: float) -> None:
        """Drains, and then closes every connection."""
        await self.drain(patience)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_LINGER_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._handshakes.shutdown(wait=False)

    def _connections(self) -> list[Connection]:
        return [connection for group in self._known.values() for connection in group]

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tls, (host, *_) = Tls(self._context, reader, writer), writer.get_extra_info("peername") or ("",)
        with suppress(OSError):
            for name, value in _TCP_OPTIONS.items():
                if hasattr(socket, name):
                    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        writer.transport.set_write_buffer_limits(_BUFFER)
        task = asyncio.create_task(self._serve(tls, host))
        self._tasks.add(task)
        self._strangers.setdefault(host, {})[task] = None

        def ended(_: object) -> None:
            self._tasks.discard(task)
            self._drop_stranger(host, task)
            tls.close()

        task.add_done_callback(ended)
        if sum(map(len, self._strangers.values())) > MAX_STRANGERS:
            busiest = max(self._strangers, key=lambda each: len(self._strangers[each]))
            oldest = next(iter(self._strangers[busiest]))
            self._drop_stranger(busiest, oldest)
            oldest.cancel()

    def _drop_stranger(self, host: str, task: _Task) -> None:
        self._strangers.get(host, {}).pop(task, None)
        if not self._strangers.get(host):
            self._strangers.pop(host, None)

    async def _serve(self, tls: Tls, host: str) -> None:
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                certificate = await tls.shake_hands(partial(self._in_turn, host))
        except OSError:
            return
        task = asyncio.current_task()
        assert task
        self._drop_stranger(host, task)
        await self._keep(Connection(tls, caller := caller_of(certificate), self._throttle, self._answer), caller, task)

    async def _in_turn(self, host: str, step: Callable[[], None]) -> None:
        async with self._handshake_turns.take(host):
            await asyncio.get_running_loop().run_in_executor(self._handshakes, step)

    async def _keep(self, connection: Connection, caller: Caller, task: _Task) -> None:
        group = self._known.setdefault((caller.credential, caller.task is None), {})
        if len(group) >= MAX_CONNECTIONS:
            connection.pace.charge(_SURPLUS_SECONDS)
            held = Counter(each.caller.job for each in group)  # so that one job cannot push out another's
            idlest = min(group, key=lambda each: (-held[each.caller.job], each.use()))
            idlest.leave()
            group.pop(idlest).cancel()
        group[connection] = task
        try:
            await connection.run()
        finally:
            group.pop(connection, None)
