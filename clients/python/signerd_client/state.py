"""The client's folder on disk. Only the MCP server writes there, and only quotes whose purchase has not ended."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

QUOTE_SECONDS = 7 * 24 * 3600


def quotes_folder() -> Path:
    """It has a folder for each agent or task, and there a file for each quote, which is dated by when it expires."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (never raises)
    return Path(home, "signerd-client", "quotes")


def tidy() -> None:
    """Deletes expired quotes, and the database in which version 0.1 kept URLs with their queries and passwords."""
    quotes, now = quotes_folder(), time.time()
    with suppress(OSError):
        for file in quotes.parent.glob("purchases.db*"):
            file.unlink(missing_ok=True)
    with suppress(OSError):
        for file in quotes.glob("*/*.json"):
            # Another process may be tidying too.
            with suppress(OSError):
                if file.stat().st_mtime <= now:
                    file.unlink()
