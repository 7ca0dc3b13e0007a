"""How a message shows text that someone else wrote: short, and with nothing hidden."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nsmallest

# Fillers and variation selectors count as printable, yet show nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def visible(text: str) -> str:
    """The text with each control, hidden or direction-changing character spelled out, as in `<U+202E>`."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(c if c.isprintable() and not _BLANK.match(c) else f"<U+{ord(c):04X}>" for c in text)


def printable(text: str, limit: int = 80) -> str:
    """Visible, and at most `limit` characters and an ellipsis."""
    shown = visible(text[: limit + 1])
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
