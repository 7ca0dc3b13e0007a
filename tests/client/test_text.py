"""The client cannot import the daemon, so each has a sanitizer. They must spell out the same characters."""

import sys

import pytest

from policy import quoting
from signerd_client import text

SANITIZERS = [quoting.visible, text.visible]
HIDDEN = (
    "\x00\x1b\n\r\t\x7f\x85\x9b"  # controls
    "\xad\u200b\u200d\u2060\ufeff\U000e0041"  # nothing to see
    "\u061c\u200f\u202e\u2066"  # direction
    "\xa0\u2003\u2028\u2029\u3000"  # other spaces and separators
    "\u034f\u115f\u1160\u17b4\u2800\u3164\uffa0"  # fillers
    "\u180b\ufe00\ufe0f\U000e0100"  # variation selectors
    "\ud800\ue000\uffff"  # no characters
)


@pytest.mark.parametrize("visible", SANITIZERS)
def test_no_hidden_character_is_left_or_dropped(visible):
    for character in HIDDEN:
        shown = visible(f"a{character}b")
        assert shown.isascii() and shown.isprintable() and len(shown) > 3, ascii(character)


@pytest.mark.parametrize("visible", SANITIZERS)
def test_ordinary_text_is_not_changed(visible):
    assert visible("Ünïcödé e\u0301 한글 東京 שלום ₮ 🙂") == "Ünïcödé e\u0301 한글 東京 שלום ₮ 🙂"


def test_the_two_do_not_disagree_on_any_character():
    every = map(chr, [*range(0x32000), *range(0xE0000, 0xE1000), sys.maxunicode])
    assert [ascii(c) for c in every if (quoting.visible(c) == c) != (text.visible(c) == c)] == []
