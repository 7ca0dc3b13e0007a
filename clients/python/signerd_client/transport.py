"""httpx transports and clients that pay a 402.

They pay below httpx's handling of redirects. So the URL that the signer checks is the one that answered, and the
payment header is on a copy of the request that no redirect is built from.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx

from signerd_client import blocking, bodies
from signerd_client.arguments import CHALLENGE_CUT
from signerd_client.calls import Calls, HasCalls, asyncio_calls, blocking_calls
from signerd_client.errors import InvalidRequest
from signerd_client.purchase import OPTIONS, Purchase, Unfinished
from signerd_client.reply import PAYMENT_HEADERS, Reply

#: The key of the options in a request's extensions, and of `Paid` in a response's.
EXTENSION = "signerd"
#: httpx's own default of 5 s is less than a seller may need to settle on chain.
TIMEOUT = 60.0

# httpx copies a request's extensions to its redirects, and retrying layers send the same request again.
UNFINISHED = "signerd.unfinished"
# Unlike that one, it outlasts a success, whose body can still fail.
LATEST = "signerd.latest"


class AsyncExchange:
    """An `Exchange` on an httpx transport. `response` is the latest one, unread."""

    failure: type[Exception] = httpx.TransportError
    response: httpx.Response | None = None

    def __init__(self, transport: Any, request: httpx.Request) -> None:
        self._transport = transport
        self._request = request
        self.url, self.method, self.body = str(request.url), request.method, request.content

    async def send(self, headers: Mapping[str, str]) -> Reply:
        await self.drop()
        request = self._request
        if headers:
            request = httpx.Request(
                request.method,
                request.url,
                headers=request.headers,
                stream=request.stream,
                extensions=request.extensions,
            )
            request.headers.update(headers)
        self.response = response = await self._handle(request)
        body = await self._peek(response) if response.status_code == 402 else b""
        return Reply(response.status_code, response.headers.get, body)

    async def drop(self) -> None:
        response, self.response = self.response, None
        if response is not None:
            await self._close(response)

    async def _handle(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = await self._transport.handle_async_request(request)
        return response

    async def _peek(self, response: httpx.Response) -> bytes:
        return await bodies.apeek(response, CHALLENGE_CUT)

    async def _close(self, response: httpx.Response) -> None:
        await response.aclose()


class _BlockingExchange(AsyncExchange):
    async def _handle(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = self._transport.handle_request(request)
        return response

    async def _peek(self, response: httpx.Response) -> bytes:
        return bodies.peek(response, CHALLENGE_CUT)

    async def _close(self, response: httpx.Response) -> None:
        response.close()


class _PaidBody(bodies.Resumed):
    """A body that breaks off is a lost answer too, and must not look like an error that is free to retry."""

    def __init__(self, source: Any, purchase: Purchase) -> None:
        super().__init__(b"", source, source)
        self._purchase = purchase

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from super().__iter__()
        except httpx.TransportError as error:
            raise self._purchase.lost(error) from error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in super().__aiter__():
                yield chunk
        except httpx.TransportError as error:
            raise self._purchase.lost(error) from error


async def _fetch(
    calls: Calls, exchange: AsyncExchange, request: httpx.Request, defaults: Mapping[str, Any]
) -> httpx.Response:
    options = request.extensions.get(EXTENSION, {})
    if not isinstance(options, Mapping):
        raise InvalidRequest('extensions["signerd"] takes a dict, such as {"request_id": "order-18"}.')
    unfinished = request.extensions.get(UNFINISHED) or Unfinished(None)
    purchase = unfinished.purchase or Purchase.from_options(options).with_defaults(defaults)
    request.extensions[LATEST] = purchase
    try:
        if any(name in request.headers for name in PAYMENT_HEADERS):
            await exchange.send({})
        else:
            await purchase.make(calls, exchange)
    except BaseException as error:
        request.extensions[UNFINISHED] = Unfinished(purchase)
        await exchange.drop()
        if purchase.paid and isinstance(error, httpx.TransportError):
            raise purchase.lost(error) from error
        raise
    response = exchange.response
    assert response is not None
    if response.is_success:
        unfinished.purchase = None
    elif purchase.paid and not unfinished.purchase:
        request.extensions[UNFINISHED] = Unfinished(purchase)
    if purchase.paid:
        response.extensions[EXTENSION] = purchase.paid
        response.stream = _PaidBody(response.stream, purchase)
    return response


@contextmanager
def _keeping_the_payment() -> Iterator[None]:
    """httpx decodes bodies and reads redirects above the transport, and its errors there look free to retry."""
    try:
        yield
    except httpx.RequestError as error:
        # An error of the caller's own hook may have no request, and `error.request` would raise.
        purchase = error._request and error._request.extensions.get(LATEST)
        if purchase and purchase.paid:
            raise purchase.lost(error) from error
        raise


def _checked(defaults: Mapping[str, Any]) -> Mapping[str, Any]:
    if "request_id" in defaults:
        raise InvalidRequest('A request id names one purchase: give it as extensions={"signerd": {"request_id": …}}.')
    Purchase.from_options(defaults)
    return defaults


class PayingTransport(httpx.BaseTransport):
    """Pays the 402s that `transport` meets. `defaults` are options of every payment."""

    def __init__(self, signer: HasCalls, transport: httpx.BaseTransport | None = None, **defaults: Any) -> None:
        self._calls = blocking_calls(signer)
        self._defaults = _checked(defaults)
        self._transport = transport or httpx.HTTPTransport()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        return blocking.run(_fetch(self._calls, _BlockingExchange(self._transport, request), request, self._defaults))

    def close(self) -> None:
        self._transport.close()


class AsyncPayingTransport(httpx.AsyncBaseTransport):
    """Pays the 402s that `transport` meets. `defaults` are options of every payment."""

    def __init__(self, signer: HasCalls, transport: httpx.AsyncBaseTransport | None = None, **defaults: Any) -> None:
        self._calls = asyncio_calls(signer)
        self._defaults = _checked(defaults)
        self._transport = transport or httpx.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        return await _fetch(self._calls, AsyncExchange(self._transport, request), request, self._defaults)

    async def aclose(self) -> None:
        await self._transport.aclose()


def split_defaults(arguments: dict[str, Any]) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The defaults of payments, and the arguments for the HTTP library."""
    defaults = {key: arguments.pop(key) for key in OPTIONS if key in arguments}
    return _checked(defaults), arguments


