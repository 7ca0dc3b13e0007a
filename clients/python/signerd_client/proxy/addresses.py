"""Who may use the proxy, and how its URLs and a seller's stand for each other."""

from __future__ import annotations

import hmac
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, unquote_to_bytes

import httpx

from signerd_client.errors import SignerError

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_NAMES_SHOWN = 20
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")


class Rejected(SignerError):
    """The proxy's own refusal. The seller got no whole request."""

    def __init__(self, status: int, tag: str, message: str) -> None:
        super().__init__(message)
        self.status, self.tag = status, tag


@dataclass(frozen=True)
class Address:
    """What a caller asked for: `base`, which ends with the secret and the payee's name, and then `rest`."""

    base: str = field(repr=False)
    payee: str
    #: The path and query at the seller. It starts with a slash, so it cannot name another host.
    rest: str

    def at(self, origin: str) -> httpx.URL:
        try:
            return httpx.URL(origin + self.rest)
        except httpx.InvalidURL as error:
            raise Rejected(400, "proxy.url", f"That is not a URL that can be requested: {error}") from None

    def through_proxy(self, link: str, url: httpx.URL) -> str:
        """A link in the answer from `url`, whole, and through the proxy if it is on that seller. Empty if broken."""
        try:
            target = url.join(link)
            # Behind a proxy that ends TLS, a seller often takes itself for plain HTTP.
            if target.scheme not in (url.scheme, "http") or (target.raw_host, target.port) != (url.raw_host, url.port):
                return str(target) if target.raw_host else ""
            # Some callers resolve encoded dots and backslashes, which would lead them up and over to another payee.
            path, mark, query = target.raw_path.decode().partition("?")
            path = re.sub(r"(?i)(?<=/)(\.|%2e){1,2}(?=/|\Z)", lambda dots: unquote(dots[0]), path.replace("\\", "%5C"))
            path = target.copy_with(path=path, query=None).raw_path.decode()
        except (httpx.InvalidURL, ValueError):
            return ""
        return self.base + path + mark + query + (f"#{quote(target.fragment)}" if target.fragment else "")


def admit(headers: httpx.Headers, path: bytes, query: bytes, secret: str, hosts: Collection[str]) -> Address:
    """`hosts` are the names, other than loopback's, by which the proxy is known."""
    host = _HOST.fullmatch(headers.get("host", "").lower())
    if not host or (host[1] or host[2]) not in (*_LOOPBACK, *hosts):
        raise Rejected(403, "proxy.host", "The proxy is not known by that Host. Its --allow-host adds a name.")
    # A page's images and links carry no Origin.
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise Rejected(403, "proxy.origin", "The proxy spends money, so it answers no web page.")
    given, _, after = path.removeprefix(b"/").partition(b"/")
    if not hmac.compare_digest(given, secret.encode()):
        raise Rejected(403, "proxy.secret", "The URL must start with the base URL that the proxy printed.")
    if secret.encode() in unquote_to_bytes(after + b"?" + query):
        raise secret_inside("URL")
    payee, _, rest = after.decode(errors="replace").partition("/")
    asked = f"/{rest}?{query.decode(errors='replace')}" if query else f"/{rest}"
    return Address(f"http://{host[0]}/{secret}/{payee}", unquote(payee), asked)


def not_among(payee: str, names: Collection[str]) -> str:
    """The end of a sentence about a name that is no payee's."""
    shown = ", ".join(sorted(names)[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
    return f"{payee[:80]!r} is not one of these: {shown or 'none'}."


def secret_inside(part: str) -> Rejected:
    return Rejected(400, "proxy.leak", f"The request's {part} would show the proxy's secret to the seller.")
