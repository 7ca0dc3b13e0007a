"""An MCP server on loopback whose tools are sold by the official x402 SDK's payment wrapper."""

import json
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn
from eth_account import Account
from mcp import MCPError
from mcp.server.lowlevel import Server
from mcp.types import INTERNAL_ERROR, CallToolResult, ListToolsResult, Tool
from x402 import ResourceConfig, x402ResourceServer
from x402.http import FacilitatorConfig, HTTPFacilitatorClient
from x402.mcp.server_async import PaymentWrapperConfig, create_payment_wrapper
from x402.mechanisms.evm.exact import register_exact_evm_server
from x402.mechanisms.evm.upto.server import UptoEvmScheme

from tests.support.chain import NETWORK
from tests.support.tools import wait_for

PRICES = {"get_weather": "$0.01", "get_news": "$0.01", "get_report": "$0.75"}
FREE = ["get_time", "pay_quote"]


@contextmanager
def paid_tools(facilitator_url, scheme="exact"):
    """Has `origin`, `url` and `pay_to`. While `lose_answers` is above 0, a call that has settled ends in an error."""
    shop = SimpleNamespace(pay_to=Account.create().address, lose_answers=0, scheme=scheme)
    config = uvicorn.Config(_app(shop, facilitator_url), loop="asyncio", ws="none", log_config=None)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        shop.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        shop.url = f"{shop.origin}/mcp"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_for(lambda: server.started, "uvicorn")
            yield shop
        finally:
            server.should_exit = True
            thread.join(10)


def _goods(name, arguments):
    blocks = [{"type": "text", "text": json.dumps({name: arguments})}]
    blocks.append({"type": "image", "data": "AAAA", "mimeType": "image/png"})
    return {"content": blocks, "isError": "fail" in arguments}


def _app(shop, facilitator_url):
    seller = x402ResourceServer(HTTPFacilitatorClient(FacilitatorConfig(url=facilitator_url, timeout=120)))
    register_exact_evm_server(seller, NETWORK)
    seller.register(NETWORK, UptoEvmScheme())
    seller.initialize()

    async def work(arguments, context):
        return _goods(context.tool_name, arguments)

    def sold(price):
        offer = ResourceConfig(scheme=shop.scheme, network=NETWORK, pay_to=shop.pay_to, price=price)
        return create_payment_wrapper(seller, PaymentWrapperConfig(seller.build_payment_requirements(offer)))(work)

    handlers = {name: sold(price) for name, price in PRICES.items()}

    async def list_tools(context, params):
        return ListToolsResult(tools=[Tool(name=name, input_schema={"type": "object"}) for name in [*PRICES, *FREE]])

    async def call_tool(context, params):
        if params.name in FREE:
            return CallToolResult(**_goods(params.name, params.arguments))
        got = await handlers[params.name](params.arguments, {"_meta": dict(params.meta or {}), "toolName": params.name})
        if shop.lose_answers and not got.is_error:
            shop.lose_answers -= 1
            raise MCPError(INTERNAL_ERROR, "lost")
        return CallToolResult(
            content=got.content, is_error=got.is_error, structured_content=got.structured_content, _meta=got.meta
        )

    return Server("tools", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()


class VersionOne:
    """x402MCPSession is written for version 1 of the `mcp` package, which had other names and took a timedelta."""

    def __init__(self, client):
        self._client = client

    async def call_tool(self, name, arguments, read_timeout_seconds, meta=None):
        got = await self._client.call_tool(name, arguments, read_timeout_seconds.total_seconds(), meta=meta)
        return SimpleNamespace(**dict(got), isError=got.is_error, structuredContent=got.structured_content)
