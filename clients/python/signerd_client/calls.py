"""The signer's calls as Python methods: arguments to messages, and answers to results or errors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol, TypeVar

from signerd_client import arguments
from signerd_client.arguments import Amount, Moment, PlainTerms, message
from signerd_client.catalog import add_page
from signerd_client.connection import Connection
from signerd_client.errors import Denied, InvalidRequest, Pending, PermissionDenied, SignerError, Unavailable
from signerd_client.gen import signer_pb2 as pb
from signerd_client.outcome import Outcome
from signerd_client.payment import Payment
from signerd_client.tracing import Span

T = TypeVar("T")

TIMEOUT = 30.0
#: A key on a Ledger waits up to five minutes for its button.
AUTHORIZE_TIMEOUT = 330.0
SPENDING_TIMEOUT = 300.0


class _Default(int):
    """A number that the caller did not give."""


#: How many payments are listed if there is no filter.
LATEST = _Default(50)


class Page(list[T]):
    """A list that may be the start of a longer one."""

    #: The `page_token` that gives the rest. Empty if there is no more.
    next_page_token = ""
    #: For payments: Unix seconds before which most are archived, and so missing here. 0 if none is.
    archived_before = 0


class Calls:
    """The calls of one agent, for one customer or none. An empty agent stands for the only one of the credential."""

    def __init__(self, connection: Connection, agent: str = "", customer: str = "") -> None:
        self.connection = connection
        self.agent = agent
        self.customer = customer
        self.tries = connection.tries

    @property
    def buyer(self) -> dict[str, str]:
        """The fields by which a request says whom it is for."""
        return {"agent": self.agent, "customer": self.customer}

    @property
    def key(self) -> tuple[str, str]:
        """Within it, a request id names one purchase."""
        return self.agent, self.customer

    def own_customer(self, name: str) -> str:
        """Code that is handed one customer's signer object does not get another's from it."""
        if self.customer not in ("", arguments.customer(name)):
            raise PermissionDenied("This signer object is for one customer. Only the gateway's own names another.")
        return name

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
            **self.buyer,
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
        span = Span(self.agent, self.customer, request.url, request.method)
        try:
            payment = decision(await self.decide(request, span, timeout, request_id), request_id)
        except BaseException as error:
            span.end(error.outcome if isinstance(error, SignerError) else Outcome.UNKNOWN)
            raise
        span.end(Outcome.UNKNOWN, only_signs=True)
        return payment

    async def decide(
        self, request: pb.AuthorizeRequest, span: Span, timeout: float, retry_id: str
    ) -> pb.AuthorizeResponse:
        """The signer's answer to Authorize, as it came."""
        request.trace_id = span.trace_id
        answer = await self.tries.authorize(request, timeout, retry_id)
        if answer.HasField("signed"):
            self._require_customer(answer.customer)
        span.decided(answer)
        return answer

    def _require_customer(self, answered: str) -> None:
        if self.customer not in ("", answered):
            raise SignerError("This signer knows no customers, so it would not keep their limits. Upgrade signerd.")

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
            **self.buyer,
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
        request = message(pb.GetStatusRequest, **self.buyer)
        answer: pb.GetStatusResponse = await self.connection.call("GetStatus", request, timeout)
        return answer

    async def catalog(
        self,
        search: str = "",
        *,
        payee: str = "",
        page_token: str = "",
        all_pages: bool = False,
        timeout: float = TIMEOUT,
    ) -> pb.GetCatalogResponse:
        """What this caller may buy now: payees, routes, highest prices, inputs, and what is left.

        It is one page, small enough for a model, unless `all_pages` is set. `search` takes a few words.
        """
        request = message(pb.GetCatalogRequest, **self.buyer, search=search, payee=payee, page_token=page_token)
        found: pb.GetCatalogResponse = await self.connection.call("GetCatalog", request, timeout)
        while all_pages and found.next_page_token:
            request.page_token = found.next_page_token
            page: pb.GetCatalogResponse = await self.connection.call("GetCatalog", request, timeout)
            if page.HasField("inactive"):
                return page
            add_page(found, page)
        return found

    async def paying_status(self) -> pb.GetStatusResponse:
        """For a server that pays for a model, which must not see or act as the whole of a gateway."""
        status = await self.status()
        if status.viewer:
            raise PermissionDenied("This is a viewer's credential, which cannot pay.")
        if status.has_customers and not status.HasField("customer"):
            why = f"Agent {status.agent} pays only for a customer. Whoever starts this names one with --customer NAME."
            raise Denied(why, code="PA_POLICY_INACTIVE", tag="customer.missing")
        return status

    async def payments(
        self,
        limit: int | None = LATEST,
        *,
        month: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        task: str | None = None,
        labels: Mapping[str, str] | None = None,
        page_token: str = "",
        timeout: float = TIMEOUT,
    ) -> Page[pb.Payment]:
        """Payments, newest first: the latest 50, or all that match a filter, or all with `limit=None`.

        `month` is like "2027-01". It and a plain day are in the policy's time zone. `since` is included and `until`
        is not. `task` is an `id` or a `task_id`, and covers the tasks below it.
        """
        filters = {
            "month": arguments.not_empty(month, "month"),
            **arguments.bound(since, "since"),
            **arguments.bound(until, "until"),
            "task": arguments.not_empty(task, "task"),
            "labels": labels,
        }
        if limit is LATEST and any(filters.values()):
            # A month that is cut short in silence would make a wrong bill.
            limit = None
        request = message(pb.ListPaymentsRequest, **self.buyer, **filters, page_token=page_token)
        return await self._pages("ListPayments", request, "payments", limit, timeout)

    async def spending(
        self, month: str | None = None, by: Sequence[str] = (), *, timeout: float = SPENDING_TIMEOUT
    ) -> pb.SpendingResponse:
        """The `lines` and `total` of `signerd statement --by`, for this month or one such as "2027-01".

        `by` takes "customer", "payee", "job", "task", "team", "agent", "label" and "label:KEY".
        """
        keys = [by] if isinstance(by, str) else by
        request = message(pb.SpendingRequest, **self.buyer, month=arguments.not_empty(month, "month"), by=keys)
        parts: list[pb.SpendingResponse] = await self.connection.call("Spending", request, timeout)
        if not (parts and parts[-1].HasField("total")):
            raise Unavailable("The signer's answer ended before its total. Ask again.")
        last, lines = parts[-1], (line for part in parts for line in part.lines)
        heading = {name: getattr(last, name) for name in ("month", "timezone", "currency", "by", "archived_before")}
        return pb.SpendingResponse(lines=lines, total=last.total, **heading)

    async def set_customer(
        self,
        name: str,
        *,
        budgets: Mapping[str, Amount] | None = None,
        active: bool | None = None,
        labels: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> pb.Customer:
        """Makes a customer or changes its terms. What is left out stays as it is, and no budget is given back.

        `budgets` and `labels` replace those that were set before. With `budgets={}`, the policy's apply again.
        """
        if not isinstance(active, bool | None):
            raise InvalidRequest("`active` takes True or False.")
        if self.customer:
            raise PermissionDenied("This signer object is for one customer. Only the gateway's own sets terms.")
        request = message(
            pb.SetCustomerRequest,
            agent=self.agent,
            customer=arguments.customer(name),
            budgets=arguments.budgets(budgets),
            active=active,
            labels=None if labels is None else {"entries": labels},
        )
        answer: pb.SetCustomerResponse = await self.connection.call("SetCustomer", request, timeout)
        return answer.customer

    async def list_customers(
        self, limit: int | None = None, *, min_used_percent: int = 0, page_token: str = "", timeout: float = TIMEOUT
    ) -> Page[pb.Customer]:
        """The agent's customers, newest first. With `min_used_percent=80`, only those that are near a limit."""
        if self.customer:
            raise PermissionDenied("This signer object is for one customer. Only the gateway's own lists them.")
        request = message(
            pb.ListCustomersRequest, agent=self.agent, min_used_percent=min_used_percent, page_token=page_token
        )
        return await self._pages("ListCustomers", request, "customers", limit, timeout)

    async def sign_in(
        self,
        *,
        url: str,
        header: str | None = None,
        body: bytes | str | None = None,
        method: str = "GET",
        tool: str = "",
        timeout: float = TIMEOUT,
    ) -> pb.SignedIn:
        """A proof of the wallet for a 402 that offers sign-in-with-x, or raises Denied. It pays nothing.

        A customer signs in only for a route that it has paid for, which `method` and `tool` are part of.
        """
        challenge = arguments.price(header, body, None, None, 0)
        now = int(self.tries.clock.time())
        request = message(
            pb.SignInRequest, url=str(url), method=method, tool=tool, **self.buyer, caller_time=now, **challenge
        )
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
            request = message(pb.WaitForApprovalRequest, approval_id=approval_id, **self.buyer, timeout_seconds=seconds)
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
        amount: str = "",
        timeout: float = TIMEOUT,
    ) -> None:
        """Notes what the seller answered to a payment, with its receipt's `amount` if any. It frees no budget."""
        request = message(
            pb.ReportSettlementRequest,
            payment_id=payment_id,
            **self.buyer,
            success=success,
            transaction=transaction,
            error=error,
            pending=pending,
            amount=amount,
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

        With no target: the customer of `for_customer`, else the agent of `for_agent`, else all that the credential
        names, or everything for a guard's.
        """
        targets = [name for name in (agent, payee, team) if name is not None]
        if len(targets) > 1:
            raise InvalidRequest("Freeze an agent, a payee or a team, not both or all in one call.")
        if self.customer and (payee is not None or team is not None):
            raise InvalidRequest("Freeze a customer, a payee or a team, not several in one call.")
        if not targets:
            agent = self.agent or None
        request = message(pb.FreezeRequest, agent=agent, payee=payee, team=team, customer=self.customer, reason=reason)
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
            pb.OpenTaskRequest, **self.buyer, terms=terms, expires_after=lasting, task_id=task_id, holder=holder
        )
        answer: pb.OpenTaskResponse = await self.connection.call("OpenTask", request, timeout)
        self._require_customer(answer.task.customer)
        return answer

    async def close_task(self, id: str = "", *, holder: str = "", timeout: float = TIMEOUT) -> pb.CloseTaskResponse:
        """Ends a task and those below it, by its `id` or `task_id`. With none, the task of this credential.

        With the `holder` that it was opened with, it ends only once every other opener has let go of it too.
        """
        request = message(pb.CloseTaskRequest, **self.buyer, id=id, holder=holder)
        answer: pb.CloseTaskResponse = await self.connection.call("CloseTask", request, timeout)
        return answer

    async def list_tasks(
        self, limit: int | None = None, *, page_token: str = "", timeout: float = TIMEOUT
    ) -> Page[pb.Task]:
        """The agent's open tasks, newest first. A task sees itself and those below it."""
        request = message(pb.ListTasksRequest, **self.buyer, page_token=page_token)
        return await self._pages("ListTasks", request, "tasks", limit, timeout)

    async def _pages(self, method: str, request: Any, field: str, limit: int | None, timeout: float) -> Page[Any]:
        found: Page[Any] = Page()
        while limit is None or len(found) < limit:
            request.page_size = 500 if limit is None else min(500, limit - len(found))
            page = await self.connection.call(method, request, timeout)
            found.extend(getattr(page, field))
            found.archived_before = getattr(page, "archived_before", 0)
            found.next_page_token = request.page_token = page.next_page_token
            if not page.next_page_token:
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
        nearest=denied.nearest,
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
