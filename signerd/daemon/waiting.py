"""A daemon that starts while its database is down waits for it, healthy and unready."""

import asyncio
import signal
from contextlib import closing, suppress

import structlog
from prometheus_client import CollectorRegistry

from signerd.daemon.health import Health
from signerd.daemon.monitoring import MonitoringPort
from signerd.home.folder import Home
from signerd.home.outage import RETRY_SECONDS, outage

log = structlog.get_logger()


async def wait_for_store(home: Home) -> bool:
    """False if it was told to stop first."""
    home.settings()  # a mistake in them is not waited for
    if not (why := outage(home)):
        return True
    stop, health, logged = asyncio.Event(), Health(), None
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    ticking = asyncio.create_task(health.tick())
    try:
        with closing(MonitoringPort(home, CollectorRegistry(), health)):
            while why and not stop.is_set():
                if why != logged:
                    log.warning(logged := why, part="signing")
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), RETRY_SECONDS)
                why = await asyncio.to_thread(outage, home)
    finally:
        ticking.cancel()
    return not stop.is_set()
