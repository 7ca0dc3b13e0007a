"""The signer's calls as Python methods: arguments to messages, and answers to results or errors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol

from signerd_client import arguments
from signerd_client.arguments import Amount, PlainTerms, message
from signerd_client.connection import Connection
from signerd_client.errors import Denied, InvalidRequest, Pending, Unavailable
from signerd_client.gen import signer_pb2 as pb
from signerd_client.payment import Payment

TIMEOUT = 30.0
#: A key on a Ledger waits up to five minutes for its button.
AUTHORIZE_TIMEOUT = 330.0


class Calls:
    """The calls of one agent. An empty name stands for the only agent of the credential."""

    def __init__(self, connection: Connection, agent: str = "") -> None:
        self.connection = connection
        self.agent = agent
        self.tries = connection.tries

    async def authorize(
        self,
        *,
        url: str,
        request_id: str,
        header: str | None = None,
        body: bytes | str | None = None,
        www_authenticate: str | None = None,
        terms: PlainTerms | None = None,
        method: str = "GET",
        request_body: bytes | str | None = None,
        body_hash: str = "",
        tool: str = "",
        requote: bool = False,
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
        `body_hash` stands for a `request_body` that is not in memory, and `tool` names a paid MCP tool. `requote` says
        that the seller refused this id's payment and asks for another amount.
        """
        request = message(
            pb.AuthorizeRequest,
            request_id=request_id,
            url=str(url),
            agent=self.agent,
            method=method,
            body_hash=body_hash or arguments.hash_body(request_body),
            tool=tool,
            requote=requote,
            reason=reason,
            labels=labels,
            max_amount=arguments.decimal(max_amount),
            context=context,
            **arguments.price(header, body, www_authenticate, terms, age),
        )
        return decision(await self.tries.authorize(request, timeout, request_id), request_id)

    async def inspect(
        self,
        *,
        url: str = "",
        header: str | None = None,
        body: bytes | str | None = None,
        www_authenticate: str | None = None,
        terms: PlainTerms | None = None,
        payment_header: str | None = None,
        request_id: str = "",
        method: str = "GET",
        request_body: bytes | str | None = None,
        body_hash: str = "",
        tool: str = "",
        requote: bool = False,
        max_amount: Amount | None = None,
        age: float = 0.0,
        this_try: pb.Try | None = None,
        timeout: float = TIMEOUT,
    ) -> pb.InspectResponse:
        """What `authorize` would answer now, with the decoded offers. Signs nothing; a denial is not raised."""
        price = (
            {"payment_header": payment_header}
            if payment_header
            else arguments.price(header, body, www_authenticate, terms, age)
        )
        request = message(
            pb.InspectRequest,
            request_id=request_id,
            url=str(url),
            agent=self.agent,
            method=method,
            body_hash=body_hash or arguments.hash_body(request_body),
            tool=tool,
            requote=requote,
            max_amount=arguments.decimal(max_amount),
            this_try=this_try,
            **price,
        )
        answer: pb.InspectResponse = await self.connection.call("Inspect", request, timeout)
        return answer

    async def status(self, *, timeout: float = TIMEOUT) -> pb.GetStatusResponse:
        """The agent's address, limits, pins and what is left of its budgets."""
        request = message(pb.GetStatusRequest, agent=self.agent)
        answer: pb.GetStatusResponse = await self.connection.call("GetStatus", request, timeout)
        return answer

    async def payments(self, limit: int | None = 50, *, timeout: float = TIMEOUT) -> list[pb.Payment]:
        """The agent's latest payments, newest first; all of them with `limit=None`."""
        return await self._pages("ListPayments", pb.ListPaymentsRequest, "payments", limit, timeout)

    async def sign_in(
        self, *, url: str, header: str | None = None, body: bytes | str | None = None, timeout: float = TIMEOUT
    ) -> pb.SignedIn:
        """A proof of the wallet for a 402 that offers sign-in-with-x, or raises Denied. It pays nothing."""
        challenge = arguments.price(header, body, None, None, 0)
        now = int(self.tries.clock.time())
        request = message(pb.SignInRequest, url=str(url), agent=self.agent, caller_time=now, **challenge)
        answer: pb.SignInResponse = await self.connection.call("SignIn", request, timeout)
        if answer.HasField("denied"):
            raise denial(answer.denied)
        return answer.signed

    async def wait_for_approval(self, approval_id: str, timeout: float | None = None) -> str:
        """Returns "approved", "denied", "expired" or "used", or "pending" once `timeout` seconds have passed."""
        clock = self.tries.clock
        deadline = clock.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            seconds = math.ceil(max(0, min(60, deadline - clock.monotonic())))
            request = message(
                pb.WaitForApprovalRequest, approval_id=approval_id, agent=self.agent, timeout_seconds=seconds
            )
            answer = await self.connection.call("WaitForApproval", request, seconds + TIMEOUT)
            if answer.state != pb.APPROVAL_STATE_PENDING or clock.monotonic() >= deadline:
                return pb.ApprovalState.Name(answer.state).removeprefix("APPROVAL_STATE_").lower()

    async def report_settlement(
        self,
        payment_id: str,
        *,
        success: bool,
        transaction: str = "",
        error: str = "",
        pending: bool = False,
        timeout: float = TIMEOUT,
    ) -> None:
        """Notes what the seller answered to a payment. It frees no budget."""
        request = message(
            pb.ReportSettlementRequest,
            payment_id=payment_id,
            agent=self.agent,
            success=success,
            transaction=transaction,
            error=error,
            pending=pending,
        )
        await self.connection.call("ReportSettlement", request, timeout)

    async def freeze(
        self,
        agent: str | None = None,
        *,
        payee: str | None = None,
        team: str | None = None,
        reason: str = "",
        timeout: float = TIMEOUT,
    ) -> pb.FreezeResponse:
        """Stops signing until an operator unfreezes.

        With no target: the agent of `for_agent`, else all that the credential names, or everything for a guard's.
        """
        targets = [name for name in (agent, payee, team) if name is not None]
        if len(targets) > 1:
            raise InvalidRequest("Freeze an agent, a payee or a team, not both or all in one call.")
        if not targets:
            agent = self.agent or None
        request = message(pb.FreezeRequest, agent=agent, payee=payee, team=team, reason=reason)
        answer: pb.FreezeResponse = await self.connection.call("Freeze", request, timeout)
        return answer

    async def request_task(
        self,
        budget: Amount,
        *,
        expires_after: str | timedelta | int | None = None,
        payees: Sequence[str] | None = None,
        prices: Mapping[str, Mapping[str, Amount]] | None = None,
        unlisted: str = "deny",
        max_payment: Amount | None = None,
        max_payments: int | None = None,
        purpose: str = "",
        labels: Mapping[str, str] | None = None,
        task_id: str = "",
        holder: str = "",
        timeout: float = TIMEOUT,
    ) -> pb.OpenTaskResponse:
        """Opens a task that may spend `budget` in its whole life, within all that this signer may do.

        `expires_after` is like "20m", or seconds; the default is an hour. `prices` lists, by payee, the only routes
        that it may buy there. With `unlisted="ask"`, another route or payee goes to a person. Opening the same
        `task_id` again gives no new budget. Those who do so side by side each give a `holder`: see `close_task`.
        """
        terms = message(
            pb.TaskTerms,
            budget=arguments.decimal(budget, "budget"),
            payees=arguments.payees(payees),
            prices=arguments.routes(prices),
            unlisted=unlisted,
            max_payment=arguments.decimal(max_payment, "max_payment"),
            max_payments=max_payments,
            purpose=purpose,
            labels=labels,
        )
        lasting = arguments.duration(expires_after)
        request = message(
            pb.OpenTaskRequest, agent=self.agent, terms=terms, expires_after=lasting, task_id=task_id, holder=holder
        )
        answer: pb.OpenTaskResponse = await self.connection.call("OpenTask", request, timeout)
        return answer

    async def close_task(self, id: str = "", *, holder: str = "", timeout: float = TIMEOUT) -> pb.CloseTaskResponse:
        """Ends a task and those below it, by its `id` or `task_id`. With none, the task of this credential.

        With the `holder` that it was opened with, it ends only once every other opener has let go of it too.
        """
        request = message(pb.CloseTaskRequest, agent=self.agent, id=id, holder=holder)
        answer: pb.CloseTaskResponse = await self.connection.call("CloseTask", request, timeout)
        return answer

    async def list_tasks(self, limit: int | None = None, *, timeout: float = TIMEOUT) -> list[pb.Task]:
        """The agent's open tasks, newest first. A task sees itself and those below it."""
        return await self._pages("ListTasks", pb.ListTasksRequest, "tasks", limit, timeout)

    async def _pages(self, method: str, kind: type, field: str, limit: int | None, timeout: float) -> list[Any]:
        found: list[Any] = []
        token = ""
        while limit is None or len(found) < limit:
            size = 500 if limit is None else min(500, limit - len(found))
            request: object = message(kind, agent=self.agent, page_size=size, page_token=token)
            page = await self.connection.call(method, request, timeout)
            found += getattr(page, field)
            if not (token := page.next_page_token):
                break
        return found


def decision(answer: pb.AuthorizeResponse, request_id: str) -> Payment:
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


def denial(denied: pb.Denied, request_id: str = "") -> Denied:
    return Denied(
        denied.message,
        request_id=request_id,
        code=denied.code,
        tag=denied.tag,
        retry_at=denied.retry_at,
        transaction=denied.transaction,
    )


class HasCalls(Protocol):
    """A Signer or an AsyncSigner, to the modules that those two import."""

    @property
    def calls(self) -> Calls: ...


def blocking_calls(signer: HasCalls) -> Calls:
    if not hasattr(signer, "calls") or not signer.calls.connection.blocks:
        raise TypeError("A blocking client needs a Signer: make one with Signer.from_file().")
    return signer.calls


def asyncio_calls(signer: HasCalls) -> Calls:
    if not hasattr(signer, "calls") or signer.calls.connection.blocks:
        raise TypeError("An asyncio client needs an AsyncSigner, since a Signer would block the event loop.")
    return signer.calls
