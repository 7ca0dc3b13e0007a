"""Lets the model fetch only what the policy could pay, and a private address only under a pin."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
import ssl
from collections.abc import Mapping, Sequence

import httpx

from signerd_client import web
from signerd_client.errors import Denied
from signerd_client.gen import signer_pb2 as pb

#: The owner's headers for each payee, such as its API key.
Keys = Mapping[str, Sequence[tuple[str, str]]]

# IPv6 ranges that count as public, and that gateways translate to any IPv4 address.
_TRANSLATED = tuple(ipaddress.ip_network(prefix) for prefix in ("64:ff9b::/96", "2002::/16", "::/96", "::ffff:0:0/96"))


class FetchFilter(httpx.AsyncBaseTransport):
    """Checks each request, a redirect's too, against the agent's status. Raises Denied before connecting."""

    def __init__(self, status: pb.GetStatusResponse, tls: ssl.SSLContext, keys: Keys | None = None) -> None:
        self._status, self._keys = status, keys or {}
        self._usual = web.async_client(verify=tls)
        # No proxy, which would look the name up again. No reuse, since two names can share one checked address.
        self._direct = httpx.AsyncHTTPTransport(verify=tls, limits=httpx.Limits(max_keepalive_connections=0))

    async def add_keys(self, request: httpx.Request) -> None:
        """Gives the request its own payee's headers, and takes off any that a redirect has brought from another."""
        for name, value in (pair for pairs in self._keys.values() for pair in pairs):
            if request.headers.get(name) == value:
                del request.headers[name]
        for pin in (*self._status.pins, *self._status.held_pins):
            if pin.name in self._keys and _origin(httpx.URL(pin.origin)) == _origin(request.url):
                request.headers.update(dict(self._keys[pin.name]))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, status = request.url, self._status
        _require_active(status)
        if is_pinned(status, url):
            return await self._usual.send(request, stream=True)
        origin = f"{url.scheme}://{url.netloc.decode()}"
        if not status.asks_about_unknown_payees:
            raise _refused("fetch.unpinned", f"{origin} is not a seller that this agent may pay.")
        if url.scheme != "https":
            raise _refused("fetch.insecure", f"{origin} is neither pinned nor HTTPS.")
        host = url.raw_host.decode()
        addresses = await resolve(host)
        if not all(map(is_public, addresses)):
            raise _refused("fetch.private", f"{origin} is not pinned, and its address is not a public one.")
        for address in addresses[:-1]:
            try:
                return await self._send_to(address, host, request)
            except httpx.ConnectError:
                continue
        return await self._send_to(addresses[-1], host, request)

    async def _send_to(self, address: str, host: str, request: httpx.Request) -> httpx.Response:
        """Dials the address that was checked, since a second lookup could give another. TLS still checks the name."""
        checked = httpx.Request(
            request.method,
            request.url.copy_with(host=address),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": host},
        )
        return await self._direct.handle_async_request(checked)

    async def aclose(self) -> None:
        await self._usual.aclose()
        await self._direct.aclose()


def is_pinned(status: pb.GetStatusResponse, url: httpx.URL) -> bool:
    wanted = _origin(url)
    return any(_origin(httpx.URL(pin.origin)) == wanted for pin in (*status.pins, *status.held_pins))


def require_pin(status: pb.GetStatusResponse, url: httpx.URL) -> None:
    _require_active(status)
    if not is_pinned(status, url):
        raise _refused("fetch.unpinned", f"{url.netloc.decode()} is not a seller that this agent may pay.")


def _require_active(status: pb.GetStatusResponse) -> None:
    if status.frozen:
        who = f"Customer {status.customer.name}" if status.customer.frozen else f"Agent {status.agent}"
        raise Denied(f"{who} is frozen.", code="PA_FROZEN", tag="fetch.frozen")
    if not status.active:
        raise Denied(status.inactive.message, code="PA_POLICY_INACTIVE", tag="fetch.inactive")


async def resolve(host: str) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise httpx.ConnectError(f"cannot look up {host}: {error}") from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address) and (
        address.is_site_local or any(address in network for network in _TRANSLATED)
    ):
        return False
    return address.is_global and not address.is_multicast and not address.is_reserved


def _origin(url: httpx.URL) -> tuple[str, bytes, int | None]:
    return url.scheme, url.raw_host, url.port or {"http": 80, "https": 443}.get(url.scheme)


def _refused(tag: str, why: str) -> Denied:
    return Denied(f"{why} It was not fetched.", code="PA_PAYEE_NOT_ALLOWED", tag=tag)
