"""The pattern that signerd itself writes for a request. It has {id} at most, and never a *."""

import re
from urllib.parse import unquote

from policy.origin import Target
from policy.prices import METHODS, SEGMENT, Price, is_ambiguous, parse_pattern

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
