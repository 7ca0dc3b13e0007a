"""Showing text that an agent or a seller wrote: as text, with what could deceive a reader marked."""

import html
import re

from markupsafe import Markup

from policy.quoting import visible
from signerd.text.lookalikes import is_mostly_latin, twins_in, with_number

_PICTURE = "[\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23fa\u24c2\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
_PICTURE += "\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
# England, Scotland and Wales. Tag characters in any other order are hidden text.
_FLAGS = "|".join(
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in name) + "\U000e007f"
    for name in ("gbeng", "gbsct", "gbwls")
)
# The joiner and the selector show nothing by themselves, but are part of how these are spelled.
_EMOJI = re.compile(f"({_FLAGS}|{_PICTURE}\ufe0f?(?:\u200d{_PICTURE}\ufe0f?)*|[0-9#*]\ufe0f\u20e3)")
_WORD = re.compile(r"(\w+)")
_SPELLED_OUT = re.compile(r"&lt;U\+[0-9A-F]{4,6}&gt;")


def foreign(text: str) -> Markup:
    """An id, a path or an origin: on one line, and kept from changing the direction of what stands around it."""
    return Markup(f"<bdi>{_marked(text, is_mostly_latin(text))}</bdi>")


def prose(text: str) -> Markup:
    """Sentences, which may have line breaks and emoji. Blank lines cannot push what follows out of sight."""
    latin, lines = is_mostly_latin(text), re.sub(r"\n\s*\n", "\n\n", text.replace("\r\n", "\n").strip("\n"))
    shown = (
        "".join(part if odd % 2 else _marked(part, latin) for odd, part in enumerate(_EMOJI.split(line)))
        for line in lines.replace("\t", " ").split("\n")
    )
    return Markup(f"<bdi>{'<br>'.join(shown)}</bdi>")


def _marked(text: str, latin: bool) -> str:
    pieces = []
    for part in _WORD.split(visible(text)):
        if twins := twins_in(part, latin):
            pieces += [f"<mark>{with_number(char)}</mark>" if char in twins else html.escape(char) for char in part]
        else:
            pieces.append(html.escape(part))
    return _SPELLED_OUT.sub(r"<mark>\g<0></mark>", "".join(pieces))
