"""Carries a purchase over a transport of httpx or httpx2."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import closing
from typing import Any

import httpx

from signerd_client import blocking, bodies, cookies, spool
from signerd_client.arguments import CHALLENGE_CUT
from signerd_client.exchange import Order, Proof
from signerd_client.handover import Handover
from signerd_client.purchase import Purchase
from signerd_client.reply import Reply, wants_body

#: The key of the options in a request's extensions, and of `Paid` in a response's.
EXTENSION = "signerd"
#: The key, in a response's extensions, of the denial for a 402 that asks for a method other than x402.
DENIAL = "signerd.denial"
#: httpx's own default of 5 s is less than a seller may need to settle on chain.
TIMEOUT = 60.0


class HttpxExchange:
    """An `Exchange` on an asynchronous transport. `response` is the latest one, unread.

    The request's body must be in memory or in a `Spool`. Every resend is a copy, so no redirect is built from a request
    that has a payment. `auth` is what authenticated the request, and `jar` is the client's, if they are known.
    """

    response: httpx.Response | None = None

    def __init__(
        self, transport: Any, request: httpx.Request, auth: httpx.Auth | None = None, jar: httpx.Cookies | None = None
    ) -> None:
        self._transport, self._request, self._auth, self._jar = transport, request, auth, jar
        self._library = bodies.library_of(request)
        self.failure: type[Exception] = self._library.TransportError
        self._set_cookies: list[str] = []
        self._sent = False
        self._first: httpx.Response | None = None
        self.order = order_of(request)

    def begin_with(self, response: httpx.Response) -> None:
        """For a request that has been sent already: the first `send` takes this as its answer."""
        self._first = response

    async def send(self, proof: Proof | None = None, wait: float = 0) -> Reply:
        await self.drop()
        request = self._next_request(proof, wait) if self._sent else self._request
        first, self._first, self._sent = self._first, None, True
        self.response = response = first or await self._handle(request)
        head = Reply(response.status_code, response.headers.get)
        if (head.status == 402 or proof) and "set-cookie" in response.headers:
            renewed = [*self._set_cookies, *response.headers.get_list("set-cookie")]
            self.order = order_of(self._request, renewed, self.order.body_hash)
        if not wants_body(head.status, head.header, paid=proof is not None):
            return head
        try:
            return Reply(head.status, head.header, await self._peek(response))
        except self.failure:
            # A challenge in a header is whole without the body.
            if not head.asks_for_x402:
                raise
            return head

    async def drop(self) -> None:
        response, self.response = self.response, None
        if response is None:
            return
        self._set_cookies += response.headers.get_list("set-cookie")
        if self._jar is not None:
            response.request = self._request
            self._jar.extract_cookies(response)
        await self._close(response)

    def answer(self, purchase: Purchase) -> httpx.Response:
        """The latest response, with what the caller is to know of the purchase."""
        response = self.response
        assert response is not None
        ours = purchase.headers(response.status_code)
        unheard = [] if self._jar is not None else [(b"set-cookie", line.encode()) for line in self._set_cookies]
        if ours or unheard:
            theirs = [pair for pair in response.headers.raw if not ours or not pair[0].lower().startswith(b"signerd-")]
            response.headers = self._library.Headers([*unheard, *theirs])
            response.headers.update([(name.encode(), value.encode()) for name, value in ours.items()])
        if purchase.denial:
            response.extensions[DENIAL] = purchase.denial
        if purchase.paid:
            response.extensions[EXTENSION] = purchase.paid
        return response

    async def hand_over(self, purchase: Purchase) -> httpx.Response:
        """The same for a caller in this process. The purchase is finished when that has read the body."""
        response = self.answer(purchase)
        if response.is_closed:
            await purchase.handed_over()
        elif purchase.paid:
            handover = Handover(purchase, self._request.method, Reply(response.status_code, response.headers.get))
            response.stream = bodies.stream_for(response, _PaidBody)(response.stream, handover, self.failure)
        return response

    def _next_request(self, proof: Proof | None, wait: float) -> httpx.Request:
        first = self._request
        request: httpx.Request = self._library.Request(
            first.method, first.url, headers=first.headers, stream=first.stream, extensions=first.extensions
        )
        if isinstance(first.stream, self._library.ByteStream):
            request.read()
        if self._set_cookies and (
            header := cookies.updated(request.headers.pop("cookie", ""), self._set_cookies, self.order.url)
        ):
            request.headers["cookie"] = header
        if self._auth:
            # A digest's counter or a signed nonce is good for one request.
            with closing(self._auth.auth_flow(request)) as flow:
                renewed = next(flow)
            request = request if renewed.url != first.url or renewed is first else renewed
        limits, usual = request.extensions.get("timeout", {}), self._library._config.DEFAULT_TIMEOUT_CONFIG.read
        # By identity: a caller that asks for the same number of seconds means it.
        if wait and any(limits.get("read") is unasked for unasked in (TIMEOUT, usual)):
            request.extensions = {**request.extensions, "timeout": {**limits, "read": max(TIMEOUT, wait)}}
        if proof:
            request.headers[proof.header_name] = proof.header_value
        return request

    async def _handle(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = await self._transport.handle_async_request(request)
        return response

    async def _peek(self, response: httpx.Response) -> bytes:
        return await bodies.apeek(response, CHALLENGE_CUT)

    async def _close(self, response: httpx.Response) -> None:
        await response.aclose()


class BlockingHttpxExchange(HttpxExchange):
    """The same on a blocking transport, for `blocking.run`."""

    async def _handle(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = self._transport.handle_request(request)
        return response

    async def _peek(self, response: httpx.Response) -> bytes:
        return bodies.peek(response, CHALLENGE_CUT)

    async def _close(self, response: httpx.Response) -> None:
        response.close()


class _PaidBody(bodies.Resumed):
    """A body that breaks off is a lost answer too, and must not look like an error that is free to retry."""

    def __init__(self, source: Any, handover: Handover, failure: type[Exception]) -> None:
        super().__init__(b"", source, source)
        self._handover, self._failure = handover, failure

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from map(self._handover.take, super().__iter__())
        except BaseException as error:
            blocking.run(self._handover.broke(error, self._failure))
            raise
        blocking.run(self._handover.purchase.handed_over())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in super().__aiter__():
                yield self._handover.take(chunk)
            # Closing may wait, and a caller that is cancelled then does not get the goods.
            await super().aclose()
        except BaseException as error:
            await self._handover.broke(error, self._failure)
            raise
        await self._handover.purchase.handed_over()

    def close(self) -> None:
        try:
            super().close()
        finally:
            blocking.run(self._handover.closed())

    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            await self._handover.closed()


def order_of(request: httpx.Request, set_cookies: Iterable[str] = (), body_hash: str | None = None) -> Order:
    if body_hash is None:
        assert isinstance(request.stream, Iterable)
        body_hash = spool.body_hash(request.stream, request.headers.get("content-type", ""))
    return Order.of_request(str(request.url), request.method, body_hash, request.headers.multi_items(), set_cookies)
