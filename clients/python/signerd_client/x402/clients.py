"""The SDK's ready-made clients, taking a signer where they took an x402Client."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import httpx
import requests
from requests.adapters import BaseAdapter, HTTPAdapter

from signerd_client import blocking
from signerd_client.arguments import CHALLENGE_CUT
from signerd_client.errors import InvalidRequest
from signerd_client.purchase import Purchase, Unfinished
from signerd_client.reply import CHALLENGE_HEADER, PAYMENT_HEADERS, Reply
from signerd_client.signer import AsyncSigner, Signer
from signerd_client.transport import EXTENSION, LATEST, UNFINISHED, AsyncPayingClient, split_defaults
from signerd_client.x402 import scope


class x402HttpxClient(AsyncPayingClient):
    """An httpx.AsyncClient that pays through an AsyncSigner."""

    async def send(self, request: httpx.Request, **arguments: Any) -> httpx.Response:
        with scope.as_sdk_errors():
            if purchase := scope.current.get():
                if EXTENSION in request.extensions:
                    raise InvalidRequest('Give the options to purchase() or in extensions["signerd"], not both.')
                request.extensions[UNFINISHED] = Unfinished(purchase.with_defaults(self._defaults))
            return await super().send(request, **arguments)


def wrapHttpxWithPayment(signer: AsyncSigner, **arguments: Any) -> httpx.AsyncClient:
    return x402HttpxClient(signer, **arguments)


def wrapRequestsWithPayment(session: requests.Session, signer: Signer, **arguments: Any) -> requests.Session:
    """Makes the session pay, through the adapters that it has or, given arguments for one, a new HTTPAdapter."""
    if not isinstance(signer, Signer):
        raise TypeError("requests needs a Signer: make one with Signer.from_file().")
    defaults, arguments = split_defaults(arguments)
    for prefix, adapter in list(session.adapters.items()):
        inner = adapter.inner if isinstance(adapter, _PayingAdapter) else adapter
        session.mount(prefix, _PayingAdapter(signer, HTTPAdapter(**arguments) if arguments else inner, defaults))
    session.send = functools.partial(_keeping_the_payment, session.send)  # type: ignore[method-assign]
    return session


def x402_requests(signer: Signer, **arguments: Any) -> requests.Session:
    return wrapRequestsWithPayment(requests.Session(), signer, **arguments)


def _keeping_the_payment(
    send: Callable[..., requests.Response], request: requests.PreparedRequest, **arguments: Any
) -> requests.Response:
    """A session follows redirects above its adapters, and its errors there look free to retry."""
    try:
        return send(request, **arguments)
    except (requests.RequestException, ValueError) as error:
        purchase: Any = request.hooks.get(LATEST)
        if not (purchase and purchase.paid):
            raise
        with scope.as_sdk_errors():
            raise purchase.lost(error) from error


class _PayingAdapter(BaseAdapter):
    def __init__(self, signer: Signer, inner: BaseAdapter, defaults: Mapping[str, Any]) -> None:
        super().__init__()
        self.inner = inner
        self._calls = signer.calls
        self._defaults = defaults

    def send(self, request: requests.PreparedRequest, *args: Any, **arguments: Any) -> requests.Response:
        if any(name in request.headers for name in PAYMENT_HEADERS):
            return self.inner.send(request, *args, **arguments)
        # The hooks are the one part of a request that requests shares with its redirects.
        carrier: dict[str, Any] = request.hooks
        unfinished = carrier.setdefault(UNFINISHED, Unfinished(None))
        purchase = unfinished.purchase = unfinished.purchase or scope.current.get() or Purchase()
        carrier[LATEST] = purchase
        with scope.as_sdk_errors():
            exchange = _Exchange(self.inner, request, arguments)
            try:
                blocking.run(purchase.with_defaults(self._defaults).make(self._calls, exchange))
            except BaseException:
                exchange.drop()
                raise
        response = exchange.response
        assert response is not None
        if response.status_code < 300:
            unfinished.purchase = None
        response.signerd = purchase.paid  # type: ignore[attr-defined]
        return response

    def close(self) -> None:
        self.inner.close()


class _Exchange:
    failure: type[Exception] = requests.RequestException
    response: requests.Response | None = None

    def __init__(self, adapter: BaseAdapter, request: requests.PreparedRequest, arguments: dict[str, Any]) -> None:
        self._adapter, self._request, self._arguments = adapter, request, arguments
        self.url, self.method, self.body = str(request.url), str(request.method), _replayable(request)

    async def send(self, headers: Mapping[str, str]) -> Reply:
        self.drop()
        request = self._request.copy()
        request.headers.update(headers)
        self.response = response = self._adapter.send(request, **self._arguments)
        # Whoever follows a redirect by hand starts from this one, so it must not hold the payment.
        response.request = self._request
        if headers and not self._arguments.get("stream"):
            # Read here, a body that breaks off is known for the lost answer that it is.
            _ = response.content
        in_body = response.status_code == 402 and CHALLENGE_HEADER not in response.headers
        return Reply(response.status_code, response.headers.get, _peek(response) if in_body else b"")

    def drop(self) -> None:
        if self.response is not None:
            self.response.close()


def _peek(response: requests.Response) -> bytes:
    """The start of the decoded body, which stays whole for the caller."""
    start, rest = bytearray(), response.iter_content(16 * 1024)
    for chunk in rest:
        start += chunk
        if len(start) >= CHALLENGE_CUT:
            break
    else:
        response._content = bytes(start)
        return bytes(start)
    chunks = itertools.chain([bytes(start)], rest)
    response.iter_content = lambda *_, **__: chunks  # type: ignore[method-assign]
    return bytes(start)


def _replayable(request: requests.PreparedRequest) -> bytes:
    """Reads a file or a generator into the request, since it has to be sent twice."""
    body: Any = request.body
    if body is None or isinstance(body, bytes):
        return body or b""
    parts = [body.read()] if hasattr(body, "read") else [body] if isinstance(body, str | bytearray) else body
    request.body = content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    request.headers.pop("Transfer-Encoding", None)
    request.headers["Content-Length"] = str(len(content))
    # With a position left, a redirect would try to rewind the bytes.
    request._body_position = None  # type: ignore[attr-defined]
    return content
