"""`signerd serve`: starts the gate and its port, keeps them going, and drains them at the end."""

import asyncio
import signal
import socket
from contextlib import suppress
from functools import partial

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from policy.verdict import Denial
from signerd.certificates import Authority
from signerd.chain.background import reconcile_forever
from signerd.errors import SignerdError
from signerd.gate import upkeep
from signerd.gate.devices import Devices
from signerd.gate.gate import Gate
from signerd.gate.request import Answer, Request, Signed
from signerd.home import Home
from signerd.review.panel import reviewer_for
from signerd.server.metrics import Metrics
from signerd.server.service import SignerService
from signerd.server.throttle import Throttle, journal_refusals
from signerd.settings.section import split_endpoint
from signerd.store.books import Books
from signerd.store.clock import ClockWatch
from signerd.store.daemons import HEARTBEAT, Daemon
from signerd_client.gen import signer_pb2, signer_pb2_grpc

log = structlog.get_logger()

SERVICE = signer_pb2.DESCRIPTOR.services_by_name["Signer"].full_name
DRAIN_SECONDS = 5

_OPTIONS = (
    ("grpc.max_receive_message_length", 1024 * 1024),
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
        self._gate = Gate(self._store, Devices(home.device_specs))
        self._throttle = Throttle(self._settings.throttle)
        self._gate.reviewer = reviewer_for(home, self._gate)
        self._metrics = Metrics(home, self._gate, self._throttle)
        self._service = SignerService(self._gate, self._throttle, self._on_answer)
        self._owners = self._settings.owners
        self._health = health.aio.HealthServicer()
        self._trouble: dict[str, str | None] = {}

    async def run(self) -> None:
        stop = asyncio.Event()
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, stop.set)
        server = self._bind()
        reconciling = asyncio.create_task(reconcile_forever(self._home))
        try:
            await self._gate.devices.refresh()
            await self._beat()
            await server.start()
            log.info("listening", address=self._settings.listen)
            while not stop.is_set():
                beat = asyncio.create_task(self._beat_and_rest())
                stopping = asyncio.create_task(stop.wait())
                await asyncio.wait([beat, stopping], return_when=asyncio.FIRST_COMPLETED)
                beat.cancel()
                stopping.cancel()
        finally:
            reconciling.cancel()
            await self._drain(server)

    def _bind(self) -> grpc.aio.Server:
        authority = Authority(self._home.ca_certificate, self._home.ca_key)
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

    async def _beat_and_rest(self) -> None:
        await asyncio.sleep(HEARTBEAT / 1000)
        try:
            await self._gate.devices.refresh()
            if (owners := self._home.settings().owners) != self._owners:
                self._owners = owners
                self._store.forget_policy()
            self._report("settings", None)
        except SignerdError as error:
            self._report("settings", str(error))
        await self._beat()

    async def _beat(self) -> None:
        refusals, devices = self._throttle.refusals(), self._gate.devices.states()

        def write(books: Books) -> str | None:
            upkeep.beat(books, Daemon(self._name, self._gate.id, books.wall, devices))
            journal_refusals(books, refusals)
            return books.state.clock_fault

        def tidy(books: Books) -> str | None:
            books.policy  # noqa: B018  (raises if it cannot be used)
            upkeep.void_orphans(books, self._gate.id, self._gate.is_signing)
            return self._home.drift(books)

        try:
            trouble = await self._gate.writer.run(write)
            self._throttle.journaled(refusals)
            self._report("policy", await self._gate.writer.run(tidy))
        except SignerdError as error:
            trouble = str(error)
        self._report("signing", trouble)
        for name, (ok, detail) in devices.items():
            self._report(f"device {name}", None if ok else detail)
        serving = health_pb2.HealthCheckResponse.NOT_SERVING if trouble else health_pb2.HealthCheckResponse.SERVING
        for service in ("", SERVICE):
            await self._health.set(service, serving)

    def _on_answer(self, request: Request, answer: Answer) -> None:
        self._metrics.count(request, answer)
        result = "signed" if isinstance(answer, Signed) else answer.tag if isinstance(answer, Denial) else "pending"
        log.debug("decided", agent=request.purchase.agent, request_id=request.request_id, result=result)

    def _report(self, part: str, trouble: str | None) -> None:
        """Logs each trouble once, and its end."""
        if trouble != self._trouble.get(part):
            self._trouble[part] = trouble
            if trouble:
                log.warning(trouble, part=part)
            else:
                log.info("in order again", part=part)

    async def _drain(self, server: grpc.aio.Server) -> None:
        self._service.closing = True
        await self._health.enter_graceful_shutdown()
        await asyncio.gather(server.stop(DRAIN_SECONDS + 2), self._gate.drain(DRAIN_SECONDS))
        with suppress(SignerdError, TimeoutError):
            async with asyncio.timeout(2):
                await self._gate.writer.run(partial(journal_refusals, refusals=self._throttle.refusals()))
                await self._gate.writer.run(partial(upkeep.stop, name=self._name))
        self._gate.writer.close()
        self._metrics.close()
        log.info("stopped")


async def serve(home: Home) -> None:
    await SignerDaemon(home).run()
