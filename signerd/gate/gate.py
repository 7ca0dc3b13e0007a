"""The way of one payment:

1. Decide and reserve, in one transaction.
2. Sign, on the device, outside any lock.
3. Verify that the signature recovers to the agent's pinned address.
4. Check again and record, in one transaction. Only then does the signature leave.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial

from hardware.device import Device
from hardware.errors import DeviceError, Rejected
from hardware.messages import Transfer
from hardware.signature import verified
from policy.verdict import Code, Denial
from signerd.errors import Unavailable
from signerd.gate import steps
from signerd.gate.devices import Devices
from signerd.gate.request import Answer, Request, Review
from signerd.gate.steps import Again, Reserved, Unreviewed
from signerd.gate.writer import Writer
from signerd.store.transaction import Store

Reviewer = Callable[[Request, Unreviewed], Awaitable[Review]]

_LINGER_EACH, _MAX_LINGER = 0.0005, 0.008
_POLL_REPLICA = 0.05
_POLL_DURING_PROMPT = 0.5


class Gate:
    def __init__(self, store: Store, devices: Devices) -> None:
        self.id = secrets.token_hex(8)
        self.store = store
        self.devices = devices
        self.reviewer: Reviewer | None = None
        self.writer = Writer(store, self._linger)
        self._at_devices = 0
        # Told the device's name and the seconds that a signature took.
        self.on_signature: Callable[[str, float], None] | None = None
        self._flights: dict[tuple[str, str], asyncio.Task[Answer]] = {}

    async def authorize(self, request: Request) -> Answer:
        key = request.purchase.agent, request.request_id
        while earlier := self._flights.get(key):
            # A retry joins the attempt that is under way. If that is signed, step 1 serves the signature again.
            await asyncio.wait([earlier])
            if isinstance(error := earlier.exception(), Unavailable):
                raise Unavailable(str(error))
            if error is None and isinstance(answer := earlier.result(), Denial) and answer.code is Code.DEVICE_REJECTED:
                return answer
        flight = self._flights[key] = asyncio.create_task(self._pay(request))
        flight.add_done_callback(partial(self._landed, key))
        # It goes on if the caller hangs up, so that a retry finds it.
        return await asyncio.shield(flight)

    def is_signing(self, agent: str, request_id: str) -> bool:
        return (agent, request_id) in self._flights

    async def drain(self, timeout: float) -> None:
        """Lets payments that are under way finish, then closes the devices, which fails the rest."""
        if self._flights:
            await asyncio.wait(list(self._flights.values()), timeout=timeout)
        await self.devices.close()
        if self._flights:
            await asyncio.wait(list(self._flights.values()), timeout=1)

    def _linger(self) -> float:
        """A commit costs as much as four payments. While the HSM has a queue, waiting for a larger group is free."""
        return min(self._at_devices * _LINGER_EACH, _MAX_LINGER)

    def _landed(self, key: tuple[str, str], flight: asyncio.Task[Answer]) -> None:
        del self._flights[key]
        if not flight.cancelled():
            flight.exception()  # or asyncio complains of one whose caller has gone

    async def _pay(self, request: Request) -> Answer:
        review, reviewer = None, self.reviewer
        while True:
            # 1. Decide and reserve.
            reserve = partial(steps.reserve, request=request, daemon=self.id, reviewed=bool(reviewer), review=review)
            outcome = await self.writer.run(reserve)
            if isinstance(outcome, Reserved):
                outcome = await self._sign_and_record(outcome)
            if isinstance(outcome, Unreviewed):
                assert reviewer
                review = await reviewer(request, outcome)
            elif isinstance(outcome, Again):
                await asyncio.sleep(_POLL_REPLICA)
            else:
                return outcome

    async def _sign_and_record(self, reserved: Reserved) -> Answer | Again:
        message = reserved.message()
        try:
            # 2. Sign.
            device = await self.devices.get(reserved.wallet.device)
            started = time.perf_counter()
            if not device.attended:
                self._at_devices += 1
                try:
                    raw = await device.sign(reserved.wallet.key, message)
                finally:
                    self._at_devices -= 1
            elif isinstance(pressed := await self._prompt(device, reserved, message), bytes):
                raw = pressed
            else:
                await self.writer.run(partial(steps.void, payment=reserved.payment, why=pressed))
                return Again()
            if self.on_signature:
                self.on_signature(device.name, time.perf_counter() - started)
            # 3. Verify.
            signature = verified(message, raw)
        except Rejected:
            return await self.writer.run(partial(steps.refused_on_device, reserved=reserved))
        except (DeviceError, Unavailable) as error:
            await self.writer.run(partial(steps.void, payment=reserved.payment, why=str(error)))
            raise Unavailable(str(error)) from error
        # 4. Check again and record.
        outcome = await self.writer.run(partial(steps.commit, reserved=reserved, signature=signature))
        assert not isinstance(outcome, Exception)  # the writer raises those
        return outcome

    async def _prompt(self, device: Device, reserved: Reserved, message: Transfer) -> bytes | str:
        """Waits for a person, and takes the prompt away, saying why, if the payment is forbidden meanwhile."""
        signing = asyncio.create_task(device.sign(reserved.wallet.key, message))
        try:
            while not (await asyncio.wait([signing], timeout=_POLL_DURING_PROMPT))[0]:
                if objection := await asyncio.to_thread(self._objection, reserved):
                    return objection
            return signing.result()
        finally:
            signing.cancel()

    def _objection(self, reserved: Reserved) -> str | None:
        with self.store.read() as tx:
            return steps.objection_to(tx, reserved)
