"""The Signer service. No call here edits policy, approves or unfreezes."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from policy.freezes import Freeze
from policy.order import Offer, Order
from policy.verdict import Denial
from signerd.admin import kill_switch
from signerd.api import reading
from signerd.api.answers import authorize_response, inspect_response, sign_in_response
from signerd.api.catalog_answers import OFF_THE_LIST, catalog_response, name_nearest
from signerd.api.customer_calls import CustomerCalls
from signerd.api.status_answers import payments_response, spendable_fields, status_response
from signerd.api.task_calls import TaskCalls
from signerd.api.try_calls import TryCalls
from signerd.api.work import Work
from signerd.core import freezes
from signerd.core.actors import Right
from signerd.core.gate.gate import Gate
from signerd.core.gate.request import Answer, Request, Signed, authenticate, identify, may_act, speaks_for
from signerd.core.holdings import Place
from signerd.core.store.database import LOCK_TIMEOUT, give_up_after
from signerd.core.store.registry import Credential
from signerd.core.store.transaction import Transaction
from signerd.errors import Forbidden, SignerdError, Unavailable
from signerd.port.calls import Call, Method, Port
from signerd.queries import agent_view
from signerd.queries.export import Export
from signerd.queries.status import statuses
from signerd_client.gen import signer_pb2 as pb

T = TypeVar("T")

SERVICE = pb.DESCRIPTOR.services_by_name["Signer"].full_name
MAX_WAIT = 60
MAX_AT_ONCE = 64
_POLL_APPROVAL = 0.25

_APPROVAL_STATE = {
    "pending": pb.APPROVAL_STATE_PENDING,
    "approved": pb.APPROVAL_STATE_APPROVED,
    "denied": pb.APPROVAL_STATE_DENIED,
    "used": pb.APPROVAL_STATE_USED,
    "expired": pb.APPROVAL_STATE_EXPIRED,
    "uncollected": pb.APPROVAL_STATE_EXPIRED,
}


class SignerService:
    def __init__(
        self, gate: Gate, port: Port, work: Work, tasks: TaskCalls, on_answer: Callable[[Request, Answer], None]
    ) -> None:
        self._closing = False
        self._gate, self._port, self._on_answer = gate, port, on_answer
        self._work, self._tasks, self._tries = work, tasks, TryCalls(gate.writer, work)
        self._customers = CustomerCalls(gate.writer, work)

    def close(self) -> None:
        """Ends the calls that only wait."""
        self._closing = True
        self._tries.close()

    def methods(self) -> dict[str, Method]:
        def for_agent(answer: Callable[[Any, Call], Awaitable[T]]) -> Callable[[Any, Call], Awaitable[T]]:
            return partial(self._work.for_agent, answer)

        def for_viewers_too(answer: Callable[[Any, Call], Awaitable[T]]) -> Callable[[Any, Call], Awaitable[T]]:
            return partial(self._work.for_agent, answer, viewers=True)

        # A customer that has used up its share must not keep its gateway from stopping it, or raising its limit.
        set_customer = partial(self._work.for_agent, self._customers.set_terms, own_share=True)
        return {
            "Authorize": Method(pb.AuthorizeRequest, for_agent(self._authorize), writes=True),
            "AuthorizeMany": Method(pb.AuthorizeManyRequest, self._authorize_many, writes=True),
            "Inspect": Method(pb.InspectRequest, for_agent(self._inspect)),
            "WaitForApproval": Method(pb.WaitForApprovalRequest, for_agent(self._wait_for_approval)),
            "ReportSettlement": Method(
                pb.ReportSettlementRequest, for_agent(self._tries.report_settlement), writes=True
            ),
            "ReportTries": Method(pb.ReportTriesRequest, for_agent(self._tries.report), writes=True),
            "KeepTries": Method(pb.KeepTriesRequest, for_agent(self._tries.keep)),
            "GetStatus": Method(pb.GetStatusRequest, for_viewers_too(self._get_status)),
            "GetCatalog": Method(pb.GetCatalogRequest, for_viewers_too(self._get_catalog), reports=True),
            "ListPayments": Method(pb.ListPaymentsRequest, for_viewers_too(self._list_payments), reports=True),
            "Freeze": Method(pb.FreezeRequest, self._freeze, stops=True),
            "OpenTask": Method(pb.OpenTaskRequest, for_agent(self._tasks.open), writes=True),
            "CloseTask": Method(pb.CloseTaskRequest, for_agent(self._tasks.close), stops=True),
            "ListTasks": Method(pb.ListTasksRequest, for_viewers_too(self._tasks.list_open)),
            "SignIn": Method(pb.SignInRequest, for_agent(self._sign_in), writes=True),
            "SetCustomer": Method(pb.SetCustomerRequest, set_customer, writes=True),
            "ListCustomers": Method(pb.ListCustomersRequest, for_viewers_too(self._customers.list_page), reports=True),
            "Spending": Method(pb.SpendingRequest, for_viewers_too(self._customers.spending), reports=True),
        }

    async def _authorize(self, message: pb.AuthorizeRequest, call: Call) -> pb.AuthorizeResponse:
        left = asyncio.Event()

        async def decide() -> tuple[Order, Answer, pb.AuthorizeResponse]:
            with call.timed():
                read = reading.read_authorize(message, call.caller, call.agent)
            request = read.request
            call.share.take_unpaid(extra := _stored_size(request) // 1024)
            if message.reports:
                request = replace(request, reports=reading.read_reports(message.reports, call.caller, call.agent))
                await self._tries.take(call, request.reports)
            if any(isinstance(offer, Offer) and not offer.amount for offer in request.offers):
                call.share.check_entries()
            answer, _ = decision = await self._gate.authorize(request, left.is_set)
            if _pays(answer):
                call.share.take_unpaid(-1)
            elif not isinstance(answer, Denial):  # denials are journaled as counts
                # A new signature is followed by its seller's word and by the chain's.
                call.share.take_entries(3 + extra if isinstance(answer, Signed) and not answer.repeated else 1)
            if call.caller.task and isinstance(answer, Denial) and answer.tag == "task.ended":
                self._work.task_ended(call.caller.task)
            self._on_answer(read.request, answer)
            with call.timed():
                return request.order, answer, authorize_response(decision, read.challenge, call.caller.customer)

        try:
            order, answer, response = await self._work.write(call, decide)
        finally:
            left.set()
        if _pays(answer):  # not reached if the caller has given up
            call.share.paid()
        if response.denied.tag in OFF_THE_LIST:
            # Outside the gate, so that it holds up no payment. The denial stands even if the store is too busy.
            with suppress(SignerdError):
                await self._work.read(
                    call, lambda tx: name_nearest(tx, response.denied, call.caller, order, self._gate.host)
                )
        return response

    async def _authorize_many(self, message: pb.AuthorizeManyRequest, call: Call) -> None:
        if len(message.requests) > MAX_AT_ONCE:
            raise SignerdError(f"requests may hold up to {MAX_AT_ONCE}.")

        async def one(index: int, request: pb.AuthorizeRequest) -> pb.AuthorizeOutcome:
            own = replace(call, size=request.ByteSize())
            try:
                response = await self._work.for_agent(self._authorize, request, own)
            except Exception as error:
                failure = self._port.failure(error, own)
                return pb.AuthorizeOutcome(index=index, status=failure.status.value[0], error=failure.details)
            return pb.AuthorizeOutcome(index=index, response=response)

        call.share.take_calls(more := max(len(message.requests) - 1, 0))
        with call.share.under_way(more):
            waiting = {asyncio.create_task(one(*numbered)) for numbered in enumerate(message.requests)}
            try:
                while waiting:
                    done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                    await call.send(pb.AuthorizeManyResponse(outcomes=[task.result() for task in done]))
            finally:
                for task in waiting:
                    task.cancel()

    async def _inspect(self, message: pb.InspectRequest, call: Call) -> pb.InspectResponse:
        def answer(tx: Transaction) -> tuple[pb.InspectResponse, Place | None]:
            read = reading.read_inspect(message, call.caller, call.agent)
            found = agent_view.inspect(tx, self._gate.hosted(read.request))
            response = inspect_response(found, read, tx.policy)
            name_nearest(tx, response.denied, call.caller, read.request.order, self._gate.host)
            return response, found.to_read

        response, to_read = await self._work.read(call, answer)
        if to_read:
            # Once for each reading, however many ask. The answer stands even if the store is too busy for this.
            with suppress(SignerdError):
                await self._gate.ask_for_reading(to_read)
        return response

    async def _wait_for_approval(self, message: pb.WaitForApprovalRequest, call: Call) -> pb.WaitForApprovalResponse:
        look = partial(agent_view.approval, caller=call.caller, agent=call.agent, approval_id=message.approval_id)
        deadline = time.monotonic() + min(message.timeout_seconds, MAX_WAIT)
        while True:
            approval = await self._work.read(call, look)
            if approval.state != "pending" or time.monotonic() >= deadline or self._closing:
                state = _APPROVAL_STATE[approval.state]
                return pb.WaitForApprovalResponse(state=state, expires_at=approval.expires_at // 1000)
            await asyncio.sleep(_POLL_APPROVAL)

    async def _get_status(self, _: pb.GetStatusRequest, call: Call) -> pb.GetStatusResponse:
        def answer(tx: Transaction) -> pb.GetStatusResponse:
            credential, account = identify(tx, call.caller, call.agent, only_reads=True)
            attended = self._gate.devices.is_attended(account.wallet.device)
            response = status_response(tx, statuses(tx, [account])[0], call.caller, attended)
            response.viewer = credential.viewer
            return response

        return await self._work.read(call, answer)

    async def _get_catalog(self, message: pb.GetCatalogRequest, call: Call) -> pb.GetCatalogResponse:
        return await self._work.report(
            call, lambda tx: catalog_response(tx, message, call.caller, call.agent, self._gate.host)
        )

    async def _list_payments(self, message: pb.ListPaymentsRequest, call: Call) -> pb.ListPaymentsResponse:
        size, before = reading.page(message)

        def answer(tx: Transaction) -> pb.ListPaymentsResponse:
            # The books can be read while the policy cannot be used.
            by_calendar = message.month or message.since_day or message.until_day
            wanted = reading.read_filter(message, Export.of(tx).timezone if by_calendar else "UTC")
            task = reading.storable(message.task)
            found = agent_view.history(tx, call.caller, call.agent, wanted, task, before, size + 1)
            gap = agent_view.gap_in_history(tx, call.caller, call.agent, wanted, task)
            response = payments_response(found, size)
            response.archived_before = gap.before // 1000 if gap else 0
            return response

        return await self._work.report(call, answer)

    async def _freeze(self, message: pb.FreezeRequest, call: Call) -> pb.FreezeResponse:
        if call.caller.task:
            return await self._work.for_agent(self._tasks.freeze, message, call)
        # A long reason is cut: it must not stand in the way of a freeze.
        reason = reading.storable(message.reason[: reading.MAX_REASON])
        if message.customer:
            # Each leaves a row, and a caller can name any number. That never holds up the freeze of an agent.
            with freezes.or_not_frozen():
                call.share.check_unpaid()
            call.share.take_unpaid()

        def stop() -> pb.FreezeResponse:
            with freezes.or_not_frozen(), give_up_after(LOCK_TIMEOUT):
                with self._gate.store.read() as tx:
                    credential = authenticate(tx.registry, call.caller, tx.now)
                    targets = _freeze_targets(tx, credential, message)
                frozen = freezes.freeze(self._gate.store, credential.actor, targets, reason)
            if frozen.spendable is None:
                raise Unavailable("It is frozen, but what can still be spent cannot be listed now. Freeze again.")
            return pb.FreezeResponse(**spendable_fields(frozen.spendable))

        return await self._work.stop(call, stop)

    async def _sign_in(self, message: pb.SignInRequest, call: Call) -> pb.SignInResponse:
        async def decide() -> pb.SignInResponse:
            with call.timed():
                request = reading.read_sign_in(message, call.caller, call.agent, time.time_ns() // 1_000_000)
            if not isinstance(answer := await self._gate.sign_in(request), Denial):
                call.share.take_entries(1)
            return sign_in_response(answer)

        return await self._work.write(call, decide)


def _pays(answer: Answer) -> bool:
    return isinstance(answer, Signed) and answer.adds > 0


def _stored_size(request: Request) -> int:
    """The caller's own text, escaped as the journal holds it."""
    return len(json.dumps([request.request_id, request.order.target.path, request.reason, request.labels]))


