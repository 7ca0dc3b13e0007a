"""What a daemon needs in virtual time in place of its threads, its heartbeat's timer and its device."""

import asyncio
from types import SimpleNamespace

from tests.simulation.devices import KEYS
from tests.simulation.world import FINGERPRINTS

NO_LIMITS = {"calls_burst": 10**9, "unpaid_burst": 10**9, "entries_per_day": 10**12, "time_share": 1}
_HEARTBEAT = 1500


class SimulatedDaemon:
    """It is its own gate's only device. A subclass has `serve` and `beat`."""

    name, attended, spec = "hsm", False, SimpleNamespace(THREADS=1, workers=1)

    def __init__(self, signer, host, gate):
        self.host, self.gate = host, gate
        self._signer, self._beat_at = signer, 0
        hand_over = gate.writer._hand_over

        def commit():
            hand_over()
            while gate.writer._lines:
                gate.writer.commit_next_group()

        gate.writer._hand_over = commit

    async def answer(self, process, stream):
        # Hours of idle heartbeats would take most of a run's time.
        if "Tries" not in stream.method and self._signer.now >= self._beat_at + _HEARTBEAT:
            self._beat_at = self._signer.now
            await asyncio.shield(self.beat())
        await self.serve((FINGERPRINTS[process.agent], process.task, process.task and process.agent), stream)

    async def get(self, name):
        return self

    def is_attended(self, name):
        return False

    async def sign(self, key, message):
        await asyncio.sleep(0.01)
        return KEYS[key].sign_recoverable(message.digest(), hasher=None)[:64]