# Given a `transport`, httpx ignores `verify` and `limits`, and sends proxied and mounted URLs past it. So these two
# let it choose as usual, and wrap its choice.
class PayingClient(httpx.Client):
    def __init__(self, signer: HasCalls, **arguments: Any) -> None:
        self._signer = signer
        self._defaults, arguments = split_defaults(arguments)
        super().__init__(**{"timeout": TIMEOUT, **arguments})

    def send(self, request: httpx.Request, **arguments: Any) -> httpx.Response:
        with _keeping_the_payment():
            return super().send(request, **arguments)

    def _transport_for_url(self, url: httpx.URL) -> httpx.BaseTransport:
        return PayingTransport(self._signer, super()._transport_for_url(url), **self._defaults)


class AsyncPayingClient(httpx.AsyncClient):
    def __init__(self, signer: HasCalls, **arguments: Any) -> None:
        self._signer = signer
        self._defaults, arguments = split_defaults(arguments)
        super().__init__(**{"timeout": TIMEOUT, **arguments})

    async def send(self, request: httpx.Request, **arguments: Any) -> httpx.Response:
        with _keeping_the_payment():
            return await super().send(request, **arguments)

    def _transport_for_url(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        return AsyncPayingTransport(self._signer, super()._transport_for_url(url), **self._defaults)
