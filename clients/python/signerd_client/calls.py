"""The signer's calls as Python methods: arguments to messages, and answers to results or errors."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeVar

from google.protobuf.message import Message

from signerd_client.connection import Connection
from signerd_client.errors import Denied, InvalidRequest, Pending, Unavailable
from signerd_client.gen import signer_pb2 as pb
from signerd_client.payment import Payment

M = TypeVar("M", bound=Message)
Amount = str | int | float | Decimal

TIMEOUT = 30.0
#: A key on a Ledger waits up to five minutes for its button.
AUTHORIZE_TIMEOUT = 330.0
#: Over the signer's limit for a challenge, within that for a message: a longer one is cut here and denied there.
CHALLENGE_CUT = 300 * 1024


class Calls:
    """The calls of one agent. An empty name stands for the only agent of the credential."""

    def __init__(self, connection: Connection, agent: str = "") -> None:
        self._connection = connection
        self._agent = agent

    async def authorize(
        self,
        *,
        url: str,
        request_id: str,
        header: str | None = None,
        body: bytes | str | None = None,
        terms: pb.Terms | Mapping[str, str | int] | None = None,
        method: str = "GET",
        request_body: bytes | str | None = None,
        reason: str = "",
        labels: Mapping[str, str] | None = None,
        max_amount: Amount | None = None,
        context: str = "",
        age: float = 0.0,
        timeout: float = AUTHORIZE_TIMEOUT,
    ) -> Payment:
        """Signs one purchase, or raises Denied or Pending. One `request_id` is paid at most once.

        `url` is the one that answered 402. Give that answer's PAYMENT-REQUIRED `header` and `body`, received `age`
        seconds ago, or plain `terms`: network, asset, payee, and amount in base units. `max_amount` is in the
        policy's currency. `reason` is for whoever approves or audits, `labels` for statements, `context` for reviewers.
        """
        request = _message(
            pb.AuthorizeRequest,
            request_id=request_id,
            url=str(url),
            agent=self._agent,
            method=method,
            body_hash=_hash(request_body),
            reason=reason,
            labels=labels,
            max_amount=_decimal(max_amount),
            context=context,
            **_price(header, body, terms, age),
        )
        answer: pb.AuthorizeResponse = await self._connection.call("Authorize", request, timeout, request_id)
        match answer.WhichOneof("result"):
            case "signed":
                return Payment.read(answer.signed, request_id)
            case "denied":
                raise denial(answer.denied, request_id)
            case "pending":
                held = answer.pending
                raise Pending(
                    held.message,
                    request_id=request_id,
                    approval_id=held.approval_id,
                    holds=held.holds,
                    expires_at=held.expires_at,
                )
        raise Unavailable("The signer's answer is of an unknown kind. Upgrade signerd-client.", request_id=request_id)

    async def inspect(
        self,
        *,
        url: str = "",
        header: str | None = None,
        body: bytes | str | None = None,
        terms: pb.Terms | Mapping[str, str | int] | None = None,
        payment_header: str | None = None,
        request_id: str = "",
        method: str = "GET",
        request_body: bytes | str | None = None,
        max_amount: Amount | None = None,
        age: float = 0.0,
        timeout: float = TIMEOUT,
    ) -> pb.InspectResponse:
        """What `authorize` would answer now, with the decoded offers. Signs nothing; a denial is not raised."""
        price = {"payment_header": payment_header} if payment_header else _price(header, body, terms, age)
        request = _message(
            pb.InspectRequest,
            request_id=request_id,
            url=str(url),
            agent=self._agent,
            method=method,
            body_hash=_hash(request_body),
            max_amount=_decimal(max_amount),
            **price,
        )
        answer: pb.InspectResponse = await self._connection.call("Inspect", request, timeout)
        return answer

    async def status(self, *, timeout: float = TIMEOUT) -> pb.GetStatusResponse:
        """The agent's address, limits, pins and what is left of its budgets."""
        request = _message(pb.GetStatusRequest, agent=self._agent)
        answer: pb.GetStatusResponse = await self._connection.call("GetStatus", request, timeout)
        return answer

    async def payments(self, limit: int | None = 50, *, timeout: float = TIMEOUT) -> list[pb.Payment]:
        """The agent's latest payments, newest first; all of them with `limit=None`."""
        found: list[pb.Payment] = []
        token = ""
        while limit is None or len(found) < limit:
            size = 500 if limit is None else min(500, limit - len(found))
            request = _message(pb.ListPaymentsRequest, agent=self._agent, page_size=size, page_token=token)
            page: pb.ListPaymentsResponse = await self._connection.call("ListPayments", request, timeout)
            found += page.payments
            if not (token := page.next_page_token):
                break
        return found

    async def wait_for_approval(self, approval_id: str, timeout: float | None = None) -> str:
        """Returns "approved", "denied", "expired" or "used", or "pending" once `timeout` seconds have passed."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            seconds = math.ceil(max(0, min(60, deadline - time.monotonic())))
            request = _message(
                pb.WaitForApprovalRequest, approval_id=approval_id, agent=self._agent, timeout_seconds=seconds
            )
            answer = await self._connection.call("WaitForApproval", request, seconds + TIMEOUT)
            if answer.state != pb.APPROVAL_STATE_PENDING or time.monotonic() >= deadline:
                return pb.ApprovalState.Name(answer.state).removeprefix("APPROVAL_STATE_").lower()

    async def report_settlement(
        self, payment_id: str, *, success: bool, transaction: str = "", error: str = "", timeout: float = TIMEOUT
    ) -> None:
        """Notes what the seller answered to a payment. It frees no budget."""
        request = _message(
            pb.ReportSettlementRequest,
            payment_id=payment_id,
            agent=self._agent,
            success=success,
            transaction=transaction,
            error=error,
        )
        await self._connection.call("ReportSettlement", request, timeout)

    async def freeze(
        self, agent: str | None = None, *, payee: str | None = None, reason: str = "", timeout: float = TIMEOUT
    ) -> pb.FreezeResponse:
        """Stops signing until an operator unfreezes.

        With no target: the agent of `for_agent`, else all that the credential names, or everything for a guard's.
        """
        if agent is not None and payee is not None:
            raise InvalidRequest("Freeze an agent or a payee, not both in one call.")
        if agent is None and payee is None:
            agent = self._agent or None
        request = _message(pb.FreezeRequest, agent=agent, payee=payee, reason=reason)
        answer: pb.FreezeResponse = await self._connection.call("Freeze", request, timeout)
        return answer


def denial(denied: pb.Denied, request_id: str = "") -> Denied:
    return Denied(
        denied.message,
        request_id=request_id,
        code=denied.code,
        tag=denied.tag,
        retry_at=denied.retry_at,
        transaction=denied.transaction,
    )


def _message(kind: type[M], **fields: Any) -> M:
    try:
        return kind(**fields)
    except (TypeError, ValueError):
        # protobuf's error does not name the field.
        for name, value in fields.items():
            try:
                kind(**{name: value})
            except (TypeError, ValueError) as error:
                raise InvalidRequest(f"`{name}` has the wrong type or is not valid text: {error}") from None
        raise


def _price(
    header: str | None, body: bytes | str | None, terms: pb.Terms | Mapping[str, str | int] | None, age: float
) -> dict[str, Any]:
    if (terms is None) == (header is None and body is None):
        raise InvalidRequest("Give either the 402's `header` and `body`, or plain `terms`.")
    if terms is not None:
        return {"terms": terms if isinstance(terms, pb.Terms) else {key: str(value) for key, value in terms.items()}}
    part = {"header": header[:CHALLENGE_CUT]} if header else {"body": _bytes(body or b"")[:CHALLENGE_CUT]}
    return {"challenge": {**part, "age_ms": max(0, round(age * 1000))}}


def _bytes(content: bytes | str) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def _hash(content: bytes | str | None) -> str:
    return hashlib.sha256(_bytes(content)).hexdigest() if content else ""


def _decimal(amount: Amount | None) -> str:
    if amount is None:
        return ""
    if isinstance(amount, float | Decimal):
        return format(Decimal(str(amount)), "f")
    if not str(amount).strip():
        # An unset shell variable must not lift the caller's maximum.
        raise InvalidRequest('`max_amount` is empty. Give a decimal such as "0.05", or leave it out.')
    return str(amount)
