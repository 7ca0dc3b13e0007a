"""Pays for a tool from Python, with a client of the `mcp` package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mcp.types import CallToolResult

from signerd_client.calls import asyncio_calls
from signerd_client.mcp.tool_exchange import Session, ToolExchange
from signerd_client.payment import Paid
from signerd_client.purchase import Purchase
from signerd_client.signer import AsyncSigner


async def call_tool(
    signer: AsyncSigner, session: Session, url: str, name: str, arguments: Mapping[str, Any], **options: Any
) -> tuple[CallToolResult, Paid | None]:
    """Calls a tool and pays if it asks. `url` is where `session` is connected, and `options` are a payment's."""
    exchange, purchase = ToolExchange(session, url, name, arguments), Purchase(**options)
    await purchase.make(asyncio_calls(signer), exchange)
    await purchase.handed_over()
    if purchase.denial:
        raise purchase.denial
    assert exchange.result is not None
    return exchange.result, purchase.paid
