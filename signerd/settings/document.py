"""signerd.toml as plain TOML, for `freeze`, which must neither wait for the other settings nor fail on them."""

import tomllib
from pathlib import Path
from typing import Any

from signerd.errors import SignerdError
from signerd.files import read_text

DEFAULT_STORE = "signerd.db"


def read_toml(text: str, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # tomllib has no error of its own for a huge number or deep nesting
        raise SignerdError(f"{source} is not valid TOML: {error}") from error


def checked_store(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("write a SQLite file's path, or a URL that starts with postgresql://, with no NUL in it")
    return value


def store_in(text: str, source: str, home: Path) -> str:
    """`store`, or what the file that `store_file` names holds now."""
    document = read_toml(text, source)
    if (named := document.get("store_file")) is None:
        try:
            return checked_store(document.get("store", DEFAULT_STORE))
        except ValueError as error:
            raise SignerdError(f"{source}: store: {error}") from None
    if "store" in document or not isinstance(named, str) or "\0" in named:
        raise SignerdError(
            f"{source}: store_file: write the path of a file that holds the store's URL, and leave out `store`"
        )
    if "://" in named:
        raise SignerdError(f"{source}: store_file: write a path. Put the URL in that file, or under `store`")
    url = read_text(home / named).strip()
    # Anything else would become the name of a SQLite file, password and all.
    if not (url.startswith(("postgresql://", "postgres://")) and url.isprintable()):
        raise SignerdError(f"{home / named} must hold a URL that starts with postgresql://, alone on one line.")
    return url
