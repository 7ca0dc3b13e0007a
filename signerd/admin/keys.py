"""Giving an agent its key."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from types import FrameType
from typing import TypeVar

from hardware.backend import DeviceState, Key
from hardware.device import Device
from hardware.errors import DeviceError, WorkerLost
from hardware.specs import Spec
from policy.address import Address, parse_address
from signerd.errors import SignerdError
from signerd.gate.key_proof import prove
from signerd.home.folder import Home
from signerd.store.sqlite import Sqlite
from signerd.store.transaction import Store

T = TypeVar("T")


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


@contextmanager
def proven_key(
    store: Store,
    spec: Spec,
    agent: str,
    adopt: str | None = None,
    allow_extractable: bool = False,
    tell: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[Address, str]]:
    """Makes a key, or finds the one to adopt, and proves it. Yields its address and ref, for the block to record.

    After a failure, a new key is taken back unless it was recorded. `tell` hears when a person's button is awaited.
    """
    with store.read() as tx:
        taken = [wallet.key for wallet in tx.registry.wallets.values()]
    # One worker, since only the one that made a key will discard it. Not started, as in `ask_device`.
    device = Device(replace(spec, workers=1))
    making, given_out = None, False
    with _ending_as_by_ctrl_c(), asyncio.Runner() as loop, ExitStack() as cleanup:
        cleanup.callback(lambda: loop.run(device.close()))
        try:
            if adopt:
                ref = loop.run(device.find_key(adopt))
            else:
                making = loop.get_loop().create_task(device.create_key(agent, taken))
                loop.run(asyncio.wait([making]))  # which Ctrl-C ends without cancelling the task
                ref = making.result()
            key = loop.run(device.examine(ref))
            if adopt and not allow_extractable:
                _refuse_exposed(key, adopt)
            if spec.PROMPT:
                tell(f"The new wallet must sign a KeyProof, which moves no money. {spec.PROMPT}")
            loop.run(prove(device.spec, key))
            given_out = True
            yield parse_address("0x" + key.address.hex()), ref
        except BaseException as error:
            left = None
            if making:
                loop.run(asyncio.wait([making]))
                if isinstance(making.exception(), WorkerLost):
                    left = f"If the device made a key for {agent} all the same, nothing uses it."
                elif not making.exception():
                    left = _take_back(loop, device, making.result(), store if given_out else None)
            if left or isinstance(error, DeviceError):
                kind = KeyLeft if left else SignerdError
                raise kind(f"{str(error) or 'Interrupted.'}\n{left or ''}".strip()) from error
            raise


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


def _take_back(loop: asyncio.Runner, device: Device, ref: str, store: Store | None) -> str | None:
    """Says why the key stays, if it does. `store` is given if the key could have been recorded there."""
    if store and _may_be_recorded(store, device.spec, ref):
        return f"The key {ref} stays, since the agent may have been added: see `signerd agent list`."
    try:
        loop.run(device.discard_key(ref))
    except DeviceError as error:
        return (
            f"The new key {ref} could not be removed ({error}). It holds no money: "
            f"delete it on the device, or use it with --key {ref}"
        )
    return None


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
