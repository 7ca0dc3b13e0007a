"""The notifier's own process beside `serve`. It takes no time from signing, and outlives the daemon to tell its end."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import structlog

from signerd.core import daemons
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.jobs.process import CHECK_EVERY, JobProcess, send
from signerd.jobs.supervisor import PATIENCE, Supervisor
from signerd.notify import destinations
from signerd.notify.destinations import Destination
from signerd.notify.notifier import LAST_WORDS, WATCH_JOB, Notifier, channel_job, register
from signerd.text.logs import configure_logs


def run(home: Home, daemon_id: str) -> None:
    store = home.open_store(lenient=True)
    notifier = Notifier(home, store, send)
    notifier.start()
    # The pipe closes when the daemon ends, even by SIGKILL. Only one that ends in good order writes to it first.
    if not sys.stdin.buffer.read():
        with suppress(SignerdError), store.write(uses_policy=False) as tx:
            if seen_at := daemons.last_beats(tx).get(daemon_id):
                daemons.give_up(tx, daemon_id, seen_at)
    notifier.stop()


def main() -> None:
    configure_logs()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a supervisor may send it to the daemon's children too
    try:
        run(Home(Path(sys.argv[1])), sys.argv[2])
    except SignerdError as error:
        structlog.get_logger().error("notifications stalled", error=str(error))
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()


@asynccontextmanager
async def notifying(home: Home, daemon_id: str, supervisor: Supervisor) -> AsyncIterator[None]:
    """Around the daemon's whole life, its last entry included. It starts no process until there is a channel."""
    process = JobProcess(supervisor, "signerd.notify.worker", str(home.path), daemon_id)
    listed: list[Destination] = []

    def register_listed() -> None:
        with closing(home.open_store(lenient=True)) as store:
            register(store, listed)

    async def follow() -> None:
        nonlocal listed
        with suppress(SignerdError):  # the job that follows the settings tells of it
            listed = destinations.listed(home.settings())
        process.expect(dict.fromkeys([WATCH_JOB, *map(channel_job, listed)] if listed else [], PATIENCE))
        if listed and not process.is_running:
            # Here, since the process takes a second to start and a new webhook would miss that second's events.
            await asyncio.to_thread(register_listed)
        process.keep_running()

    await supervisor.attempt("notifications", follow)
    keeping = asyncio.create_task(supervisor.repeat("notifications", follow, CHECK_EVERY))
    try:
        yield
    finally:
        keeping.cancel()
        await asyncio.to_thread(process.stop, LAST_WORDS + 1)
