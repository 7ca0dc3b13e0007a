"""Reconciliation beside `serve`."""

from signerd.home import Home


async def reconcile_forever(home: Home) -> None:
    """Runs until it is cancelled."""
