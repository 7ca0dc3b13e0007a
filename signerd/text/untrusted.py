"""Showing a stranger's text safely: letters that pass for Latin ones, and formulas in a spreadsheet's cells."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable

from policy.lookalike import plain_letter
from policy.quoting import visible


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


# Spreadsheets skip spaces, and some read the full-width signs as the plain ones. Where the list separator is a
# semicolon, each one starts a new cell.
_FORMULA = re.compile('(^|;)(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def safe_cell(text: str) -> str:
    """The text on one line, with an apostrophe wherever a formula could start. A negative number gets one too."""
    return _FORMULA.sub(r"\1'", visible(text))


def csv_line(values: Iterable[object]) -> str:
    """Every cell is quoted and safe, and None is an empty one."""
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow("" if value is None else safe_cell(str(value)) for value in values)
    return line.getvalue()
