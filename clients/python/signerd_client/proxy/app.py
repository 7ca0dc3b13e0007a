"""The ASGI application: takes each request to its payee's pinned origin as one purchase, and streams the answer."""

from __future__ import annotations

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import Any

import anyio
import httpx

from signerd_client import httpx_exchange, web
from signerd_client.calls import Calls, denial
from signerd_client.catalog import plain
from signerd_client.errors import Denied, InvalidRequest, Pending, SignerError
from signerd_client.exchange import needs_tunnel
from signerd_client.gen import signer_pb2 as pb
from signerd_client.handover import has_goods
from signerd_client.httpx_exchange import HttpxExchange
from signerd_client.options import Options
from signerd_client.outcome import Outcome
from signerd_client.proxy import failures, headers
from signerd_client.proxy.addresses import Address, Rejected, admit, not_among, secret_inside
from signerd_client.proxy.sequels import REDIRECT_SECONDS, Sequels
from signerd_client.proxy.upload import Upload, UploadExchange
from signerd_client.purchase import Purchase
from signerd_client.text import describe

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

MAX_BODY = 2 * 1024**3
#: How long the pins are taken from memory. Every payment is judged by the policy of its own moment.
PINS_SECONDS = 1.0


class Proxy:
    """`say(line, is_trouble)` hears of each payment and each failure of one. No line has the secret or a query."""

    def __init__(
        self, calls: Calls, secret: str, hosts: Collection[str], defaults: Options, say: Callable[[str, bool], None]
    ) -> None:
        self._calls, self._secret, self._hosts, self._defaults, self._say = calls, secret, hosts, defaults, say
        # Only for its transports, which follow the environment's proxies and keep no cookies.
        self._http = web.async_client(limits=httpx.Limits(max_connections=None, max_keepalive_connections=20))
        self._sequels = Sequels()
        self._origins: dict[str, str] = {}
        self._inactive: pb.Denied | None = None
        self._fresh_until = 0.0
        self._refreshing = asyncio.Lock()

    async def close(self) -> None:
        await self._http.aclose()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        try:
            given, hosts = httpx.Headers(scope["headers"]), (*self._hosts, scope["server"][0])
            address = admit(given, scope["raw_path"], scope["query_string"], self._secret, hosts)
            if not address.payee and address.rest.partition("?")[0] == "/" and scope["method"] in ("GET", "HEAD"):
                await self._show_catalog(httpx.QueryParams(scope["query_string"].decode(errors="replace")), send)
                return
            options = headers.options(given, self._defaults)
            url = address.at(await self.origin_of(address.payee))
            body, caller = Upload(), _Caller(receive, send)
            exchange = self._exchange(scope["method"], url, given, body)
            await _while(self._listen(caller, body), self._buy(exchange, options, address, caller.send))
        except SignerError as error:
            await _fail(send, error)
        except _HungUp:
            pass

    async def origins(self) -> dict[str, str]:
        """By payee's name."""
        async with self._refreshing:
            if time.monotonic() >= self._fresh_until:
                status = await self._calls.status()
                self._origins = {pin.name: pin.origin for pin in (*status.pins, *status.held_pins)}
                self._inactive = None if status.active else status.inactive
                self._fresh_until = time.monotonic() + PINS_SECONDS
        return self._origins

    async def origin_of(self, payee: str) -> str:
        origins = await self.origins()
        if self._inactive is not None:
            raise denial(self._inactive)
        if payee not in origins:
            why = f"After the base URL comes a payee's name, and {not_among(payee, origins)}"
            why += " A GET of the base URL itself lists their routes."
            raise Denied(why, code="PA_PAYEE_NOT_ALLOWED", tag="fetch.unpinned")
        return origins[payee]

    async def _show_catalog(self, query: httpx.QueryParams, send: Send) -> None:
        if unknown := query.keys() - {"search", "payee", "page_token"}:
            raise InvalidRequest(f"The catalogue takes search, payee and page_token, and not {min(unknown)[:80]!r}.")
        search = " ".join(query.get_list("search"))
        found = await self._calls.catalog(search, payee=query.get("payee", ""), page_token=query.get("page_token", ""))
        body = json.dumps(plain(found), ensure_ascii=False).encode() + b"\n"
        ours = {
            b"content-type": b"application/json",
            b"content-length": b"%d" % len(body),
            b"cache-control": b"no-store",
        }
        await send({"type": "http.response.start", "status": 200, "headers": list(ours.items())})
        await send({"type": "http.response.body", "body": body})

    def _exchange(self, method: str, url: httpx.URL, given: httpx.Headers, body: Upload) -> HttpxExchange:
        # The answer to a TRACE would hand the caller its payment.
        if what := needs_tunnel(method, given) or "a TRACE" * (method.upper() == "TRACE"):
            raise Rejected(400, "proxy.protocol", f"The proxy cannot carry {what}. Nothing was sent or paid.")
        if int(given.get("content-length", 0)) > MAX_BODY:
            raise _too_large()
        passed = headers.for_seller(given, self._secret)
        passed["host"] = url.netloc.decode()
        if "transfer-encoding" in given:
            passed["transfer-encoding"] = "chunked"
        elif "content-length" in given:
            passed["content-length"] = given["content-length"]
        # The caller has its own limit for an answer, and hangs up at it.
        limits = httpx.Timeout(httpx_exchange.TIMEOUT, read=None).as_dict()
        request = httpx.Request(method, url, headers=passed, stream=body, extensions={"timeout": limits})
        return UploadExchange(self._http._transport_for_url(url), request)

    async def _listen(self, caller: _Caller, body: Upload) -> None:
        """Takes the caller's body, and then waits for it to go."""
        try:
            await body.fill(_body(caller.receive, self._secret.encode()))
        except OSError as error:
            raise Rejected(507, "proxy.disk", f"The request's body cannot be kept: {error.strerror}.") from None
        await caller.receive()

    async def _buy(self, exchange: HttpxExchange, options: Options, address: Address, send: Send) -> None:
        order, url = exchange.order, httpx.URL(exchange.order.url)
        purchase = self._sequels.purchase(order, options)
        what = f"{order.method} {address.payee}{address.rest.partition('?')[0][:200]}"
        try:
            try:
                await _make(purchase, self._calls, exchange)
            except SignerError as error:
                await exchange.drop()
                self._say(f"{what}: {order.without_secrets(_told(error))}", True)
                await _fail(send, error, headers.receipt(purchase, 400, address, url))
                return
            response = exchange.answer(purchase)
            self._sequels.note_answer(order, purchase, response)
            if paid := purchase.paid:
                line = f"{what}: {paid.price}, {paid.outcome} ({response.status_code}), request id {paid.request_id}"
                self._say(line, paid.outcome is not Outcome.DELIVERED)
            ours = headers.receipt(purchase, response.status_code, address, url)
            theirs = [pair for pair in headers.for_caller(response.headers, address, url) if pair not in ours]
            await send({"type": "http.response.start", "status": response.status_code, "headers": theirs + ours})
            await _relay(response, order.method, purchase, send)
        except httpx.HTTPError as error:
            # Leaving the response unfinished cuts the connection, which is how the caller learns of it.
            told = purchase.lost(error) if purchase.paid else describe(error)
            self._say(f"{what}: {order.without_secrets(str(told))}", True)
        finally:
            purchase.left()
            await exchange.drop()


