"""Reconciliation beside `serve`, in a process of its own so that it takes no time from signing."""

import asyncio
import subprocess
import sys
from collections.abc import Collection

import structlog

from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.chain import ChainSettings, by_chain_id
from signerd.store import holdings

log = structlog.get_logger()

_CHECK_EVERY = 2  # seconds


async def reconcile_forever(home: Home) -> None:
    """Runs until it is cancelled. It follows signerd.toml, and starts no process while that names no node."""
    process: subprocess.Popen[bytes] | None = None
    running: dict[int, ChainSettings] | None = None
    trouble = None
    try:
        while True:
            try:
                wanted = by_chain_id(home.settings().chains)
                if process and process.poll() is not None:
                    log.warning("The reconciler stopped, and is being restarted.", code=process.returncode)
                    running = None
                if wanted != running:
                    _stop(process)
                    process = _start(home) if wanted else None
                    await asyncio.to_thread(forget_other_nodes, home, wanted)
                    running = wanted
                trouble = None
            except (SignerdError, OSError) as error:
                if str(error) != trouble:
                    log.warning(trouble := str(error), part="chains")
            await asyncio.sleep(_CHECK_EVERY)
    finally:
        _stop(process)


def forget_other_nodes(home: Home, configured: Collection[int]) -> None:
    """Ends the warnings about a node that was taken out of signerd.toml. What it showed stays."""
    store = home.open_store()
    try:
        with store.read() as tx:
            gone = [state.chain_id for state in holdings.node_states(tx) if state.chain_id not in configured]
        if gone:
            with store.write(uses_policy=False) as tx:
                holdings.forget_nodes(tx, gone)
    finally:
        store.close()


def _start(home: Home) -> subprocess.Popen[bytes]:
    # -P: not from this folder. Its own session keeps it out of reach of the terminal's Ctrl-C.
    command = [sys.executable, "-P", "-m", "signerd.chain.worker", str(home.path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _stop(process: subprocess.Popen[bytes] | None) -> None:
    """It holds nothing that is not in the store, and a transaction that is cut short rolls back."""
    if process and process.stdin:
        process.kill()
        process.stdin.close()
        process.wait()
