"""The process that talks to one device: `python -m hardware.worker FD`.

Vendors' modules crash, hang and break under threads, so they are loaded here and never in the daemon.
"""

import contextlib
import math
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from hardware import wire
from hardware.backend import Backend
from hardware.errors import DeviceError, Unavailable
from hardware.specs import HsmSpec, Spec

# Seconds to finish a login, log out or dismiss a review once the parent has gone.
GRACE = 2
# Waking the daemon is dear, so an HSM's signatures that follow one another within these seconds are sent together.
TOGETHER = 0.005


class Inbox:
    """The requests that the parent still wants answered, oldest first."""

    def __init__(self, parent: socket.socket) -> None:
        self.requests: OrderedDict[int, tuple[str, tuple[Any, ...]]] = OrderedDict()
        self.open = True
        self._parent = parent
        self._buffer = bytearray()
        self._current = 0
        self._unsent: list[bytes] = []
        self._sent_at = 0.0

    def next(self) -> tuple[int, str, tuple[Any, ...]] | None:
        self._read(wait=False)
        if self._unsent and not (self.requests and next(iter(self.requests.values()))[0] == "sign"):
            self._send()
        while self.open and not self.requests:
            signal.alarm(0)
            self._read(wait=True)
        if not self.open:
            return None
        self._current = next(iter(self.requests))
        return self._current, *self.requests[self._current]

    def abandoned(self) -> bool:
        """Whether the request in hand is no longer wanted."""
        self._read(wait=False)
        return not self.open or self._current not in self.requests

    def answer(self, number: int, result: object, may_wait: bool = False) -> None:
        self.requests.pop(number, None)
        self._unsent.append(wire.frame((number, result)))
        if not may_wait or time.monotonic() - self._sent_at > TOGETHER:
            self._send()

    def _send(self) -> None:
        try:
            self._parent.sendall(b"".join(self._unsent))
        except OSError:
            self.open = False
        self._unsent, self._sent_at = [], time.monotonic()

    def _read(self, wait: bool) -> None:
        try:
            data = self._parent.recv(1 << 16, 0 if wait else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.open = False
        self._buffer += data
        for number, operation, arguments in wire.take_frames(self._buffer):
            if operation == wire.CANCEL:
                self.requests.pop(number, None)
            else:
                self.requests[number] = operation, arguments


def serve(inbox: Inbox) -> None:
    if (first := inbox.next()) is None:
        return
    spec, patience = first[2]
    backend = _backend(spec, inbox.abandoned)
    inbox.answer(wire.READY, None)
    while request := inbox.next():
        number, operation, arguments = request
        waiting = next(reversed(inbox.requests))
        # The parent kills a hung worker. This ends one that has no parent and hangs with the GIL held.
        signal.alarm(math.ceil(patience) + GRACE)
        try:
            result = None if operation == wire.FENCE else getattr(backend, operation)(*arguments)
            inbox.answer(number, result, may_wait=operation == "sign" and isinstance(spec, HsmSpec))
        except Unavailable as error:
            # Those that were already waiting would each take as long to learn the same.
            for queued in sorted({number, *(n for n in inbox.requests if n <= waiting)}):
                inbox.answer(queued, error)
        except DeviceError as error:
            inbox.answer(number, error)
        except OSError as error:
            inbox.answer(number, Unavailable(f"{error}. Check the owner, mode and free space of {spec.state_dir}"))
    signal.alarm(GRACE)
    backend.close()


def _backend(spec: Spec, abandoned: Callable[[], bool]) -> Backend:
    if isinstance(spec, HsmSpec):
        from hardware.hsm.backend import Hsm

        return Hsm(spec, abandoned)
    from hardware.ledger.backend import Ledger

    return Ledger(spec, abandoned)


def _die_with_parent() -> None:
    """Nothing is ever written to standard input: it ends when the parent does, however that dies."""
    with contextlib.suppress(OSError):
        os.read(0, 1)
    time.sleep(GRACE)
    os._exit(1)


def main() -> None:
    # A service manager signals the whole group, and the daemon still needs its workers while it drains.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the PIN
    os.umask(0o077)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    serve(Inbox(socket.socket(fileno=int(sys.argv[1]))))
    os._exit(0)  # modules are known to hang or crash in their exit handlers


if __name__ == "__main__":
    main()
