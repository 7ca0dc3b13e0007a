"""signerd.toml as plain TOML, for `freeze`, which must neither wait for the other settings nor fail on them."""

import tomllib
from typing import Any

from signerd.errors import SignerdError

DEFAULT_STORE = "signerd.db"


def read_toml(text: str, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # tomllib has no error of its own for a huge number or deep nesting
        raise SignerdError(f"{source} is not valid TOML: {error}") from error


def checked_store(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("it is the path of a SQLite file, or a URL that starts with postgresql://, with no NUL in it")
    return value


def store_in(text: str, source: str) -> str:
    try:
        return checked_store(read_toml(text, source).get("store", DEFAULT_STORE))
    except ValueError as error:
        raise SignerdError(f"{source}: store: {error}") from None
