"""Makes quotes, and pays each at most once. A purchase is finished only when a host has been given its result."""

from __future__ import annotations

import asyncio
import base64
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from decimal import Decimal
from typing import Any

import httpx

from signerd_client import bodies, httpx_exchange, web
from signerd_client.arguments import decimal
from signerd_client.calls import denial
from signerd_client.errors import Denied, InvalidRequest, SignerError
from signerd_client.exchange import Order, needs_tunnel
from signerd_client.gen import signer_pb2 as pb
from signerd_client.httpx_exchange import HttpxExchange
from signerd_client.kept import JOB_SECONDS
from signerd_client.mcp import results
from signerd_client.mcp.fetch_filter import FetchFilter, Keys
from signerd_client.mcp.results import Resource, Result
from signerd_client.mcp.store import Quote, QuoteStore
from signerd_client.options import Options
from signerd_client.outcome import Outcome
from signerd_client.proxy.headers import may_be_set, read_line
from signerd_client.purchase import Purchase
from signerd_client.refusal import excerpt
from signerd_client.reply import CHALLENGE_HEADER, MAX_WAIT, Reply
from signerd_client.sign_in import ask
from signerd_client.signer import AsyncSigner
from signerd_client.text import describe

MAX_PAYING = 256
MAX_KEPT_RESOURCES = 16
MAX_RESOURCE_BYTES = 4 * 1024 * 1024
MAX_REDIRECTS = 5
#: Hosts give up on a tool after about a minute. A payment that takes longer than this goes on behind the answer.
ANSWER_SECONDS = 25.0
#: Enough for a Ledger's button and the slowest offer, and an end to one that sends a byte now and then.
PAYMENT_SECONDS = 600.0 + MAX_WAIT
#: How long a result that no host was given waits for the same request, as the signer's record of the purchase does.
UNCLAIMED_SECONDS = 300.0
#: How long a repeated request waits for the answer to the first, before it is sent too, with the same payment.
JOIN_SECONDS = 10.0

# A purchase that has begun has passed these already, and may be continued in spite of them.
_FOR_NEW_PURCHASES = ("PA_OVER_BUDGET", "PA_RATE_LIMITED", "PA_REPLAY_DETECTED", "PA_WALLET")


@dataclass
class _Attempt:
    """A try at paying a quote, from its start until a host has its result. It outlasts the call that started it."""

    quote: Quote
    purchase: Purchase
    task: asyncio.Task[Result] = field(init=False)
    #: The calls that wait for it.
    hosts: int = 0
    #: Until then, a quote for the same request is this one. Zero while a host is sure to come back for it.
    unclaimed_until: float = 0
    #: Set when its host gives up on it and asks anew.
    repeated: asyncio.Event = field(default_factory=asyncio.Event)


