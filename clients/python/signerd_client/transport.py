"""httpx transports and clients that pay a 402.

They pay below httpx's handling of redirects. So the URL that the signer checks is the one that answered, and the
payment header is on a copy of the request that no redirect is built from.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import httpx

from signerd_client import blocking, httpx_exchange, web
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
        if purchase.paid and isinstance(error, httpx.TransportError):
            raise purchase.lost(error) from error
        raise
    response = await exchange.hand_over(purchase)
    carried.succeeded = response.is_success
    return response


@contextmanager
def _keeping_the_payment(request: httpx.Request) -> Iterator[None]:
    """httpx decodes bodies and reads redirects above the transport, and its errors there look free to retry."""
    try:
        yield
    except (SignerError, httpx.HTTPStatusError):
        raise
    except BaseException as error:
        # An error of the caller's own hook may have no request, and `error.request` would raise.
        latest = error._request if isinstance(error, httpx.RequestError) else request
        carried = latest and latest.extensions.get(CARRIED)
        if carried and carried.purchase.paid:
            if isinstance(error, httpx.RequestError):
                raise carried.purchase.lost(error) from error
            if not isinstance(error, Exception):
                # Cancelled, as by a deadline, while the body was on its way.
                carried.purchase.failed(error)
        raise


def _in_place(request: httpx.Request, body: Spool) -> None:
    request.stream = body
    if body.size <= IN_MEMORY:
        request.read()


def _note_auth(request: httpx.Request, auth: httpx.Auth) -> None:
    """A flow that does I/O of its own may hold a lock while its request is under way, so it is not run again."""
    kind = type(auth)
    plain = kind.sync_auth_flow is httpx.Auth.sync_auth_flow and kind.async_auth_flow is httpx.Auth.async_auth_flow
    request.extensions[_AUTH] = {request.url: auth} if plain else {}


def _auth(request: httpx.Request) -> httpx.Auth | None:
    """None after a redirect, which httpx does not authenticate either."""
    auth: httpx.Auth | None = request.extensions.get(_AUTH, {}).get(request.url)
    return auth


class PayingTransport(httpx.BaseTransport):
    """Pays the 402s that `transport` meets. `defaults` are options of every payment."""

    _jar: httpx.Cookies | None = None

    def __init__(self, signer: HasCalls, transport: httpx.BaseTransport | None = None, **defaults: Any) -> None:
        self._calls = blocking_calls(signer)
        self._defaults = checked_defaults(defaults)
        self._transport = transport or httpx.HTTPTransport()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if not isinstance(request.stream, httpx.ByteStream | Spool):
            assert isinstance(request.stream, httpx.SyncByteStream)
            _in_place(request, Spool(request.stream))
        exchange = BlockingHttpxExchange(self._transport, request, _auth(request), self._jar)
        return blocking.run(_fetch(self._calls, exchange, request, self._defaults))

    def close(self) -> None:
        self._transport.close()


class AsyncPayingTransport(httpx.AsyncBaseTransport):
    """Pays the 402s that `transport` meets. `defaults` are options of every payment."""

    _jar: httpx.Cookies | None = None

    def __init__(self, signer: HasCalls, transport: httpx.AsyncBaseTransport | None = None, **defaults: Any) -> None:
        self._calls = asyncio_calls(signer)
        self._defaults = checked_defaults(defaults)
        self._transport = transport or httpx.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if not isinstance(request.stream, httpx.ByteStream | Spool):
            assert isinstance(request.stream, httpx.AsyncByteStream)
            _in_place(request, await Spool.collect(request.stream))
        exchange = HttpxExchange(self._transport, request, _auth(request), self._jar)
        return await _fetch(self._calls, exchange, request, self._defaults)

    async def aclose(self) -> None:
        await self._transport.aclose()


# Given a `transport`, httpx ignores `verify` and `limits`, and sends proxied and mounted URLs past it. So these two
# let it choose as usual, and wrap its choice.
class PayingClient(httpx.Client):
    def __init__(self, signer: HasCalls, **arguments: Any) -> None:
        self._signer = signer
        self._defaults, arguments = split_defaults(arguments)
        super().__init__(**web.with_proxies({"timeout": httpx_exchange.TIMEOUT, **arguments}))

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


class AsyncPayingClient(httpx.AsyncClient):
    def __init__(self, signer: HasCalls, **arguments: Any) -> None:
        self._signer = signer
        self._defaults, arguments = split_defaults(arguments)
        super().__init__(**web.with_async_proxies({"timeout": httpx_exchange.TIMEOUT, **arguments}))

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
