"""Stand-ins for the SDK's x402HTTPClient, for those who keep its own transports and `on_payment_required` hooks.

The SDK calls them in steps and tells each step little, so what the earlier ones saw travels in a ContextVar.
No step sees the request's body or headers, so the signer could not know a retry. They pay only under a request id.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from x402 import x402Client, x402ClientSync
from x402.http import x402HTTPClient, x402HTTPClientSync
from x402.http.x402_http_client_base import ProcessPaymentResult, x402HTTPClientBase
from x402.schemas.helpers import parse_payment_payload

from signerd_client import blocking
from signerd_client.calls import Calls, asyncio_calls, blocking_calls
from signerd_client.errors import InvalidRequest, Pending
from signerd_client.exchange import Order
from signerd_client.mcp.dialects import Dialect, guess_dialect
from signerd_client.payment import Payment
from signerd_client.purchase import Purchase
from signerd_client.reply import Reply, json_object
from signerd_client.sign_in import sign_in
from signerd_client.signer import AsyncSigner, Signer
from signerd_client.x402 import scope

GetHeader = Callable[[str], str | None]

_TOOL = re.compile(r"(mcp://tool/|x402://)(.+)")
_NEEDS_ID = (
    "The SDK's own clients hide the request from the signer, so a retry would pay again. Nothing was paid. Make the "
    "call inside `with purchase(request_id=...)`, or use {} instead."
)


@dataclass
class _Seen:
    challenge: Reply
    purchase: Purchase
    #: The SDK's reading of the challenge, which it hands back at the next step.
    parsed: Any = None
    order: Order = field(init=False)
    #: For the one more try that the SDK allows.
    requoted: Payment | None = None


class _ToolPayment:
    """Stands in for the SDK's model, which would drop keys, cannot be base64, and has no `accepted` in version 1."""

    def __init__(self, payment: Payment, dialect: Dialect, accepted: Any) -> None:
        self._model = parse_payment_payload(json.loads(payment.payment_json))
        self._written, self.accepted = dialect.meta(payment)[dialect.key], accepted

    def model_dump(self, **_: Any) -> Any:
        return self._written

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


_seen: ContextVar[_Seen] = ContextVar("signerd_challenge")


