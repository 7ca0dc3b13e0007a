"""Whether the daemon is alive, and whether it can sign. Both ports answer from here, and systemd is told."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from signerd.errors import StoreError
from signerd.port.calls import Port
from signerd.port.listener import Listener

# An event loop that has not run for this many seconds answers nobody, and only a restart will help after the second.
_UNREADY_AFTER, _DEAD_AFTER = 10, 60


class Health:
    def __init__(self) -> None:
        self._faults = frozenset({"starting"})
        self._ticked = time.monotonic()
        self._changed = asyncio.Event()
        self.on_fault: Callable[[str], None] = lambda _: None

    def set(self, fault: str, present: bool) -> None:
        """Any fault makes the daemon unready. Its name is shown to whoever can reach the metrics."""
        if present != (fault in self._faults):
            self._faults ^= {fault}
            self._changed.set()
            self._changed = asyncio.Event()
            if present:
                self.on_fault(fault)

    def faults(self) -> list[str]:
        """From any thread. Empty when the daemon is ready."""
        return sorted(self._faults) + ["stalled"] * (time.monotonic() - self._ticked > _UNREADY_AFTER)

    def is_alive(self) -> bool:
        """From any thread. Neither the store nor a device counts: a restart would not bring them back."""
        return time.monotonic() - self._ticked <= _DEAD_AFTER

    def next_change(self) -> asyncio.Event:
        return self._changed

    async def tick(self) -> None:
        while True:
            self._ticked = time.monotonic()
            await asyncio.sleep(1)


def send_agents_elsewhere(health: Health, port: Port, listener: Listener) -> None:
    """A load balancer gives an unready replica no new connections, but leaves it those that it has.

    One whose devices are down can still freeze, and perhaps no other is ready. It sends away only those whom it fails.
    """
    port.is_better_elsewhere = lambda error: isinstance(error, StoreError) or bool(health.faults())
    health.on_fault = lambda fault: listener.send_away() if fault == "signing" else None


def tell_systemd(state: str) -> None:
    """For a unit of Type=notify."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            manager.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
