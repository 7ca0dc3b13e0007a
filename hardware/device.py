"""An HSM or a Ledger as the rest of signerd sees it: asynchronous calls that never load or wait on vendor code."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from typing import Any, Self

from hardware.backend import DeviceState, Key
from hardware.errors import Crashed, DeviceError, Unavailable
from hardware.link import Link
from hardware.messages import Message
from hardware.specs import HsmSpec, LedgerSpec, Spec

CHECK_WHEN_WELL = 5  # seconds of silence before a check; well under the 30 s that expire a YubiHSM session
CHECK_WHEN_DOWN = 1
RENEW_WHEN_DOWN = 30  # some modules recover only in a new process


class Device:
    """Every call raises DeviceError on failure, and may be cancelled. Workers start when first needed."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.name = spec.name
        self.attended = isinstance(spec, LedgerSpec)
        self.state = DeviceState(False, "starting")
        self._links: list[Link | None] = [None] * (spec.workers if isinstance(spec, HsmSpec) else 1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._monitors: list[asyncio.Task[None]] = []
        self._signing = 0
        self._closed = False

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> None:
        """Connects in the background, and keeps `state` fresh from then on."""
        self._closed = False
        if not self._monitors:
            self._monitors = [asyncio.create_task(self._monitor(slot)) for slot in range(len(self._links))]
            await asyncio.sleep(0)  # puts the first check ahead of the caller's first request

    async def close(self) -> None:
        self._closed = True
        monitors, self._monitors = self._monitors, []
        for monitor in monitors:
            monitor.cancel()
        for link in filter(None, self._links):
            link.stop()
        await asyncio.gather(*monitors, *self._tasks, return_exceptions=True)
        self.state = DeviceState(False, "closed")

    async def sign(self, key: str, message: Message) -> bytes:
        """r‖s as the device gave them: pass them through `signature.verified`."""
        self._signing += 1
        try:
            if self.attended and not self.state.ok:
                # No check can run during a review, so a Ledger that is back would count as down until that ends.
                with contextlib.suppress(DeviceError):
                    self.state = await self._call("check")
            raw: bytes = await self._call("sign", key, message)
        except Crashed:
            if self.attended:  # a person would be asked twice
                raise
            raw = await self._call("sign", key, message)
        finally:
            self._signing -= 1
        if not self.state.ok:
            self.state = DeviceState(True, "signing")
        return raw

    async def create_key(self, label: str, taken: Collection[str]) -> Key:
        """`taken` is every ref ever used on any device, because two Ledgers can hold one seed."""
        key: Key = await self._call("create_key", label, frozenset(taken))
        return key

    async def adopt_key(self, selector: str, allow_extractable: bool) -> Key:
        """A key that exists already: by label or id in an HSM, by derivation path on a Ledger."""
        key: Key = await self._call("adopt_key", selector, allow_extractable)
        return key

    async def address(self, key: str) -> bytes:
        address: bytes = await self._call("address", key)
        return address

    async def exposure(self, key: str) -> str | None:
        """Why a copy of the key could exist outside the device, if one could."""
        reason: str | None = None if self.attended else await self._call("exposure", key)
        return reason

    async def try_curve(self) -> None:
        """Raises unless the device can make secp256k1 keys. Leaves no key behind."""
        if not self.attended:
            await self._call("try_curve")

    async def retry_pin(self) -> None:
        """Forgets that the token rejected PINs, and tries the present one once."""
        self.state = await self._call("check" if self.attended else "retry_pin")

    async def check(self) -> None:
        """Refreshes `state`. A Ledger that is showing a review is left alone, and counts as well."""
        if self.attended and self._signing:
            self.state = DeviceState(True, "a review is waiting on the device")
        else:
            self.state = await self._call("check")

    async def _call(self, operation: str, *arguments: object) -> Any:
        if len(self._links) == 1:
            link = self._link(0)
        else:
            link = min(map(self._link, range(len(self._links))), key=lambda each: len(each.pending))
        return await link.call(operation, *arguments)

    def _link(self, slot: int) -> Link:
        if self._closed:
            raise Unavailable("signerd is closing the device. Try again")
        link = self._links[slot]
        if link is None or link.failure:
            link = self._links[slot] = Link(self.spec, self._failed)
            self._tasks.add(link.task)
            link.task.add_done_callback(self._tasks.discard)
        return link

    def _failed(self, error: Unavailable) -> None:
        self.state = DeviceState(False, str(error))

    async def _monitor(self, slot: int) -> None:
        """Checks only a worker that has nothing to do: one that is busy shows its health by answering."""
        checked: Link | None = None
        while True:
            link = self._link(slot)
            quiet = time.monotonic() - link.progress >= CHECK_WHEN_WELL
            if not link.pending and (link is not checked or quiet or not self.state.ok):
                checked = link
                with contextlib.suppress(DeviceError):
                    self.state = await link.call("check")
                if not self.state.ok and not link.pending and time.monotonic() - link.started > RENEW_WHEN_DOWN:
                    link.stop()
            await asyncio.sleep(CHECK_WHEN_DOWN)
