"""Taking a store out of use, without destroying it, when another takes its place."""

import itertools
import time
from pathlib import Path

import tomlkit

from signerd.errors import SignerdError
from signerd.files import read_text, write_private
from signerd.home import running
from signerd.home.folder import Home

# The log holds commits that the main file may not have yet, and would corrupt another store put beside it.
_PARTS = ("", "-wal", "-shm", "-journal")


def require_no_daemon(home: Home) -> None:
    """One that hangs, or that has another store open than signerd.toml now names, is in no store's list."""
    if locations := running.stores(home.path):
        raise SignerdError(
            f"A daemon is using the store {home.database(locations[0]).name}, so nothing was changed. "
            "Stop it (systemctl stop signerd) and run this again."
        )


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
    document.pop("store_file", None)
    document["store"] = location
    return tomlkit.dumps(document)


def point_to(home: Home, location: str) -> None:
    """Through a link, never over it: a mounted file is what the next start, and every other replica, will read."""
    settings = read_text(home.settings_file)
    if "://" in location and (named := tomlkit.parse(settings).get("store_file")):
        file, text = home.path / named, f"{location}\n"
    else:
        file, text = home.settings_file, with_store(settings, location)
    try:
        write_private(file.resolve(), text)
    except SignerdError as error:
        raise SignerdError(
            f"The new store is ready, and the old one no longer signs. But {error} To finish, name the new store in "
            f"{file}, or in what that is mounted from."
        ) from error
