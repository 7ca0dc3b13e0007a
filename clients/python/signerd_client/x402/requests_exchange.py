"""Carries a purchase over an adapter of the requests library."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import requests
from requests.adapters import BaseAdapter
from requests.cookies import RequestsCookieJar, extract_cookies_to_jar

from signerd_client import blocking, cookies, spool
from signerd_client.arguments import CHALLENGE_CUT
from signerd_client.errors import InvalidRequest
from signerd_client.exchange import Order, Proof, needs_tunnel
from signerd_client.handover import Handover
from signerd_client.purchase import Purchase
from signerd_client.reply import Reply, wants_body
from signerd_client.x402 import scope


class RequestsExchange:
    """requests sets no time limit unasked, so it waits for a slow seller as it is."""

    failure: type[Exception] = requests.RequestException
    response: requests.Response | None = None

    def __init__(
        self, adapter: BaseAdapter, request: requests.PreparedRequest, jar: RequestsCookieJar, arguments: dict[str, Any]
    ) -> None:
        self._adapter, self._request, self._jar, self._arguments = adapter, request, jar, arguments
        self._set_cookies: list[str] = []
        self.order = self._order(spool.body_hash(_replayable(request), _header(request, "Content-Type")))

    def _order(self, body_hash: str, set_cookies: Iterable[str] = ()) -> Order:
        request = self._request
        return Order.of_request(str(request.url), str(request.method), body_hash, self._headers().items(), set_cookies)

    def _headers(self) -> dict[str, str]:
        return {name.lower(): _header(self._request, name) for name in self._request.headers}

    async def send(self, proof: Proof | None = None, wait: float = 0) -> Reply:
        self.drop()
        request = self._request.copy()
        if self._set_cookies:
            request.headers.pop("Cookie", None)
            if header := cookies.updated(_header(self._request, "Cookie"), self._set_cookies, self.order.url):
                request.headers["Cookie"] = header
        if proof:
            request.headers[proof.header_name] = proof.header_value
        self.response = response = self._adapter.send(request, **self._arguments)
        # Whoever follows a redirect by hand starts from this one, so it must not hold the payment.
        response.request = self._request
        status, headers = response.status_code, response.headers
        if (status == 402 or proof) and "Set-Cookie" in headers:
            renewed = [*self._set_cookies, *response.raw.headers.getlist("Set-Cookie")]
            self.order = self._order(self.order.body_hash, renewed)
        reply = Reply(status, headers.get)
        # Beside a challenge in a header, a body matters only for the reason of a refusal.
        if wants_body(status, headers.get, paid=proof is not None) and (proof or not reply.asks_for_x402):
            try:
                reply = Reply(status, headers.get, _peek(response))
            except requests.RequestException:
                if not reply.asks_for_x402:
                    raise
        if reply.asks_for_x402 and (tunnel := needs_tunnel(self.order.method, self._headers())):
            raise InvalidRequest(f"requests cannot carry {tunnel}. Nothing was paid.")
        return reply

    def drop(self) -> None:
        response, self.response = self.response, None
        if response is not None:
            if "Set-Cookie" in response.headers:
                self._set_cookies += response.raw.headers.getlist("Set-Cookie")
                extract_cookies_to_jar(self._jar, self._request, response.raw)  # type: ignore[no-untyped-call]
            response.close()

    def answer(self, purchase: Purchase) -> requests.Response:
        """The latest response, with what the caller is to know of the purchase."""
        response = self.response
        assert response is not None
        if ours := purchase.headers(response.status_code):
            for name in [name for name in response.headers if name.lower().startswith("signerd-")]:
                del response.headers[name]
            response.headers.update(ours)
        response.signerd = purchase.paid  # type: ignore[attr-defined]
        if response._content is not False:  # type: ignore[comparison-overlap]
            blocking.run(purchase.handed_over())
        elif purchase.paid:
            _follow_body(
                response, Handover(purchase, self.order.method, Reply(response.status_code, response.headers.get))
            )
        return response


def _header(request: requests.PreparedRequest, name: str) -> str:
    value: str | bytes = request.headers.get(name, "")
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _follow_body(response: requests.Response, handover: Handover) -> None:
    """A body that breaks off is a lost answer too, and must not look like an error that is free to retry."""
    raw = response.raw
    iter_content, close, read = response.iter_content, response.close, raw.read
    iterating = False

    def iterate(*args: Any, **arguments: Any) -> Iterator[Any]:
        nonlocal iterating
        iterating, chunks = True, iter_content(*args, **arguments)
        try:
            yield from map(handover.take, chunks)
        except BaseException as error:
            with scope.as_sdk_errors():
                blocking.run(handover.broke(error, requests.RequestException))
            raise
        blocking.run(handover.purchase.handed_over())

    def read_raw(*args: Any, **arguments: Any) -> Any:
        if iterating:
            return read(*args, **arguments)
        try:
            chunk = handover.take(read(*args, **arguments))
        except BaseException as error:
            blocking.run(handover.broke(error))
            raise
        if raw.closed:
            blocking.run(handover.purchase.handed_over())
        return chunk

    def closing() -> None:
        close()
        blocking.run(handover.closed())

    response.iter_content, response.close, raw.read = iterate, closing, read_raw  # type: ignore[method-assign]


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


def _replayable(request: requests.PreparedRequest) -> list[bytes] | spool.Spool:
    """Puts a file or a generator into a spool, since it has to be sent twice."""
    body: Any = request.body
    if isinstance(body, spool.Spool):
        return body
    if body is None or isinstance(body, bytes):
        return [body or b""]
    if hasattr(body, "read"):
        parts = iter(lambda: body.read(spool.PIECE) or None, None)
    else:
        parts = iter([body] if isinstance(body, str | bytearray) else body)
    kept = spool.Spool(part.encode() if isinstance(part, str) else part for part in parts)
    request.body = b"".join(kept) if kept.size <= spool.IN_MEMORY else kept  # type: ignore[assignment]
    request.headers.pop("Transfer-Encoding", None)
    request.headers["Content-Length"] = str(kept.size)
    # With a position left, a redirect would try to rewind the body.
    request._body_position = None  # type: ignore[attr-defined]
    return kept