class Quotes:
    def __init__(
        self, signer: AsyncSigner, upstream: str = "", defaults: Options | None = None, keys: Keys | None = None
    ) -> None:
        self._signer, self._keys = signer, keys or {}
        # What the owner gave this server for its sellers, which its model is not to learn.
        self._secrets = Order.of_request(
            upstream, "", "", (pair for each in self._keys.values() for pair in each)
        ).all_secrets
        self._defaults = defaults or Options()
        self._max_amount = decimal(self._defaults.max_amount) or None
        self._tls = httpx.create_ssl_context()
        self._store = QuoteStore(signer, upstream)
        self._attempts: dict[str, _Attempt] = {}
        self._resources: dict[str, Resource] = {}

    async def get(self, asked: Quote) -> Result:
        async with self._fetching(ANSWER_SECONDS) as (transport, http):
            response = await _follow(http, _request(http, asked))
            sent = response.request
            exchange = HttpxExchange(transport, sent)
            exchange.begin_with(response)
            challenge = await ask(self._signer, exchange)
            assert exchange.response is not None
            if not (challenge.asks_for_x402 or challenge.asks_by_another_method):
                free = (await _read(exchange.response)).without(self._secrets)
                return {"status": "not_for_sale", "outcome": Outcome.NOT_PAID, **free.start()}
        # A redirect may have dropped the body, or a header.
        order, headers = exchange.order, [line for line in asked.headers if read_line(line)[0] in sent.headers]
        quote = replace(
            asked, method=order.method, url=order.url, body=asked.body * bool(order.body_hash), headers=headers
        )
        return await self._judge(quote, order, challenge)

    async def _judge(self, quote: Quote, order: Order, challenge: Reply) -> Result:
        earlier = self._claim(quote)
        seen = await self._inspect(order, challenge, earlier.request_id if earlier else "", continuing=bool(earlier))
        if not earlier and not seen.allowed:
            # The purchase may have begun already, here or by another way in.
            earlier = self._store.begun(quote) if seen.denied.code in _FOR_NEW_PURCHASES else None
            again = await self._inspect(order, challenge, earlier.request_id if earlier else "", continuing=True)
            seen = seen if again.HasField("denied") and seen.HasField("pending") else again
        offer = next((offer for offer in seen.offers if offer.index == seen.offer_index), pb.Offer())
        # An upstream server's URL is the owner's, and may hold a key.
        url = str(httpx.URL(quote.url).copy_with(userinfo=b"", query=None)) if quote.tool else quote.url
        terms = {"url": url, **results.offer(seen, offer)}
        if seen.HasField("denied") and not (earlier and (earlier.id in self._attempts or earlier.polls)):
            denied = denial(seen.denied)
            denied.quote_seller("" if challenge.offers else excerpt(challenge, order.censor()))
            if denied.tag in ("offer.scheme", "offer.network"):
                await self._count_as_missed(order, challenge)
            return {**results.failure(denied), "verdict": "denied", **terms}
        if not earlier:
            quote.price = offer.cost
            self._store.add(quote)
        advice = results.CONTINUES if earlier else results.QUOTED
        return {
            "status": "quoted",
            "quote_id": (earlier or quote).id,
            "verdict": "needs_approval" if seen.HasField("pending") else "allowed",
            "holds": [hold.message for hold in seen.pending.holds],
            **terms,
            "next": f"{advice} {results.CEILING}" if offer.scheme == "upto" else advice,
        }

    def _claim(self, like: Quote) -> Quote | None:
        """The quote of an equal request whose host gave up on it. A seller seldom answers one payment twice."""
        for attempt in self._attempts.values():
            if attempt.unclaimed_until > time.monotonic() and attempt.quote.request == like.request:
                attempt.unclaimed_until = 0
                attempt.repeated.set()
                return attempt.quote
        return None

    async def _inspect(
        self, order: Order, challenge: Reply, request_id: str, *, continuing: bool
    ) -> pb.InspectResponse:
        tries, this_try = self._signer.tries, None
        if continuing:
            await tries.send_reports(self._signer.agent)
            this_try = pb.Try(
                id=tries.clock.new_id(), client=tries.client, identity=order.identity, cookies=order.cookies
            )
        return await self._signer.inspect(
            **_asking(order, challenge),
            max_amount=self._max_amount,
            request_id=request_id,
            requote=bool(request_id),
            this_try=this_try,
        )

    async def _count_as_missed(self, order: Order, challenge: Reply) -> None:
        """The signer counts what it does not sign only when it is asked to. With a maximum of 0, it can only refuse."""
        with suppress(SignerError):
            request_id = self._signer.tries.clock.new_id()
            await self._signer.authorize(**_asking(order, challenge), max_amount="0", request_id=request_id)

    async def pay(self, quote_id: str, reason: str, offset: int, context: str, request_id: str | None = None) -> Result:
        quote = self._store.get(quote_id.strip())
        if quote is None:
            raise InvalidRequest(
                "There is no such quote, or it is no longer kept. If you tried to pay it, look for it as a request_id "
                "in get_status before you pay a new one."
            )
        if quote.answered and not (quote.url or quote.final):
            raise InvalidRequest(
                "This job was paid for and has answered. Do not order it again. If it was not finished, call get_quote "
                "with the poll_url that you were given, which costs nothing more."
            )
        if request_id and quote.request_id not in ("", request_id):
            raise InvalidRequest("This quote's purchase has begun under another request id. Nothing more was paid.")
        quote.request_id = quote.request_id or request_id or ""
        # Reading on in a job's answer must not poll for another.
        result = quote.final or (quote.receipt if offset and quote.id in self._resources else None)
        if result is None:
            result = await self._wait(self._attempts.get(quote.id) or self._start(quote, reason, context))
        if resource := self._resources.get(quote.id):
            result = result | resource.page(offset)
        elif quote.final and result["status"] == "paid":
            result = result | {"next": "This quote was paid earlier, and its content is no longer kept."}
        return {**result, "quote_id": quote.id}

    async def _wait(self, attempt: _Attempt) -> Result:
        attempt.hosts, attempt.unclaimed_until = attempt.hosts + 1, 0
        try:
            # Unlike awaiting it, this leaves the payment running when the host cancels the call.
            await asyncio.wait([attempt.task], timeout=ANSWER_SECONDS)
        except asyncio.CancelledError:
            if attempt.hosts == 1:
                self._set_aside(attempt)
            raise
        finally:
            attempt.hosts -= 1
        if not attempt.task.done():
            return results.IN_PROGRESS
        # Nothing is awaited from here on, so the host cannot cancel between this and its result.
        if self._attempts.get(attempt.quote.id) is attempt:
            del self._attempts[attempt.quote.id]
            attempt.purchase.was_handed_over(redirect_seconds=0)
            self._close_quote(attempt.quote, attempt.task.result())
        return attempt.task.result()

    def _set_aside(self, attempt: _Attempt) -> None:
        if attempt.task.done() and attempt.quote.id not in self._resources:
            # It has no goods to keep, and the signer finds the purchase again.
            self._attempts.pop(attempt.quote.id, None)
        else:
            seconds = UNCLAIMED_SECONDS if attempt.task.done() else PAYMENT_SECONDS
            attempt.unclaimed_until = time.monotonic() + seconds
        attempt.purchase.set_aside()

    def _close_quote(self, quote: Quote, result: Result) -> None:
        if result["status"] in ("paid", "refused") and "payment_id" in result and "poll_url" not in result:
            self._store.finish(quote, result)
        elif result["status"] in ("refused", "already_delivered") or (
            result["status"] in ("denied", "not_for_sale") and result["outcome"] is not Outcome.UNKNOWN
        ):
            self._store.unsave(quote)

    def _start(self, quote: Quote, reason: str, context: str) -> _Attempt:
        if len(self._attempts) >= MAX_PAYING:
            raise SignerError(f"{MAX_PAYING} payments are in progress. Wait for one to end.")
        quote.reason, quote.context = reason or quote.reason, context or quote.context
        self._resources.pop(quote.id, None)
        attempt = self._attempts[quote.id] = _Attempt(quote, self._purchase(quote))
        attempt.task = asyncio.create_task(self._run(attempt))
        attempt.task.add_done_callback(lambda _: None if attempt.hosts else self._set_aside(attempt))
        return attempt

    def _purchase(self, quote: Quote) -> Purchase:
        def named(request_id: str) -> None:
            quote.request_id = request_id
            self._store.save(quote)

        # The quote may be from before a restart with a lower maximum.
        most = min(quote.price, self._max_amount, key=Decimal) if self._max_amount else quote.price
        request_id = quote.request_id or None
        given = {"max_amount": most, "reason": quote.reason or self._defaults.reason, "context": quote.context}
        purchase = Purchase(**asdict(self._defaults) | given | {"request_id": request_id})
        purchase.proposed_id, purchase.on_named = "" if request_id else quote.id, named
        return purchase

    async def _run(self, attempt: _Attempt) -> Result:
        """The first answer may never come, and a seller may refuse the second. So whichever has the goods is taken."""

        async def first() -> tuple[Purchase, Result]:
            return attempt.purchase, await self._attempt(attempt.quote, attempt.purchase)

        async def second() -> tuple[Purchase, Result]:
            await attempt.repeated.wait()
            await asyncio.sleep(JOIN_SECONDS)
            while not attempt.quote.request_id:
                await asyncio.sleep(1)
            purchase = self._purchase(attempt.quote)
            return purchase, await self._attempt(attempt.quote, purchase)

        tasks = asyncio.create_task(first()), asyncio.create_task(second())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            delivered = tasks[1].done() and tasks[1].result()[1]["outcome"] is Outcome.DELIVERED
            attempt.purchase, result = await tasks[bool(delivered and attempt.quote.id in self._resources)]
            return result
        finally:
            for task in tasks:
                task.cancel()

    async def _attempt(self, quote: Quote, purchase: Purchase) -> Result:
        try:
            resource = await self._buy(quote, purchase)
        except SignerError as error:
            if purchase.paid and isinstance(error, Unreachable):
                return results.failure(purchase.lost(error.__cause__ or error))
            purchase.failed(error)
            return results.failure(error)
        paid = purchase.paid
        if paid and paid.outcome is Outcome.UNKNOWN:
            what = f"The seller answered the payment with status {resource.http_status}."
            purchase.was_handed_over()
            return results.failure(purchase.unconfirmed(what)) | resource.start()
        result = results.paid(paid) if paid else quote.receipt
        if result is None:
            free = {"status": "not_for_sale", "outcome": purchase.outcome}
            return {**free, **resource.start(), "next": "The seller asked for no payment this time."}
        quote.polls |= purchase.polls
        if paid and paid.poll_url:
            quote.method, quote.url, quote.body, quote.polls = "GET", paid.poll_url, "", True
        # Some sellers say "still running" under a 200, so only a new settlement shows that a job is over.
        settled = resource.http_status != 202 and paid and paid.settlement and paid.settlement.collected
        if quote.polls and not (paid and settled and not paid.payment.delivered):
            quote.receipt, quote.answered = result, resource.http_status != 202 and not (paid and paid.poll_url)
            result = {"next": results.POLL} | result | {"poll_url": quote.url}
            quote.expires = min(quote.expires, time.time() + JOB_SECONDS)
            self._store.save(quote)
        self._resources[quote.id] = resource
        if len(self._resources) > MAX_KEPT_RESOURCES:
            oldest = next((each for each in self._resources if each not in self._attempts), next(iter(self._resources)))
            del self._resources[oldest]
            if oldest in self._attempts and not self._attempts[oldest].hosts:
                del self._attempts[oldest]
        return result

    async def _buy(self, quote: Quote, purchase: Purchase) -> Resource:
        async with self._fetching(PAYMENT_SECONDS) as (transport, http):
            request = _request(http, quote)
            await transport.add_keys(request)
            exchange = HttpxExchange(transport, request, jar=http.cookies)
            await purchase.make(self._signer, exchange)
            if purchase.denial:
                raise purchase.denial
            response = exchange.response
            assert response is not None
            if purchase.paid and response.has_redirect_location:
                response.request = request
                http.cookies.extract_cookies(response)
                # Where it leads is what was bought, so that is returned if it cannot be followed.
                with suppress(Denied, httpx.HTTPError, httpx.InvalidURL):
                    target = request.url.join(response.headers["location"])
                    response = await _follow(http, http.build_request("GET", target))
                    purchase.followed(Reply(response.status_code, response.headers.get))
            return (await _read(response)).without(self._secrets_of(purchase))

    def _secrets_of(self, purchase: Purchase) -> list[str]:
        return [*self._secrets, *(purchase.paid.payment.secrets if purchase.paid else ())]

    @asynccontextmanager
    async def _fetching(self, seconds: float) -> AsyncIterator[tuple[FetchFilter, httpx.AsyncClient]]:
        transport = FetchFilter(await self._signer.paying_status(), self._tls, self._keys)
        client = web.async_client(
            transport=transport, timeout=httpx_exchange.TIMEOUT, event_hooks={"request": [transport.add_keys]}
        )
        try:
            async with asyncio.timeout(seconds), client as http:
                yield transport, http
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, TimeoutError) as error:
            raise Unreachable(f"The seller gave no usable answer ({describe(error)}).") from error


