"""Keeps a seller's text from acting on a terminal or log, from hiding anything there, and from repeating secrets."""

import html
import json
import re
from collections.abc import Callable, Iterable
from urllib.parse import quote, quote_plus, unquote, unquote_plus

# Fillers and variation selectors count as printable, yet show nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
# The query of any URL or path, also once or twice percent-encoded, and the name and password before a host.
_URL_SECRETS = re.compile(r"""(?<=\S)(\?|%3F|%253F)[^\s"'<>]+|(?<=://)[^\s/]+(?=@)""", re.I)
_HIDDEN = "[hidden]"
# No word, address or hash is this long. A signature is, and so is a payment in any encoding.
_BLOB = re.compile(r"(\\u[0-9a-f]{4}|\\.)|[A-Za-z0-9+/_=-]{100,}")


def visible(text: str, keep: str = "") -> str:
    """The text with each control, hidden or direction-changing character, but those in `keep`, as its escape."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(c if c in keep or (c.isprintable() and not _BLANK.match(c)) else ascii(c)[1:-1] for c in text)


def hide(text: str, secrets: Iterable[str]) -> str:
    """The text without any URL's query or password, and without these values in any usual spelling."""
    if not text:
        return text
    plain = {form for secret in secrets for form in (secret, unquote(secret), unquote_plus(secret))}
    spellings = {form for each in plain for form in _spellings(each) if len(form) >= 4}
    lowered = text.lower()
    for secret in sorted((each for each in spellings if each.lower() in lowered), key=len, reverse=True):
        # A short value, such as "json", is taken only where it stands alone.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![a-z0-9]){re.escape(secret)}(?![a-z0-9])"
        text = re.sub(pattern, _HIDDEN, text, flags=re.I)
    return _URL_SECRETS.sub(_HIDDEN, text)


def hide_blobs(text: str) -> str:
    """An escape is left whole, so that JSON stays JSON."""
    return _BLOB.sub(lambda found: found[1] or _HIDDEN, text)


def _spellings(value: str) -> tuple[str, ...]:
    encoded = value.encode(errors="replace")
    return (
        value,
        quote(encoded),
        quote(encoded, safe=""),
        quote_plus(encoded),
        html.escape(value),
        json.dumps(value)[1:-1],
    )


def describe(error: BaseException, censor: Callable[[str], str] = str) -> str:
    """An HTTP library's error in one line. Some have no text, and some quote the seller."""
    return visible(censor(f"{type(error).__name__}: {error}".removesuffix(": "))[:300])
