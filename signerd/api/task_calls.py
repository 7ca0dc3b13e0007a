"""OpenTask, CloseTask and ListTasks, and the Freeze of a task's credential."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from policy import task_terms
from signerd.api import reading
from signerd.api.status_answers import closed_response, spendable_fields, task_message
from signerd.api.work import Work
from signerd.core.actors import Caller
from signerd.core.gate import own_tasks
from signerd.core.gate.writer import Writer
from signerd.core.identity.certificates import Authority, credential_text
from signerd.core.store.transaction import Transaction
from signerd.errors import Forbidden, SignerdError
from signerd.port.calls import Call
from signerd.queries import agent_view
from signerd.queries.tasks import spendable_in, task_status
from signerd_client.gen import signer_pb2 as pb

# A task's certificate outlasts it, so that its worker is told that it has ended and can still report a settlement.
_GRACE = timedelta(days=1)


class TaskCalls:
    def __init__(self, writer: Writer, work: Work, authority: Authority, endpoints: Callable[[], list[str]]) -> None:
        self._writer, self._work, self._authority, self._endpoints = writer, work, authority, endpoints

    async def open(self, message: pb.OpenTaskRequest, call: Call) -> pb.OpenTaskResponse:
        async def opened() -> pb.OpenTaskResponse:
            with call.timed():
                opening = _opening(message)
            # Its terms are stored twice, in its row and in the journal.
            call.share.take_unpaid(extra := message.terms.ByteSize() // 512)
            call.share.check_entries()
            job = partial(own_tasks.open_task, caller=call.caller, agent=call.agent, opening=opening)
            status = await self._writer.run(lambda tx: task_status(tx, job(tx)))
            call.share.take_entries(2 + extra)  # its end is one too
            with call.timed():
                task = status.task
                life = timedelta(milliseconds=task.expires_at - task.opened_at) + _GRACE
                worker = Caller(call.caller.credential, task.id, task.agent, task.customer, call.caller.job)
                issued = self._authority.for_client(life, worker)
                text = credential_text(
                    task.id,
                    [task.agent],
                    self._endpoints(),
                    self._authority,
                    issued,
                    task=task.id,
                    customer=task.customer,
                )
                return pb.OpenTaskResponse(task=task_message(status), credential=text)

        return await self._work.write(call, opened)

    async def close(self, message: pb.CloseTaskRequest, call: Call) -> pb.CloseTaskResponse:
        task_id = await self._close(call, reading.storable(message.id), _holder(message))
        return await self._work.read(
            call, lambda tx: closed_response(tx, own_tasks.own_task(tx, call.caller, call.agent, task_id))
        )

    async def freeze(self, message: pb.FreezeRequest, call: Call) -> pb.FreezeResponse:
        if message.payee or message.team:
            raise Forbidden("NOT FROZEN. A task's credential can only close its own task.")
        task_id = await self._close(call, "")
        spendable = await self._work.read(
            call, lambda tx: spendable_in(tx, own_tasks.own_task(tx, call.caller, call.agent, task_id))
        )
        return pb.FreezeResponse(**spendable_fields(spendable))

    async def list_open(self, message: pb.ListTasksRequest, call: Call) -> pb.ListTasksResponse:
        size, before = reading.page(message)

        def answer(tx: Transaction) -> pb.ListTasksResponse:
            found = agent_view.list_tasks(tx, call.caller, call.agent, before, size + 1)
            return pb.ListTasksResponse(
                tasks=map(task_message, found[:size]),
                next_page_token=str(found[size - 1].task.seq) if len(found) > size else "",
            )

        return await self._work.read(call, answer)

    async def _close(self, call: Call, typed: str, holder: str = "") -> str:
        """No limit on unpaid calls holds it up: a task ends only once, and opening it was counted."""
        job = partial(own_tasks.close_task, caller=call.caller, agent=call.agent, typed=typed, holder=holder)
        task, ended = await call.share.in_gate(call.caller.task, call.size, lambda: self._writer.run(job))
        if ended:
            self._work.task_ended(task)
        return task


def _holder(message: pb.OpenTaskRequest | pb.CloseTaskRequest) -> str:
    return message.holder and reading.name("holder", message.holder)


def _opening(message: pb.OpenTaskRequest) -> own_tasks.Opening:
    terms = message.terms
    try:
        parsed = task_terms.parse_terms(
            terms.budget,
            terms.payees,
            {payee: routes.prices for payee, routes in terms.prices.items()},
            terms.unlisted,
            terms.max_payment,
            terms.max_payments if terms.HasField("max_payments") else None,
            terms.purpose,
            terms.labels,
        )
        return own_tasks.Opening(
            parsed, task_terms.parse_life(message.expires_after), message.task_id, _holder(message)
        )
    except ValueError as error:
        raise SignerdError(str(error)) from error
