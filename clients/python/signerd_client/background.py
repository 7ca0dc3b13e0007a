"""The clock, and the two ways to work behind a caller's back: on threads, or on its event loop."""

from __future__ import annotations

import asyncio
import queue
import threading
import time
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from signerd_client import blocking

#: How long `later` waits, in seconds.
TICK = 0.25

Work = Callable[[], Coroutine[Any, Any, None]]

#: Callers retry with the id in an error, perhaps from another process. This tells it from an id of their own.
OWN_ID_END = "51e4ed"


class Clock:
    """All that a purchase reads of time and chance."""

    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def new_id(self) -> str:
        return str(uuid.uuid4())[: -len(OWN_ID_END)] + OWN_ID_END


class Threads:
    """For blocking signer objects, which share one. None of its threads keeps the process from exiting."""

    def __init__(self) -> None:
        self._due: queue.SimpleQueue[tuple[float, Callable[[], None]]] = queue.SimpleQueue()
        self._timer: threading.Thread | None = None

    def place(self) -> object:
        """Work that was started in another place will never run."""
        return self

    def later(self, call: Callable[[], None]) -> None:
        self._due.put((time.monotonic() + TICK, call))
        # A fork leaves no thread alive.
        if not (self._timer and self._timer.is_alive()):
            self._timer = _daemon(self._keep_time)

    def start(self, work: Work) -> None:
        _daemon(lambda: blocking.run(work()))

    async def stop(self) -> None:
        """Each thread ends with its call."""

    def _keep_time(self) -> None:
        while True:
            due, call = self._due.get()
            time.sleep(max(0, due - time.monotonic()))
            call()
            del call


class EventLoop:
    """For one asyncio signer object."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def place(self) -> object:
        """None outside an event loop, where nothing can be started."""
        with suppress(RuntimeError):
            return asyncio.get_running_loop()
        return None

    def later(self, call: Callable[[], None]) -> None:
        asyncio.get_running_loop().call_later(TICK, call)

    def start(self, work: Work) -> None:
        task = asyncio.create_task(work())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def stop(self) -> None:
        if tasks := [task for task in self._tasks if task.get_loop() is self.place() and task.cancel()]:
            await asyncio.wait(tasks)


THREADS = Threads()


def _daemon(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="signerd-client", daemon=True)
    thread.start()
    return thread
