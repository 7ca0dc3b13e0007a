"""`signerd serve`: starts the gate and its port, keeps them going, and drains them at the end."""

import asyncio
import resource
import signal
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from typing import TypeVar

import structlog
from prometheus_client import CollectorRegistry

from policy.verdict import Denial
from signerd.api import standard_services
from signerd.api.failures import journal_refusals, words_for_agent
from signerd.api.service import SERVICE, SignerService
from signerd.api.task_calls import TaskCalls
from signerd.api.work import Work
from signerd.chain.background import reconcile_forever
from signerd.core import upkeep
from signerd.core.clock import require_clock
from signerd.core.daemons import HEARTBEAT, Daemon
from signerd.core.gate.gate import Gate
from signerd.core.gate.request import Answer, Request, Signed
from signerd.core.gate.writer import payer
from signerd.core.identity.authority import own_authority
from signerd.core.identity.certificates import Authority
from signerd.core.store import schema
from signerd.core.store.postgres import Postgres
from signerd.core.store.transaction import Transaction
from signerd.daemon.devices import Devices
from signerd.daemon.health import Health, send_agents_elsewhere, tell_systemd
from signerd.daemon.metrics import Metrics
from signerd.daemon.monitoring import MonitoringPort
from signerd.drafting import price_watch
from signerd.errors import SignerdError
from signerd.home.folder import RETRY_SECONDS, Home, outage
from signerd.home.replica import Replica
from signerd.home.running import announced
from signerd.jobs.supervisor import PATIENCE, Supervisor, cause
from signerd.notify.worker import notifying
from signerd.port.calls import Port
from signerd.port.listener import Listener, bind
from signerd.port.refusals import Refusals
from signerd.port.throttle import Throttle
from signerd.port.tls import server_context
from signerd.review.voting import reviewer_for
from signerd.settings.sections import split_endpoint

T = TypeVar("T")

log = structlog.get_logger()

DRAIN_SECONDS = 5
_SLOW_BEAT = 5
# Seconds that the database may be silent over one statement, while callers wait.
_STORE_PATIENCE = 10


