"""One short session with a seller's MCP server. Whatever goes wrong is raised as a ConnectionError, in a sentence."""

import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INVALID_PARAMS

from signerd_client import web
from signerd_client.mcp.tool_exchange import HTTP_HOOKS, ToolExchange
from signerd_client.reply import Reply
from signerd_client.text import describe

T = TypeVar("T")

MAX_PAGES = 100

# The SDK logs what it cannot parse, which would put a seller's raw text on the terminal.
logging.getLogger("mcp").addHandler(logging.NullHandler())
logging.getLogger("client").addHandler(logging.NullHandler())


async def list_tools(url: str, most_bytes: int) -> list[dict[str, Any]]:
    async def pages(client: Client) -> list[dict[str, Any]]:
        tools, cursor = [], None
        for _ in range(MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools += [{"name": tool.name, "inputSchema": tool.input_schema, "_meta": tool.meta} for tool in page.tools]
            if not (cursor := page.next_cursor):
                return tools
        raise ValueError(f"its list of tools has more than {MAX_PAGES} pages")

    return await _in_session(url, most_bytes, pages)


async def call_tool(url: str, tool: str, arguments: str, most_bytes: int) -> Reply:
    """Without a payment. `arguments` is a JSON object."""

    async def call(client: Client) -> Reply:
        try:
            return await ToolExchange(client, url, tool, json.loads(arguments or "{}")).send()
        except MCPError as error:
            if error.code != INVALID_PARAMS:
                raise
            return Reply(400, lambda _: None)

    return await _in_session(url, most_bytes, call)


class _Meter:
    """Counts all that a session receives, after decompression, and breaks off at the limit."""

    def __init__(self, most_bytes: int) -> None:
        self.left = most_bytes

    async def watch(self, response: httpx2.Response) -> None:
        decoded = httpx2.Response(200, headers=response.headers, stream=response.stream)
        response.headers.pop("Content-Encoding", None)
        response.stream = _Metered(decoded, self)


class _Metered(httpx2.AsyncByteStream):
    def __init__(self, decoded: httpx2.Response, meter: _Meter) -> None:
        self._decoded, self._meter = decoded, meter

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._decoded.aiter_bytes():
            self._meter.left -= len(chunk)
            if self._meter.left < 0:
                raise httpx2.ReadError("too large")
            yield chunk

    async def aclose(self) -> None:
        await self._decoded.aclose()


async def _in_session(url: str, most_bytes: int, work: Callable[[Client], Awaitable[T]]) -> T:
    """The SDK follows no redirect to another origin."""
    meter = _Meter(most_bytes)
    hooks = {**HTTP_HOOKS, "response": [meter.watch, *HTTP_HOOKS["response"]]}
    try:
        direct = httpx2.AsyncHTTPTransport(proxy=web.proxy_url(url))
    except (ValueError, httpx2.InvalidURL):
        # Its text would quote the proxy's password.
        raise ConnectionError("The environment's proxy is not an http, https or socks5 URL.") from None
    try:
        async with (
            httpx2.AsyncClient(transport=direct, timeout=None, event_hooks=hooks) as http,
            Client(
                streamable_http_client(url, http_client=http, max_sse_event_size=None), validate_tool_results=False
            ) as client,
        ):
            return await work(client)
    except Exception as error:  # the SDK also raises its HTTP library's errors, and pydantic's
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if meter.left < 0:
            raise ConnectionError(f"Its answer is larger than the limit of {most_bytes // 2**20} MB.") from None
        raise ConnectionError(f"It gave no usable answer as an MCP server: {describe(cause)}") from None
