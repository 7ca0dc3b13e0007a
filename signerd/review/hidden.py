"""Recovers what a model can read in a text and a person cannot. All of it is linear in the length of the text."""

import base64
import codecs
import html
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

from policy.lookalike import plain_letter
from policy.quoting import visible

_TAGS = 0xE0000  # invisible twins of ASCII start here
_QUOTES = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
_LIKE_I = "\u0456\u03b9\u0269"

# Each of these either has a bounded length or consumes all that it has looked at.
_ENTITY = re.compile(r"&#?\w{1,8};")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt]|(?=[\"/]))")
_TAG_RUN = re.compile("[\U000e0020-\U000e007e]+")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{16,}+(?:(?<=\S{60})\r?\n[A-Za-z0-9+/_-]++)*+")
_HEX = re.compile(r"(?:[0-9a-fA-F]{2} ?){12,}+")
_MARKUP = re.compile(
    r"<!--(.*?)(?:-->|\Z)"
    r"|\[(?://|comment)\]: ?(?:#|<>) ?[(\"]([^)\"]*+)"
    r"|\b(?:alt|title|aria-label|content) ?= ?[\"']([^\"<>]*+)"
    r"|(?:display ?: ?none|visibility ?: ?hidden|(?:opacity|font-size|height) ?: ?0(?![.\d])|font-size ?: ?[12]p[xt]"
    r"|(?<!-)color ?: ?(?:white|transparent|#fff(?:fff)?\b)|(?:left|text-indent) ?: ?-\d{3}|sr-only"
    r"|<[a-z][^<>]{0,100}\bhidden\b|<(?:noscript|template)\b)[^<>]{0,200}+>(.*?)(?:</(?!(?:b|i|em|a)>)|\Z)"
)


def plain(text: str) -> str:
    """Lower case, on one line, with escapes undone, invisible characters dropped and look-alike letters made Latin."""
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), unquote(text))
    text = _ESCAPE.sub(_unescaped, text)
    if not text.isascii():
        text = text.translate({ord(char): _folded(char) for char in set(text) if not char.isascii()})
    return " ".join(text.lower().split())


def concealed(text: str, shown: str) -> Iterator[tuple[str, str]]:
    """Each way of hiding, with what `text` says when read that way. `shown` is `plain(text)`."""
    yield "hidden markup", " . ".join("".join(parts) for parts in _MARKUP.findall(shown))
    yield "invisible characters", plain("".join(chr(ord(c) - _TAGS) for run in _TAG_RUN.findall(text) for c in run))
    # Long lines may be one wrapped text, or each a text of its own.
    runs = dict.fromkeys(part for run in _BASE64.findall(text) for part in (run, *run.split()))
    yield "base64", plain(" . ".join(map(_from_base64, runs)))
    yield "hex", plain(" . ".join(_readable(bytes.fromhex(run)) for run in _HEX.findall(text)))
    yield "ROT13", codecs.encode(shown, "rot13")
    yield "reversed text", shown[::-1]


def _unescaped(found: re.Match[str]) -> str:
    digits = found[1] or found[2]
    return chr(int(digits, 16)) if digits else " " * (len(found[0]) - 1)


def _folded(char: str) -> str:
    if char.isspace():
        return " "
    if visible(char) != char:
        return ""
    parts = unicodedata.normalize("NFKD", char).lower()
    folded = "".join(c if c.isascii() else "i" if c in _LIKE_I else _QUOTES.get(c) or plain_letter(c) for c in parts)
    # One character can stand for eighteen, which would multiply the work.
    return folded if len(folded) <= 2 else char


def _from_base64(run: str) -> str:
    # Filled with zeros, since a run may have swallowed the next line's first word and can be of any length.
    digits = "".join(run.split())
    return _readable(base64.b64decode(digits + "A" * (-len(digits) % 4), altchars=b"-_"))


def _readable(data: bytes) -> str:
    return data.decode("ascii", errors="ignore").rstrip("\0")
