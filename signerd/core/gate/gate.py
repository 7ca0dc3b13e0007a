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
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from hardware.device import Device
from hardware.errors import DeviceError, Rejected, Unsupported
from hardware.messages import Message
from hardware.signature import verified
from policy.order import UPTO
from policy.verdict import Code, Denial
from signerd.core import covers, payments
from signerd.core.gate import sign_in, steps, tries
from signerd.core.gate.metering import Host
from signerd.core.gate.outages import Outages
from signerd.core.gate.request import Answer, Request, Review
from signerd.core.gate.sign_in import SignedIn, SignInRequest
from signerd.core.gate.steps import Again, Reserved, Unreviewed
from signerd.core.gate.tries import Instead, Standing
from signerd.core.gate.writer import Writer
from signerd.core.holdings import Place
from signerd.core.store.registry import Wallet
from signerd.core.store.transaction import Store
from signerd.errors import Unavailable

Reviewer = Callable[[Request, Unreviewed], Awaitable[Review]]

_LINGER_EACH, _MAX_LINGER = 0.0005, 0.008
_POLL_REPLICA = 0.05
_POLL_TRY = 0.1
_POLL_DURING_PROMPT = 0.5
_POLL_ALLOWANCE, _ALLOWANCE_POLLS = 0.2, 25


class Devices(Protocol):
    async def get(self, name: str) -> Device: ...

    def is_attended(self, name: str) -> bool: ...

    async def close(self) -> None: ...


class Decision(NamedTuple):
    answer: Answer
    standing: Standing


