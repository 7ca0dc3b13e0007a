"""Words the tools' results for a model: a `status` to branch on, and `next` for what to do."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from signerd_client.errors import Denied, InvalidRequest, PaymentUnconfirmed, Pending, SignerError
from signerd_client.gen import signer_pb2 as pb
from signerd_client.purchase import Paid

Result = dict[str, Any]

PAGE = 40_000

_FINAL = (
    "The owner's rules decided this. Rewording the request or its reason will not help, nor will another tool or a "
    "split payment. Tell the user."
)


@dataclass(frozen=True)
class Resource:
    """A seller's answer. `content` is text, or base64 of anything else."""

    http_status: int
    content_type: str
    encoding: str
    content: str
    truncated: bool

    @classmethod
    def read(cls, http_status: int, content_type: str, charset: str | None, body: bytes, truncated: bool) -> Resource:
        if b"\0" not in body:
            try:
                # A cut can fall inside a character.
                text = body.decode(charset or "utf-8-sig", "ignore" if truncated else "strict")
                return cls(http_status, content_type[:200], "text", text.encode(errors="replace").decode(), truncated)
            except (ValueError, LookupError):
                pass
        return cls(http_status, content_type[:200], "base64", base64.b64encode(body).decode(), truncated)

    def page(self, offset: int = 0) -> Result:
        return {
            "http_status": self.http_status,
            "content_type": self.content_type,
            "encoding": self.encoding,
            "untrusted_content": self.content[offset : offset + PAGE],
            "next_offset": offset + PAGE if offset + PAGE < len(self.content) else None,
            "truncated": self.truncated,
        }

    def start(self) -> Result:
        """For an answer that is not kept, so has no later pages."""
        return self.page() | {"next_offset": None, "truncated": len(self.content) > PAGE}


def paid(purchase: Paid) -> Result:
    payment, claim = purchase.payment, purchase.settlement
    return {
        "price": payment.cost,
        "currency": payment.currency,
        "payee": payment.authorization.payee,
        "payment_id": payment.receipt.payment_id,
        "transaction": claim.transaction if claim else "",
    }


def task(task: pb.Task) -> Result:
    terms = task.terms
    return {
        "id": task.id,
        "open": task.open,
        "purpose": terms.purpose,
        "budget": terms.budget,
        "left": task.left,
        "payments": task.payments,
        "max_payments": terms.max_payments if terms.HasField("max_payments") else None,
        "prices": {payee: dict(routes.prices) for payee, routes in terms.prices.items()},
        "expires_at": moment(task.expires_at),
    }


def failure(error: SignerError) -> Result:
    match error:
        case Denied():
            return {
                "status": "denied",
                "code": error.code,
                "tag": error.tag,
                "message": error.message,
                "retry_at": moment(error.retry_at),
                "transaction": error.transaction or None,
                "next": _after_denial(error),
            }
        case Pending():
            return {
                "status": "held",
                "code": error.code,
                "message": error.message,
                "approval_id": error.approval_id,
                "expires_at": moment(error.expires_at),
                "next": "Nothing is paid yet. Tell the user that a person must approve this, then call pay_quote again "
                "with the same quote_id.",
            }
        case PaymentUnconfirmed():
            return {
                "status": "unconfirmed",
                "message": error.message,
                "next": "Call pay_quote again with the same quote_id, which cannot pay twice. A new quote could.",
            }
        case InvalidRequest():
            return {"status": "error", "message": error.message}
    return {"status": "error", "message": error.message, "next": "The same call is safe to repeat later."}


def moment(seconds: int) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat() if seconds else None


def _after_denial(denied: Denied) -> str:
    if denied.code == "PA_ALREADY_PAID" or denied.payment:
        return "A payment for this quote has already left, and a new quote would pay again. Rewording will not help."
    if denied.tag == "cap.caller":
        return "The price rose after the quote, so nothing was paid. Rewording will not help; a new quote shows it."
    return _FINAL + (" The same purchase could pass from retry_at on." if denied.retry_at else "")
