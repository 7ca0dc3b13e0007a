"""Closes the connections of a caller that has too many, or that goes on flooding when it is refused.

gRPC has one queue for the calls of all connections, and no way to list or close a connection. So the sockets are found
among this process's descriptors and shut down, which gRPC takes as the caller having hung up.
"""

import asyncio
import os
import socket
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from urllib.parse import unquote

# For one credential with its tasks, and for all connections together that have made no call.
MAX_CONNECTIONS = 512
_SWEEP_SECONDS, _MIN_PAUSE = 1, 0.002
# A new connection has this long to make its first call before it counts among the silent.
_GRACE_SECONDS = 2

_Peer = tuple[IPv4Address | IPv6Address, int]


class Connections:
    def __init__(self, port: int) -> None:
        self._port = port
        self._called: dict[str, tuple[str, float]] = {}  # by gRPC's name for the peer: whose it is, and its last call
        self._silent: dict[_Peer, float] = {}  # since when
        self._unwanted: set[str] = set()
        self._wake = asyncio.Event()

    def note(self, peer: str, credential: str) -> None:
        self._called[peer] = credential, time.monotonic()

    def close(self, peer: str) -> None:
        self._unwanted.add(peer)
        self._wake.set()

    async def watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), _SWEEP_SECONDS)
            self._wake.clear()
            started = time.thread_time()
            self.sweep()
            await asyncio.sleep(max(_MIN_PAUSE, 10 * (time.thread_time() - started)))

    def sweep(self) -> None:
        unwanted, self._unwanted = self._unwanted, set()
        descriptors = [int(each.name) for each in Path("/dev/fd").iterdir()]
        if not unwanted and max(len(descriptors), len(self._called)) <= MAX_CONNECTIONS:
            self._silent = {}
            return
        present = {peer: descriptor for descriptor in descriptors for peer in self._peer_at(descriptor)}
        for peer in {*map(_parsed, unwanted), *self._surplus(set(present))} & present.keys():
            self._shut_down(present[peer], peer)

    def _surplus(self, present: set[_Peer]) -> Iterator[_Peer]:
        """Of each credential's connections, those past the limit that have been idle for longest."""
        now = time.monotonic()
        owned: dict[str, list[tuple[float, _Peer]]] = defaultdict(list)
        for name, (credential, at) in list(self._called.items()):
            if (peer := _parsed(name)) in present:
                owned[credential].append((at, peer))
                present.remove(peer)
            else:
                del self._called[name]
        self._silent = {peer: self._silent.get(peer, now) for peer in present}
        silent = [(since, peer) for peer, since in self._silent.items() if now - since >= _GRACE_SECONDS]
        for group in (*owned.values(), silent):
            yield from (peer for _, peer in sorted(group, key=lambda each: each[0])[:-MAX_CONNECTIONS])

    def _peer_at(self, descriptor: int) -> list[_Peer]:
        """The other end, if this is a connection to the agents' port."""
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                # Never a copy of the descriptor: closing a copy of one that SQLite has reused would drop its locks.
                borrowed = socket.socket(fileno=descriptor)
                try:
                    if borrowed.family != socket.AF_UNIX and borrowed.getsockname()[1] == self._port:
                        return [_peer(*borrowed.getpeername()[:2])]
                finally:
                    borrowed.detach()
        return []

    def _shut_down(self, descriptor: int, peer: _Peer) -> None:
        with suppress(OSError):
            if self._peer_at(descriptor) == [peer]:
                borrowed = socket.socket(fileno=descriptor)
                try:
                    borrowed.shutdown(socket.SHUT_RDWR)
                finally:
                    borrowed.detach()


def _parsed(name: str) -> _Peer:
    """gRPC writes ipv4:127.0.0.1:5000, or ipv6:%5B::1%5D:5000."""
    host, _, port = unquote(name).partition(":")[2].rpartition(":")
    return _peer(host.strip("[]"), int(port))


def _peer(host: str, port: int) -> _Peer:
    address = ip_address(host.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address, port
