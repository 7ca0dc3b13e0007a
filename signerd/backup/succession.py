"""Taking a store out of use, without destroying it, when another takes its place."""

import itertools
import time
from pathlib import Path

import tomlkit

from signerd.admin import freezes
from signerd.errors import SignerdError
from signerd.home.files import read_text, write_private
from signerd.home.folder import Home
from signerd.store import daemons
from signerd.store.transaction import Transaction

# The log holds commits that the main file may not have yet, and would corrupt another store put beside it.
_PARTS = ("", "-wal", "-shm", "-journal")


def require_stopped(tx: Transaction) -> None:
    if running := daemons.running(tx):
        raise SignerdError(
            f"A daemon is using the store ({', '.join(daemon.name for daemon in running)}), so nothing was changed. "
            "Stop it (systemctl stop signerd) and run this again. One that was killed counts for a few more seconds."
        )


def retire(tx: Transaction, actor: str) -> None:
    """Stops even a daemon that only seemed to be gone."""
    require_stopped(tx)
    freezes.put(tx, actor, freezes.RETIRED, freezes.RETIRED.reason)


def set_aside(path: Path) -> Path | None:
    """Renames a SQLite store, or what is left of one. Whoever has it open notices at the next transaction."""
    if not (parts := [part for part in _PARTS if Path(f"{path}{part}").exists()]):
        return None
    stem = f"{path}.retired-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    names = itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2)))
    name = next(name for name in names if not any(Path(name + part).exists() for part in _PARTS))
    for part in parts:
        Path(f"{path}{part}").rename(name + part)
    return Path(name)


def with_store(settings: str, location: str) -> str:
    document = tomlkit.parse(settings)
    document["store"] = location
    return tomlkit.dumps(document)


def point_to(home: Home, location: str) -> None:
    write_private(home.settings_file, with_store(read_text(home.settings_file), location))
