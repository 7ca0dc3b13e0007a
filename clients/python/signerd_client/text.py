"""Keeps a seller's text from acting on a terminal or a log."""

import unicodedata

# Control codes, direction overrides and other invisible marks, lone surrogates, and line and paragraph separators.
_ACTIVE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


def inert(text: str, keep: str = "") -> str:
    """The text with each character that does something, other than those in `keep`, written as its escape."""
    if text.isprintable():
        return text
    return "".join(
        ascii(letter)[1:-1] if letter not in keep and unicodedata.category(letter) in _ACTIVE else letter
        for letter in text
    )
