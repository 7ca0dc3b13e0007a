"""Notifications beside `serve`, in a process of their own: it takes no time from signing, and sees the daemon die."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.jobs.process import CHECK_EVERY, JobProcess
from signerd.jobs.supervisor import PATIENCE, Supervisor
from signerd.notify import destinations
from signerd.notify.destinations import Destination
from signerd.notify.notifier import LAST_WORDS, WATCH_JOB, channel_job, register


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