class _HungUp(Exception):
    pass


class _Caller:
    """The server drops in silence what is sent to a caller that has gone, which must not count as delivered."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._gone = False

    async def receive(self) -> Message:
        message = await self._receive()
        self._gone = message["type"] == "http.disconnect"
        return message

    async def send(self, message: Message) -> None:
        # Lets `receive` hear of a connection that has just ended.
        await asyncio.sleep(0)
        if self._gone:
            raise asyncio.CancelledError
        await self._send(message)


async def _make(purchase: Purchase, calls: Calls, exchange: HttpxExchange) -> None:
    try:
        await purchase.make(calls, exchange)
    except httpx.HTTPError as error:
        if purchase.paid:
            raise purchase.lost(error) from error
        unreachable = failures.SellerUnreachable(f"The seller gave no usable answer ({describe(error)}).")
        purchase.failed(unreachable)
        raise unreachable from error


async def _relay(response: httpx.Response, method: str, purchase: Purchase, send: Send) -> None:
    empty = method == "HEAD" or response.status_code in (204, 304)
    length = response.headers.get("content-length", "")
    missing = 0 if empty else int(length) if length.isdecimal() else math.inf
    events = response.headers.get("content-type", "").startswith("text/event-stream")
    some = False
    if not missing:
        # The caller has all of it with the head, and may hang up at once.
        purchase.was_handed_over(redirect_seconds=REDIRECT_SECONDS)
    try:
        async for chunk in response.aiter_raw():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            missing, some = missing - len(chunk), some or has_goods(chunk)
            if not missing:
                purchase.was_handed_over(redirect_seconds=REDIRECT_SECONDS)
    except asyncio.CancelledError:
        # A caller that timed out will ask again. One that leaves a stream after an event has had what it wanted.
        if events and some:
            purchase.was_handed_over()
        raise
    await send({"type": "http.response.body"})
    purchase.was_handed_over(redirect_seconds=REDIRECT_SECONDS)


async def _while(listening: Awaitable[None], work: Awaitable[None]) -> None:
    """Nothing is bought, sent to a seller or read from one, for a caller that has gone or whose body is refused."""
    # httpx closes a connection whole under anyio's cancellation. asyncio's can stop it half way, which leaks it.
    scope = anyio.CancelScope()

    async def within_scope() -> None:
        with scope:
            await work

    caller, working = asyncio.ensure_future(listening), asyncio.ensure_future(within_scope())
    try:
        await asyncio.wait([caller, working], return_when=asyncio.FIRST_COMPLETED)
    finally:
        caller.cancel()
        scope.cancel()
        heard, worked = await asyncio.gather(caller, working, return_exceptions=True)
    ended = heard if scope.cancelled_caught or working.cancelled() else worked
    if isinstance(ended, Exception):
        raise ended


async def _body(receive: Receive, secret: bytes) -> AsyncIterator[bytes]:
    """An end that could be the start of the secret waits for what follows it."""
    size, waiting, more = 0, b"", True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise _HungUp
        chunk, more = message.get("body", b""), message.get("more_body", False)
        size, seen = size + len(chunk), waiting + chunk
        if size > MAX_BODY:
            raise _too_large()
        if secret in seen:
            raise secret_inside("body")
        waiting = next(secret[:n] for n in reversed(range(len(secret))) if seen.endswith(secret[:n])) if more else b""
        yield seen.removesuffix(waiting)


def _too_large() -> Rejected:
    return Rejected(413, "proxy.too_large", f"A request's body may have up to {MAX_BODY:,} bytes.")


async def _fail(send: Send, error: SignerError, receipt: headers.Pairs | None = None) -> None:
    status, ours, body = failures.answer(error)
    await send({"type": "http.response.start", "status": status, "headers": list(dict((receipt or []) + ours).items())})
    await send({"type": "http.response.body", "body": body})


def _told(error: SignerError) -> str:
    if isinstance(error, Pending):
        return f"held. {error.message} The owner answers with `signerd approve {error.approval_id}`."
    return f"denied ({error.tag}). {error.message}" if isinstance(error, Denied) else error.message
