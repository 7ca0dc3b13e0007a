"""Builds httpx clients that follow the environment's proxies, whatever those variables hold.

httpx reads them when a client is made, and raises at an IPv6 range in NO_PROXY or at a proxy that it cannot use, even
if no request would go there. Here each request chooses its way, and only one that needs an unusable proxy fails.
"""

from __future__ import annotations

import ipaddress
import threading
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

import httpx

from signerd_client.bodies import library_of

T = TypeVar("T", httpx.HTTPTransport, httpx.AsyncHTTPTransport)

_FOR_TRANSPORTS = "verify", "cert", "http1", "http2", "limits"
# A proxy is for reaching other hosts.
_NEVER_PROXIED = "localhost", "127.0.0.0/8", "::1"


def client(**arguments: Any) -> httpx.Client:
    return httpx.Client(**with_proxies(arguments))


def async_client(**arguments: Any) -> httpx.AsyncClient:
    return httpx.AsyncClient(**with_async_proxies(arguments))


def with_proxies(arguments: Mapping[str, Any], library: Any = httpx) -> dict[str, Any]:
    """The arguments to give the Client of httpx, or of httpx2, in place of these."""
    return _Transports.added_to(arguments, library.HTTPTransport)


def with_async_proxies(arguments: Mapping[str, Any], library: Any = httpx) -> dict[str, Any]:
    """The arguments to give its AsyncClient in place of these."""
    return _AsyncTransports.added_to(arguments, library.AsyncHTTPTransport)


def proxy_for(url: httpx.URL, proxies: Mapping[str, str]) -> str | None:
    """Which of `proxies`, as urllib reads them, this URL goes through: its scheme's, "all", or None."""
    if any(_covers(entry, url) for entry in (*_NEVER_PROXIED, *proxies.get("no", "").replace(",", " ").split())):
        return None
    return next((name for name in (url.scheme, "all") if proxies.get(name)), None)


def proxy_url(url: str) -> str | None:
    """The environment's proxy for a client of another library, which talks to this URL's origin alone."""
    proxies = urllib.request.getproxies()
    name = proxy_for(httpx.URL(url), proxies)
    return _with_scheme(proxies[name]) if name else None


def _with_scheme(proxy: str) -> str:
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, url: httpx.URL) -> bool:
    """An entry of NO_PROXY is "*", an address, a range, or a domain with those below it. It may end in a port."""
    entry = entry.lower().removeprefix(f"{url.scheme}://")
    with suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    host = url.raw_host.decode()
    with_port = f"{f'[{host}]' if ':' in host else host}:{url.port or (443 if url.scheme == 'https' else 80)}"
    return entry == "*" or any(f".{name}".endswith(f".{entry.lstrip('*.')}") for name in (host.rstrip("."), with_port))


class _Choice(Generic[T]):
    """The direct transport, and one for each proxy that a request has needed."""

    def __init__(self, make: Callable[..., T]) -> None:
        self._make: Callable[..., T] = make
        self._proxies = urllib.request.getproxies()
        self._made: dict[str | None, T] = {None: make()}
        self._making = threading.Lock()

    @classmethod
    def added_to(cls, arguments: Mapping[str, Any], transport: type[T]) -> dict[str, Any]:
        if arguments.get("transport") or arguments.get("proxy") or not arguments.get("trust_env", True):
            return dict(arguments)
        choice = cls(partial(transport, **{name: arguments[name] for name in _FOR_TRANSPORTS if name in arguments}))
        # Given a transport, httpx reads no proxies. A caller's own mounts still come first.
        mounts = {"all://": choice, **(arguments.get("mounts") or {})}
        return {**arguments, "transport": choice._made[None], "mounts": mounts}

    def _for(self, request: httpx.Request) -> T:
        name = proxy_for(request.url, self._proxies)
        with self._making:
            if name and name not in self._made:
                try:
                    self._made[name] = self._make(proxy=_with_scheme(self._proxies[name]))
                except (ValueError, library_of(request).InvalidURL):
                    # Its text would quote the proxy's password.
                    why = f"{name.upper()}_PROXY is not the URL of an http, https or socks5 proxy"
                    raise library_of(request).ProxyError(why, request=request) from None
            return self._made[name]


@contextmanager
def _socks_errors(request: httpx.Request) -> Iterator[None]:
    """httpx lets the SOCKS library's own errors through, as when a proxy hangs up. Callers expect only httpx's."""
    try:
        yield
    except Exception as error:
        if type(error).__module__ != "socksio.exceptions":
            raise
        raise library_of(request).ProxyError(
            "the proxy did not answer as a SOCKS 5 proxy does", request=request
        ) from error


class _Transports(_Choice[httpx.HTTPTransport], httpx.BaseTransport):
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        with _socks_errors(request):
            return self._for(request).handle_request(request)

    def close(self) -> None:
        for transport in self._made.values():
            transport.close()


class _AsyncTransports(_Choice[httpx.AsyncHTTPTransport], httpx.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        with _socks_errors(request):
            return await self._for(request).handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._made.values():
            await transport.aclose()