class _Seam(x402HTTPClientBase):
    _calls: Calls
    _method: str
    _mcp_url: str

    def get_payment_required_response(self, get_header: GetHeader, body: Any = None) -> Any:
        # The signer gets the seller's own text: the SDK's models drop keys that the payment must echo.
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        parsed = super().get_payment_required_response(get_header, body)
        _seen.set(_Seen(Reply(402, get_header, raw), scope.current.get() or Purchase(), parsed))
        return parsed

    def encode_payment_signature_header(self, payload: Any) -> dict[str, str]:
        paid = _seen.get().purchase.paid
        assert paid is not None
        return {paid.payment.header_name: paid.payment.header_value}

    async def _sign_in(self, url: str, hooked: dict[str, str] | None) -> dict[str, str] | None:
        """`hooked` is what the caller's own hooks want to try first."""
        seen = _seen.get()
        seen.order = Order(url, self._method)
        with scope.as_sdk_errors():
            proof = None if hooked else await sign_in(self._calls, seen.order, seen.challenge)
        return {proof.header_name: proof.header_value} if proof else hooked

    async def _create(self, payment_required: Any) -> Any:
        seen = _seen.get(None)
        # The SDK's MCP clients call this step alone.
        if seen is None or seen.parsed is not payment_required:
            with scope.as_sdk_errors():
                return await self._sign_for_tool(payment_required)
        with scope.as_sdk_errors():
            payment = seen.requoted or await self._sign(seen, "signerd_client.x402's client of the same name")
        return parse_payment_payload(json.loads(payment.payment_json))

    async def _sign_for_tool(self, payment_required: Any) -> _ToolPayment:
        if not self._mcp_url:
            raise InvalidRequest(
                "Name the MCP server with SignerdClient(signer, mcp_url=URL). Without that, it could ask to be paid as "
                "another seller. Nothing was paid."
            )
        raw = payment_required.model_dump_json(by_alias=True, exclude_none=True).encode()
        seen = _Seen(Reply(402, dict[str, str]().get, raw), scope.current.get() or Purchase())
        # The tool's name is the seller's word.
        fields, first = json_object(raw), next(iter(seen.challenge.offers), {})
        resource = str(fields.get("resource", {}).get("url", first.get("resource", "")))
        dialect = guess_dialect(fields, resource)
        if dialect.key != Dialect.key:
            raise InvalidRequest(
                f"This server takes its payment under {dialect.key}, which the SDK's session does not send. Nothing "
                "was paid. Use signerd_client.mcp.tools.call_tool instead."
            )
        named = _TOOL.fullmatch(resource)
        seen.order = Order(self._mcp_url, "POST", tool=named[2] if named else "")
        payment = await self._sign(seen, "signerd_client.mcp.tools.call_tool")
        # No later step will say how it ended.
        seen.purchase.left()
        return _ToolPayment(payment, dialect, payment_required.accepts[payment.offer_index])

    async def _sign(self, seen: _Seen, instead: str) -> Payment:
        if not seen.purchase.options.request_id:
            raise InvalidRequest(_NEEDS_ID.format(instead))
        async with seen.purchase.explaining():
            try:
                return await seen.purchase.sign(self._calls, seen.order, seen.challenge)
            except Pending as held:
                wait = seen.purchase.options.wait_for_approval
                if (
                    not wait
                    or await self._calls.wait_for_approval(held.approval_id, None if wait is True else wait)
                    == "pending"
                ):
                    raise
            return await seen.purchase.sign(self._calls, seen.order, seen.challenge)

    async def _conclude(self, get_header: GetHeader, status: int) -> ProcessPaymentResult:
        seen = _seen.get()
        with scope.as_sdk_errors():
            async with seen.purchase.explaining():
                answer = Reply(status, get_header)
                seen.requoted = await seen.purchase.conclude(self._calls, answer, may_requote=not seen.requoted)
        if not seen.requoted:
            seen.purchase.note_job(self._calls, seen.order, seen.challenge, answer)
            await seen.purchase.handed_over()
        return ProcessPaymentResult(recovered=seen.requoted is not None)


class SignerdClient(_Seam, x402HTTPClient):
    """For the SDK's httpx and MCP clients.

    The first do not pass on the request's method, so `method` is reported for all. The second do not pass on the
    server's URL, which is `mcp_url`.
    """

    def __init__(self, signer: AsyncSigner, method: str = "GET", *, mcp_url: str = "") -> None:
        x402HTTPClient.__init__(self, x402Client())
        self._calls, self._method, self._mcp_url = asyncio_calls(signer), method, mcp_url

    async def handle_payment_required(self, payment_required: Any, request_url: str) -> dict[str, str] | None:
        return await self._sign_in(request_url, await super().handle_payment_required(payment_required, request_url))

    async def create_payment_payload(self, payment_required: Any) -> Any:
        return await self._create(payment_required)

    async def process_payment_result(
        self, payment_payload: Any, get_header: GetHeader, status: int
    ) -> ProcessPaymentResult:
        return await self._conclude(get_header, status)


class SignerdClientSync(_Seam, x402HTTPClientSync):
    """For the SDK's requests clients. They do not pass on the request's method, so `method` is reported for all."""

    def __init__(self, signer: Signer, method: str = "GET", *, mcp_url: str = "") -> None:
        x402HTTPClientSync.__init__(self, x402ClientSync())
        self._calls, self._method, self._mcp_url = blocking_calls(signer), method, mcp_url

    def handle_payment_required(self, payment_required: Any, request_url: str) -> dict[str, str] | None:
        return blocking.run(self._sign_in(request_url, super().handle_payment_required(payment_required, request_url)))

    def create_payment_payload(self, payment_required: Any) -> Any:
        return blocking.run(self._create(payment_required))

    def process_payment_result(self, payment_payload: Any, get_header: GetHeader, status: int) -> ProcessPaymentResult:
        return blocking.run(self._conclude(get_header, status))