class SignerDaemon:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._settings = home.settings()
        self._replica = Replica(home)
        self._store = self._replica.store
        schema.check_sound(self._store.database)
        with self._store.read() as tx:
            self._authority = own_authority(tx, home.ca_certificate, home.ca_key)
        self._store.database.patience = _STORE_PATIENCE
        self._devices = Devices(home.device_specs)
        self._gate = Gate(self._store, self._devices)
        self._gate.reviewer = reviewer_for(home, self._gate)
        self._endpoints = self._settings.endpoints
        self._health = Health()
        self._supervisor = Supervisor()
        self._supervisor.watch({"upkeep": PATIENCE})
        self._refusals = Refusals()
        self._metrics = Metrics(self._gate, self._refusals, self._supervisor, self._authority.expires)
        self._throttle = Throttle(self._settings.throttle)
        self._port = Port(self._throttle, self._refusals, partial(words_for_agent, self._store.database), payer.set)
        self._work = work = Work(self._gate, self._throttle)
        task_calls = TaskCalls(self._gate.writer, work, self._authority, lambda: self._endpoints)
        self._service = SignerService(self._gate, self._port, work, task_calls, self._on_answer)
        self._writing: asyncio.Task[None] | None = None

    async def run(self, on_stop: Callable[[], None] | None = None) -> None:
        stop = asyncio.Event()
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, stop.set)
        # Both ports come first: a second daemon must fail before it takes the first one's place in the store.
        server = self._bind(self._authority)
        monitoring = MonitoringPort(self._home, self._metrics.registry, self._health)
        tasks = [asyncio.create_task(self._health.tick())]
        lifetime = AsyncExitStack()
        try:
            self._announce(lifetime)
            await lifetime.enter_async_context(notifying(self._home, self._gate.id, self._supervisor))
            await self._devices.refresh()
            tasks.append(serving := asyncio.create_task(self._serve(server)))
            serving.add_done_callback(lambda _: stop.set())
            tasks += map(asyncio.create_task, self._jobs())
            await stop.wait()
            if serving.done():
                serving.result()
        finally:
            if on_stop:
                on_stop()
            for task in tasks:
                task.cancel()
            await self._drain(server)
            await lifetime.aclose()
            monitoring.close()
            log.info("stopped")

    def _jobs(self) -> Iterator[Coroutine[None, None, None]]:
        """Besides these, upkeep is part of the heartbeat, and notifications outlast them all."""
        yield self._supervisor.run()
        yield reconcile_forever(self._home, self._supervisor, self._gate.nodes)
        yield self._supervisor.repeat("settings", self._follow_settings, HEARTBEAT / 1000)
        yield self._supervisor.repeat("prices", self._watch_prices, HEARTBEAT / 1000)
        yield self._supervisor.repeat("tasks", self._work.follow_tasks, HEARTBEAT / 1000)

    def _announce(self, until: AsyncExitStack) -> None:
        """Tells `signerd freeze` which store this daemon signs from, whatever signerd.toml says by then."""
        try:
            until.enter_context(announced(self._home.path, self._replica.location))
        except SignerdError as error:
            log.warning(str(error))

    def _bind(self, authority: Authority) -> Listener:
        issued = authority.for_server(split_endpoint(endpoint)[0] for endpoint in self._settings.endpoints)
        self._port.add(SERVICE, self._service.methods())
        standard_services.add(self._port, self._health)
        try:
            sockets = bind(self._settings.listen)
        except OSError as error:
            raise SignerdError(
                f"Cannot listen on {self._settings.listen}: the port is in use, perhaps by another signerd, or the "
                f"address is not this host's. Change `listen` in {self._home.settings_file}."
            ) from error
        listener = Listener(sockets, server_context(issued, authority.pem), self._throttle, self._port.answer)
        if isinstance(self._store.database, Postgres):
            send_agents_elsewhere(self._health, self._port, listener)
        return listener

    async def _serve(self, server: Listener) -> None:
        await self._beat()
        await server.start()
        self._health.set("starting", False)
        log.info("listening", address=self._settings.listen)
        tell_systemd("READY=1")
        while True:
            await asyncio.sleep(HEARTBEAT / 1000)
            await self._beat()

    async def _watch_prices(self) -> None:
        if seen := await asyncio.to_thread(self._read, price_watch.look):
            self._metrics.count_rises(await self._gate.writer.run(partial(price_watch.keep, seen=seen)))

    async def _follow_settings(self) -> None:
        await self._devices.refresh()
        self._endpoints = self._home.settings().endpoints

    async def _beat(self) -> None:
        devices = self._devices.states()
        self._supervisor.report_devices({name: None if ok else detail for name, (ok, detail) in devices.items()})
        self._health.set("devices", bool(devices) and not any(ok for ok, _ in devices.values()))

        # Not cancelled with its caller: counts that it commits must be taken off those that wait.
        self._writing = asyncio.create_task(self._write_beat(devices))
        if not (await asyncio.wait([self._writing], timeout=_SLOW_BEAT))[0]:
            self._supervisor.report(
                "signing", f"The store {self._store.database.name} has not answered for {_SLOW_BEAT}s."
            )
            self._health.set("signing", True)
            await asyncio.wait([self._writing])
        self._health.set("signing", bool(self._supervisor.troubles["signing"]))

    async def _write_beat(self, devices: dict[str, tuple[bool, str]]) -> None:
        refusals = self._refusals.due()

        def announce(tx: Transaction) -> None:
            self._replica.beat(tx, self._gate.id)
            upkeep.beat(tx, Daemon(self._replica.name, self._gate.id, tx.wall, devices, self._supervisor.stopped()))
            journal_refusals(tx, refusals)

        def check(tx: Transaction) -> str | None:
            require_clock(tx)
            tx.policy  # noqa: B018  (raises if it cannot be used)
            return self._home.drift(tx)

        try:
            await self._gate.writer.run(announce)
            self._refusals.journaled(refusals)
            await self._supervisor.attempt("upkeep", self._tidy)
            self._supervisor.report("policy", await asyncio.to_thread(self._read, check))
            self._supervisor.report("signing", None)
        except Exception as error:
            self._supervisor.report("signing", cause(error), None if isinstance(error, SignerdError) else error)

    async def _tidy(self) -> None:
        def tidy(tx: Transaction) -> None:
            if not tx.state.clock_fault:
                upkeep.void_orphans(tx, self._gate.id, self._gate.is_signing)

        await self._gate.writer.run(tidy)

    def _read(self, work: Callable[[Transaction], T]) -> T:
        with self._store.read() as tx:
            return work(tx)

    def _on_answer(self, request: Request, answer: Answer) -> None:
        self._metrics.count(request, answer)
        result = "signed" if isinstance(answer, Signed) else answer.tag if isinstance(answer, Denial) else "pending"
        log.debug("decided", agent=request.order.agent, request_id=request.request_id, result=result)

    async def _drain(self, server: Listener) -> None:
        tell_systemd("STOPPING=1")
        self._service.close()
        self._health.set("stopping", True)
        # The port first: a call that it has taken may not have reached the gate yet, and will need the devices.
        until = time.monotonic() + DRAIN_SECONDS
        await server.drain(DRAIN_SECONDS)
        await asyncio.gather(server.stop(2), self._gate.drain(max(until - time.monotonic(), 0)))
        with suppress(SignerdError, TimeoutError):
            async with asyncio.timeout(2):
                if self._writing:
                    await self._writing
                refusals = self._refusals.due(everything=True)

                def leave(tx: Transaction) -> None:
                    journal_refusals(tx, refusals)
                    self._replica.leave(tx)
                    upkeep.stop(tx, self._replica.name)

                await self._gate.writer.run(leave)
        self._gate.writer.close()


async def serve(home: Home, on_stop: Callable[[], None] | None = None) -> None:
    # With the usual 1,024, one credential's connections could leave none for the store or for other agents.
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if await wait_for_store(home):
        await SignerDaemon(home).run(on_stop)


async def wait_for_store(home: Home) -> bool:
    """A daemon whose database is down waits for it, healthy and unready. False if it was told to stop first."""
    home.settings()  # a mistake in them is not waited for
    if not (why := outage(home)):
        return True
    stop, health, logged = asyncio.Event(), Health(), None
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    ticking = asyncio.create_task(health.tick())
    try:
        with closing(MonitoringPort(home, CollectorRegistry(), health)):
            while why and not stop.is_set():
                if why != logged:
                    log.warning(logged := why, part="signing")
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), RETRY_SECONDS)
                why = await asyncio.to_thread(outage, home)
    finally:
        ticking.cancel()
    return not stop.is_set()