class Gate:
    def __init__(self, store: Store, devices: Devices) -> None:
        if store.lenient:
            raise ValueError("The gate needs a store that checks the owners' signature on the policy.")
        self.id = secrets.token_hex(8)
        self.store = store
        self.devices = devices
        self.reviewer: Reviewer | None = None
        self.nodes: set[int] = set()  # the networks that this daemon's settings give a node
        self.writer = Writer(store, self._linger)
        self._at_devices = 0
        self._outages = Outages()
        # Told the device's name and the seconds that a signature took.
        self.on_signature: Callable[[str, float], None] | None = None
        self._flights: dict[tuple[str, str], asyncio.Task[Decision | Instead]] = {}

    async def authorize(self, request: Request, has_left: Callable[[], bool] = bool) -> Decision:
        if any(offer.scheme == UPTO for offer in request.offers):
            request = self.hosted(request)
        while isinstance(outcome := await self._fly(request, has_left), Instead):
            request = outcome.request
            if outcome.waits:
                await asyncio.sleep(_POLL_TRY)
                if has_left():
                    # It would take the purchase for a try that is over, and the retry would find that one working.
                    raise Unavailable("The caller left while its request waited.")
        return outcome

    @property
    def host(self) -> Host:
        return Host(self.devices.is_attended, self.nodes)

    def hosted(self, request: Request) -> Request:
        return replace(request, host=self.host)

    async def sign_in(self, request: SignInRequest) -> SignedIn | Denial:
        """The same four steps, with nothing to reserve."""
        allowed = await self.writer.run(partial(sign_in.begin, request=request))
        assert not isinstance(allowed, Exception)  # the writer raises those
        if isinstance(allowed, Denial):
            return allowed
        try:
            signature = await self._sign(await self.devices.get(allowed.wallet.device), allowed.wallet, allowed.message)
        except Unsupported as error:
            denial = Denial(Code.SCHEME_NOT_SUPPORTED, "sign_in.device", str(error))
            return await self.writer.run(partial(sign_in.deny, request=request, denial=denial))
        except DeviceError as error:
            raise Unavailable(str(error)) from error
        return await self.writer.run(partial(sign_in.commit, request=request, allowed=allowed, signature=signature))

    async def ask_for_reading(self, place: Place) -> None:
        """For a denial that `Inspect` gave. No payment was refused, so the wallet does not count as low."""
        await self.writer.run(partial(covers.ask_for_reading, place=place, amount=0))

    def is_signing(self, buyer: str, request_id: str) -> bool:
        return (buyer, request_id) in self._flights

    async def drain(self, timeout: float) -> None:
        """Lets payments that are under way finish, then closes the devices, which fails the rest."""
        if self._flights:
            await asyncio.wait(list(self._flights.values()), timeout=timeout)
        await self.devices.close()
        if self._flights:
            await asyncio.wait(list(self._flights.values()), timeout=1)

    async def _fly(self, request: Request, has_left: Callable[[], bool]) -> Decision | Instead:
        key = request.buyer, request.request_id
        while earlier := self._flights.get(key):
            # A retry joins the attempt that is under way. If that is signed, step 1 serves the signature again.
            await asyncio.wait([earlier])
            if isinstance(error := earlier.exception(), Unavailable):
                raise Unavailable(str(error))
            if error is None and isinstance(ended := earlier.result(), Decision) and _was_rejected(ended.answer):
                return ended
        flight = self._flights[key] = asyncio.create_task(self._pay(request, has_left))
        flight.add_done_callback(partial(self._landed, key))
        # It goes on if the caller hangs up, so that a retry finds it.
        return await asyncio.shield(flight)

    def _linger(self) -> float:
        """A commit costs as much as four payments. While the HSM has a queue, waiting for a larger group is free."""
        return min(self._at_devices * _LINGER_EACH, _MAX_LINGER)

    def _landed(self, key: tuple[str, str], flight: asyncio.Task[Decision | Instead]) -> None:
        del self._flights[key]
        if not flight.cancelled():
            flight.exception()  # or asyncio complains of one whose caller has gone

    async def _pay(self, request: Request, has_left: Callable[[], bool]) -> Decision | Instead:
        review, reviewer, polls = None, self.reviewer, 0
        reserve = partial(steps.reserve, daemon=self.id, reviewed=bool(reviewer), outage=self._outages.refusal)
        while True:
            # 1. Decide and reserve.
            found = await self.writer.run(
                partial(tries.within_purchase, request=request, step_one=partial(reserve, review=review))
            )
            if isinstance(found, Instead):
                return found
            standing, outcome = found
            if isinstance(outcome, Unavailable):
                raise outcome
            if isinstance(outcome, Reserved):
                outcome = await self._sign_and_record(outcome)
            if isinstance(outcome, Unreviewed):
                assert reviewer
                review = await reviewer(outcome.request, outcome)
            elif isinstance(outcome, Again) and outcome.for_allowance:
                await asyncio.sleep(_POLL_ALLOWANCE)
                if has_left():  # a permit that nobody collects would hold up the wallet until it ran out
                    return Instead(request, waits=True)
                if (polls := polls + 1) == _ALLOWANCE_POLLS:
                    request = replace(request, host=request.host._replace(waits=False))
            elif isinstance(outcome, Again):
                await asyncio.sleep(_POLL_REPLICA)
            else:
                return Decision(outcome, standing)

    async def _sign_and_record(self, reserved: Reserved) -> Answer | Again:
        # 2 and 3. Sign and verify.
        try:
            device = await self.devices.get(reserved.wallet.device)
            signing: Awaitable[bytes] = self._sign(device, reserved.wallet, reserved.message())
            if device.attended:
                signing = asyncio.ensure_future(signing)
                if objection := await self._watch(signing, reserved):
                    await self.writer.run(partial(payments.void, payment=reserved.payment, why=objection))
                    return Again()
            signature = await signing
            permit = await self._sign(device, reserved.wallet, message) if (message := reserved.permit()) else None
        except Rejected:
            return await self.writer.run(partial(steps.rejected_on_device, reserved=reserved))
        except (DeviceError, Unavailable) as error:
            self._outages.failed(reserved.wallet, reserved.payment.at, str(error))
            await self.writer.run(partial(payments.void, payment=reserved.payment, why=str(error)))
            raise Unavailable(str(error)) from error
        # 4. Check again and record.
        outcome = await self.writer.run(partial(steps.commit, reserved=reserved, signature=signature, permit=permit))
        assert not isinstance(outcome, Exception)  # the writer raises those
        return outcome

    async def _watch(self, prompt: asyncio.Future[bytes], reserved: Reserved) -> str | None:
        """A person may take minutes. If the payment is forbidden meanwhile, this takes the prompt away and says why."""
        try:
            while not (await asyncio.wait([prompt], timeout=_POLL_DURING_PROMPT))[0]:
                if objection := await asyncio.to_thread(self._objection, reserved):
                    return objection
            return None
        finally:
            prompt.cancel()

    async def _sign(self, device: Device, wallet: Wallet, message: Message) -> bytes:
        started, queued = time.perf_counter(), not device.attended
        self._at_devices += queued
        try:
            raw = await device.sign(wallet.key, message)
        finally:
            self._at_devices -= queued
        if self.on_signature:
            self.on_signature(device.name, time.perf_counter() - started)
        signature = verified(message, raw)
        self._outages.worked(wallet)
        return signature

    def _objection(self, reserved: Reserved) -> str | None:
        with self.store.read() as tx:
            return steps.objection_to(tx, reserved)


def _was_rejected(answer: Answer) -> bool:
    return isinstance(answer, Denial) and answer.code is Code.DEVICE_REJECTED
