"""Stand-ins for the SDK's x402HTTPClient, for those who keep its own transports and `on_payment_required` hooks.

The SDK calls them in steps and tells each step little, so what the earlier ones saw travels in a ContextVar.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from x402 import x402Client, x402ClientSync
from x402.http import x402HTTPClient, x402HTTPClientSync
from x402.http.x402_http_client_base import ProcessPaymentResult, x402HTTPClientBase
from x402.schemas.helpers import parse_payment_payload

from signerd_client import blocking
from signerd_client.calls import Calls
from signerd_client.errors import InvalidRequest
from signerd_client.purchase import Purchase
from signerd_client.reply import Reply
from signerd_client.signer import AsyncSigner, Signer
from signerd_client.x402 import scope

GetHeader = Callable[[str], str | None]


@dataclass
class _Seen:
    challenge: Reply
    purchase: Purchase
    url: str = ""


_seen: ContextVar[_Seen] = ContextVar("signerd_challenge")


class _Seam(x402HTTPClientBase):
    _calls: Calls
    _method: str

    def get_payment_required_response(self, get_header: GetHeader, body: Any = None) -> Any:
        # The signer gets the seller's own text: the SDK's models drop keys that the payment must echo.
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        _seen.set(_Seen(Reply(402, get_header, raw), scope.current.get() or Purchase()))
        return super().get_payment_required_response(get_header, body)

    def encode_payment_signature_header(self, payload: Any) -> dict[str, str]:
        paid = _seen.get().purchase.paid
        assert paid is not None
        return {paid.payment.header_name: paid.payment.header_value}

    async def _create(self) -> Any:
        seen = _seen.get()
        with scope.as_sdk_errors(), seen.purchase.explaining():
            if seen.purchase.wait_for_approval:
                raise InvalidRequest("The SDK's own transports cannot wait for an approval: use signerd_client.x402's.")
            payment = await seen.purchase.sign(self._calls, seen.challenge, seen.url, self._method, b"")
        return parse_payment_payload(json.loads(payment.payment_json))

    async def _conclude(self, get_header: GetHeader, status: int) -> ProcessPaymentResult:
        purchase = _seen.get().purchase
        assert purchase.paid is not None
        with scope.as_sdk_errors():
            await purchase.conclude(self._calls, purchase.paid.payment, Reply(status, get_header))
        return ProcessPaymentResult(recovered=False)


class SignerdClient(_Seam, x402HTTPClient):
    """For the SDK's httpx clients. They do not pass on the request's method, so `method` is reported for all."""

    def __init__(self, signer: AsyncSigner, method: str = "GET") -> None:
        if not isinstance(signer, AsyncSigner):
            raise TypeError("A Signer would block the event loop: use AsyncSigner.from_file().")
        x402HTTPClient.__init__(self, x402Client())
        self._calls, self._method = signer, method

    async def handle_payment_required(self, payment_required: Any, request_url: str) -> dict[str, str] | None:
        _seen.get().url = request_url
        return await super().handle_payment_required(payment_required, request_url)

    async def create_payment_payload(self, payment_required: Any) -> Any:
        return await self._create()

    async def process_payment_result(
        self, payment_payload: Any, get_header: GetHeader, status: int
    ) -> ProcessPaymentResult:
        return await self._conclude(get_header, status)


class SignerdClientSync(_Seam, x402HTTPClientSync):
    """For the SDK's requests clients. They do not pass on the request's method, so `method` is reported for all."""

    def __init__(self, signer: Signer, method: str = "GET") -> None:
        if not isinstance(signer, Signer):
            raise TypeError("requests needs a Signer: make one with Signer.from_file().")
        x402HTTPClientSync.__init__(self, x402ClientSync())
        self._calls, self._method = signer.calls, method

    def handle_payment_required(self, payment_required: Any, request_url: str) -> dict[str, str] | None:
        _seen.get().url = request_url
        return super().handle_payment_required(payment_required, request_url)

    def create_payment_payload(self, payment_required: Any) -> Any:
        return blocking.run(self._create())

    def process_payment_result(self, payment_payload: Any, get_header: GetHeader, status: int) -> ProcessPaymentResult:
        return blocking.run(self._conclude(get_header, status))
