"""Words the tools' results for a model: a `status` to branch on, and `next` for what to do."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from signerd_client.catalog import plain
from signerd_client.errors import (
    AlreadyDelivered,
    Denied,
    InvalidRequest,
    PaymentUnconfirmed,
    Pending,
    SignerError,
    WalletEmpty,
)
from signerd_client.gen import signer_pb2 as pb
from signerd_client.outcome import Outcome
from signerd_client.payment import Paid
from signerd_client.reply import Settlement
from signerd_client.text import hide_blobs

Result = dict[str, Any]

PAGE = 40_000

QUOTED = "Nothing is spent. To buy it at no more than this price, call pay_quote with this quote_id."
CEILING = (
    "The price is a ceiling: the seller charges for what is used, up to that. The budget counts all of it until the "
    "chain proves less."
)
CONTINUES = "This continues a purchase whose payment has left. Call pay_quote with this quote_id: it cannot pay twice."
POLL = "If the job is not finished, call pay_quote again later with the same quote_id, which costs nothing more."
IN_PROGRESS = {"status": "in_progress", "next": "Call pay_quote again with the same quote_id."}
_REFUSED = "The seller has the payment and refused the request. A new quote would pay again. Tell the user."
_ALREADY = "This was paid and delivered earlier, and the seller does not deliver it again. A new quote would pay again."
_UNSIGNED = "It is for sale, but by a method that signerd does not sign here. Nothing was paid. Tell the user."
_WALLET = "The wallet cannot pay this. Do not try again, with this quote or a new one. Tell the user."
_BUSY = (
    "The payment has to wait. Call pay_quote again with the same quote_id, which cannot pay twice. If it still has to "
    "wait after a few tries, give the user the message."
)
_OWNER_MUST_ACT = "This seller charges by use, and the owner has to set that up first. Give the user the message."
_OFF_THE_LIST = (
    "The owner's rules do not allow this seller or route. Rewording the request or its reason will not help. Call "
    "get_catalog for what may be bought. If nothing there fits, tell the user."
)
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

    def without(self, secrets: Iterable[str]) -> Resource:
        if self.encoding != "text":
            return self
        return replace(self, content=discreet(self.content, secrets, failed=self.http_status >= 400))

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


def discreet(text: str, secrets: Iterable[str], *, failed: bool) -> str:
    """A seller may repeat the payment or the owner's API key, above all in an error, and a model must hold neither."""
    for secret in sorted(secrets, key=len, reverse=True):
        # In the goods, a short value is more likely a word than a key.
        if len(secret) >= (6 if failed else 16):
            text = text.replace(secret, "[hidden]")
    return hide_blobs(text) if failed else text


def offer(seen: pb.InspectResponse, chosen: pb.Offer) -> Result:
    return {
        "price": chosen.cost or None,
        **({"price_is_ceiling": True} if chosen.scheme == "upto" else {}),
        "currency": seen.currency,
        "payee": chosen.terms.payee,
        "payee_name": seen.payee_name or None,
        "network": chosen.terms.network,
        "untrusted_description": seen.description,
        "warnings": [note.message for note in (*seen.warnings, *chosen.warnings)],
    }


def paid(purchase: Paid) -> Result:
    payment, claim, delivered = purchase.payment, purchase.settlement, purchase.outcome is Outcome.DELIVERED
    return {
        "status": "paid" if delivered or (claim and claim.collected) else "refused",
        "outcome": purchase.outcome,
        "price": payment.cost,
        **(metered(payment.metered, purchase.seller_cost) if payment.metered else {}),
        "currency": payment.currency,
        "payee": payment.authorization.payee,
        "payment_id": payment.receipt.payment_id,
        **_claim(claim),
        **({"untrusted_reason": claim.error} if claim and claim.error and not delivered else {}),
        **({} if delivered else {"next": _REFUSED}),
    }


def metered(figures: pb.Metered, seller_cost: str = "") -> Result:
    """What goes beside a price that is a ceiling."""
    said, proved = seller_cost or figures.seller_cost, figures.proved_cost
    return {"price_is_ceiling": True, "seller_cost": said or None, "proved_cost": proved or None}


def _claim(claim: Settlement | None) -> Result:
    return {"transaction": claim.transaction if claim else "", "pending": bool(claim and claim.pending)}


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
    said = {"untrusted_reason": error.seller_said} if error.seller_said else {}
    return {**_explained(error), "outcome": error.outcome, **said}


def _explained(error: SignerError) -> Result:
    match error:
        case Denied():
            return {
                "status": "denied",
                "code": error.code,
                "tag": error.tag,
                "message": error.own_message,
                "retry_at": moment(error.retry_at),
                "transaction": error.transaction or None,
                **({"nearest": list(map(plain, error.nearest))} if error.nearest else {}),
                "next": _after_denial(error),
            }
        case Pending():
            return {
                "status": "held",
                "code": error.code,
                "message": error.own_message,
                "approval_id": error.approval_id,
                "expires_at": moment(error.expires_at),
                "next": "Tell the user that a person must approve this, then call pay_quote again with the same "
                "quote_id.",
            }
        case AlreadyDelivered():
            return {"status": "already_delivered", "message": error.own_message, "next": _ALREADY}
        case PaymentUnconfirmed(outcome=Outcome.REFUSED):
            return {"status": "refused", "message": error.own_message, **_claim(error.settlement), "next": _REFUSED}
        case WalletEmpty():
            funded = "Once they say that it is funded, call pay_quote with the same quote_id."
            return {"status": "wallet_empty", "message": error.own_message, "next": f"{_WALLET} {funded}"}
        case PaymentUnconfirmed():
            return {
                "status": "unconfirmed",
                "message": error.own_message,
                **_claim(error.settlement),
                "next": "Call pay_quote again with the same quote_id, which cannot pay twice. A new quote could.",
            }
        case InvalidRequest():
            return {"status": "error", "message": error.own_message}
    return {"status": "error", "message": error.own_message, "next": "The same call is safe to repeat later."}


def moment(seconds: int) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat() if seconds else None


def _after_denial(denied: Denied) -> str:
    if denied.wallet_busy:
        return _BUSY
    if denied.outcome is not Outcome.NOT_PAID:
        return "A payment for this quote has already left, and a new quote would pay again. Rewording will not help."
    if denied.tag in ("wallet.allowance", "scheme.no_node", "scheme.device"):
        return f"Nothing was paid. {_OWNER_MUST_ACT}"
    if denied.code == "PA_SCHEME_NOT_SUPPORTED":
        return _UNSIGNED
    if denied.code == "PA_CHALLENGE_INVALID":
        return "The seller's offer cannot be paid as it stands. Nothing was paid. Tell the user."
    if denied.code == "PA_WALLET":
        return f"Nothing was paid. {_WALLET}"
    if denied.tag in ("route.unlisted", "payee.not_for_task", "fetch.unpinned"):
        return _OFF_THE_LIST
    if denied.tag == "cap.caller":
        return "The price rose after the quote, or is over the maximum. Nothing was paid. Rewording will not help."
    return _FINAL + (" The same purchase could pass from retry_at on." if denied.retry_at else "")
