"""The requests that `payee add` is given, and the pattern that signerd writes for a request.

A pattern has {id} at most, and never a *. No error quotes a request, since it may hold a secret.
"""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote as percent_encode
from urllib.parse import unquote

from policy.fields import parse_probe
from policy.model import Probe
from policy.origin import Target, parse_origin, parse_target
from policy.prices import METHODS, SEGMENT, Price, is_ambiguous, parse_pattern
from signerd.errors import SignerdError
from signerd.files import read_text

# Numbers, dates, hashes, UUIDs and random tokens, but not names such as v1, x402 or llama-3-70b.
_ID = re.compile(
    r"[0-9]+|0x[0-9a-f]+|.*[0-9]{4}.*|(?=.*[0-9])[0-9a-f-]{8,}|(?:[a-z]+[_-])*(?=[a-z]*[0-9])[a-z0-9]{14,}",
    re.IGNORECASE,
)


def without_ids(path: str) -> str:
    """The first of several segments stays, since a number or a date there is the version of the API."""
    segments = path.split("/")
    first = 2 if len(segments) > 2 else 1
    rest = (SEGMENT if len(each) >= 64 or _ID.fullmatch(each) else each for each in segments[first:])
    return "/".join([*segments[:first], *rest])


def route_of(method: str, target: Target, exact: bool = False) -> str:
    """Raises ValueError, which says why, for a request that no list can safely hold."""
    if is_ambiguous(target):
        raise ValueError("servers read its path in different ways")
    if "*" in (plain := unquote(target.path)) or SEGMENT in plain:
        raise ValueError(f"its path has a * or {SEGMENT}, which as a pattern would match other paths")
    if method not in METHODS:
        raise ValueError("a policy cannot name its method")
    path = target.path if exact else without_ids(target.path)
    try:
        pattern = parse_pattern(f"TOOL {target.tool}" if target.tool else f"{method} {path}")
    except ValueError:
        pattern = ""
    if not pattern or not Price(pattern, 0).lists(method, target):
        raise ValueError("its path is too long for a pattern, or looks like a placeholder")
    return pattern


MAX_URLS = 1000

_LINE = re.compile(r"(?:([A-Za-z]+)\s+)?(\S+)(?:\s+(.*))?")


class Wanted(NamedTuple):
    target: Target
    probe: Probe  # with the query

    def __str__(self) -> str:
        return f"{self.probe.method} {self.target.origin}{self.target.path}"


def parse_request(url: str, method: str | None, body: str, source: str) -> Wanted:
    method = (method or ("POST" if body else "GET")).strip().upper()
    try:
        target = parse_target(url := url.strip())
        parse_origin(target.origin)
        if "@" in re.split("[/?#]", url)[2]:
            raise ValueError(f"The URL has a user part, and is really {target.origin}. Remove everything up to the @.")
        query = percent_encode(url.partition("#")[0].partition("?")[2], "!$%&'()+,/:;=?@[]")
        parse_probe(f"{method} /")
        body.encode()
        try:
            route_of(method, target)
        except ValueError as error:
            raise ValueError(f"This request cannot be listed: {error}. Give one real, plain path.") from None
    except ValueError as error:
        raise SignerdError(f"{source}: {error}") from None
    return Wanted(target, Probe(method, target.path + f"?{query}" * bool(query), body.strip()))


def read_requests(file: Path, method: str | None, body: str) -> list[Wanted]:
    """A line is a URL, or a method, a URL and any body. A # starts a comment, but not within a body."""
    found = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(file)), 1):
        if line.strip().startswith("#") or not (parts := _LINE.fullmatch(line.strip())):
            continue
        source, own_method, url, rest = f"{file}, line {number}", parts[1], parts[2], parts[3] or ""
        rest = "" if rest.startswith("#") else rest
        if (rest and (own_method or "GET").upper() in ("GET", "HEAD")) or re.search("[,;]https?://|[,;]\\Z", url):
            raise SignerdError(
                f"{source}: Write one URL on a line, with nothing after it. For a body, write POST URL BODY."
            )
        found.append(parse_request(url, own_method or method, rest if own_method else body, source))
        if len(found) > MAX_URLS:
            raise SignerdError(f"{file} has more than {MAX_URLS} URLs. Split it.")
    if not found:
        raise SignerdError(f"{file} has no URL. Write one on each line.")
    return found
