"""How a message shows text that someone else wrote: short, and with nothing hidden."""

from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nsmallest


def printable(text: str, limit: int = 80) -> str:
    """At most `limit` characters and an ellipsis, with control, invisible and bidi characters spelled out."""
    shown = text[: limit + 1]
    if not shown.isprintable():
        shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)
    return shown if len(shown) <= limit else shown[:limit] + "..."


def quote(value: object, limit: int = 80) -> str:
    """A value from TOML or JSON, in a form that can stand in a sentence."""
    match value:
        case str():
            return '"' + printable(value[: limit + 1].replace('"', '\\"'), limit) + '"'
        case bool():
            return str(value).lower()
        case None:
            return "null"
        case list():
            return "a list"
        case dict():
            return "a table"
        case int() if value.bit_length() > 3 * limit:
            return "a huge number"
    return printable(str(value), limit)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A question to append to a sentence, or nothing when no known word is close."""
    by_case = {name.lower(): name for name in known}
    close = get_close_matches(word[:80].lower(), by_case, n=1)
    return f" Did you mean {quote(by_case[close[0]])}?" if close else ""


def listed(names: Iterable[str], most: int = 10) -> str:
    """In order, and counting those that there is no room for."""
    every = list(names)
    shown = ", ".join(nsmallest(most, every))
    return shown if len(every) <= most else f"{shown} and {len(every) - most} more"
