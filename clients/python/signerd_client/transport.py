"""Transports and clients that pay a 402, for httpx and for httpx2.

They pay below httpx's handling of redirects. So the URL that the signer checks is the one that answered, and the
payment header is on a copy of the request that no redirect is built from.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import httpx

from signerd_client import blocking, httpx_exchange, web
from signerd_client.bodies import library_of, stream_for
from signerd_client.calls import Calls, HasCalls, asyncio_calls, blocking_calls
from signerd_client.errors import InvalidRequest, SignerError
from signerd_client.httpx_exchange import EXTENSION, BlockingHttpxExchange, HttpxExchange
from signerd_client.options import checked_defaults, split_defaults
from signerd_client.purchase import Purchase
from signerd_client.reply import PAYMENT_HEADERS
from signerd_client.spool import IN_MEMORY, Spool

#: The key of `Carried` in a request's extensions, which httpx copies to the request's redirects.
CARRIED = "signerd.purchase"
_AUTH = "signerd.auth"


@dataclass
class Carried:
    """Keeps a purchase on its request until a success, so that a retry or a redirect is not paid under a new id."""

    purchase: Purchase
    succeeded: bool = False


async def _fetch(
    calls: Calls, exchange: HttpxExchange, request: httpx.Request, defaults: Mapping[str, Any]
) -> httpx.Response:
    options = request.extensions.get(EXTENSION, {})
    if not isinstance(options, Mapping):
        raise InvalidRequest('extensions["signerd"] takes a dict, such as {"request_id": "order-18"}.')
    carried = request.extensions.get(CARRIED)
    if carried is None or carried.succeeded:
        carried = request.extensions[CARRIED] = Carried(Purchase(**{str(key): v for key, v in options.items()}))
    purchase = carried.purchase
    purchase.options = purchase.options.with_defaults(defaults)
    try:
        if any(name in request.headers for name in PAYMENT_HEADERS):
            await exchange.send()
        else:
            await purchase.make(calls, exchange)
    except BaseException as error:
        await exchange.drop()
        if purchase.paid and isinstance(error, exchange.failure):
            raise purchase.lost(error) from error
        raise
    response = await exchange.hand_over(purchase)
    carried.succeeded = response.is_success
    return response


@contextmanager
def _keeping_the_payment(request: httpx.Request) -> Iterator[None]:
    """httpx decodes bodies and reads redirects above the transport, and its errors there look free to retry."""
    library = library_of(request)
    try:
        yield
    except (SignerError, library.HTTPStatusError):
        raise
    except BaseException as error:
        # An error of the caller's own hook may have no request, and `error.request` would raise.
        latest = error._request if isinstance(error, library.RequestError) else request
        carried = latest and latest.extensions.get(CARRIED)
        if carried and carried.purchase.paid:
            if isinstance(error, library.RequestError):
                raise carried.purchase.lost(error) from error
            if not isinstance(error, Exception):
                # Cancelled, as by a deadline, while the body was on its way.
                carried.purchase.failed(error)
        raise


def _is_kept(request: httpx.Request) -> bool:
    return isinstance(request.stream, library_of(request).ByteStream | Spool)


def _in_place(request: httpx.Request, body: Spool) -> None:
    request.stream = body
    if body.size <= IN_MEMORY:
        request.read()


def _note_auth(request: httpx.Request, auth: httpx.Auth) -> None:
    """A flow that does I/O of its own may hold a lock while its request is under way, so it is not run again."""
    kind, base = type(auth), library_of(request).Auth
    plain = kind.sync_auth_flow is base.sync_auth_flow and kind.async_auth_flow is base.async_auth_flow
    request.extensions[_AUTH] = {request.url: auth} if plain else {}


def _auth(request: httpx.Request) -> httpx.Auth | None:
    """None after a redirect, which httpx does not authenticate either."""
    auth: httpx.Auth | None = request.extensions.get(_AUTH, {}).get(request.url)
    return auth


class _Inner:
    """The transport that was given, or else a plain one of whichever library the requests come from."""

    def __init__(self, given: Any, kind: str) -> None:
        self._given, self._kind = given, kind
        self._made: dict[Any, Any] = {}

    def carrying(self, request: httpx.Request) -> Any:
        library = library_of(request)
        if self._given is None:
            return self._made.get(library) or self._made.setdefault(library, getattr(library, self._kind)())
        if (maker := type(self._given).__module__.partition(".")[0]) in {"httpx", "httpx2"} - {library.__name__}:
            raise TypeError(
                f"This client is {library.__name__}'s, so the transport that it pays over cannot be {maker}'s."
            )
        return self._given

    def __iter__(self) -> Iterator[Any]:
        return iter(self._made.values() if self._given is None else [self._given])


class PayingTransport(httpx.BaseTransport):
    """Pays the 402s that `transport` meets, in a client of httpx or httpx2. `defaults` are options of every payment."""

    _jar: httpx.Cookies | None = None

    def __init__(self, signer: HasCalls, transport: Any = None, **defaults: Any) -> None:
        self._calls = blocking_calls(signer)
        self._defaults = checked_defaults(defaults)
        self._inner = _Inner(transport, "HTTPTransport")

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if not _is_kept(request):
            assert isinstance(request.stream, Iterable)
            _in_place(request, stream_for(request, Spool)(request.stream))
        exchange = BlockingHttpxExchange(self._inner.carrying(request), request, _auth(request), self._jar)
        return blocking.run(_fetch(self._calls, exchange, request, self._defaults))

    def close(self) -> None:
        for transport in self._inner:
            transport.close()


class AsyncPayingTransport(httpx.AsyncBaseTransport):
    """The same for asyncio."""

    _jar: httpx.Cookies | None = None

    def __init__(self, signer: HasCalls, transport: Any = None, **defaults: Any) -> None:
        self._calls = asyncio_calls(signer)
        self._defaults = checked_defaults(defaults)
        self._inner = _Inner(transport, "AsyncHTTPTransport")

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if not _is_kept(request):
            _in_place(request, await stream_for(request, Spool).collect(request.stream))
        exchange = HttpxExchange(self._inner.carrying(request), request, _auth(request), self._jar)
        return await _fetch(self._calls, exchange, request, self._defaults)

    async def aclose(self) -> None:
        for transport in self._inner:
            await transport.aclose()


if TYPE_CHECKING:
    from httpx import AsyncClient as _AsyncClient
    from httpx import Client as _Client
else:
    _Client = _AsyncClient = object


# Given a `transport`, httpx ignores `verify` and `limits`, and sends proxied and mounted URLs past it. So these two
# let it choose as usual, and wrap its choice.
class Paying(_Client):
    """Goes before the Client of `library` among a class's bases."""

    library: Any = httpx

    def __init__(self, signer: HasCalls, **arguments: Any) -> None:
        self._signer = signer
        self._defaults, arguments = split_defaults(arguments)
        super().__init__(**web.with_proxies({"timeout": httpx_exchange.TIMEOUT, **arguments}, self.library))

    def send(self, request: httpx.Request, **arguments: Any) -> httpx.Response:
        with _keeping_the_payment(request):
            return super().send(request, **arguments)

    def _send_handling_auth(self, request: httpx.Request, auth: httpx.Auth, *rest: Any, **named: Any) -> httpx.Response:
        _note_auth(request, auth)
        return super()._send_handling_auth(request, auth, *rest, **named)

    def _transport_for_url(self, url: httpx.URL) -> httpx.BaseTransport:
        transport = PayingTransport(self._signer, super()._transport_for_url(url), **self._defaults)
        transport._jar = self.cookies
        return transport


class AsyncPaying(_AsyncClient):
    library: Any = httpx

    def __init__(self, signer: HasCalls, **arguments: Any) -> None:
        self._signer = signer
        self._defaults, arguments = split_defaults(arguments)
        super().__init__(**web.with_async_proxies({"timeout": httpx_exchange.TIMEOUT, **arguments}, self.library))

    async def send(self, request: httpx.Request, **arguments: Any) -> httpx.Response:
        with _keeping_the_payment(request):
            return await super().send(request, **arguments)

    async def _send_handling_auth(
        self, request: httpx.Request, auth: httpx.Auth, *rest: Any, **named: Any
    ) -> httpx.Response:
        _note_auth(request, auth)
        return await super()._send_handling_auth(request, auth, *rest, **named)

    def _transport_for_url(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        transport = AsyncPayingTransport(self._signer, super()._transport_for_url(url), **self._defaults)
        transport._jar = self.cookies
        return transport


class PayingClient(Paying, httpx.Client):
    pass


class AsyncPayingClient(AsyncPaying, httpx.AsyncClient):
    pass
