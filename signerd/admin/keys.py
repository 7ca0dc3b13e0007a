"""Giving an agent its key."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from hardware.backend import DeviceState
from hardware.device import Device
from hardware.errors import DeviceError
from hardware.specs import Spec
from policy.address import Address, parse_address
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.store.transaction import Store

T = TypeVar("T")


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


def obtain_key(
    store: Store, spec: Spec, agent: str, adopt: str | None = None, allow_extractable: bool = False
) -> tuple[Address, str]:
    """Makes a key in the device, or finds the one to adopt. Returns its address and the device's name for it."""
    with store.read() as tx:
        taken = [wallet.key for wallet in tx.registry.wallets.values()]
    key, _ = ask_device(
        spec, lambda device: device.adopt_key(adopt, allow_extractable) if adopt else device.create_key(agent, taken)
    )
    return parse_address("0x" + key.address.hex()), key.ref
