from hypothesis import given, settings
from hypothesis import strategies as st

from policy.quoting import listed, printable, quote


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=()), max_size=200))
def test_quoted_text_is_never_long_or_unprintable(text):
    assert quote(text).isprintable() and len(quote(text)) <= 85


def test_hidden_characters_are_spelled_out_and_a_quote_cannot_be_closed_early():
    assert printable("März\x00\u202e\u3164\n") == "März<U+0000><U+202E><U+3164><U+000A>"
    assert quote('a" is fine') == r'"a\" is fine"'


def test_a_long_list_says_how_much_is_left_out():
    assert listed("dcba", 2) == "a, b and 2 more"
