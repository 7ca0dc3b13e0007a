"""Keeps a session with a seller's MCP server, and opens another when that one has gone."""

from __future__ import annotations

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError
from mcp.types import CONNECTION_CLOSED, CallToolResult, Tool

from signerd_client import httpx_exchange, web
from signerd_client.mcp.tool_exchange import HTTP_HOOKS
from signerd_client.reply import MAX_WAIT
from signerd_client.text import describe

T = TypeVar("T")

MAX_PAGES = 20


class Upstream:
    """Whatever goes wrong is raised as an MCPError. The SDK follows no redirect to another origin."""

    def __init__(self, url: str, headers: Sequence[tuple[str, str]] = ()) -> None:
        self.url, self.headers = url, headers
        self._holder: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client] | None = None

    async def list_tools(self) -> list[Tool]:
        async def pages(client: Client) -> list[Tool]:
            tools, cursor = [], None
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
            return tools

        return await self._use(pages)

    async def call_tool(
        self, name: str, arguments: dict[str, Any], read_timeout_seconds: float, *, meta: Any
    ) -> CallToolResult:
        return await self._use(lambda client: client.call_tool(name, arguments, read_timeout_seconds, meta=meta))

    async def close(self) -> None:
        holder, self._holder = self._holder, None
        if holder:
            holder.cancel()
            await asyncio.wait([holder])

    async def _use(self, work: Callable[[Client], Awaitable[T]]) -> T:
        try:
            client, holder = await self._connected(), self._holder
            try:
                return await work(client)
            except SessionNotFoundError:
                # The server has restarted, and did nothing with the request.
                if self._holder is holder:
                    await self.close()
                return await work(await self._connected())
        except MCPError:
            raise
        except Exception as error:  # the SDK also raises its HTTP library's errors, and pydantic's
            raise _broken(error) from error

    async def _connected(self) -> Client:
        if self._client is None or self._holder is None or self._holder.done():
            self._client = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(self._client), context=contextvars.Context())
        return await asyncio.shield(self._client)

    async def _hold(self, ready: asyncio.Future[Client]) -> None:
        """A client must be entered and left by one task, and a call's own task does not last."""
        statuses: deque[int] = deque(maxlen=1)

        async def note_status(response: httpx2.Response) -> None:
            statuses.append(response.status_code)

        try:
            http = _http_client(self.url, self.headers)
            http.event_hooks["response"].append(note_status)
            transport = streamable_http_client(self.url, http_client=http, keep_open_on_network_error=True)
            # A result that has been paid for is not thrown away for breaking its schema.
            async with (
                http,
                Client(transport, read_timeout_seconds=httpx_exchange.TIMEOUT, validate_tool_results=False) as client,
            ):
                ready.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            if not ready.done():
                # The SDK's error does not name the status.
                refused = [MCPError(CONNECTION_CLOSED, _refusal(status)) for status in statuses if status >= 400]
                ready.set_exception(refused[0] if refused else _broken(error))
        finally:
            ready.cancel()


def _http_client(url: str, headers: Sequence[tuple[str, str]]) -> httpx2.AsyncClient:
    """The SDK's own would raise at an IPv6 range in NO_PROXY. Each call has its own limit for an answer."""
    try:
        transport = httpx2.AsyncHTTPTransport(proxy=web.proxy_url(url))
    except (ValueError, httpx2.InvalidURL):
        # Its text would quote the proxy's password.
        raise MCPError(CONNECTION_CLOSED, "The environment's proxy is not an http, https or socks5 URL") from None
    limits = httpx2.Timeout(httpx_exchange.TIMEOUT, read=MAX_WAIT)
    return httpx2.AsyncClient(transport=transport, headers=headers, timeout=limits, event_hooks=HTTP_HOOKS)


def _refusal(status: int) -> str:
    advice = "Its owner must give it the right key with --header" if status in (401, 403) else "Check its URL"
    return f"it answered with status {status}. {advice}" if status < 500 else f"it answered with status {status}"


def _broken(error: BaseException) -> MCPError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error if isinstance(error, MCPError) else MCPError(CONNECTION_CLOSED, describe(error))
