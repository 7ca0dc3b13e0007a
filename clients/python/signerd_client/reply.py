"""Reads what a client needs of a seller's reply: whether it asks for x402, and what it claims of a payment.

Offers are read by the signer alone.
"""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from signerd_client.text import visible

CHALLENGE_HEADER = "PAYMENT-REQUIRED"
PAYMENT_HEADERS = ("PAYMENT-SIGNATURE", "X-PAYMENT")


@dataclass(frozen=True)
class Settlement:
    """The seller's word on a payment, unchecked."""

    success: bool
    transaction: str = ""
    error: str = ""


@dataclass(frozen=True)
class Reply:
    """`body` is the start of a 402's body, and empty for any other status."""

    status: int
    header: Callable[[str], str | None]
    body: bytes = b""
    received: float = field(default_factory=time.monotonic)

    @property
    def asks_for_x402(self) -> bool:
        if self.status != 402:
            return False
        # What looks like x402 but is cut short or malformed counts, so that it gets the signer's explanation.
        if header := (self.header(CHALLENGE_HEADER) or "").strip():
            fields = json_object(header)
            return "x402Version" in fields if fields else header.startswith(("{", "ey"))
        return self.body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and b'"x402Version"' in self.body

    def settlement(self) -> Settlement | None:
        """Of the reply to a paid request. None if the seller says nothing."""
        claim = json_object(self.header("PAYMENT-RESPONSE") or self.header("X-PAYMENT-RESPONSE") or "")
        if not claim and self.status != 402:
            return None
        error = _text(claim, "errorReason", 500)
        if self.status == 402 and not error:
            error = _text(json_object(self.header(CHALLENGE_HEADER) or self.body), "error", 500)
        return Settlement(claim.get("success") is True, _text(claim, "transaction", 200), error)


def json_object(value: str | bytes) -> dict[str, Any]:
    """The JSON object in a header or a body, bare or in base64. Empty if there is none."""
    try:
        text = (value if isinstance(value, str) else value.decode("utf-8-sig")).strip()
        found = json.loads(text if text.startswith("{") else base64.urlsafe_b64decode(text + "=="))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _text(fields: dict[str, Any], key: str, limit: int) -> str:
    value = fields.get(key)
    return visible(value[:limit])[:limit] if isinstance(value, str) else ""
