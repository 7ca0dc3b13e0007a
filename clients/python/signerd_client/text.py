"""Keeps a seller's text from acting on a terminal or a log, and from hiding anything there."""

import re

# Fillers and variation selectors count as printable, yet show nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def visible(text: str, keep: str = "") -> str:
    """The text with each control, hidden or direction-changing character, but those in `keep`, as its escape."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(c if c in keep or (c.isprintable() and not _BLANK.match(c)) else ascii(c)[1:-1] for c in text)


def describe(error: BaseException) -> str:
    """An HTTP library's error in one line. Some have no text, and some quote the seller."""
    return visible(f"{type(error).__name__}: {error}".removesuffix(": ")[:300])
