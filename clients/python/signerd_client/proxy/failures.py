"""The proxy's own answers: JSON in the shape that API SDKs show to their users."""

from __future__ import annotations

import json
from typing import Any

from signerd_client import errors
from signerd_client.catalog import plain
from signerd_client.outcome import Outcome
from signerd_client.proxy.addresses import Rejected
from signerd_client.proxy.headers import Pairs


class SellerUnreachable(errors.SignerError):
    """No answer came to a request that had no payment."""


# The first that fits. SDKs retry 408, 409, 429 and 5xx unasked, so no lasting decision has one of those.
_KINDS: tuple[tuple[type[errors.SignerError], int, str], ...] = (
    (errors.Denied, 403, "denied"),
    (errors.Pending, 402, "held"),
    (errors.AlreadyDelivered, 410, "already_delivered"),
    (errors.WalletEmpty, 402, "wallet_empty"),
    (errors.PaymentUnconfirmed, 502, "unconfirmed"),
    (errors.InvalidRequest, 400, "invalid_request"),
    (errors.Unauthenticated, 403, "credential"),
    (errors.PermissionDenied, 403, "credential"),
    (errors.Throttled, 429, "throttled"),
    (errors.Unavailable, 503, "signer_unavailable"),
    (SellerUnreachable, 502, "seller_unreachable"),
    (errors.SignerError, 500, "error"),
)


def answer(error: errors.SignerError) -> tuple[int, Pairs, bytes]:
    status, kind = next((status, kind) for base, status, kind in _KINDS if isinstance(error, base))
    more: dict[str, Any] = {}
    match error:
        case Rejected():
            status, kind, more = error.status, "rejected", {"tag": error.tag}
        case errors.Denied():
            more = {"code": error.code, "tag": error.tag, "retry_at": error.retry_at, "transaction": error.transaction}
            more["nearest"] = list(map(plain, error.nearest))
            if error.wallet_busy:
                status, kind = 429, "wallet_busy"
        case errors.Pending():
            more = {"code": error.code, "approval_id": error.approval_id, "expires_at": error.expires_at}
        case errors.PaymentUnconfirmed():
            more = {"transaction": error.transaction, "pending": error.settlement and error.settlement.pending}
            if error.outcome is Outcome.REFUSED:
                status, kind = 410, "refused"
    more["seller_said"] = error.seller_said
    fields = {"message": str(error), "type": kind, "outcome": error.outcome, "request_id": error.request_id, **more}
    body = json.dumps({"error": {key: value for key, value in fields.items() if value}}).encode() + b"\n"
    headers = {"content-type": "application/json", "content-length": str(len(body)), "signerd-outcome": error.outcome}
    if error.outcome is not Outcome.NOT_PAID or status not in (429, 502, 503):
        headers["x-should-retry"] = "false"
    if isinstance(error, errors.Denied):
        headers["signerd-denial"] = error.tag
    if kind == "wallet_busy":
        headers["retry-after"] = "2"
    if isinstance(error, errors.Pending):
        headers["signerd-approval-id"] = error.approval_id
    return status, [(name.encode(), value.encode()) for name, value in headers.items()], body
