"""Which stores the daemons of a home have open. signerd.toml cannot tell, since it may have changed after they started.

Each daemon keeps a file in `running/` locked, with the location of its store in it. The lock ends with the process.
"""

import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from signerd.errors import SignerdError

_FOLDER = "running"


@contextmanager
def announced(home: Path, location: str) -> Iterator[None]:
    """For as long as a daemon may sign from the store at this location."""
    file = home / _FOLDER / f"{secrets.token_hex(8)}.lock"
    with ExitStack() as stack:
        try:
            file.parent.mkdir(0o700, exist_ok=True)
            for old in _files(home):
                if _held(old) is None:
                    old.unlink(missing_ok=True)
            # Under another name until it is locked, or a daemon that starts now would take it for an old one.
            draft = file.with_suffix(".new")
            draft.touch(0o600)
            stack.callback(draft.unlink, missing_ok=True)
            held = stack.enter_context(draft.open("wb", buffering=0))
            fcntl.flock(held, fcntl.LOCK_EX)
            held.write(location.encode())
            draft.rename(file)
            stack.callback(file.unlink, missing_ok=True)
        except OSError as error:
            raise SignerdError(
                f"{file.parent} cannot be written: {error.strerror}. Commands cannot tell which store this daemon "
                "uses, so restart it at once after changing `store` in signerd.toml."
            ) from error
        yield


def stores(home: Path) -> list[str]:
    """Their locations, each once."""
    found: list[str] = []
    for file in _files(home):
        if (location := _held(file)) and not any(is_same(home, location, each) for each in found):
            found.append(location)
    return found


def is_same(home: Path, one: str, other: str) -> bool:
    if "://" in one or "://" in other:
        return _without_password(one) == _without_password(other)
    return os.path.realpath(home / one) == os.path.realpath(home / other)


def _without_password(url: str) -> str:
    return re.sub(r"(?<=[?&]password=)[^&]*", "", re.sub(r"(://[^:/@]*):[^/@]*@", r"\1@", url))


def _files(home: Path) -> list[Path]:
    try:
        return sorted(path for path in (home / _FOLDER).iterdir() if path.suffix == ".lock")
    except (FileNotFoundError, NotADirectoryError):
        return []


def _held(file: Path) -> str | None:
    """What it says, if its daemon is still running."""
    try:
        with file.open("rb") as opened:
            try:
                fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return opened.read().decode()
    except FileNotFoundError:
        pass
    return None
