"""What a purchase needs of whatever carries it: an HTTP library, a proxy or an MCP session."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from signerd_client.gen import signer_pb2 as pb
from signerd_client.payment import Payment
from signerd_client.reply import Reply
from signerd_client.text import hide, hide_blobs


class Header(NamedTuple):
    header_name: str
    header_value: str


#: Each has a `header_name` and a `header_value`. An MCP tool call takes a payment's `payment_json` instead.
Proof = Payment | pb.SignedIn | Header

_IDENTIFYING = re.compile(
    r"^authorization$|(^|[-_])((api)?key|token|auth|secret|session|user|tenant|account|customer|organization|project)"
    r"([-_]id)?$|(^|[-_])(client|org)[-_]id$"
)
# These change from one try to the next, or are not for the seller.
_PASSING = re.compile(r"^(proxy|sec|signerd)-|^x-amz-security-token$|csrf|xsrf|idempoten")
# Any other header may hold a secret, whatever it is called.
_ORDINARY = re.compile(r"(accept|content|sec)(-.*)?|host|user-agent|connection|transfer-encoding|cache-control")
_MAX_COOKIES = 64
# curl, Java and Apache's client offer these with ordinary requests, and do as well without.
_OPTIONAL_UPGRADE = re.compile(r"(h2c?|(http|tls)/[0-9.]+)?", re.I)


@dataclass(frozen=True)
class Order:
    """What tells one request from another."""

    url: str
    method: str = "GET"
    #: SHA-256 in hex of the body, or of a tool's arguments. Empty if there are none.
    body_hash: str = ""
    #: The name of a paid MCP tool.
    tool: str = ""
    #: A hash of the headers by which the caller identifies itself. Empty if any part of the request cannot be seen,
    #: and the purchase then needs a request id.
    identity: str = ""
    idempotency_key: str = ""
    #: A hash of each cookie that the 402 did not set again.
    cookies: tuple[str, ...] = field(default=(), compare=False)
    #: The values of its cookies, and of each header that may hold a secret.
    secrets: tuple[str, ...] = field(default=(), compare=False, repr=False)
    #: The caller's W3C trace context.
    traceparent: str = field(default="", compare=False)
    #: Of its URL and headers in bytes, with the cookies that the 402 set.
    size: int = field(default=0, compare=False)

    @classmethod
    def of_request(
        cls, url: str, method: str, body_hash: str, headers: Iterable[tuple[str, str]], set_cookies: Iterable[str] = ()
    ) -> Order:
        """The same in the TypeScript client, so that either continues the other's purchase."""
        values: dict[str, list[str]] = {}
        for name, value in headers:
            values.setdefault(name.lower(), []).append(value.strip())
        names = sorted(name for name in values if _IDENTIFYING.search(name) and not _PASSING.search(name))
        identity = _hash("".join(f"{name}:{', '.join(values[name])}\n" for name in names))
        sent = cookie_pairs(";".join(values.pop("cookie", ())))
        renewed = {cookie_name(line): line.partition(";")[0] for line in set_cookies}
        cookies = sorted({_hash(pair) for pair in sent if cookie_name(pair) not in renewed})[:_MAX_COOKIES]
        lines = [(name, value) for name in values for value in values[name]]
        secrets = [*secrets_in(lines), *(pair.partition("=")[2] for pair in (*sent, *renewed.values()))]
        jar = [*(pair for pair in sent if cookie_name(pair) not in renewed), *renewed.values()]
        size = len(url) + sum(len(f"{name}: {value}\r\n") for name, value in lines) + len("; ".join(jar))
        key = ", ".join(values.get("idempotency-key", ()))
        trace = values.get("traceparent", [""])[0]
        return cls(url, method, body_hash, "", identity, key, tuple(cookies), tuple(secrets), trace, size)

    @property
    def all_secrets(self) -> list[str]:
        """`secrets`, and those of the URL."""
        address, _, query = self.url.partition("#")[0].partition("?")
        parts = re.split("[&;]", query)
        login = re.match(r"[^/]*//([^/]*)@", address)
        values = [part.partition("=")[2] for part in parts]
        return [query, *parts, *values, *(login[1].split(":", 1) if login else ()), *self.secrets]

    def without_secrets(self, text: str, *more: str) -> str:
        """For a seller's words, which may repeat the request."""
        return text and hide(text, [*self.all_secrets, *more])

    def censor(self, payment: Payment | None = None) -> Callable[[str], str]:
        """The same for a refusal, which may also repeat the payment."""
        secrets = payment.secrets if payment else ()
        return lambda text: hide_blobs(self.without_secrets(text, *secrets))

    @property
    def idempotent_id(self) -> str:
        """The same in the TypeScript client, and in every later version: it must outlive a restart."""
        parts = [self.idempotency_key, self.method, self.url.partition("#")[0], self.body_hash]
        return "idem-" + hashlib.sha256("\n".join([*parts, *[self.tool] * bool(self.tool)]).encode()).hexdigest()


def secrets_in(headers: Iterable[tuple[str, str]]) -> list[str]:
    """Their values, without a scheme such as "Bearer". A short one counts only under a name that says so."""
    found = ((name.lower(), value.strip().rpartition(" ")[2]) for name, value in headers)
    return [
        value
        for name, value in found
        if _IDENTIFYING.search(name) or (len(value) >= 8 and not _ORDINARY.fullmatch(name))
    ]


def needs_tunnel(method: str, headers: Mapping[str, str]) -> str:
    """What it is called, if this request needs more than one HTTP/1.1 answer. Only httpx can carry that."""
    if not all(_OPTIONAL_UPGRADE.fullmatch(each.strip()) for each in headers.get("upgrade", "").split(",")):
        return "a WebSocket" if "websocket" in headers["upgrade"].lower() else "an upgrade to another protocol"
    if re.match(r"application/grpc($|[+;])", headers.get("content-type", ""), re.I):
        return "gRPC"
    return "a CONNECT tunnel" if method.upper() == "CONNECT" else ""


def cookie_pairs(header: str) -> list[str]:
    return [pair.strip() for pair in header.split(";") if pair.strip()]


def cookie_name(pair: str) -> str:
    return pair.partition("=")[0].strip()


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def plain_link(url: str) -> str:
    """For knowing a seller's link when it is requested, since each HTTP library encodes it in its own way."""
    return unquote(url.partition("#")[0])


class FailedAnswer(Exception):
    """Mixed into an exchange's `failure` that is the seller's own doing, and says nothing of the payment."""

    reply: Reply


class Exchange(Protocol):
    """One request that can be sent several times, to its own URL and never on to another."""

    order: Order
    #: What `send` raises when no answer comes.
    failure: type[Exception]

    async def send(self, proof: Proof | None = None, wait: float = 0) -> Reply:
        """Drops the previous response, and sends what the caller's own client would send next, plus the proof.

        The seller may take `wait` seconds to answer, unless the caller has set a limit of its own.
        """
