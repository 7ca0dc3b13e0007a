"""The Signer service. No call here edits policy, approves or unfreezes."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import Any, NamedTuple, TypeVar

import grpc
import structlog

from policy.freezes import Freeze
from policy.money import format_money
from signerd.admin import freezes
from signerd.admin.status import statuses
from signerd.agent_calls import queries
from signerd.errors import Forbidden, NotFound, SignerdError, StoreError, Throttled, Unauthenticated, Unavailable
from signerd.gate.gate import Gate
from signerd.gate.request import Answer, Request, Signed, authenticate, identify, speaks_for
from signerd.identity import certificates
from signerd.identity.caller import Caller
from signerd.server import reading
from signerd.server.answers import authorize_response, inspect_response
from signerd.server.reports import payment_message, status_response
from signerd.server.throttle import Lane, Throttle
from signerd.store.database import LOCK_TIMEOUT, give_up_after
from signerd.store.registry import Credential
from signerd.store.transaction import Transaction
from signerd_client.gen import signer_pb2 as pb
from signerd_client.gen import signer_pb2_grpc

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]

log = structlog.get_logger()

MAX_WAIT = 60
MAX_AT_ONCE = 64
_POLL_APPROVAL = 0.25

_STATUS = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    Forbidden: grpc.StatusCode.PERMISSION_DENIED,
    Throttled: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    SignerdError: grpc.StatusCode.INVALID_ARGUMENT,
}
_APPROVAL_STATE = {
    "pending": pb.APPROVAL_STATE_PENDING,
    "approved": pb.APPROVAL_STATE_APPROVED,
    "denied": pb.APPROVAL_STATE_DENIED,
    "used": pb.APPROVAL_STATE_USED,
    "expired": pb.APPROVAL_STATE_EXPIRED,
    "uncollected": pb.APPROVAL_STATE_EXPIRED,
}

_caller_of = lru_cache(maxsize=4096)(certificates.caller_of)


@dataclass(slots=True)
class Call:
    caller: Caller
    agent: str
    lane: Lane


class _Failure(NamedTuple):
    status: grpc.StatusCode
    details: str


def _rpc(
    handler: Callable[["SignerService", Any, Call], Awaitable[T]],
) -> Callable[["SignerService", Any, Context], Awaitable[T | None]]:
    @wraps(handler)
    async def method(self: "SignerService", message: Any, context: Context) -> T | None:
        outcome = await self.handle(handler, message, _peer(context))
        if not isinstance(outcome, _Failure):
            return outcome
        # Not abort(), whose exception keeps the request in memory until the collector runs.
        context.set_code(outcome.status)
        context.set_details(outcome.details)
        return None

    return method


class SignerService(signer_pb2_grpc.SignerServicer):
    def __init__(self, gate: Gate, throttle: Throttle, on_answer: Callable[[Request, Answer], None]) -> None:
        self._throttle = throttle
        self.closing = False
        self._gate = gate
        self._on_answer = on_answer

    async def handle(
        self, handler: Callable[["SignerService", Any, Call], Awaitable[T]], message: Any, caller: Caller
    ) -> T | _Failure:
        """Finds out who calls, holds them to their throttle, and turns errors into statuses."""
        agent = ""
        try:
            credential = await self._credential(caller)
            # A freeze is for any number of agents, and has a lane of its own that no flood of payments fills.
            agent = "" if isinstance(message, pb.FreezeRequest) else _agent(credential, message.agent)
            lane, size = self._throttle.lane(caller.credential, agent), message.ByteSize()
            lane.enter(size)
            try:
                return await handler(self, message, Call(caller, agent, lane))
            finally:
                lane.leave(size)
        except SignerdError as error:
            status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
            self._throttle.count_refusal(caller.credential, agent, status.name)
            # Where the store lies is no business of an agent's.
            return _Failure(status, str(error).replace(f"store {self._gate.store.database.name}", "store")[:1500])
        except Exception:
            log.exception("call failed", call=handler.__name__)
            return _Failure(grpc.StatusCode.INTERNAL, "signerd failed; its log says how. Retry with the same id.")

    async def _credential(self, caller: Caller) -> Credential:
        """As last seen. The transaction that answers the call checks it again."""
        registry = self._gate.store.registry
        if registry and caller.credential in registry.credentials:
            return authenticate(registry, caller, 0)
        return await self._read(lambda tx: authenticate(tx.registry, caller, tx.now))

    async def _authorize(self, message: pb.AuthorizeRequest, call: Call) -> pb.AuthorizeResponse:
        call.lane.check_unpaid()
        async with call.lane.active:
            call.lane.check_unpaid()
            read = reading.read_authorize(message, call.caller, call.agent)
            # Charged first and given back, so that hanging up before the answer does not dodge it.
            call.lane.unpaid.take(1 + _stored_size(read.request) // 1024)
            answer = await self._gate.authorize(read.request)
        if isinstance(answer, Signed) and answer.payment.cost and not answer.repeated:
            call.lane.unpaid.take(-1)
        self._on_answer(read.request, answer)
        return authorize_response(answer, read.challenge)

    Authorize = _rpc(_authorize)

    async def AuthorizeMany(
        self, message: pb.AuthorizeManyRequest, context: Context
    ) -> AsyncIterator[pb.AuthorizeManyResponse]:
        if len(message.requests) > MAX_AT_ONCE:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"requests may hold up to {MAX_AT_ONCE}.")
        caller = _peer(context)

        async def one(index: int, request: pb.AuthorizeRequest) -> pb.AuthorizeOutcome:
            outcome = await self.handle(SignerService._authorize, request, caller)
            if isinstance(outcome, _Failure):
                return pb.AuthorizeOutcome(index=index, status=outcome.status.value[0], error=outcome.details)
            return pb.AuthorizeOutcome(index=index, response=outcome)

        waiting = {asyncio.create_task(one(*numbered)) for numbered in enumerate(message.requests)}
        try:
            while waiting:
                done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                yield pb.AuthorizeManyResponse(outcomes=[task.result() for task in done])
        finally:
            for task in waiting:
                task.cancel()

    @_rpc
    async def Inspect(self, message: pb.InspectRequest, call: Call) -> pb.InspectResponse:
        def answer(tx: Transaction) -> pb.InspectResponse:
            read = reading.read_inspect(message, call.caller, call.agent)
            return inspect_response(queries.inspect(tx, read.request), read, tx.policy)

        return await self._read_for(call, answer)

    @_rpc
    async def WaitForApproval(self, message: pb.WaitForApprovalRequest, call: Call) -> pb.WaitForApprovalResponse:
        look = partial(queries.approval, caller=call.caller, agent=call.agent, approval_id=message.approval_id)
        deadline = time.monotonic() + min(message.timeout_seconds, MAX_WAIT)
        while True:
            approval = await self._read_for(call, look)
            if approval.state != "pending" or time.monotonic() >= deadline or self.closing:
                state = _APPROVAL_STATE[approval.state]
                return pb.WaitForApprovalResponse(state=state, expires_at=approval.expires_at // 1000)
            await asyncio.sleep(_POLL_APPROVAL)

    @_rpc
    async def ReportSettlement(self, message: pb.ReportSettlementRequest, call: Call) -> pb.ReportSettlementResponse:
        report = partial(
            queries.report_settlement,
            caller=call.caller,
            agent=call.agent,
            payment_id=reading.number("payment_id", message.payment_id),
            success=message.success,
            transaction=message.transaction[:200],
            error=message.error[:500],
        )
        async with call.lane.active:
            call.lane.check_unpaid()
            call.lane.unpaid.take()
            if await self._gate.writer.run(report):
                call.lane.unpaid.take(-1)
        return pb.ReportSettlementResponse()

    @_rpc
    async def GetStatus(self, message: pb.GetStatusRequest, call: Call) -> pb.GetStatusResponse:
        def answer(tx: Transaction) -> pb.GetStatusResponse:
            _, account = identify(tx, call.caller, call.agent)
            attended = self._gate.devices.is_attended(account.wallet.device)
            return status_response(tx, statuses(tx, [account])[0], attended)

        return await self._read_for(call, answer)

    @_rpc
    async def ListPayments(self, message: pb.ListPaymentsRequest, call: Call) -> pb.ListPaymentsResponse:
        size = min(message.page_size or 50, 500)
        before = reading.number("page_token", message.page_token) if message.page_token else None
        found = await self._read_for(call, lambda tx: queries.history(tx, call.caller, call.agent, before, size + 1))
        return pb.ListPaymentsResponse(
            payments=map(payment_message, found[:size]),
            next_page_token=str(found[size - 1].id) if len(found) > size else "",
        )

    @_rpc
    async def Freeze(self, message: pb.FreezeRequest, call: Call) -> pb.FreezeResponse:
        # A long reason is cut: it must not stand in the way of a freeze.
        reason = reading.storable(message.reason[: reading.MAX_REASON])

        def stop() -> freezes.Frozen:
            with give_up_after(LOCK_TIMEOUT):
                try:
                    with self._gate.store.read() as tx:
                        credential = authenticate(tx.registry, call.caller, tx.now)
                        targets = _freeze_targets(tx, credential, message)
                except StoreError as error:
                    raise StoreError(f"{freezes.NOT_FROZEN} {error}") from error
                return freezes.freeze(self._gate.store, credential.actor, targets, reason)

        async with call.lane.reading:
            spendable = (await asyncio.to_thread(stop)).spendable
        return pb.FreezeResponse(
            spendable_count=len(spendable),
            spendable_cost=format_money(sum(payment.cost for payment in spendable)),
            spendable_until=spendable[-1].valid_before if spendable else 0,
        )

    async def _read_for(self, call: Call, work: Callable[[Transaction], T]) -> T:
        async with call.lane.reading:
            return await self._read(work)

    async def _read(self, work: Callable[[Transaction], T]) -> T:
        def read() -> T:
            with self._gate.store.read() as tx:
                return work(tx)

        return await asyncio.to_thread(read)


def _stored_size(request: Request) -> int:
    """The caller's own text, escaped as the journal holds it."""
    return len(json.dumps([request.request_id, request.purchase.target.path, request.reason, request.labels]))


def _peer(context: Context) -> Caller:
    return _caller_of(next(iter(context.auth_context()["x509_pem_cert"])))


def _agent(credential: Credential, named: str) -> str:
    if named:
        speaks_for(credential, named)
        return named
    if not credential.agents:
        raise Forbidden(f"Credential {credential.id} names no agent. A guard's can only freeze.")
    if len(credential.agents) > 1:
        raise SignerdError(f"Credential {credential.id} names {len(credential.agents)} agents. Say which, in `agent`.")
    return next(iter(credential.agents))


def _freeze_targets(tx: Transaction, credential: Credential, message: pb.FreezeRequest) -> list[Freeze]:
    if credential.guard:
        return [freezes.target(tx, message.agent or None, message.payee[:2048] or None)]
    if message.payee:
        raise Forbidden("Freezing a payee stops other agents too, so it needs a guard credential.")
    if message.agent:
        speaks_for(credential, message.agent)
    return [Freeze("agent", name) for name in ([message.agent] if message.agent else sorted(credential.agents))]
