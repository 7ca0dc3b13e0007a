"""Makes quotes, and pays each at most once."""

from __future__ import annotations

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpx

from signerd_client import bodies
from signerd_client.arguments import CHALLENGE_CUT
from signerd_client.calls import denial
from signerd_client.errors import Denied, InvalidRequest, SignerError
from signerd_client.gen import signer_pb2 as pb
from signerd_client.mcp import results
from signerd_client.mcp.guard import Guard
from signerd_client.mcp.results import Resource, Result
from signerd_client.purchase import Purchase
from signerd_client.reply import CHALLENGE_HEADER, Reply
from signerd_client.signer import AsyncSigner
from signerd_client.text import describe
from signerd_client.transport import TIMEOUT, AsyncExchange

MAX_QUOTES = 256
MAX_KEPT_RESOURCES = 16
MAX_RESOURCE_BYTES = 4 * 1024 * 1024
MAX_REDIRECTS = 5
#: Hosts give up on a tool after about a minute. A payment that takes longer than this goes on behind the answer.
ANSWER_SECONDS = 25.0
#: Enough for a Ledger's button and a slow seller, and an end to one that sends a byte now and then.
PAYMENT_SECONDS = 600.0


@dataclass
class _Quote:
    request: httpx.Request
    purchase: Purchase
    attempt: asyncio.Task[Result] | None = None
    delivered: bool = False
    resource: Resource | None = None


class Quotes:
    def __init__(self, signer: AsyncSigner) -> None:
        self._signer = signer
        self._tls = httpx.create_ssl_context()
        self._quotes: dict[str, _Quote] = {}
        self._kept: deque[_Quote] = deque()

    async def get(self, url: str, method: str, body: str, content_type: str) -> Result:
        async with self._fetching(ANSWER_SECONDS) as (_, http):
            response = await _follow(http, _request(http, url, method, body, content_type))
            start = await bodies.apeek(response, CHALLENGE_CUT) if response.status_code == 402 else b""
            if not Reply(response.status_code, response.headers.get, start).asks_for_x402:
                return {"status": "not_for_sale", **(await _read(response)).start()}
        request = response.request
        seen = await self._signer.inspect(
            url=str(request.url),
            method=request.method,
            request_body=await request.aread(),
            header=response.headers.get(CHALLENGE_HEADER),
            body=start,
        )
        offer = next((offer for offer in seen.offers if offer.index == seen.offer_index), pb.Offer())
        quote = {
            "url": str(request.url),
            "price": offer.cost or None,
            "currency": seen.currency,
            "payee": offer.terms.payee,
            "payee_name": seen.payee_name or None,
            "network": offer.terms.network,
            "untrusted_description": seen.description,
            "warnings": [note.message for note in (*seen.warnings, *offer.warnings)],
        }
        if seen.HasField("denied"):
            return {**results.failure(denial(seen.denied)), "verdict": "denied", **quote}
        quote_id = f"mcp-{secrets.token_hex(12)}"
        self._make_room()
        self._quotes[quote_id] = _Quote(request, Purchase(request_id=quote_id, max_amount=offer.cost))
        return {
            "status": "quoted",
            "quote_id": quote_id,
            "verdict": "allowed" if seen.allowed else "needs_approval",
            "holds": [hold.message for hold in seen.pending.holds],
            **quote,
            "next": "Nothing is spent. To buy it at no more than this price, call pay_quote with this quote_id.",
        }

    async def pay(self, quote_id: str, reason: str, offset: int, context: str) -> Result:
        quote = self._quotes.get(quote_id.strip())
        if quote is None:
            raise InvalidRequest(
                "There is no such quote: they end when this server restarts. If you tried to pay it, look for it as a "
                "request_id in get_status before you pay a new one."
            )
        if quote.attempt is None or (quote.attempt.done() and not quote.delivered):
            quote.purchase.reason = reason or quote.purchase.reason
            quote.purchase.context = context or quote.purchase.context
            quote.attempt = asyncio.create_task(self._attempt(quote))
        attempt = quote.attempt
        # Unlike awaiting it, this leaves the payment running when the host cancels the call.
        await asyncio.wait([attempt], timeout=ANSWER_SECONDS)
        if not attempt.done():
            result: Result = {"status": "in_progress", "next": "Call pay_quote again with the same quote_id."}
        elif quote.resource:
            result = attempt.result() | quote.resource.page(offset)
        elif quote.delivered:
            result = attempt.result() | {"next": "This quote was paid earlier, and its content is no longer kept."}
        else:
            result = attempt.result()
        return {**result, "quote_id": quote.purchase.request_id}

    async def _attempt(self, quote: _Quote) -> Result:
        purchase = quote.purchase
        try:
            with purchase.explaining():
                resource = await self._buy(quote)
        except SignerError as error:
            lost = purchase.paid and isinstance(error, _Unreachable)
            return results.failure(purchase.lost(error.__cause__ or error) if lost else error)
        if not purchase.paid:
            return {"status": "not_for_sale", **resource.start(), "next": "The seller asked for no payment this time."}
        claim = purchase.paid.settlement
        quote.delivered = resource.http_status < 400 or bool(claim and claim.success)
        if quote.delivered:
            self._keep(quote, resource)
            return {"status": "paid", **results.paid(purchase.paid)}
        what = f"The seller answered the payment with status {resource.http_status}."
        return results.failure(purchase.unconfirmed(what)) | resource.start()

    async def _buy(self, quote: _Quote) -> Resource:
        async with self._fetching(PAYMENT_SECONDS) as (guard, http):
            exchange = AsyncExchange(guard, quote.request)
            await quote.purchase.make(self._signer, exchange)
            response = exchange.response
            assert response is not None
            if quote.purchase.paid and response.has_redirect_location:
                # Where it leads is what was bought, so that is returned if it cannot be followed.
                with suppress(Denied, httpx.HTTPError, httpx.InvalidURL):
                    target = quote.request.url.join(response.headers["location"])
                    response = await _follow(http, http.build_request("GET", target))
            return await _read(response)

    @asynccontextmanager
    async def _fetching(self, seconds: float) -> AsyncIterator[tuple[Guard, httpx.AsyncClient]]:
        guard = Guard(await self._signer.status(), self._tls)
        try:
            async with asyncio.timeout(seconds), httpx.AsyncClient(transport=guard, timeout=TIMEOUT) as http:
                yield guard, http
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, TimeoutError) as error:
            raise _Unreachable(f"The seller gave no usable answer ({describe(error)}).") from error

    def _make_room(self) -> None:
        """Forgets one of the older quotes, sparing those that are held or half paid while there are others."""
        if len(self._quotes) < MAX_QUOTES:
            return
        idle = [(name, quote) for name, quote in self._quotes.items() if not quote.attempt or quote.attempt.done()]
        if not idle:
            raise SignerError(f"{MAX_QUOTES} payments are in progress. Wait for one to end.")
        name, _ = min(idle[: MAX_QUOTES // 2], key=lambda entry: bool(entry[1].attempt) and not entry[1].delivered)
        del self._quotes[name]

    def _keep(self, quote: _Quote, resource: Resource) -> None:
        self._kept.append(quote)
        quote.resource = resource
        if len(self._kept) > MAX_KEPT_RESOURCES:
            self._kept.popleft().resource = None


class _Unreachable(SignerError):
    pass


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
