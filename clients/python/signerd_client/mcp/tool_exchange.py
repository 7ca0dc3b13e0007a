"""Carries a purchase over an MCP session, as x402's MCP transport has it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Protocol

from mcp import MCPError
from mcp.types import CallToolResult, TextContent

from signerd_client import httpx_exchange
from signerd_client.arguments import hash_body
from signerd_client.exchange import ANONYMOUS, Order, Proof
from signerd_client.payment import Payment
from signerd_client.reply import Reply, json_object

PAYMENT, SETTLEMENT = "x402/payment", "x402/payment-response"


class Session(Protocol):
    """The `mcp` package's Client, or its ClientSession."""

    async def call_tool(
        self, name: str, arguments: dict[str, Any], read_timeout_seconds: float, *, meta: Any
    ) -> CallToolResult: ...


class ToolExchange:
    """An `Exchange` for one call of a tool at the server at `url`. `result` is the latest one."""

    failure: type[Exception] = MCPError
    result: CallToolResult | None = None

    def __init__(self, session: Session, url: str, tool: str, arguments: Mapping[str, Any]) -> None:
        self._session, self._arguments = session, dict(arguments)
        self.order = Order(url, "POST", hash_body(json.dumps(self._arguments, sort_keys=True)), tool, ANONYMOUS)

    async def send(self, proof: Proof | None = None, wait: float = 0) -> Reply:
        meta = {PAYMENT: json.loads(proof.payment_json)} if isinstance(proof, Payment) else None
        seconds = max(httpx_exchange.TIMEOUT, wait)
        self.result = result = await self._session.call_tool(self.order.tool, self._arguments, seconds, meta=meta)
        challenge = _challenge(result)
        claim = (result.meta or {}).get(SETTLEMENT) or challenge.get(SETTLEMENT)
        header = {"PAYMENT-RESPONSE": json.dumps(claim)} if claim else {}
        if challenge:
            return _ToolReply(402, header.get, json.dumps(challenge).encode())
        return _ToolReply(400 if result.is_error else 200, header.get)


class _ToolReply(Reply):
    @property
    def offers_sign_in(self) -> bool:
        """The transport has no place for the proof."""
        return False


def _challenge(result: CallToolResult) -> dict[str, Any]:
    if not result.is_error:
        return {}
    # Some servers put words of their own before the JSON.
    texts = (block.text[block.text.find("{") :] for block in result.content if isinstance(block, TextContent))
    found = [result.structured_content, *map(json_object, texts)]
    return next((each for each in found if isinstance(each, dict) and "x402Version" in each), {})
