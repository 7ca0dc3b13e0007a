"""The words of a search. A record matches if it holds each of them, in upper or lower case. None is a pattern."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

from sqlalchemy import ColumnElement, Text, and_, func, literal_column, or_, true

from signerd.errors import SignerdError

MAX_LENGTH, MAX_WORDS = 500, 40
_MOST_FRAGMENTS = 6


@dataclass(frozen=True)
class Words:
    typed: str
    each: tuple[str, ...]

    @classmethod
    def of(cls, typed: str) -> Self:
        if len(typed) > MAX_LENGTH or len(typed.split()) > MAX_WORDS:
            raise SignerdError(f"A search can have up to {MAX_LENGTH} characters and {MAX_WORDS} words.")
        if re.search("[\0\ud800-\udfff]", typed):
            raise SignerdError("The search is not valid text. Type it again.")
        # Pages show a label as `key = value`, and no URL's query is stored.
        words = [re.sub(r"^((?:https?:/)?/[^?]*)\?.*", r"\1", word) for word in typed.split() if word != "="]
        if not typed.strip():
            raise SignerdError("The search is empty. Give a word to look for.")
        return cls(typed.strip(), tuple(words or ["="]))

    @property
    def hash(self) -> str | None:
        """If they are a whole transaction's hash, or a nonce."""
        found = re.fullmatch("(?:0x)?([0-9a-f]{64})", self.typed.lower())
        return f"0x{found[1]}" if found else None

    def are_in(self, texts: Iterable[str | None], labels: Mapping[str, str]) -> bool:
        pairs = (f"{key}={value} {key}:{value}" for key, value in labels.items())
        whole = _folded(" ".join([*filter(None, texts), *pairs]))
        return all(_folded(word) in whole or _folded(_as_in_a_path(word)) in whole for word in self.each)

    def may_be_in(self, text: ColumnElement[str]) -> ColumnElement[bool]:
        """Selects more than `are_in` accepts. The databases agree only on ASCII, which JSON also leaves as it is."""
        fragments = re.findall("[a-z0-9]+", unicodedata.normalize("NFC", " ".join(self.each)).lower())
        longest = sorted(dict.fromkeys(fragments), key=len, reverse=True)[:_MOST_FRAGMENTS]
        return and_(true(), *(text.icontains(fragment) for fragment in longest))

    def stand_in(self, text: ColumnElement[str]) -> ColumnElement[bool]:
        """For what the database must add up by itself. It also finds them in JSON's spelling of labels."""
        return and_(*(or_(*(text.icontains(each, autoescape=True) for each in _spellings(word))) for word in self.each))


def joined(*columns: ColumnElement[str]) -> ColumnElement[str]:
    """As one text, which is searched in one pass."""
    whole, *others = (func.coalesce(column, literal_column("''"), type_=Text) for column in columns)
    text: ColumnElement[str] = whole
    for other in others:
        text = text + literal_column("' '", Text) + other
    return text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _as_in_a_path(word: str) -> str:
    return word if word.isascii() else quote(word, safe="/:")


def _spellings(word: str) -> list[str]:
    """Neither database is sure to know the cases of other letters than ASCII's."""
    cases = {word}
    if not word.isascii():
        cases = {each for form in ("NFC", "NFD") for each in _cases(unicodedata.normalize(form, word))}
    in_json = {json.dumps(each)[1:-1] for each in cases}
    as_labels = {re.sub("[=:]", '": "', each, count=1) for each in in_json}
    return sorted({*cases, *in_json, *as_labels, *map(_as_in_a_path, cases)})


def _cases(word: str) -> tuple[str, ...]:
    key, equals, value = word.rpartition("=")
    return tuple(key + equals + each for each in (value, value.lower(), value.upper(), value.title()))
