"""Checks each device, and that it still holds the key of every pinned address."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from hardware.device import Device
from hardware.errors import Busy, DeviceError, Unavailable
from policy.address import address_bytes, parse_address
from signerd.core.store.registry import Registry, Wallet
from signerd.doctor.diagnosis import Diagnosis
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.text.values import counted

Owners = dict[Wallet, list[str]]


class KeyOwner(NamedTuple):
    name: str
    wallet: Wallet
    in_use: bool


def key_owners(registry: Registry) -> list[KeyOwner]:
    found = [
        KeyOwner("the treasury", registry.wallets[each], each == registry.treasury) for each in registry.treasuries
    ]
    for account in registry.accounts.values():
        found.append(KeyOwner(account.name, account.wallet, account.removed_at is None))
        found += [KeyOwner(f"{account.name} (retired)", registry.wallets[each], False) for each in account.retired]
    return found


def check_devices(home: Home, owners: Sequence[KeyOwner]) -> list[Diagnosis]:
    """All at once, so that hung ones cost one deadline between them. A key that is out of use may still hold money."""
    held: dict[str, Owners] = {name: {} for name in home.settings().devices}
    for name, wallet, in_use in owners:
        # A device with no key in use may be taken away.
        if in_use or wallet.device in home.settings().devices:
            held.setdefault(wallet.device, {}).setdefault(wallet, []).append(name)
    if not held:
        return [Diagnosis("devices", "problem", "There is no device. Add one: signerd device add NAME --pkcs11 URI")]

    async def collect(name: str) -> list[Diagnosis]:
        return [finding async for finding in _device(home, name, held[name])]

    async def together() -> list[list[Diagnosis]]:
        return await asyncio.gather(*map(collect, held))

    return [finding for findings in asyncio.run(together()) for finding in findings]


async def _device(home: Home, name: str, owners: Owners) -> AsyncIterator[Diagnosis]:
    check, section = f"device {name}", home.settings().devices.get(name)
    if section is None:
        agents = ", ".join(agent for names in owners.values() for agent in names)
        message = f"It holds the keys of {agents}, and signerd.toml does not list it. Add it: signerd device add {name}"
        yield Diagnosis(check, "problem", message)
        return
    try:
        async with Device(section.spec(name, home.path)) as device:
            await device.check()
            state = device.state
            if not owners:
                await device.try_curve()
            yield Diagnosis(check, "ok", state.detail)
            for warning in state.warnings:
                yield Diagnosis(check, "warning", warning)
            if owners:
                async for finding in _keys(device, owners):
                    yield finding
    except Busy:
        yield Diagnosis(f"keys on {name}", "warning", "Not checked while a payment is under review. Try again later.")
    except (DeviceError, SignerdError) as error:
        yield Diagnosis(check, "problem", str(error))


async def _keys(device: Device, owners: Owners) -> AsyncIterator[Diagnosis]:
    matching = 0
    # All are asked at once, for a device that answers in parallel.
    keys = await asyncio.gather(*(device.examine(wallet.key) for wallet in owners), return_exceptions=True)
    for (wallet, agents), key in zip(owners.items(), keys, strict=True):
        check = f"key of {', '.join(agents)}"
        if isinstance(key, BaseException):
            if isinstance(key, Busy | Unavailable) or not isinstance(key, DeviceError):
                raise key
            yield Diagnosis(check, "problem", str(key))
            continue
        if key.address != address_bytes(wallet.address):
            fix = device.spec.WRONG_KEY
            found = parse_address("0x" + key.address.hex())
            yield Diagnosis(check, "problem", f"{wallet.key} is {found}, not the pinned {wallet.address}. {fix}.")
            continue
        matching += 1
        if key.exposure:
            fix = "To remove that risk, get a new key: signerd agent rotate NAME"
            yield Diagnosis(check, "warning", f"It {key.exposure}, so a copy could spend outside the policy. {fix}")
    if matching:
        yield Diagnosis(f"keys on {device.name}", "ok", f"{counted(matching, 'key')} with the pinned address")
