"""Quotes for the tools of one paid MCP server."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from mcp import MCPError
from mcp.types import CallToolResult, Tool

from signerd_client.errors import InvalidRequest
from signerd_client.exchange import FailedAnswer, Order
from signerd_client.mcp.fetch_filter import require_pin
from signerd_client.mcp.quotes import Quotes, Unreachable
from signerd_client.mcp.results import Resource, Result, discreet
from signerd_client.mcp.store import Quote
from signerd_client.mcp.tool_exchange import ToolExchange
from signerd_client.mcp.upstream import Upstream
from signerd_client.options import Options
from signerd_client.purchase import Purchase
from signerd_client.refusal import excerpt
from signerd_client.sign_in import ask
from signerd_client.signer import AsyncSigner
from signerd_client.text import describe

MAX_ARGUMENTS = 1_000_000


class ToolQuotes(Quotes):
    def __init__(self, signer: AsyncSigner, upstream: Upstream, defaults: Options) -> None:
        super().__init__(signer, upstream.url, defaults, {"": upstream.headers})
        self._upstream = upstream

    async def tools(self) -> list[Tool]:
        async with self._reaching():
            return await self._upstream.list_tools()

    async def ask(self, tool: str, arguments: dict[str, Any]) -> CallToolResult | Result:
        """The tool's own result if it is free, and else a quote."""
        body = json.dumps(arguments)
        if len(body) > MAX_ARGUMENTS:
            raise InvalidRequest(f"A tool's arguments may have up to {MAX_ARGUMENTS:,} characters.")
        exchange = ToolExchange(self._upstream, self._upstream.url, tool, arguments, self._upstream.headers)
        async with self._reaching():
            challenge = await ask(self._signer, exchange)
        assert exchange.result is not None
        if not (challenge.asks_for_x402 or challenge.asks_by_another_method):
            return _without(self._secrets, exchange.result)
        quote = Quote("POST", self._upstream.url, body, tool=tool)
        return {**await self._judge(quote, exchange.order, challenge), "tool": tool}

    def bought(self, quote_id: str) -> CallToolResult | None:
        resource = self._resources.get(quote_id)
        return CallToolResult.model_validate_json(resource.content) if resource else None

    async def _buy(self, quote: Quote, purchase: Purchase) -> Resource:
        exchange = ToolExchange(self._upstream, quote.url, quote.tool, json.loads(quote.body), self._upstream.headers)
        async with self._reaching():
            await purchase.make(self._signer, exchange)
        if purchase.denial:
            raise purchase.denial
        assert exchange.result is not None
        whole = _without(self._secrets_of(purchase), exchange.result).model_dump_json(by_alias=True, exclude_none=True)
        return Resource(400 if exchange.result.is_error else 200, "application/json", "text", whole, False)

    @asynccontextmanager
    async def _reaching(self) -> AsyncIterator[None]:
        require_pin(await self._signer.paying_status(), httpx.URL(self._upstream.url))
        try:
            yield
        except MCPError as error:
            censor = Order.of_request(self._upstream.url, "POST", "", self._upstream.headers).censor()
            if isinstance(error, FailedAnswer):
                failed = Unreachable("The seller's MCP server answered with an error.")
                failed.quote_seller(excerpt(error.reply, censor))
                raise failed from error
            raise Unreachable(f"The seller's MCP server gave no usable answer ({describe(error, censor)}).") from error


def _without(secrets: list[str], result: CallToolResult) -> CallToolResult:
    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            # A host throws the whole result away if an image is not base64.
            media = ("data", "blob") if "mimeType" in value else ()
            return {key: each if key in media else cleaned(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return discreet(value, secrets, failed=result.is_error) if isinstance(value, str) else value

    return CallToolResult.model_validate(cleaned(result.model_dump(by_alias=True, mode="json", exclude_none=True)))
