"""Caps on single requests to a payee, such as `GET /v1/reports/*`.

A match can only lower a cap, so matching is generous: a path matches if any common server might route it there.
"""

import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import unquote

from policy.money import Money
from policy.quoting import did_you_mean, quote

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY")
_PATTERN = re.compile(r"(?:([A-Za-z]+|\*) +)?([/*]\S{0,511})")


@dataclass(frozen=True, slots=True)
class Price:
    pattern: str
    cap: Money

    def matches(self, method: str, path: str) -> bool:
        methods, glob = _compiled(self.pattern)
        if methods and method.strip().upper() not in methods:
            return False
        return any(fnmatchcase(reading, glob) for reading in _readings(path))


def parse_pattern(text: str) -> str:
    found = _PATTERN.fullmatch(text.strip())
    if not found or not text.isprintable():
        raise ValueError(f'{quote(text)} is not a request. Write a method and a path, as in "GET /v1/reports/*".')
    method, path = (found[1] or "*").upper(), found[2]
    if method != "*" and method not in _METHODS:
        raise ValueError(
            f"{quote(method)} is not an HTTP method.{did_you_mean(method, _METHODS)} Leave it out for any."
        )
    if "?" in path or "#" in path:
        raise ValueError(f"{quote(text)} would never match: prices see the path only. Remove the query or fragment.")
    if re.search(r"[{<]|/:", path):
        raise ValueError(f"{quote(text)} holds a placeholder that would never match. Write * in its place.")
    return path if method == "*" else f"{method} {path}"


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> tuple[tuple[str, ...], str]:
    method, _, path = pattern.rpartition(" ")
    methods = {"": (), "GET": ("GET", "HEAD")}.get(method, (method,))  # servers answer HEAD with the GET handler
    return methods, _decoded(path).rstrip("/").replace("[", "[[]").replace("?", "[?]")


@lru_cache(maxsize=256)
def _readings(path: str) -> frozenset[str]:
    decoded = _decoded(path)
    without_parameters = re.sub(r"/+", "/", re.sub(r";[^/]*", "", decoded))
    paths = {form.rstrip("/") for each in (decoded, without_parameters) for form in (each, posixpath.normpath(each))}
    return frozenset(paths | {each + "/" for each in paths})


def _decoded(path: str) -> str:
    # A proxy and the server behind it may each decode once.
    return re.sub(r"[/\\]+", "/", unquote(unquote(unquote(path)))).lower()
