"""`signerd serve`: starts the gate and its port, keeps them going, and drains them at the end."""

import asyncio
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from policy.verdict import Denial
from signerd.chain.background import reconcile_forever
from signerd.errors import SignerdError
from signerd.gate import steps
from signerd.gate.devices import Devices
from signerd.gate.gate import Gate
from signerd.gate.request import Answer, Request, Signed
from signerd.home.folder import Home
from signerd.identity.authority import own_authority
from signerd.identity.certificates import Authority
from signerd.review.panel import reviewer_for
from signerd.server import systemd, upkeep
from signerd.server.metrics import Metrics
from signerd.server.service import SignerService
from signerd.server.throttle import Throttle, journal_refusals
from signerd.settings.section import split_endpoint
from signerd.store import schema
from signerd.store.clock import ClockWatch
from signerd.store.daemons import HEARTBEAT, Daemon
from signerd.store.transaction import Transaction
from signerd_client.gen import signer_pb2, signer_pb2_grpc

log = structlog.get_logger()

SERVICE = signer_pb2.DESCRIPTOR.services_by_name["Signer"].full_name
DRAIN_SECONDS = 5
RESTART_SECONDS = 10
_SLOW_BEAT = 5
# Seconds that the database may be silent over one statement, while callers wait.
_PATIENCE = 10

_OPTIONS = (
    ("grpc.max_receive_message_length", 1024 * 1024),
    # gRPC cancels anyone's calls once 1,000 are waiting to be taken up. One connection may not fill that queue.
    ("grpc.max_concurrent_streams", 512),
    ("grpc.server.max_pending_requests", 8192),
    ("grpc.server.max_pending_requests_hard_limit", 16384),
    # Without this, a second daemon would share the port unnoticed.
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
)


