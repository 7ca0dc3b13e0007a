"""Today's daemon, from its port inwards. `released.py` is the same for the last release."""

from functools import partial
from unittest import mock

from signerd.api.service import SERVICE, SignerService
from signerd.api.task_calls import TaskCalls
from signerd.api.work import Work
from signerd.core import daemons, upkeep
from signerd.core.actors import Caller
from signerd.core.gate.gate import Gate
from signerd.core.gate.writer import payer
from signerd.core.store.clock_watch import ClockWatch
from signerd.port.calls import Port
from signerd.port.refusals import Refusals
from signerd.port.throttle import Throttle
from signerd.settings.sections import ThrottleSettings
from tests.simulation.purchases.daemon import NO_LIMITS, SimulatedDaemon


class Daemon(SimulatedDaemon):
    def __init__(self, signer, host):
        with mock.patch("threading.Thread"):
            gate = Gate(signer.open_store(ClockWatch(lambda: signer.now)), devices=self)
        super().__init__(signer, host, gate)
        throttle = Throttle(ThrottleSettings(**NO_LIMITS))
        self._port, work = Port(throttle, Refusals(), str, payer.set), Work(gate, throttle)
        service = SignerService(gate, self._port, work, TaskCalls(gate.writer, work, None, list), lambda *_: None)
        self._port.add(SERVICE, service.methods())

    async def serve(self, caller, stream):
        await self._port.answer(Caller(*caller), stream, None)

    async def beat(self):
        gate = self.gate
        await gate.writer.run(lambda tx: upkeep.beat(tx, daemons.Daemon(self.host.name, gate.id, tx.wall, {})))
        await gate.writer.run(partial(upkeep.void_orphans, daemon=gate.id, is_signing=gate.is_signing))
