"""Makes quotes, and pays each at most once."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from decimal import Decimal

import httpx

from signerd_client import bodies, httpx_exchange
from signerd_client.calls import denial
from signerd_client.errors import Denied, InvalidRequest, SignerError
from signerd_client.exchange import Order
from signerd_client.gen import signer_pb2 as pb
from signerd_client.httpx_exchange import HttpxExchange
from signerd_client.mcp import results
from signerd_client.mcp.guard import Guard
from signerd_client.mcp.results import Resource, Result
from signerd_client.mcp.store import Quote, QuoteStore, new_id
from signerd_client.outcome import Outcome
from signerd_client.purchase import Purchase
from signerd_client.reply import CHALLENGE_HEADER, MAX_WAIT, Reply
from signerd_client.sign_in import ask
from signerd_client.signer import AsyncSigner
from signerd_client.text import describe
from signerd_client.unfinished import Unfinished

MAX_PAYING = 256
MAX_KEPT_RESOURCES = 16
MAX_RESOURCE_BYTES = 4 * 1024 * 1024
MAX_REDIRECTS = 5
#: Hosts give up on a tool after about a minute. A payment that takes longer than this goes on behind the answer.
ANSWER_SECONDS = 25.0
#: Enough for a Ledger's button and the slowest offer, and an end to one that sends a byte now and then.
PAYMENT_SECONDS = 600.0 + MAX_WAIT


class Quotes:
    def __init__(self, signer: AsyncSigner, upstream: str = "", max_amount: str | None = None) -> None:
        self._signer = signer
        self._max_amount = max_amount
        self._tls = httpx.create_ssl_context()
        self._store = QuoteStore(signer, upstream)
        self._attempts: dict[str, asyncio.Task[Result]] = {}
        self._resources: dict[str, Resource] = {}

    async def get(self, url: str, method: str, body: str, content_type: str) -> Result:
        async with self._fetching(ANSWER_SECONDS) as (guard, http):
            response = await _follow(http, _request(http, url, method, body, content_type))
            exchange = HttpxExchange(guard, response.request)
            exchange.begin_with(response)
            challenge = await ask(self._signer, exchange)
            assert exchange.response is not None
            if not (challenge.asks_for_x402 or challenge.asks_by_another_method):
                return {
                    "status": "not_for_sale",
                    "outcome": Outcome.NOT_PAID,
                    **(await _read(exchange.response)).start(),
                }
        order = exchange.order
        quote_id = new_id()
        quote = Quote(quote_id, quote_id, "", order.method, order.url, body * bool(order.body_hash), content_type)
        return await self._judge(quote, order, challenge)

    async def _judge(self, quote: Quote, order: Order, challenge: Reply) -> Result:
        if earlier := Unfinished(self._signer).find(order, take=False):
            quote.request_id, quote.polls = earlier.request_id, bool(earlier.job)
            order, challenge = earlier.job or (order, challenge)
        seen = await self._signer.inspect(
            url=order.url,
            method=order.method,
            body_hash=order.body_hash,
            tool=order.tool,
            max_amount=self._max_amount,
            header=challenge.header(CHALLENGE_HEADER),
            body=challenge.body,
            www_authenticate=challenge.header("WWW-Authenticate"),
            request_id=earlier.request_id if earlier else "",
            requote=bool(earlier),
        )
        offer = next((offer for offer in seen.offers if offer.index == seen.offer_index), pb.Offer())
        terms = {"url": quote.url, **results.offer(seen, offer)}
        if seen.HasField("denied"):
            denied = denial(seen.denied)
            if denied.tag in ("offer.scheme", "offer.network"):
                await self._count_as_missed(order, challenge)
            if earlier and denied.outcome is Outcome.NOT_PAID:
                denied.outcome = Outcome.UNKNOWN
            return {**results.failure(denied), "verdict": "denied", **terms}
        quote.price = offer.cost
        self._store.add(quote)
        return {
            "status": "quoted",
            "quote_id": quote.id,
            "verdict": "allowed" if seen.allowed else "needs_approval",
            "holds": [hold.message for hold in seen.pending.holds],
            **terms,
            "next": results.CONTINUES if earlier else results.QUOTED,
        }

    async def _count_as_missed(self, order: Order, challenge: Reply) -> None:
        """The signer counts what it does not sign only when it is asked to. With a maximum of 0, it can only refuse."""
        with suppress(SignerError):
            await Purchase(max_amount="0").sign(self._signer, order, challenge)

    async def pay(self, quote_id: str, reason: str, offset: int, context: str) -> Result:
        quote = self._store.get(quote_id.strip())
        if quote is None:
            raise InvalidRequest(
                "There is no such quote, or it is no longer kept. If you tried to pay it, look for it as a request_id "
                "in get_status before you pay a new one."
            )
        # Reading on in a job's answer must not poll for another.
        result = quote.final or (quote.receipt if offset and quote.id in self._resources else None)
        if result is None:
            attempt = self._attempts.get(quote.id) or self._start(quote, reason, context)
            # Unlike awaiting it, this leaves the payment running when the host cancels the call.
            await asyncio.wait([attempt], timeout=ANSWER_SECONDS)
            result = attempt.result() if attempt.done() else results.IN_PROGRESS
        if resource := self._resources.get(quote.id):
            result = result | resource.page(offset)
        elif quote.final and result["status"] == "paid":
            result = result | {"next": "This quote was paid earlier, and its content is no longer kept."}
        return {**result, "quote_id": quote.id}

    def _start(self, quote: Quote, reason: str, context: str) -> asyncio.Task[Result]:
        if len(self._attempts) >= MAX_PAYING:
            raise SignerError(f"{MAX_PAYING} payments are in progress. Wait for one to end.")
        quote.reason, quote.tried = reason or quote.reason, True
        quote.context = context or quote.context
        self._store.save(quote)
        self._resources.pop(quote.id, None)
        attempt = self._attempts[quote.id] = asyncio.create_task(self._attempt(quote))
        attempt.add_done_callback(lambda _: self._attempts.pop(quote.id))
        return attempt

    async def _attempt(self, quote: Quote) -> Result:
        # The quote may be from before a restart with a lower maximum.
        most = min(quote.price, self._max_amount, key=Decimal) if self._max_amount else quote.price
        purchase = Purchase(request_id=quote.request_id, max_amount=most, reason=quote.reason, context=quote.context)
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
            return results.failure(purchase.unconfirmed(what)) | resource.start()
        result = results.paid(paid) if paid else quote.receipt
        if result is None:
            free = {"status": "not_for_sale", "outcome": purchase.outcome}
            return {**free, **resource.start(), "next": "The seller asked for no payment this time."}
        if paid and paid.poll_url:
            quote.method, quote.url, quote.body, quote.polls = "GET", paid.poll_url, "", True
        # Some sellers say "still running" under a 200, so only a settlement shows that a job is over.
        settled = resource.http_status != 202 and paid and paid.settlement and paid.settlement.success
        if quote.polls and not settled:
            quote.receipt = result
            result = {"next": results.POLL} | result | {"poll_url": quote.url}
        else:
            quote.final, quote.body, quote.context = result, "", ""
        self._store.save(quote)
        self._resources[quote.id] = resource
        if len(self._resources) > MAX_KEPT_RESOURCES:
            del self._resources[next(iter(self._resources))]
        return result

    async def _buy(self, quote: Quote, purchase: Purchase) -> Resource:
        async with self._fetching(PAYMENT_SECONDS) as (guard, http):
            request = _request(http, quote.url, quote.method, quote.body, quote.content_type)
            exchange = HttpxExchange(guard, request, jar=http.cookies)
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
            return await _read(response)

    @asynccontextmanager
    async def _fetching(self, seconds: float) -> AsyncIterator[tuple[Guard, httpx.AsyncClient]]:
        guard = Guard(await self._signer.status(), self._tls)
        client = httpx.AsyncClient(transport=guard, timeout=httpx_exchange.TIMEOUT)
        try:
            async with asyncio.timeout(seconds), client as http:
                yield guard, http
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, TimeoutError) as error:
            raise Unreachable(f"The seller gave no usable answer ({describe(error)}).") from error


class Unreachable(SignerError):
    """The seller gave no usable answer."""


def _request(http: httpx.AsyncClient, url: str, method: str, body: str, content_type: str) -> httpx.Request:
    try:
        headers = {"content-type": content_type} if body else {}
        request = http.build_request(method, url.strip(), content=body.encode() or None, headers=headers)
    except (httpx.InvalidURL, ValueError) as error:
        raise InvalidRequest(f"That request cannot be made ({describe(error)}).") from None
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
