"""Showing text that an agent or a seller wrote: as text, with what could deceive a reader marked."""

import html
import re
import unicodedata

from markupsafe import Markup

from policy.lookalike import plain_letter
from policy.quoting import visible

_PICTURE = "[\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23fa\u24c2\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
_PICTURE += "\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
# The joiner and the selector show nothing by themselves, but are part of how these are spelled.
_EMOJI = re.compile(f"({_PICTURE}\ufe0f?(?:\u200d{_PICTURE}\ufe0f?)*|[0-9#*]\ufe0f\u20e3)")
_WORD = re.compile(r"(\w+)")
_SPELLED_OUT = re.compile(r"&lt;U\+[0-9A-F]{4,6}&gt;")


def foreign(text: str) -> Markup:
    """An id, a path or an origin: on one line, and kept from changing the direction of what stands around it."""
    return Markup(f"<bdi>{_marked(text, _is_mostly_latin(text))}</bdi>")


def prose(text: str) -> Markup:
    """Sentences, which may have line breaks and emoji. Blank lines cannot push what follows out of sight."""
    latin, lines = _is_mostly_latin(text), re.sub(r"\n\s*\n", "\n\n", text.replace("\r\n", "\n").strip("\n"))
    shown = (
        "".join(part if odd % 2 else _marked(part, latin) for odd, part in enumerate(_EMOJI.split(line)))
        for line in lines.replace("\t", " ").split("\n")
    )
    return Markup(f"<bdi>{'<br>'.join(shown)}</bdi>")


def _marked(text: str, latin: bool) -> str:
    pieces = []
    for part in _WORD.split(visible(text)):
        twins = {char for char in part if _passes_for_latin(char)} if not part.isascii() else set()
        # A word of Russian or Greek is left alone, unless it stands among Latin ones and could be read as one.
        if twins and (re.search("[A-Za-z]", part) or (latin and all(c in twins or c.isascii() for c in part))):
            pieces += [
                f"<mark>{char}(U+{ord(char):04X})</mark>" if char in twins else html.escape(char) for char in part
            ]
        else:
            pieces.append(html.escape(part))
    return _SPELLED_OUT.sub(r"<mark>\g<0></mark>", "".join(pieces))


def _passes_for_latin(char: str) -> bool:
    if char.isascii() or not char.isalnum():
        return False
    if unicodedata.decomposition(char).startswith(("<wide>", "<font>")):
        return unicodedata.normalize("NFKC", char).isascii()
    # Letters with an accent or a stroke are what they look like, and so is the Turkish dotless i.
    name = unicodedata.name(char, "")
    return " WITH " not in name and char != "\u0131" and plain_letter(char.lower()[0]).isascii()


def _is_mostly_latin(text: str) -> bool:
    others = sum(char.isalpha() and not char.isascii() and not _passes_for_latin(char) for char in text)
    return len(re.findall("[A-Za-z]", text)) >= others