def _freeze_targets(tx: Transaction, credential: Credential, message: pb.FreezeRequest) -> list[Freeze]:
    may_act(credential)
    if message.customer:
        return [_customer_freeze(tx, credential, message)]
    if credential.actor.may(Right.FREEZE):
        agent, payee, team = (
            reading.storable(each[:2048]) or None for each in (message.agent, message.payee, message.team)
        )
        return [kill_switch.target(tx, agent, payee, team)]
    if message.payee or message.team:
        raise Forbidden("Freezing a payee or a team stops other agents too, so it needs a guard credential.")
    if message.agent:
        speaks_for(credential, message.agent)
    return [Freeze("agent", name) for name in ([message.agent] if message.agent else sorted(credential.agents))]


def _customer_freeze(tx: Transaction, credential: Credential, message: pb.FreezeRequest) -> Freeze:
    if message.payee or message.team:
        raise SignerdError("Give a customer, a team or a payee, but only one of the three.")
    if not message.agent and len(credential.agents) != 1:
        raise SignerdError("Say whose customer it is, in `agent`.")
    agent = reading.storable(message.agent[:2048]) or next(iter(credential.agents))
    if not credential.actor.may(Right.FREEZE):
        speaks_for(credential, agent)
    return kill_switch.customer_target(tx, agent, message.customer)
