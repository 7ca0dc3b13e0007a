"""The requests that `payee add` is given, and the pattern that signerd writes for a request.

A pattern has {id} at most, and never a *. No error quotes a request, since it may hold a secret.
"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote as percent_encode
from urllib.parse import unquote

from ada_url import URL

from policy.fields import parse_probe
from policy.model import Probe
from policy.origin import Origin, Target, parse_origin, parse_target
from policy.prices import METHODS, SEGMENT, Price, is_ambiguous, parse_pattern
from signerd.errors import SignerdError
from signerd.files import MAX_TEXT, read_text
from signerd.x402.wire import InvalidChallenge, decode_json

# Numbers, dates, hashes, UUIDs and random tokens, but not names such as v1, x402 or llama-3-70b.
_ID = re.compile(
    r"[0-9]+|0x[0-9a-f]+|.*[0-9]{4}.*|(?=.*[0-9])[0-9a-f-]{8,}|(?:[a-z]+[_-])*(?=[a-z]*[0-9])[a-z0-9]{14,}",
    re.IGNORECASE,
)
_ANY_VALUE = "~any~"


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


def example_of(pattern: str, origin: Origin, server: str = "/") -> tuple[str, Target]:
    """A request that stands for the pattern: only one that is as wide lists it. `server` is the path of a tool's."""
    method, _, path = pattern.rpartition(" ")
    filled = path.replace(SEGMENT, _ANY_VALUE).replace("*", _ANY_VALUE)
    if method == "TOOL":
        return "POST", Target(origin, f"{server}#{filled}", "")
    return method or "GET", Target(origin, "/" + filled.removeprefix("/"), "")


def path_on(origin: Origin, link: str, base: str = "/") -> str | None:
    """The path and query that a seller's link leads to, or None if that is not on its origin."""
    try:
        url = URL(link, origin + base)
    except ValueError:
        return None
    # Behind a proxy that ends TLS, a server often writes http for itself.
    is_own = f"{url.protocol}//{url.host}" in (origin, origin.replace("https:", "http:", 1))
    return url.pathname + url.search if is_own else None


MAX_URLS = 1000

_LINE = re.compile(r"(?:([A-Za-z]+)\s+)?(\S+)(?:\s+(.*))?")


class Wanted(NamedTuple):
    target: Target
    probe: Probe  # with the query. For a tool: its server, and its arguments as the body

    def __str__(self) -> str:
        if self.target.tool:
            return f"TOOL {self.target.tool} at {self.target.origin}{self.target.url_path}"
        return f"{self.probe.method} {self.target.origin}{self.target.path}"


def request_for(url: str, method: str, body: str, tool: str | None = None) -> Wanted:
    """Raises ValueError, which says why, unless a policy could list it."""
    target = parse_target(url)
    parse_origin(target.origin)
    if "@" in re.split("[/?#]", url)[2]:
        raise ValueError(f"The URL has a user part, and is really {target.origin}. Remove everything up to the @.")
    query = percent_encode(url.partition("#")[0].partition("?")[2], "!$%&'()+,/:;=?@[]")
    parse_probe(f"{method} /")
    body.encode()
    probe = Probe(method, target.path + f"?{query}" * bool(query), body.strip())
    target = target if tool is None else target.for_tool(tool)
    try:
        route_of(method, target)
    except ValueError as error:
        raise ValueError(f"This request cannot be listed: {error}.") from None
    return Wanted(target, probe)


def parse_request(url: str, method: str | None, body: str | None, source: str, tool: str | None = None) -> Wanted:
    method = (method or ("GET" if body is None and tool is None else "POST")).strip().upper()
    try:
        if tool is not None and (method != "POST" or not _is_json_object(body or "{}")):
            raise ValueError(
                """A tool takes no --method, and its arguments are a JSON object: -d '{"city": "Oslo"}'."""
            )
        return request_for(url.strip(), method, body or "", tool)
    except ValueError as error:
        raise SignerdError(f"{source}: {error}") from None


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(decode_json(text.encode(), "body", ""), dict)
    except InvalidChallenge:
        return False


def read_body(data: Sequence[str], binary: Sequence[str], raw: Sequence[str], folder: Path = Path()) -> str | None:
    """As curl reads -d, --data-binary and --data-raw, though only text, since a policy keeps it. None for no body."""
    if sum(map(bool, (data, binary, raw))) > 1:
        raise SignerdError("Give the body with only one of --data, --data-binary and --data-raw.")

    def read(part: str) -> str:
        if raw or not part.startswith("@"):
            return part
        text = _standard_input() if part == "@-" else read_text(folder / part[1:])
        return text if binary else re.sub("[\r\n]", "", text)

    parts = [*data, *binary, *raw]
    return "&".join(map(read, parts)) if parts else None


def _standard_input() -> str:
    if len(given := sys.stdin.buffer.read(MAX_TEXT + 1)) > MAX_TEXT:
        raise SignerdError(f"Standard input is larger than the limit of {MAX_TEXT // 2**20} MB.")
    try:
        return given.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SignerdError("Standard input is not UTF-8 text.") from None


def read_requests(file: Path, method: str | None, body: str | None) -> list[Wanted]:
    """A line is a URL, or a method, a URL and any body or @FILE. A # starts a comment, but not within a body."""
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
        own_body = read_body([rest], (), (), file.parent) if own_method else body
        found.append(parse_request(url, own_method or method, own_body, source))
        if len(found) > MAX_URLS:
            raise SignerdError(f"{file} has more than {MAX_URLS} URLs. Split it.")
    if not found:
        raise SignerdError(f"{file} has no URL. Write one on each line.")
    return found
