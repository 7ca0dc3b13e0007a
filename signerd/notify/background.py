"""Notifications beside `serve`, in a process of their own: it takes no time from signing, and sees the daemon die."""

import asyncio
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

import structlog

from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.notify import destinations
from signerd.notify.notifier import LAST_WORDS, register

log = structlog.get_logger()

_CHECK_EVERY, _RESTART_AFTER = 2, 10  # seconds


@asynccontextmanager
async def notifying(home: Home, daemon_id: str) -> AsyncIterator[None]:
    """Around the daemon's whole life, its last entry included. It starts no process until there is a channel."""
    worker = _Worker(home, daemon_id)
    await asyncio.to_thread(worker.keep_running)
    keeping = asyncio.create_task(_keep(worker))
    try:
        yield
    finally:
        keeping.cancel()
        await asyncio.to_thread(worker.stop)


class _Worker:
    def __init__(self, home: Home, daemon_id: str) -> None:
        self._home = home
        # -P: not from this folder.
        self._command = [sys.executable, "-P", "-m", "signerd.notify.worker", str(home.path), daemon_id]
        self._process: subprocess.Popen[bytes] | None = None
        self._next_start = 0.0

    def keep_running(self) -> None:
        if self._process and self._process.poll() is not None:
            log.warning("The notifier stopped, and is being restarted.", code=self._process.returncode)
            self.stop()
        if self._process or time.monotonic() < self._next_start:
            return
        try:
            listed = destinations.listed(self._home.settings())
        except (SignerdError, OSError):
            return  # the daemon reports it
        if listed:
            self._next_start = time.monotonic() + _RESTART_AFTER
            try:
                # Here, since the process takes a second to start and a new webhook would miss that second's events.
                with closing(self._home.open_store(lenient=True)) as store:
                    register(store, listed)
                # Its own session keeps it out of reach of the terminal's Ctrl-C.
                self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, start_new_session=True)
            except (SignerdError, OSError) as error:
                log.warning(str(error), part="notifications")

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(subprocess.TimeoutExpired, ValueError):
                process.communicate(b"stop", LAST_WORDS + 1)
            process.kill()
            process.wait()


async def _keep(worker: _Worker) -> None:
    while True:
        await asyncio.sleep(_CHECK_EVERY)
        await asyncio.to_thread(worker.keep_running)