class SignerDaemon:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._settings = home.settings()
        self._name = f"{socket.gethostname()}/{self._settings.listen}"
        self._store = home.open_store(ClockWatch())
        schema.check_sound(self._store.database)
        with self._store.read() as tx:
            self._authority = own_authority(home, tx)
        self._store.database.patience = _PATIENCE
        self._gate = Gate(self._store, Devices(home.device_specs))
        self._throttle = Throttle(self._settings.throttle)
        self._gate.reviewer = reviewer_for(home, self._gate)
        self._metrics = Metrics(home, self._gate, self._throttle)
        self._service = SignerService(self._gate, self._throttle, self._on_answer)
        self._owners = self._settings.owners
        self._health = health.aio.HealthServicer()
        self._trouble: dict[str, str | None] = {}
        self._writing: asyncio.Task[None] | None = None

    async def run(self, on_stop: Callable[[], None] | None = None) -> None:
        stop = asyncio.Event()
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, stop.set)
        # Both ports come first: a second daemon must fail before it takes the first one's place in the store.
        server = self._bind(self._authority)
        self._metrics.start(self._trouble, self._authority.expires)
        tasks: list[asyncio.Task[None]] = []
        try:
            await self._gate.devices.refresh()
            tasks.append(asyncio.create_task(self._serve(server)))
            tasks[0].add_done_callback(lambda _: stop.set())
            tasks.append(asyncio.create_task(self._reconcile()))
            await stop.wait()
            if tasks[0].done():
                tasks[0].result()
        finally:
            if on_stop:
                on_stop()
            for task in tasks:
                task.cancel()
            await self._drain(server)

    def _bind(self, authority: Authority) -> grpc.aio.Server:
        issued = authority.for_server(split_endpoint(endpoint)[0] for endpoint in self._settings.endpoints)
        credentials = grpc.ssl_server_credentials(
            [(issued.key.encode(), issued.certificate.encode())], authority.pem.encode(), require_client_auth=True
        )
        server = grpc.aio.server(options=_OPTIONS)
        signer_pb2_grpc.add_SignerServicer_to_server(self._service, server)  # type: ignore[no-untyped-call]
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        try:
            server.add_secure_port(self._settings.listen, credentials)
        except RuntimeError as error:
            raise SignerdError(
                f"Cannot listen on {self._settings.listen}: the port is in use, perhaps by another signerd, or the "
                f"address is not this host's. Change `listen` in {self._home.settings_file}."
            ) from error
        return server

    async def _serve(self, server: grpc.aio.Server) -> None:
        await self._beat()
        await server.start()
        log.info("listening", address=self._settings.listen)
        systemd.notify("READY=1")
        while True:
            await asyncio.sleep(HEARTBEAT / 1000)
            await self._follow_settings()
            await self._beat()

    async def _reconcile(self) -> None:
        """Signing does not need it, so a failure is reported and it is started again."""
        while True:
            attempt = asyncio.create_task(reconcile_forever(self._home))
            try:
                await asyncio.wait([attempt], timeout=RESTART_SECONDS)
                if not attempt.done():
                    self._report("reconciliation", None)
                await attempt
                return
            except Exception as error:
                self._report_failure("reconciliation", error)
            finally:
                attempt.cancel()
            await asyncio.sleep(RESTART_SECONDS)

    async def _follow_settings(self) -> None:
        try:
            await self._gate.devices.refresh()
            if (owners := self._home.settings().owners) != self._owners:
                self._owners = owners
                self._store.forget_policy()
            self._report("settings", None)
        except Exception as error:
            self._report_failure("settings", error)

    async def _beat(self) -> None:
        devices = self._gate.devices.states()
        for part in [part for part in self._trouble if part.startswith("device ")]:
            if part.removeprefix("device ") not in devices:
                del self._trouble[part]
        for name, (ok, detail) in devices.items():
            self._report(f"device {name}", None if ok else detail)
        no_device = bool(devices) and not any(ok for ok, _ in devices.values())

        # Not cancelled with its caller: counts that it commits must be taken off the throttle's.
        self._writing = asyncio.create_task(self._write_beat(devices))
        if not (await asyncio.wait([self._writing], timeout=_SLOW_BEAT))[0]:
            self._report("signing", f"The store {self._store.database.name} has not answered for {_SLOW_BEAT}s.")
            await self._set_health(False)
            await asyncio.wait([self._writing])
        await self._set_health(not (self._trouble["signing"] or no_device))

    async def _write_beat(self, devices: dict[str, tuple[bool, str]]) -> None:
        refusals = self._throttle.refusals()

        def announce(tx: Transaction) -> None:
            upkeep.beat(tx, Daemon(self._name, self._gate.id, tx.wall, devices))
            journal_refusals(tx, refusals)

        def tidy(tx: Transaction) -> str | None:
            tx.policy  # noqa: B018  (raises if it cannot be used)
            steps.require_clock(tx)
            upkeep.void_orphans(tx, self._gate.id, self._gate.is_signing)
            return self._home.drift(tx)

        try:
            await self._gate.writer.run(announce)
            self._throttle.journaled(refusals)
            self._report("policy", await self._gate.writer.run(tidy))
            self._report("signing", None)
        except Exception as error:
            self._report_failure("signing", error)

    async def _set_health(self, well: bool) -> None:
        status = health_pb2.HealthCheckResponse.SERVING if well else health_pb2.HealthCheckResponse.NOT_SERVING
        for service in ("", SERVICE):
            await self._health.set(service, status)

    def _on_answer(self, request: Request, answer: Answer) -> None:
        self._metrics.count(request, answer)
        result = "signed" if isinstance(answer, Signed) else answer.tag if isinstance(answer, Denial) else "pending"
        log.debug("decided", agent=request.purchase.agent, request_id=request.request_id, result=result)

    def _report(self, part: str, trouble: str | None, bug: Exception | None = None) -> None:
        """Logs each trouble once, and its end."""
        before, self._trouble[part] = self._trouble.get(part), trouble
        if trouble == before:
            return
        if bug:
            log.error(trouble, part=part, exc_info=bug)
        elif trouble:
            log.warning(trouble, part=part)
        else:
            log.info("in order again", part=part)

    def _report_failure(self, part: str, error: Exception) -> None:
        if isinstance(error, SignerdError):
            self._report(part, str(error))
        else:
            self._report(part, f"It failed with {type(error).__name__}, and will be tried again.", error)

    async def _drain(self, server: grpc.aio.Server) -> None:
        systemd.notify("STOPPING=1")
        self._service.closing = True
        await self._health.enter_graceful_shutdown()
        await asyncio.gather(server.stop(DRAIN_SECONDS + 2), self._gate.drain(DRAIN_SECONDS))
        with suppress(SignerdError, TimeoutError):
            async with asyncio.timeout(2):
                if self._writing:
                    await self._writing
                refusals = self._throttle.refusals()

                def leave(tx: Transaction) -> None:
                    journal_refusals(tx, refusals)
                    upkeep.stop(tx, self._name)

                await self._gate.writer.run(leave)
        self._gate.writer.close()
        self._metrics.close()
        log.info("stopped")


async def serve(home: Home, on_stop: Callable[[], None] | None = None) -> None:
    await SignerDaemon(home).run(on_stop)
