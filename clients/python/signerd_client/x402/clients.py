"""The SDK's ready-made clients, taking a signer where they took an x402Client."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import httpx
import requests
from requests.adapters import BaseAdapter, HTTPAdapter

from signerd_client import blocking
from signerd_client.calls import Calls, blocking_calls
from signerd_client.errors import InvalidRequest
from signerd_client.httpx_exchange import EXTENSION
from signerd_client.options import split_defaults
from signerd_client.purchase import Purchase
from signerd_client.reply import PAYMENT_HEADERS
from signerd_client.signer import AsyncSigner, Signer
from signerd_client.transport import CARRIED, AsyncPayingClient, Carried
from signerd_client.x402 import scope
from signerd_client.x402.requests_exchange import RequestsExchange


class x402HttpxClient(AsyncPayingClient):
    """An httpx.AsyncClient that pays through an AsyncSigner."""

    async def send(self, request: httpx.Request, **arguments: Any) -> httpx.Response:
        with scope.as_sdk_errors():
            if purchase := scope.current.get():
                if EXTENSION in request.extensions:
                    raise InvalidRequest('Give the options to purchase() or in extensions["signerd"], not both.')
                request.extensions[CARRIED] = Carried(purchase)
            return await super().send(request, **arguments)


def wrapHttpxWithPayment(signer: AsyncSigner, **arguments: Any) -> httpx.AsyncClient:
    return x402HttpxClient(signer, **arguments)


def wrapRequestsWithPayment(session: requests.Session, signer: Signer, **arguments: Any) -> requests.Session:
    """Makes the session pay, through the adapters that it has or, given arguments for one, a new HTTPAdapter."""
    calls = blocking_calls(signer)
    defaults, arguments = split_defaults(arguments)
    for prefix, adapter in list(session.adapters.items()):
        inner = adapter.inner if isinstance(adapter, _PayingAdapter) else adapter
        session.mount(
            prefix, _PayingAdapter(calls, session, HTTPAdapter(**arguments) if arguments else inner, defaults)
        )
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
        carried: Any = request.hooks.get(CARRIED)
        if not (carried and carried.purchase.paid):
            raise
        with scope.as_sdk_errors():
            raise carried.purchase.lost(error) from error


class _PayingAdapter(BaseAdapter):
    def __init__(
        self, calls: Calls, session: requests.Session, inner: BaseAdapter, defaults: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.inner = inner
        self._calls = calls
        self._session = session
        self._defaults = defaults

    def send(self, request: requests.PreparedRequest, *args: Any, **arguments: Any) -> requests.Response:
        if any(name in request.headers for name in PAYMENT_HEADERS):
            return self.inner.send(request, *args, **arguments)
        # The hooks are the one part of a request that requests shares with its redirects.
        hooks: dict[str, Any] = request.hooks
        if CARRIED not in hooks or hooks[CARRIED].succeeded:
            hooks[CARRIED] = Carried(scope.current.get() or Purchase())
        purchase = hooks[CARRIED].purchase
        purchase.options = purchase.options.with_defaults(self._defaults)
        with scope.as_sdk_errors():
            exchange = RequestsExchange(self.inner, request, self._session.cookies, arguments)
            try:
                blocking.run(purchase.make(self._calls, exchange))
            except BaseException:
                exchange.drop()
                raise
        response = exchange.answer(purchase)
        hooks[CARRIED].succeeded = response.status_code < 300
        return response

    def close(self) -> None:
        self.inner.close()
