"""Carries a purchase over an MCP session, in the dialect of the server."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Protocol

from mcp import MCPError
from mcp.types import CONNECTION_CLOSED, REQUEST_TIMEOUT, CallToolResult, TextContent

from signerd_client import bodies, httpx_exchange
from signerd_client.arguments import CHALLENGE_CUT, hash_body
from signerd_client.exchange import FailedAnswer, Order, Proof
from signerd_client.mcp.dialects import Dialect, ToolAnswer, read_answer
from signerd_client.payment import Payment
from signerd_client.reply import Reply, json_object


class Session(Protocol):
    """The `mcp` package's Client, or its ClientSession."""

    async def call_tool(
        self, name: str, arguments: dict[str, Any], read_timeout_seconds: float, *, meta: Any
    ) -> CallToolResult: ...


class ToolExchange:
    """An `Exchange` for one call of a tool at the server at `url`. `result` is the latest one.

    A server may also stand behind an ordinary HTTP paywall, which is paid if the session's client has `HTTP_HOOKS`.
    """

    failure: type[Exception] = MCPError
    result: CallToolResult | None = None

    def __init__(
        self,
        session: Session,
        url: str,
        tool: str,
        arguments: Mapping[str, Any],
        headers: Iterable[tuple[str, str]] = (),
    ) -> None:
        """`headers` are those that the session adds to each request."""
        self._session, self._arguments = session, dict(arguments)
        body_hash = hash_body(json.dumps(self._arguments, sort_keys=True))
        self.order = replace(Order.of_request(url, "POST", body_hash, headers), tool=tool, idempotency_key="")
        # Both as the unpaid call showed them, since a refusal may not.
        self._dialect: Dialect | None = None
        self._takes_headers = False

    async def send(self, proof: Proof | None = None, wait: float = 0) -> Reply:
        meta = self._dialect.meta(proof) if self._dialect and isinstance(proof, Payment) else None
        # Some servers give a JSON-RPC error the status 402, and read the payment from the header alone.
        http = _Post(proof if self._takes_headers else None)
        token = _post.set(http)
        try:
            answer = await self._call(meta, max(httpx_exchange.TIMEOUT, wait), http)
        finally:
            _post.reset(token)
        assert self.result is not None
        paywall = http.reply if http.reply and http.reply.status == 402 else None
        if proof is None:
            self._dialect, self._takes_headers = answer.dialect if answer.asks_for_x402 else None, bool(paywall)
        if paywall and (paywall.offers or not answer.asks_for_x402):
            return paywall
        return _reply(answer, self.result, http.reply.header if http.reply else dict[str, str]().get)

    async def _call(self, meta: dict[str, Any] | None, seconds: float, http: _Post) -> ToolAnswer:
        try:
            self.result = await self._session.call_tool(self.order.tool, self._arguments, seconds, meta=meta)
        except MCPError as error:
            answer = read_answer({"error": {"data": error.data, "message": error.message}})
            of_payment = answer.challenge or answer.receipt or answer.by_another_method
            failed = http.reply if http.reply and http.reply.status >= 400 else None
            said = failed.body.decode(errors="replace") if failed else ""
            if not (of_payment or 402 in (error.code, failed and failed.status)):
                if error.code in (CONNECTION_CLOSED, REQUEST_TIMEOUT) or type(error) is not MCPError:
                    raise
                raise _ServerError(error, failed) from None
            self.result = CallToolResult(content=[TextContent(type="text", text=said or error.message)], is_error=True)
            if error.code != 402 and not answer.challenge:
                return answer
            details = answer.challenge or {"data": error.data}
            words = (
                {} if "x402Version" in error.message else {"message" if "error" in details else "error": error.message}
            )
            return replace(answer, challenge=words | details)
        return read_answer({"result": self.result.model_dump(by_alias=True, mode="json", exclude_none=True)})


class _ServerError(MCPError, FailedAnswer):
    def __init__(self, error: MCPError, http: Reply | None) -> None:
        super().__init__(error.code, error.message, error.data)
        # The SDK keeps nothing of an answer that is not JSON-RPC.
        plain = http if http and "jsonrpc" not in http.document else None
        fields = json.dumps({"error": error.message, "data": error.data})
        self.reply = plain or Reply(500, dict[str, str]().get, fields.encode())


@dataclass(frozen=True)
class _ToolReply(Reply):
    @property
    def asks_for_x402(self) -> bool:
        return self.status == 402 and "accepts" in self._challenge

    @property
    def offers_sign_in(self) -> bool:
        """No dialect has a place for the proof."""
        return False


def _reply(answer: ToolAnswer, result: CallToolResult, header: Callable[[str], str | None]) -> Reply:
    receipt = json.dumps(answer.receipt) if answer.receipt else header("PAYMENT-RESPONSE")
    headers = {
        "PAYMENT-RESPONSE": receipt or header("X-PAYMENT-RESPONSE"),
        "WWW-Authenticate": "Payment" if answer.by_another_method else None,
    }
    if answer.challenge or answer.by_another_method:
        return _ToolReply(402, headers.get, json.dumps(answer.challenge).encode())
    return _ToolReply(400 if result.is_error else 200, headers.get)


@dataclass
class _Post:
    """The HTTP request under one call of a tool. The SDK sends it in the context of the call."""

    proof: Proof | None
    reply: Reply | None = None


_post: ContextVar[_Post] = ContextVar("signerd_tool_post")


def _post_of(request: Any) -> _Post | None:
    """A call may also make the SDK list the tools, or cancel a request."""
    post = _post.get(None)
    is_call = post and request.method == "POST" and json_object(request.content).get("method") == "tools/call"
    return post if is_call else None


async def _add_proof(request: Any) -> None:
    if (post := _post_of(request)) and post.proof:
        request.headers[post.proof.header_name] = post.proof.header_value


async def _note_reply(response: Any) -> None:
    if post := _post_of(response.request):
        body = await bodies.apeek(response, CHALLENGE_CUT) if response.is_error else b""
        reply = Reply(response.status_code, response.headers.get, body)
        post.reply = reply.as_answer_to(metered=bool(post.proof.metered)) if isinstance(post.proof, Payment) else reply


#: The `event_hooks` of a session's HTTP client.
HTTP_HOOKS: dict[str, list[Callable[..., Any]]] = {"request": [_add_proof], "response": [_note_reply]}
