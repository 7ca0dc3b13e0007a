"""Reconciliation beside `serve`: a theft alarm and books for each network that signerd.toml gives a node."""

import asyncio
from collections.abc import Collection
from contextlib import closing, suppress

from policy.assets import network_name
from signerd.core import covers, holdings
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.jobs.process import CHECK_EVERY, JobProcess
from signerd.jobs.supervisor import PATIENCE, Supervisor
from signerd.settings.chain import ChainSettings, by_chain_id

_BOOKS_PATIENCE = 600  # seconds. One step of a catch-up can be many slow requests


def alarm_job(chain_id: int) -> str:
    return f"theft alarm on {network_name(chain_id)}"


def books_job(chain_id: int) -> str:
    return f"books on {network_name(chain_id)}"


async def reconcile_forever(home: Home, supervisor: Supervisor, nodes: set[int]) -> None:
    """Runs until it is cancelled. It follows signerd.toml, and starts no process while that names no node.

    It keeps `nodes` to the networks that have one.
    """
    process = JobProcess(supervisor, "signerd.chain.worker", str(home.path))
    sections = home.settings().chains
    running: dict[int, ChainSettings] | None = None

    async def follow() -> None:
        nonlocal sections, running
        with suppress(SignerdError):  # the job that follows the settings tells of it
            sections = home.settings().chains
        if (wanted := by_chain_id(sections)) != running:
            nodes.intersection_update(wanted)
            nodes.update(wanted)
            process.stop()
            process.expect(_jobs(wanted))
            await asyncio.to_thread(forget_other_nodes, home, wanted)
            running = wanted
        process.keep_running()

    try:
        await supervisor.repeat("reconciliation", follow, CHECK_EVERY)
    finally:
        process.stop()


def forget_other_nodes(home: Home, configured: Collection[int]) -> None:
    """Ends the warnings about a node that was taken out of signerd.toml. What it showed stays."""
    with closing(home.open_store()) as store:
        with store.read() as tx:
            gone = [state.chain_id for state in holdings.node_states(tx) if state.chain_id not in configured]
        if gone:
            with store.write(uses_policy=False) as tx:
                holdings.forget_nodes(tx, gone)
                covers.doubt(tx, gone)


def _jobs(nodes: dict[int, ChainSettings]) -> dict[str, float]:
    jobs = {}
    for chain_id, settings in nodes.items():
        jobs[alarm_job(chain_id)] = PATIENCE + 3 * settings.poll
        jobs[books_job(chain_id)] = _BOOKS_PATIENCE + 3 * settings.poll
    return jobs
