"""Keeps a request's secrets out of the store when a seller repeats them.

Beside a challenge the signer has the URL, and hides whatever repeats its query, user part or fragment. A report of what
came of a payment has no URL, and the seller has by then seen the signature too. Of that, only known words are kept.
"""

import base64
import html
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from urllib.parse import unquote, unquote_plus

HIDDEN = "[hidden]"

# A shorter value is too common a word to hide, and a stretch of this length gives a longer one away.
_SHORTEST, _STRETCH = 3, 8
_URL_SECRETS = re.compile(r"(?<=\S)(?:\?|%3F|%253F)[^\s\"]*[^\s\".,)]|(?<=://)[^\s/]+(?=@)", re.IGNORECASE)
_WHOLE_URL = re.compile(r"https?://\S+", re.IGNORECASE)
_WORD = re.compile(r'[^\s"](?:\\"|[^\s"])*')
_RUN = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_REPEATED = re.compile(rf"{re.escape(HIDDEN)}(?: {re.escape(HIDDEN)})+")
_TRANSACTION = re.compile(r"0x[0-9a-fA-F]{1,64}")
_PART = re.compile(r"[A-Z]?[a-z]+[0-9]*|[A-Z]+[0-9]*(?![a-z])|[0-9]+|[^_.,:;!()'/-]")
_STATUS = re.compile(r"[45][0-9][0-9]")

# The words of x402's error codes, and plain ones for a failure.
_KNOWN = frozenset(
    """
    a accepted access account address after again allowance allowed already amount an and api are as asset at
    authorization authorizer available bad balance be because been before below blacklisted block blocked body broadcast
    busy but by call can cancel canceled cancelled cannot chain check closed code confirm confirmation confirmed connect
    connection contract could deadline declined decode denied deployed deployment destination did do does domain down
    duplicate early eip2612 eip3009 eip6492 eip712 empty enough erc20 erc3009 error event evm exact exceeded exceeds
    execution expiration expired extension extra facilitator factory fail failed failure far fee fetch flow for
    forbidden format found from funds future gas gateway get handler has hash have header high http id in insufficient
    internal invalid is it its key large late later limit low malformed many match matching maximum method minimum
    mismatch missing must name network no node nonce not nothing of offer old on only or our out overloaded owner paid
    parse paused pay payer payload payment pending permit2 please post price processing proxy quota quote range rate
    reach read reason receipt received recipient refund refused rejected replay request required requirements resource
    response retry revert reverted rpc said scheme seller sender server service settle settled settlement signature
    signed simulation small smart spender spent state status temporarily temporary that the this time timed timeout to
    token too transaction transfer try type unable unauthorized unavailable undeployed unexpected unknown unreachable
    unsupported until upstream upto url usdc used valid validity value verification verified verify version wait wallet
    was were while with wrong x402 yet you your
    """.split()  # noqa: SIM905
)


class Secrets:
    """Those of one requested URL. It does no work until there is a text to look through."""

    def __init__(self, url: str = "") -> None:
        self._url = url

    def hide(self, text: str) -> str:
        """The text without any URL's query or password, and without a word that repeats part of this one's."""
        text = _URL_SECRETS.sub(HIDDEN, text)
        return _without(text, self._repeats) if text and self._words else text

    def hide_quoted(self, message: str) -> str:
        """For signerd's own sentence. Hiding its own words too would show what the query holds."""
        start, end = message.find('"'), message.rfind('"')
        return message[:start] + self.hide(message[start:end]) + message[end:] if start < end else message

    def _repeats(self, word: str) -> bool:
        runs = _runs(word.replace(HIDDEN, " "))
        joined = "".join(runs)
        if not self._words.isdisjoint([joined, *runs]) or not self._stretches.isdisjoint(_stretches(joined)):
            return True
        # A quotation may have been cut in the middle of a secret.
        return word.endswith("...") and bool(runs) and runs[-1] in self._beginnings

    @cached_property
    def _words(self) -> frozenset[str]:
        found = set()
        for value in _values(self._url):
            for runs in (_runs(value), _runs(unquote_plus(value))):
                found |= {"".join(runs), *runs}
        return frozenset(word for word in found if len(word) >= _SHORTEST)

    @cached_property
    def _stretches(self) -> frozenset[str]:
        return frozenset(stretch for word in self._words for stretch in _stretches(word))

    @cached_property
    def _beginnings(self) -> frozenset[str]:
        return frozenset(word[:size] for word in self._words for size in range(1, _STRETCH))


def without_queries(text: str) -> str:
    """For an agent's own words, which may name what it asks for, but keep no URL's query or password."""
    return _WHOLE_URL.sub(lambda url: _URL_SECRETS.sub(HIDDEN, url[0]), text)


def known_words(text: str) -> str:
    """For a seller's words that come with no URL to compare them with."""

    def is_unknown(word: str) -> bool:
        return not all(part.lower() in _KNOWN or _STATUS.fullmatch(part) for part in _PART.findall(word))

    return _without(" ".join(text.split()), is_unknown)


def transaction_or_words(text: str) -> str:
    return text if _TRANSACTION.fullmatch(text) else known_words(text)


def _without(text: str, is_secret: Callable[[str], bool]) -> str:
    return _REPEATED.sub(HIDDEN, _WORD.sub(lambda word: HIDDEN if is_secret(word[0]) else word[0], text))


def _values(url: str) -> Iterator[str]:
    address, *rest = re.split("[?#]", url, maxsplit=1)
    for pair in re.split("[&;#]", rest[0]) if rest else ():
        name, _, value = pair.partition("=")
        # A value too short to hide alone is still hidden beside its name.
        yield value if len(value) >= _SHORTEST else "".join(_runs(name + value))
    if login := re.match(r"[^/]*//([^/]*)@", address):
        yield from login[1].split(":", 1)
        yield base64.b64encode(unquote(login[1]).encode(errors="replace")).decode()  # as HTTP sends it


def _runs(text: str) -> list[str]:
    """Its letters and digits, whether it was encoded for a URL, for HTML or for JSON."""
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    return _RUN.findall(unquote(unquote(unquote(html.unescape(text)))).casefold())


def _stretches(word: str) -> Iterator[str]:
    return (word[start : start + _STRETCH] for start in range(len(word) - _STRETCH + 1))
