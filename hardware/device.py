"""A device as the rest of signerd sees it: asynchronous calls that never load or wait on vendor code."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from typing import Any, Self, cast

from hardware.backend import DeviceState, Key
from hardware.errors import Crashed, DeviceError, Unavailable, Unsupported
from hardware.link import Link
from hardware.messages import Message, MeteredTransfer, Permit, SignIn
from hardware.specs import Spec

TICK = 1  # seconds between looks at whether a check is due
RENEW_WHEN_DOWN = 30  # some modules recover only in a new process


class Device:
    """Every call raises DeviceError on failure, and may be cancelled. Workers start when first needed."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.name = spec.name
        self.attended = spec.PROMPT is not None
        self.state = DeviceState(False, "starting")
        self._links: list[Link | None] = [None] * spec.workers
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
        if isinstance(message, SignIn) and not self.spec.SIGNS_IN:
            raise Unsupported(
                f"this agent's key is on a {self.spec.KIND} device, which does not sign in to sellers. "
                "Pay without signing in, or use an agent whose key is on another kind of device"
            )
        if self.attended and isinstance(message, MeteredTransfer | Permit):
            raise Unsupported(
                f"this key is on a {self.spec.KIND} device, which signs neither metered payments nor permits. "
                "Use an agent whose key is on another kind of device"
            )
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

    # These are Backend's calls, and do what it says of them.

    async def create_key(self, label: str, taken: Collection[str]) -> str:
        return cast(str, await self._call("create_key", label, frozenset(taken)))

    async def find_key(self, selector: str) -> str:
        return cast(str, await self._call("find_key", selector))

    async def examine(self, key: str) -> Key:
        return cast(Key, await self._call("examine", key))

    async def discard_key(self, key: str) -> None:
        await self._call("discard_key", key)

    async def try_curve(self) -> None:
        await self._call("try_curve")

    async def retry_pin(self) -> None:
        self.state = await self._call("retry_pin")

    async def check(self) -> None:
        """Refreshes `state`. A Ledger that is showing a review is left alone, and counts as well."""
        if self.attended and self._signing:
            self.state = DeviceState(True, "a review is waiting on the device")
        else:
            self.state = await self._call("check")

    async def _call(self, operation: str, *arguments: object) -> Any:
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
        pause = due = 0.0
        while True:
            link, now = self._link(slot), time.monotonic()
            if self.state.ok:
                pause, due = 0, link.progress + self.spec.CHECK_WHEN_WELL
            elif not pause:
                due = now
            if not link.pending and (link is not checked or now >= due):
                checked, pause = link, min(2 * pause or TICK, self.spec.CHECK_WHEN_DOWN)
                due = now + pause
                with contextlib.suppress(DeviceError):
                    self.state = await link.call("check")
                if not self.state.ok and not link.pending and time.monotonic() - link.started > RENEW_WHEN_DOWN:
                    link.stop()
            await asyncio.sleep(TICK)
