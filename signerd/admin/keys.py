"""Making a key, for an agent or the treasury."""

import asyncio
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import TypeVar

from hardware.backend import DeviceState, Key
from hardware.device import Device
from hardware.errors import DeviceError, KeyNotReady, WorkerLost
from hardware.specs import Spec
from policy.address import Address, parse_address
from signerd.core.gate.recovery import prove
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Store
from signerd.errors import SignerdError
from signerd.home.folder import Home

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 2  # seconds between looks for a new key


class KeyLeft(SignerdError):
    """A failure after which the device may hold a new key that nothing uses."""


def choose_device(home: Home, name: str | None) -> Spec:
    """The one named, or else the first in signerd.toml."""
    specs = home.device_specs()
    if not specs:
        raise SignerdError("This signer has no device. Add one: signerd device add NAME --pkcs11 URI")
    if name is not None and name not in specs:
        raise SignerdError(f"There is no device {name[:64]!a}. The devices are: {', '.join(specs)}.")
    return specs[name or next(iter(specs))]


def ask_device(spec: Spec, question: Callable[[Device], Awaitable[T]]) -> tuple[T, DeviceState]:
    async def ask() -> tuple[T, DeviceState]:
        device = Device(spec)  # not started: a check in the background could be a second try of the PIN
        try:
            return await question(device), device.state
        finally:
            await device.close()

    try:
        return asyncio.run(ask())
    except DeviceError as error:
        raise SignerdError(str(error)) from error


class KeyMaker:
    """Makes or adopts any number of keys on one device, one after another, with two workers for them all."""

    def __init__(self, store: Store, spec: Spec, tell: Callable[[str], None] = lambda _: None) -> None:
        """`tell` hears of each wait: for a person's button, or for a new key to appear."""
        self.spec = spec
        self._store = store
        self._tell = tell
        self._loop = asyncio.Runner()
        # Only the worker that made a key will discard it. Neither is started, as in `ask_device`.
        self._maker, self._prover = Device(replace(spec, workers=1)), Device(replace(spec, workers=1))

    def close(self) -> None:
        with self._loop:
            self._loop.run(self._prover.close())
            self._loop.run(self._maker.close())

    @contextmanager
    def proven(
        self, agent: str, adopt: str | None = None, allow_extractable: bool = False
    ) -> Iterator[tuple[Address, str]]:
        """Makes a key, or finds the one to adopt, and proves it. Yields its address and ref, for the block to record.

        After a failure, a new key is taken back unless it was recorded.
        """
        with self._store.read() as tx:
            taken = [wallet.key for wallet in tx.registry.wallets.values()]
        loop, making, given_out = self._loop, None, False
        with _ending_as_by_ctrl_c():
            try:
                if adopt:
                    ref = loop.run(self._maker.find_key(adopt))
                else:
                    making = loop.get_loop().create_task(self._maker.create_key(agent, taken))
                    loop.run(asyncio.wait([making]))  # which Ctrl-C ends without cancelling the task
                    ref = making.result()
                ready_by = time.monotonic() + (0 if adopt else self.spec.NEW_KEY_LAG)
                key = self._once_ready(partial(self._maker.examine, ref), ready_by)
                if adopt and not allow_extractable:
                    _refuse_exposed(key, adopt)
                if self.spec.PROMPT:
                    self._tell(f"The new wallet must sign a KeyProof, which moves no money. {self.spec.PROMPT}")
                self._once_ready(partial(prove, self._prover, key), ready_by)
                given_out = True
                yield parse_address("0x" + key.address.hex()), ref
            except BaseException as error:
                left = self._take_back(agent, making, given_out) if making else None
                if left or isinstance(error, DeviceError):
                    kind = KeyLeft if left else SignerdError
                    raise kind(f"{str(error) or 'Interrupted.'}\n{left or ''}".strip()) from error
                raise

    def _once_ready(self, call: Callable[[], Coroutine[None, None, T]], ready_by: float) -> T:
        pause = _FIRST_PAUSE
        while True:
            try:
                return self._loop.run(call())
            except KeyNotReady:
                if time.monotonic() >= ready_by:
                    raise
            if pause < _LONGEST_PAUSE <= 2 * pause:
                self._tell(f"Device {self.spec.name} does not show the new key yet. Waiting for it.")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _take_back(self, agent: str, making: asyncio.Task[str], given_out: bool) -> str | None:
        """Says why a key stays, if one may."""
        self._loop.run(asyncio.wait([making]))
        if error := making.exception():
            lost = isinstance(error, WorkerLost)
            return f"If the device made a key for {agent} all the same, nothing uses it." if lost else None
        ref = making.result()
        if given_out and _may_be_recorded(self._store, self.spec, ref):
            return f"The key {ref} stays, since it may be in use: see `signerd agent list` and `signerd fund`."
        try:
            self._once_ready(partial(self._maker.discard_key, ref), time.monotonic() + self.spec.NEW_KEY_LAG)
        except (DeviceError, KeyboardInterrupt) as failure:
            return (
                f"The new key {ref} could not be removed ({str(failure) or 'interrupted'}). It holds no money: "
                f"delete it on the device, or use it with --key {ref}"
            )
        return None


@contextmanager
def _ending_as_by_ctrl_c() -> Iterator[None]:
    """A job that is stopped, or a terminal that closes, would otherwise end the process with its new key unrecorded."""

    def interrupt(_: int, frame: FrameType | None) -> None:
        handler = signal.getsignal(signal.SIGINT)  # asyncio has its own while a loop runs
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _refuse_exposed(key: Key, selector: str) -> None:
    if key.exposure:
        raise SignerdError(
            f"The key {selector!r} {key.exposure}, so a copy of it could spend outside the policy. "
            "Leave out --key to generate a new one, or add --allow-extractable to accept the risk."
        )


def _may_be_recorded(store: Store, spec: Spec, ref: str) -> bool:
    """A commit that gave an error can still have happened, and a server may still be at it, under the write lock."""
    local = isinstance(store.database, Sqlite)
    with suppress(SignerdError), store.read() if local else store.write(uses_policy=False) as tx:
        return any((wallet.device, wallet.key) == (spec.name, ref) for wallet in tx.registry.wallets.values())
    return True
