"""Finds out whom a call is for, and does its work within that caller's share: in the gate, or on a thread."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from signerd.api import reading
from signerd.core import tasks
from signerd.core.gate.gate import Gate
from signerd.core.gate.request import authenticate, may_act, speaks_for
from signerd.core.gate.writer import payer
from signerd.core.store.registry import Credential
from signerd.core.store.transaction import Transaction
from signerd.errors import Forbidden, SignerdError
from signerd.port.calls import Call
from signerd.port.throttle import Standing, Throttle

T = TypeVar("T")

_ENDED = Standing(0, False)


class Work:
    def __init__(self, gate: Gate, throttle: Throttle) -> None:
        self._gate, self._throttle = gate, throttle
        # A credential has one job at a time in each pool, so a pool's queue serves credentials in turn.
        self._readers = ThreadPoolExecutor(4, "read")
        self._reporters = ThreadPoolExecutor(2, "report")
        self._stoppers = ThreadPoolExecutor(2, "stop")
        self._guards = ThreadPoolExecutor(2, "guard")

    async def for_agent(
        self,
        answer: Callable[[Any, Call], Awaitable[T]],
        message: Any,
        call: Call,
        viewers: bool = False,
        own_share: bool = False,
    ) -> T:
        """Gives the call its agent and its customer, and holds it to their limits.

        With `viewers`, they may make it too. With `own_share`, it counts for the gateway and not for the customer.
        """
        credential = self._known(call) or await self.read(call, lambda tx: _credential(tx, call))
        if not viewers:
            may_act(credential)
        call.agent = _agent(credential, message.agent, call.caller.agent)
        self._throttle.saw(credential.fingerprint)
        if named := getattr(message, "customer", ""):
            if call.caller.task and named != call.caller.customer:
                raise Forbidden("A task's credential cannot choose its customer. Leave `customer` out.")
            call.caller = call.caller._replace(customer=reading.name("customer", named))
        whose = None if own_share and not call.caller.task else call.caller.customer
        wider, call.share = call.share, call.share.line.part(call.agent, whose, call.caller.job)
        payer.set(call.share)
        with call.share.entered(wider, call.size):
            return await answer(message, call)

    async def write(self, call: Call, work: Callable[[], Awaitable[T]]) -> T:
        """Counts the call as unpaid before it starts. Work that turns out to spend money gives that back."""
        share = call.share

        async def counted() -> T:
            share.check_unpaid()
            share.take_unpaid()
            return await work()

        share.check_unpaid()
        return await share.in_gate(call.caller.task, call.size, counted)

    async def read(self, call: Call, work: Callable[[Transaction], T]) -> T:
        return await self._on_thread(call, self._readers, partial(self._in_transaction, work))

    async def report(self, call: Call, work: Callable[[Transaction], T]) -> T:
        """A read that may take long, and so takes no thread from those that a purchase waits for."""
        return await self.aside(call, partial(self._in_transaction, work))

    async def aside(self, call: Call, work: Callable[[], T]) -> T:
        return await self._on_thread(call, self._reporters, work)

    async def stop(self, call: Call, work: Callable[[], T]) -> T:
        """Runs a freeze, which waits for the lock by itself and not behind payments. A guard's waits for no agent's."""
        registry = self._gate.store.registry
        credential = registry.credentials.get(call.caller.credential) if registry else None
        # One that was issued since the last heartbeat may be a guard's too.
        is_guard = credential is None or (credential.guard and credential.revoked_at is None)
        call.share.line.is_paced = not is_guard
        return await self._on_thread(call, self._guards if is_guard else self._stoppers, work)

    def task_ended(self, task: str) -> None:
        """From now on its calls take nothing from its opener's share."""
        self._throttle.learn(task, _ENDED)

    async def follow_tasks(self) -> None:
        """Tells the throttle of tasks that have ended in any other way, and how deep the others are."""

        def read(calling: set[str]) -> dict[str, Standing]:
            with self._gate.store.read() as tx:
                return {each: _standing(tx, each) for each in calling}

        if calling := self._throttle.take_calling():
            for task, standing in (await asyncio.to_thread(read, calling)).items():
                self._throttle.learn(task, standing)

    def _in_transaction(self, work: Callable[[Transaction], T]) -> T:
        with self._gate.store.read() as tx:
            return work(tx)

    def _known(self, call: Call) -> Credential | None:
        """As last seen. The transaction that answers the call checks it again."""
        registry = self._gate.store.registry
        if registry and call.caller.credential in registry.credentials:
            return authenticate(registry, call.caller, 0)
        return None

    async def _on_thread(self, call: Call, pool: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        loop, share = asyncio.get_running_loop(), call.share

        def timed() -> T:
            started = time.thread_time()
            try:
                return work()
            finally:
                loop.call_soon_threadsafe(share.charge, time.thread_time() - started)

        return await share.on_thread(call.caller.task, lambda: loop.run_in_executor(pool, timed))


def _standing(tx: Transaction, task_id: str) -> Standing:
    task = tasks.get(tx, task_id)  # none after a restore
    return Standing(len(tasks.chain(tx, task_id)), True) if task and task.is_open(tx.now) else _ENDED


def _credential(tx: Transaction, call: Call) -> Credential:
    return authenticate(tx.registry, call.caller, tx.now)


def _agent(credential: Credential, named: str, of_task: str | None) -> str:
    if of_task and named not in ("", of_task):
        raise Forbidden(f"This task's credential is for the agent {of_task} alone.")
    if agent := of_task or named:
        speaks_for(credential, agent)
        return agent
    if not credential.agents:
        raise Forbidden(f"Credential {credential.id} names no agent. A guard's can only freeze.")
    if len(credential.agents) > 1:
        raise SignerdError(f"Credential {credential.id} names {len(credential.agents)} agents. Say which, in `agent`.")
    return next(iter(credential.agents))
