"""Origins and requested URLs, read as browsers read them."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NewType
from urllib.parse import parse_qsl, unquote

from ada_url import URL

from policy.quoting import quote

Origin = NewType("Origin", str)

MAX_URL = 8192
MAX_HOST = 253
MAX_TOOL = 128

_AUTHORITY = re.compile(r"(https?)://(?:([^/?#]*)@)?([^/?#]*)", re.IGNORECASE | re.ASCII)
_UNSAFE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*\.?|\[[0-9a-f:]+\]")
_DOT_SEGMENT = re.compile(r"/(\.|%2e){1,2} *(/|\Z)", re.IGNORECASE)
_LOOPBACK = re.compile(r"http://(localhost|127\.[0-9]+\.[0-9]+\.[0-9]+|\[::1\])(:[0-9]+)?")


@dataclass(frozen=True, slots=True)
class Target:
    """A requested URL without the parts that can hold secrets."""

    origin: Origin
    path: str  # for a paid MCP tool, followed by # and the tool's name
    secret_hash: str  # SHA-256 of the query and user part; empty when there is neither
    spelled: str = ""  # the path as it was written, if it had dot segments, which not every server resolves

    @property
    def url_path(self) -> str:
        return self.path.partition("#")[0]

    @property
    def tool(self) -> str:
        return self.path.partition("#")[2]

    def for_tool(self, name: str) -> "Target":
        if not (0 < len(name) <= MAX_TOOL and name.isprintable() and " " not in name):
            raise ValueError(f"A tool's name has 1 to {MAX_TOOL} visible characters, and no space.")
        return replace(self, path=f"{self.url_path}#{name}")


def parse_origin(text: str) -> Origin:
    """An origin as an owner pins it."""
    text = text.strip()
    if "://" not in text:
        raise ValueError('The origin has no scheme. Start it with https://, as in "https://api.shop.example".')
    if "*" in text:
        raise ValueError("An origin cannot hold a wildcard. Pin each host as a payee of its own.")
    target = parse_target(text)
    if "@" in text.split("/")[2]:
        raise ValueError(f"An origin has no user part: this is really {target.origin}. Remove everything up to the @.")
    if target.path != "/" or "?" in text or "#" in text:
        raise ValueError(
            f'An origin has no path, query or fragment. Write "{target.origin}"; `prices` can cap single paths.'
        )
    if not is_secure(target.origin):
        raise ValueError(f'Plain http is for loopback only. Write "https{target.origin.removeprefix("http")}".')
    return target.origin


def parse_target(url: str) -> Target:
    """The URL that an agent says it requested. No error quotes it, since it may hold a secret."""
    if len(url) > MAX_URL:
        raise ValueError(f"The URL is longer than {MAX_URL} characters. Send a shorter one.")
    return _target(url)


def link_of(url: str) -> str:
    """A digest that is the same however a library has encoded the URL or ordered its query. It can be guessed: key it.

    Values under one name keep their order, which can mean something.
    """
    target, parsed = parse_target(url), URL(url)
    query = parse_qsl(parsed.search[1:], keep_blank_values=True, errors="surrogateescape")
    query.sort(key=lambda pair: pair[0])
    return hashlib.sha256(ascii([target.origin, _segments(target.path), query]).encode()).hexdigest()


def same_path(one: str, other: str) -> bool:
    """However an HTTP library has percent-encoded it."""
    return one == other or (one.partition("#")[2] == other.partition("#")[2] and _segments(one) == _segments(other))


def _segments(path: str) -> list[str]:
    return [unquote(segment, errors="surrogateescape") for segment in path.split("/")]


def is_secure(origin: Origin) -> bool:
    return origin.startswith("https://") or _LOOPBACK.fullmatch(origin) is not None


def hostname(origin: Origin) -> str:
    return _without_port(origin.partition("://")[2])


@lru_cache(maxsize=1024)
def _target(url: str) -> Target:
    if _UNSAFE.search(url):
        raise ValueError("The URL holds a control character or broken Unicode. Remove or percent-encode it.")
    parts = _AUTHORITY.match(url)
    if not parts:
        raise ValueError("The URL does not start with https:// or http://. Give it in full.")
    if "\\" in re.split("[?#]", url, maxsplit=1)[0]:
        raise ValueError("The URL holds a backslash, which HTTP clients read in different ways. Write / or %5C.")
    scheme, user, host = parts.groups("")
    origin = _origin(scheme, host) if len(host) <= 2 * MAX_HOST else None
    if origin is None:
        raise ValueError("The URL has no valid host and port. Write them as in https://api.shop.example:8443.")
    rest = URL(origin + url[parts.end() :])
    query = rest.search
    secret_hash = hashlib.sha256(f"{user}\n{query}".encode()).hexdigest() if user or query else ""
    spelled = re.split("[?#]", url[parts.end() :], maxsplit=1)[0]
    return Target(origin, rest.pathname, secret_hash, spelled if _DOT_SEGMENT.search(spelled) else "")


@lru_cache(maxsize=1024)
def _origin(scheme: str, host: str) -> Origin | None:
    try:
        parsed = URL(f"{scheme}://{host}/")
        name = parsed.hostname
        if len(name) > MAX_HOST or not _HOST.fullmatch(name):
            return None
        # Browsers decode %41 and 0x7f.1 in a host; httpx does not, and lowers the case of international names first.
        if host.isascii():
            agreed = name.startswith("[") or name == _without_port(host).lower()
        else:
            agreed = "%" not in host and name == URL(f"{scheme}://{host.lower()}/").hostname
    except ValueError:
        return None
    if not agreed:
        raise ValueError(f"HTTP clients disagree about the host as it is spelled. Write it as {quote(name, MAX_HOST)}.")
    return Origin(f"{parsed.protocol}//{parsed.host}")


def _without_port(host: str) -> str:
    return re.sub(r":[0-9]*\Z", "", host)
