"""The daemon's devices, which follow signerd.toml without a restart."""

import asyncio
import re
from collections.abc import Callable, Mapping

from hardware.device import Device
from hardware.errors import DeviceError, Misconfigured, PinRejected
from hardware.messages import Message
from hardware.specs import Spec
from signerd.core.gate.writer import payer
from signerd.errors import SignerdError, Unavailable
from signerd.turns import Turns

# Signatures in the queue of one device. Callers with more take turns.
_AT_A_DEVICE = 32
_ASK = "The signer's operator can see the cause and its fix with `signerd doctor`."
# The operating system and vendors' modules quote paths in errors of any kind. A derivation path is none.
_PATH = re.compile(r"""(?<![^\s"'(=])/[^\s0-9]""")


class _Shared(Device):
    """Callers take turns at it. Agents read its errors, so those name nothing of this host: `state` has them whole."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._callers = Turns(1 if self.attended else max(_AT_A_DEVICE, spec.THREADS * spec.workers))

    async def sign(self, key: str, message: Message) -> bytes:
        try:
            async with self._callers.take(id(payer.get())):
                return await super().sign(key, message)
        except PinRejected as error:
            raise Unavailable(f"Device {self.name} rejected the PIN, or could lock if given it. {_ASK}") from error
        except DeviceError as error:
            if isinstance(error, Misconfigured) or _PATH.search(str(error)):
                raise Unavailable(f"Device {self.name} is not connected, or is set up wrongly. {_ASK}") from error
            raise


class Devices:
    def __init__(self, specs: Callable[[], Mapping[str, Spec]]) -> None:
        self._specs = specs
        self._open: dict[str, tuple[Spec, Device]] = {}
        self._changing = asyncio.Lock()

    async def get(self, name: str) -> Device:
        if name not in self._open:
            try:
                await self.refresh()
            except SignerdError as error:
                raise Unavailable(f"Device {name} cannot be set up. {_ASK}") from error
        if name not in self._open:
            raise Unavailable(f"This agent's key is on device {name}, which the signer's signerd.toml does not list.")
        return self._open[name][1]

    async def refresh(self) -> None:
        async with self._changing:
            specs = self._specs()
            for name, (spec, device) in list(self._open.items()):
                if specs.get(name) != spec:
                    del self._open[name]
                    await device.close()
            for name in specs.keys() - self._open.keys():
                device = _Shared(specs[name])
                await device.start()
                self._open[name] = specs[name], device

    def states(self) -> dict[str, tuple[bool, str]]:
        """Whether each works, and what it last said. One that has not answered yet is not called down."""
        states = {name: device.state for name, (_, device) in self._open.items()}
        return {
            name: (state.ok, ". ".join([state.detail, *state.warnings]))
            for name, state in states.items()
            if state.detail != "starting"
        }

    def is_attended(self, name: str) -> bool:
        return name in self._open and self._open[name][1].attended

    async def close(self) -> None:
        await asyncio.gather(*(device.close() for _, device in self._open.values()))
