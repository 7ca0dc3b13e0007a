"""Routes and their prices, such as `GET /v1/reports/*`, `GET /v1/items/{id}` or `TOOL get_weather`.

A cap is safe when it matches too much, so a path gets it if any common server might route it there. A list is safe
only when it matches too little, so it takes a path letter by letter, and none that servers read in different ways.
"""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote as percent_encode
from urllib.parse import unquote

from policy.money import Money
from policy.origin import Target
from policy.quoting import did_you_mean, quote

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY")
SEGMENT = "{id}"

_PATTERN = re.compile(r"(?:([A-Za-z]+|\*) +)?([/*]\S{0,511})")
_TOOL = re.compile(r"(?i:tool) +(\S{1,128})")
_AMBIGUOUS = re.compile(r"[;\\?#\x00-\x1f\x7f\ufffd]|//|/\.\.?\s*(/|\Z)")
_UNENCODED = "!$%&'()*+,/:;=@[]|"


@dataclass(frozen=True, slots=True)
class Price:
    pattern: str
    cap: Money
    overrides: bool = False  # it holds even where a wider pattern has a lower price

    def caps(self, method: str, target: Target) -> bool:
        verb, _, glob = self.pattern.rpartition(" ")
        if verb == "TOOL":
            return bool(target.tool) and _fits(glob.lower(), target.tool.lower())
        # Servers answer HEAD with the GET handler.
        if verb and method.strip().upper() not in (verb, "HEAD" if verb == "GET" else verb):
            return False
        # Decoding can undo a match: a * may end inside an escape, and %7Bid%7D would become a placeholder.
        if _fits(_exact(glob), _as_sent(target.url_path)):
            return True
        glob = _generous(glob, is_ambiguous(target))
        return any(_fits(glob, reading) for reading in _readings(target))

    def lists(self, method: str, target: Target) -> bool:
        verb, _, glob = self.pattern.rpartition(" ")
        if is_ambiguous(target):
            return False
        if verb == "TOOL":
            return bool(target.tool) and _fits(glob, target.tool)
        return verb in ("", method) and _fits(_exact(glob), _as_sent(target.url_path))

    def is_part_of(self, other: "Price") -> bool:
        (verb, _, glob), (other_verb, _, wide) = (each.pattern.rpartition(" ") for each in (self, other))
        if other_verb not in (verb, verb if verb == "TOOL" else ""):
            return False
        # No pattern has a NUL, so only a placeholder fits it.
        return all(_fits(_exact(wide), _exact(glob).replace("*", filler)) for filler in ("\0", "\0/\0"))

    def gives_way(self, others: Iterable["Price"], method: str, target: Target) -> bool:
        """Only to a dearer price that lists the request, so one that caps it always remains."""
        dearer = (each for each in others if each.overrides and each.cap > self.cap)
        return any(each.lists(method, target) and each.is_part_of(self) for each in dearer)


def exceeded(prices: Sequence[Price], method: str, target: Target, cost: Money) -> list[Price]:
    """Those that do not let the request cost so much, the lowest first."""
    lower = [price for price in prices if price.cap < cost and price.caps(method, target)]
    overriding = [price for price in prices if price.overrides and price.lists(method, target)] if lower else []
    return sorted((price for price in lower if not price.gives_way(overriding, method, target)), key=lambda p: p.cap)


def parse_pattern(text: str) -> str:
    tool, found = _TOOL.fullmatch(text.strip()), _PATTERN.fullmatch(text.strip())
    if tool and text.isprintable() and SEGMENT not in text:
        return f"TOOL {tool[1]}"
    if not found or not text.isprintable():
        raise ValueError(f'{quote(text)} is not a request. Write a method and a path, as in "GET /v1/reports/*".')
    method, path = (found[1] or "*").upper(), found[2]
    if method != "*" and method not in METHODS:
        raise ValueError(f"{quote(method)} is not an HTTP method.{did_you_mean(method, METHODS)} Leave it out for any.")
    if "?" in path or "#" in path:
        raise ValueError(f"{quote(text)} would never match: prices see the path only. Remove the query or fragment.")
    if re.search(r"[{<]|/:", re.sub(r"/\{id\}(?![^/])", "/x", path)):
        raise ValueError(
            f"{quote(text)} holds a placeholder that would never match. Write {SEGMENT} for one whole segment, or *."
        )
    if SEGMENT in path.partition("*")[2]:
        raise ValueError(f"{quote(text)} has {SEGMENT} after a *, which spans segments. Write {SEGMENT} for both.")
    return path if method == "*" else f"{method} {path}"


def check_listable(pattern: str) -> None:
    verb, _, glob = pattern.rpartition(" ")
    if verb != "TOOL" and _is_ambiguous(glob):
        raise ValueError(
            f"{quote(pattern)} can never be listed: servers read dot segments, encoded or doubled slashes and ; in "
            "different ways. Write the plain path."
        )


@lru_cache(maxsize=256)
def is_ambiguous(target: Target) -> bool:
    return bool(target.spelled) or _is_ambiguous(target.url_path)


def _is_ambiguous(path: str) -> bool:
    decoded = unicodedata.normalize("NFKC", unquote(path))
    return bool(_AMBIGUOUS.search(decoded)) or decoded.count("/") != path.count("/") or unquote(decoded) != decoded


def _fits(glob: str, text: str) -> bool:
    """In one pass, since an agent writes its task's patterns and a regular expression could take minutes."""
    head, *after_stars = glob.split("*")
    first, *after_segments = head.split(SEGMENT)
    if not text.startswith(first):
        return False
    at = len(first)
    for part in after_segments:
        end = (text + "/").find("/", at)
        if end == at or not text.startswith(part, end):
            return False
        at = end + len(part)
    if not after_stars:
        return at == len(text)
    for part in after_stars[:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text.endswith(after_stars[-1], at)


@lru_cache(maxsize=4096)
def _generous(glob: str, ambiguous: bool) -> str:
    return _decoded(glob.replace(SEGMENT, "*") if ambiguous else glob).rstrip("/")


@lru_cache(maxsize=4096)
def _exact(glob: str) -> str:
    return SEGMENT.join(map(_as_sent, glob.split(SEGMENT)))


@lru_cache(maxsize=256)
def _as_sent(path: str) -> str:
    return re.sub("%[0-9a-fA-F]{2}", lambda escape: escape[0].upper(), percent_encode(path, _UNENCODED))


@lru_cache(maxsize=256)
def _readings(target: Target) -> frozenset[str]:
    decoded = {_decoded(path) for path in (target.url_path, target.spelled) if path}
    decoded |= {re.split(r"[?#\x00]", each)[0] for each in decoded}
    decoded |= {re.sub(r"/+", "/", re.sub(r";[^/]*", "", each)) for each in decoded}
    paths = {form.rstrip("/") for each in decoded for form in (each, posixpath.normpath(each))}
    return frozenset(paths | {each + "/" for each in paths})


def _decoded(path: str) -> str:
    # A proxy and the server behind it may each decode once.
    return re.sub(r"[/\\]+", "/", unquote(unquote(unquote(path)))).lower()
