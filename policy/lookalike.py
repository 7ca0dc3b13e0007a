"""Finds the pinned payees that a person could mistake an unknown origin or address for.

A look-up tries the variations of one name against an index, so its cost does not grow with the number of pins.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

from policy.address import Address
from policy.model import Payee, Policy
from policy.origin import Origin, hostname

END_DIGITS = 3  # wallets show at least this many at each end of an address
SHORT_NAME = 4  # shorter names are a typo away from too many honest ones
LONG_NAME = 6  # shorter names turn up inside too many honest words

# Names under these belong to different owners. The common cases, not the whole Public Suffix List.
_SHARED = re.compile(
    r"(?:\A|(?<=\.))(?:(?:co|com|net|org|ac|gov|edu|or|ne)\.[a-z]{2}"
    r"|(?:vercel|netlify|up\.railway|(?:a\.)?run|web|replit|ngrok|ngrok-free)\.app|(?:workers|pages|fly|deno)\.dev"
    r"|(?:herokuapp|onrender|appspot|trycloudflare)\.com|(?:github|ngrok)\.io|(?:azurewebsites|cloudfront)\.net"
    r"|hf\.space|modal\.run|[^.]+)\Z"
)
_NUMERIC = re.compile(r"[0-9.]+|\[.*|localhost")
_LATIN = re.compile(r"LATIN (?:SMALL LETTER|LETTER SMALL CAPITAL) (?:\w+ )?([A-Z])(?: WITH .*)?")
# Digits, then Cyrillic, Greek and Armenian letters, by the Latin letter that they pass for.
_TWINS = {
    twin: letter
    for letter, twins in {
        "a": "4\u0430\u03b1\u0251",
        "b": "\u0432\u044c\u03b2",
        "c": "\u0441\u03f2\u03c2",
        "d": "\u0501",
        "e": "3\u0435\u0454\u04bd\u03b5",
        "g": "\u050d\u0581",
        "h": "\u04bb\u043d\u0570",
        "j": "\u0458\u03f3",
        "k": "\u043a\u03ba",
        "l": "1i\u0456\u04cf\u03b9\u0269",
        "m": "\u043c",
        "n": "\u043f\u03b7\u0578",
        "o": "0\u043e\u03bf\u03c3\u0585",
        "p": "\u0440\u03c1",
        "q": "\u051b\u0566",
        "r": "\u0433",
        "s": "5\u0455",
        "t": "\u0442\u03c4",
        "u": "\u03c5\u057d",
        "v": "\u0475\u03bd",
        "w": "\u051d\u0461\u03c9",
        "x": "\u0445\u03c7",
        "y": "\u0443\u04af\u03b3",
    }.items()
    for twin in twins
}
_ASCII_TWINS = str.maketrans({**{twin: letter for twin, letter in _TWINS.items() if twin.isascii()}, "_": "-"})


class Likeness(NamedTuple):
    how: str
    payees: list[Payee]


class _Host(NamedTuple):
    """For api.shop.example the site is shop.example, the name is shop and the suffix is example."""

    exact: str
    site: str
    folded: str  # the rest have look-alike letters folded into one
    name: str
    suffix: str


class Pins:
    def __init__(self, payees: Iterable[Payee]) -> None:
        self._exact: set[str] = set()
        self._sites: set[str] = set()
        self._by_host: dict[str, list[Payee]] = defaultdict(list)
        self._by_site: dict[str, list[Payee]] = defaultdict(list)
        self._by_name: dict[str, list[Payee]] = defaultdict(list)
        self._by_ends: dict[str, list[Payee]] = defaultdict(list)
        self._addresses: set[Address] = set()
        for payee in payees:
            for address in payee.pay_to or ():
                self._addresses.add(address)
                self._by_ends[_ends(address)].append(payee)
            if host := _host(payee.origin):
                self._exact.add(host.exact)
                self._sites.add(host.site)
                self._by_host[_shape(host.folded)].append(payee)
                self._by_site[_shape(host.name + host.suffix)].append(payee)
                if len(host.name) >= SHORT_NAME:
                    for form in {host.name, _shape(host.name)}:
                        self._by_name[form].append(payee)
        self._letters = sorted(set("".join(self._by_name)))
        self._lengths = sorted({len(name) for name in self._by_name})
        self.like_origin = lru_cache(maxsize=256)(self._like_origin)  # asked again for every offer of a challenge

    @staticmethod
    def of(policy: Policy) -> "Pins":
        if (pins := _INDEXES.get(policy)) is None:
            pins = _INDEXES[policy] = Pins(policy.payees.values())
        return pins

    def like_address(self, address: Address) -> list[Payee]:
        return [] if address in self._addresses else self._by_ends.get(_ends(address), [])

    def _like_origin(self, origin: Origin) -> Likeness | None:
        host = _host(origin)
        if host is None or host.exact in self._exact:
            return None  # another port of a pinned host is new, but imitates nobody
        if payees := self._by_host.get(_shape(host.folded)):
            return Likeness("the name reads the same but is spelled differently", payees)
        if host.site in self._sites:
            return None  # likewise another host of a pinned site
        before_suffix = host.folded.removesuffix(host.suffix)
        for how, index, variations in (
            ("the name reads the same but is spelled differently", self._by_site, [_shape(host.name + host.suffix)]),
            ("the same name with another ending", self._by_name, [_shape(host.name)]),
            ("the pinned name stands inside a longer one", self._by_site, _runs_of_words(host.folded)),
            ("the name is one typo away", self._by_name, self._typos(host.name)),
            ("the pinned name stands inside a longer one", self._by_name, _runs_of_words(before_suffix)),
            ("the pinned name stands inside a longer one", self._by_name, self._pieces(_shape(before_suffix))),
        ):
            if found := next(filter(index.__contains__, variations), None):
                return Likeness(how, index[found])
        return None

    def _typos(self, name: str) -> Iterator[str]:
        for at in range(len(name) + 1):
            before, after = name[:at], name[at:]
            yield before + after[1:]
            yield before + after[1:2] + after[:1] + after[2:]
            for letter in self._letters:
                yield before + letter + after
                yield before + letter + after[1:]

    def _pieces(self, text: str) -> Iterator[str]:
        for length in self._lengths:
            if length >= LONG_NAME:
                yield from (text[at : at + length] for at in range(len(text) - length + 1))


_INDEXES: WeakKeyDictionary[Policy, Pins] = WeakKeyDictionary()


def _ends(address: Address) -> str:
    return (address[2 : 2 + END_DIGITS] + address[-END_DIGITS:]).lower()


def _host(origin: Origin) -> _Host | None:
    exact = hostname(origin)
    if _NUMERIC.fullmatch(exact):
        return None
    dotless = exact.removesuffix(".")
    labels = dotless.split(".")
    suffix = _SHARED.search(dotless)
    name_at = max(len(labels) - 2 - (suffix[0].count(".") if suffix else 0), 0)
    folded = [_fold(label) for label in labels]
    return _Host(exact, ".".join(labels[name_at:]), ".".join(folded), folded[name_at], ".".join(folded[name_at + 1 :]))


def _fold(label: str) -> str:
    if label.startswith("xn--"):
        with suppress(UnicodeError):
            label = "".join(map(plain_letter, unicodedata.normalize("NFKD", label[4:].encode().decode("punycode"))))
    return label.translate(_ASCII_TWINS)


@lru_cache(maxsize=1024)
def plain_letter(char: str) -> str:
    """The Latin letter that a decomposed, lower-case character passes for. An i is taken for an l."""
    if unicodedata.combining(char):
        return ""
    if char not in _TWINS and (latin := _LATIN.fullmatch(unicodedata.name(char, ""))):
        return latin[1].lower()
    return _TWINS.get(char, char)


def _shape(folded: str) -> str:
    return folded.replace(".", "").replace("-", "").replace("rn", "m").replace("vv", "w").replace("cl", "d")


def _runs_of_words(folded: str) -> Iterator[str]:
    words = re.split("[.-]+", folded)
    for first in range(len(words)):
        yield from map(_shape, accumulate(words[first : first + 8]))
