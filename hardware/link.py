"""The daemon's end of one worker process: sends requests, matches answers, and kills it when it stops answering."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from hardware import wire
from hardware.errors import Crashed, DeviceError, Unavailable, WorkerLost
from hardware.specs import Spec

STARTUP = 60  # seconds for Python to start, on a machine under any load
FAREWELL = 1.5  # seconds for a worker to log out or dismiss a review before it is killed


class Link(asyncio.Protocol):
    """Lives as long as its process. Requests are written at once, so the worker never waits for the event loop."""

    def __init__(self, spec: Spec, on_failure: Callable[[Unavailable], None]) -> None:
        self.pending: dict[int, asyncio.Future[Any]] = {}
        self.started = self.progress = time.monotonic()
        self.failure: Unavailable | None = None
        self._spec = spec
        self._on_failure = on_failure
        self._patience = spec.deadline + spec.SLACK
        self._ready = False
        self._count = 0
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.WriteTransport | None = None
        self._incoming = bytearray()
        self._outgoing = [wire.frame((wire.READY, "start", (spec,)))]
        self._ended: asyncio.Future[float] = self._loop.create_future()  # holds the seconds left to the process
        self.task = self._loop.create_task(self._run())

    async def call(self, operation: str, *arguments: object) -> Any:
        if self.failure:
            raise self.failure
        if not self.pending:
            self.progress = time.monotonic()
        self._count = number = self._count + 1
        self.pending[number] = answer = self._loop.create_future()
        self._send(number, operation, arguments)
        try:
            return await answer
        except asyncio.CancelledError:
            # It stays pending until the worker answers, so that a hang is still noticed.
            if number in self.pending:
                self._send(number, wire.CANCEL, ())
            raise

    def stop(self) -> None:
        """Fails whatever is waiting and lets the process go. `task` ends when it has gone."""
        self._end(Unavailable("signerd is closing the device. Try again"), FAREWELL)

    def data_received(self, data: bytes) -> None:
        self.progress = time.monotonic()
        self._ready = True
        self._incoming += data
        for number, result in wire.take_frames(self._incoming):
            answer = self.pending.pop(number, None)
            if isinstance(result, Unavailable):
                self._on_failure(result)
            if answer is None or answer.done():
                continue
            if isinstance(result, DeviceError):
                answer.set_exception(result)
            else:
                answer.set_result(result)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(Crashed("the device's worker crashed, and is being restarted. If it recurs, run `signerd doctor`"))

    def _send(self, number: int, operation: str, arguments: tuple[object, ...]) -> None:
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append(wire.frame((number, operation, arguments)))

    def _flush(self) -> None:
        if self._transport and not self.failure:
            self._transport.write(b"".join(self._outgoing))
            self._outgoing.clear()

    def _fail(self, error: Unavailable) -> None:
        if not self.failure:
            self._on_failure(error)
            self._end(error, 0)

    def _end(self, error: Unavailable, seconds: float) -> None:
        if self.failure:
            return
        self.failure = error
        self._ended.set_result(seconds)
        for answer in self.pending.values():
            if not answer.done():
                answer.set_exception(type(error)(*error.args))
        self.pending.clear()

    async def _run(self) -> None:
        try:
            process, ours = _spawn(self._spec)
        except OSError as error:
            self._fail(Unavailable(f"cannot start the device's worker: {error}. Check the limits of this account"))
            return
        try:
            self._transport, _ = await self._loop.create_unix_connection(lambda: self, sock=ours)
            self._flush()
            await self._watch()
            self._transport.abort()
            await _exit_of(process, self._ended.result() if self._ready else 0)
        finally:
            self.stop()
            process.kill()
            if self._transport:
                self._transport.abort()
            if process.stdin:
                process.stdin.close()
            await _exit_of(process, FAREWELL)

    async def _watch(self) -> None:
        """The deadline runs from the last answer, so a long queue that moves is never taken for a hang."""
        while not self._ended.done():
            await asyncio.wait([self._ended], timeout=min(self._patience / 4, 0.5))
            allowed = self._patience if self._ready else STARTUP
            if self.pending and time.monotonic() - self.progress > allowed:
                self._fail(
                    WorkerLost(
                        f"the device did not answer within {allowed:g} s, so its worker is being restarted. "
                        "Check the device and its connection"
                    )
                )


def _spawn(spec: Spec) -> tuple[subprocess.Popen[bytes], socket.socket]:
    environment = {name: value for name, value in {**os.environ, **spec.environment()}.items() if value is not None}
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hardware.worker", str(theirs.fileno())],  # -P: not from this folder
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        except OSError:
            ours.close()
            raise
    return process, ours


async def _exit_of(process: subprocess.Popen[bytes], seconds: float) -> None:
    """Polls, because a thread stuck in wait() on a process that cannot die would hold up the daemon's exit."""
    give_up = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < give_up:
        await asyncio.sleep(0.005)