class Unreachable(SignerError):
    """The seller gave no usable answer."""


def _asking(order: Order, challenge: Reply) -> dict[str, Any]:
    return {
        "url": order.url,
        "method": order.method,
        "body_hash": order.body_hash,
        "tool": order.tool,
        "header": challenge.header(CHALLENGE_HEADER),
        "body": challenge.body,
        "www_authenticate": challenge.header("WWW-Authenticate"),
    }


def _request(http: httpx.AsyncClient, quote: Quote) -> httpx.Request:
    try:
        headers = httpx.Headers([read_line(line) for line in quote.headers])
        if quote.body:
            headers.setdefault("content-type", quote.content_type)
        in_base64 = quote.encoding == "base64"
        body = base64.b64decode("".join(quote.body.split()), validate=True) if in_base64 else quote.body.encode()
        request = http.build_request(quote.method, quote.url.strip(), content=body or None, headers=headers)
    except (httpx.InvalidURL, ValueError) as error:
        raise InvalidRequest(f"That request cannot be made ({describe(error)}).") from None
    if tunnel := needs_tunnel(quote.method, headers):
        raise InvalidRequest(f"This tool cannot carry {tunnel}. Nothing was sent or paid.")
    if refused := [name for name in headers if name == "accept-encoding" or not may_be_set(name)]:
        raise InvalidRequest(f"The header {refused[0]} cannot be set. Leave it out.")
    if request.url.scheme not in ("http", "https") or not request.url.raw_host:
        raise InvalidRequest("Give a whole URL, starting with https://.")
    return request


async def _follow(http: httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
    """httpx would read the body of each redirect whole, however long."""
    for _ in range(MAX_REDIRECTS + 1):
        response = await http.send(request, stream=True)
        if response.next_request is None:
            return response
        await response.aclose()
        request = response.next_request
    raise httpx.TooManyRedirects(f"more than {MAX_REDIRECTS} redirects")


async def _read(response: httpx.Response) -> Resource:
    if response.has_redirect_location:
        return Resource(response.status_code, "text/uri-list", "text", response.headers["location"], False)
    body = await bodies.apeek(response, MAX_RESOURCE_BYTES + 1)
    return Resource.read(
        response.status_code,
        response.headers.get("content-type", ""),
        response.charset_encoding,
        body[:MAX_RESOURCE_BYTES],
        len(body) > MAX_RESOURCE_BYTES,
    )
