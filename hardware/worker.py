"""The process that talks to one device: `python -m hardware.worker FD`.

Vendors' modules crash, hang and break under threads, so they are loaded here and never in the daemon.
"""

import contextlib
import math
import os
import pkgutil
import resource
import signal
import socket
import sys
import threading
import time
import traceback
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from hardware import wire
from hardware.backend import Backend
from hardware.errors import DeviceError, Misconfigured, Unavailable
from hardware.specs import Spec

# Seconds to finish a login, log out or dismiss a review once the parent has gone.
GRACE = 2
# Waking the daemon is dear, so signatures that follow one another within these seconds are sent together.
TOGETHER = 0.005


class Request(NamedTuple):
    number: int
    operation: str
    arguments: tuple[Any, ...]


class Inbox:
    """The parent's requests, oldest first. Each gets one answer. One thread reads, and any may answer."""

    def __init__(self, parent: socket.socket) -> None:
        self.newest = 0
        self._waiting: OrderedDict[int, Request] = OrderedDict()
        self._open = True
        self._parent = parent
        self._buffer = bytearray()
        self._wanted: int | None = None  # the request last taken, until it is cancelled
        self._unsent: list[bytes] = []
        self._sent_at = 0.0
        self._lock = threading.RLock()

    def next(self) -> Request | None:
        self._read(wait=False)
        while self._open:
            with self._lock:
                request = self._waiting.popitem(last=False)[1] if self._waiting else None
                if self._unsent and not (request and request.operation == "sign"):
                    self._send()
            if request:
                self._wanted = request.number
                return request
            signal.alarm(0)
            self._read(wait=True)
        return None

    def abandoned(self) -> bool:
        """Whether the request in hand is no longer wanted. Only for a backend with one thread."""
        self._read(wait=False)
        return not self._open or self._wanted is None

    def answer(self, number: int, result: object, may_wait: bool = False) -> None:
        with self._lock:
            self._unsent.append(wire.frame((number, result)))
            if not may_wait or time.monotonic() - self._sent_at > TOGETHER:
                self._send()

    def fail_waiting(self, last: int, error: Unavailable) -> None:
        with self._lock:
            for number in [number for number in self._waiting if number <= last]:
                self.answer(self._waiting.pop(number).number, error)

    def _send(self) -> None:
        try:
            self._parent.sendall(b"".join(self._unsent))
        except OSError:
            self._open = False
        self._unsent, self._sent_at = [], time.monotonic()

    def _read(self, wait: bool) -> None:
        try:
            data = self._parent.recv(1 << 16, 0 if wait else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._open = False
        self._buffer += data
        with self._lock:
            for request in map(Request._make, wire.take_frames(self._buffer)):
                if request.operation != wire.CANCEL:
                    self._waiting[request.number], self.newest = request, request.number
                elif self._waiting.pop(request.number, None):
                    self.answer(request.number, None)
                elif request.number == self._wanted:
                    self._wanted = None


def serve(inbox: Inbox) -> None:
    if (first := inbox.next()) is None:
        return
    spec: Spec = first.arguments[0]
    try:
        backend: Backend = pkgutil.resolve_name(spec.BACKEND)(spec, inbox.abandoned)
    except ImportError as error:
        fix = f"Install signerd with its `{spec.KIND}` extra: in a clone, `uv tool install --force '.[{spec.KIND}]'`"
        while request := inbox.next():
            inbox.answer(request.number, Misconfigured(f"this kind of device is not installed ({error}). {fix}"))
        return
    inbox.answer(wire.READY, None)
    pool, free = ThreadPoolExecutor(spec.THREADS), threading.Semaphore(spec.THREADS)
    may_wait = spec.THREADS == 1 and spec.PROMPT is None

    def perform(request: Request, queued: int) -> None:
        try:
            result = getattr(backend, request.operation)(*request.arguments)
        except DeviceError as error:
            result = error
        except OSError as error:
            result = Unavailable(f"{error}. Check the owner, mode and free space of {spec.state_dir}")
        except BaseException:  # a thread that died alone would leave its caller waiting
            traceback.print_exc()
            os._exit(1)
        inbox.answer(request.number, result, may_wait and isinstance(result, bytes))
        if isinstance(result, Unavailable):  # those that were already waiting would each take as long to learn it
            inbox.fail_waiting(queued, result)
        free.release()

    while free.acquire() and (request := inbox.next()):
        # The parent kills a hung worker. This ends one that has no parent and hangs with the GIL held.
        signal.alarm(math.ceil(spec.deadline + spec.SLACK) + GRACE)
        if spec.THREADS == 1:
            perform(request, inbox.newest)
        else:
            pool.submit(perform, request, inbox.newest)
    signal.alarm(GRACE)
    backend.close()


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
