"""Finding the letters in a stranger's text that pass for Latin ones."""

import re
import unicodedata

from policy.lookalike import plain_letter


def twins_in(word: str, among_latin: bool) -> set[str]:
    """A word of Russian or Greek has none, unless it stands among Latin ones and could be read as one."""
    twins = set() if word.isascii() else set(filter(_passes_for_latin, word))
    deceives = re.search("[A-Za-z]", word) or (among_latin and all(char in twins or char.isascii() for char in word))
    return twins if deceives else set()


def with_number(char: str) -> str:
    return f"{char}(U+{ord(char):04X})"


def with_twins_numbered(text: str) -> str:
    """For a terminal."""
    latin = is_mostly_latin(text)

    def numbered(word: re.Match[str]) -> str:
        twins = twins_in(word[0], latin)
        return "".join(with_number(char) if char in twins else char for char in word[0])

    return re.sub(r"\w+", numbered, text)


def _passes_for_latin(char: str) -> bool:
    if char.isascii() or not char.isalnum():
        return False
    if unicodedata.decomposition(char).startswith(("<wide>", "<font>")):
        return unicodedata.normalize("NFKC", char).isascii()
    # Letters with an accent or a stroke are what they look like, and so is the Turkish dotless i.
    name = unicodedata.name(char, "")
    return " WITH " not in name and char != "\u0131" and plain_letter(char.lower()[0]).isascii()


def is_mostly_latin(text: str) -> bool:
    others = sum(char.isalpha() and not char.isascii() and not _passes_for_latin(char) for char in text)
    return len(re.findall("[A-Za-z]", text)) >= others
