"""Checks each device, and that it still holds the key of every pinned address."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from hardware.device import Device
from hardware.errors import Busy, DeviceError, Unavailable
from policy.address import address_bytes, parse_address
from signerd.core.store.registry import Account, Wallet
from signerd.doctor.diagnosis import Diagnosis
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.text.values import counted

Owners = dict[Wallet, list[str]]


def check_devices(home: Home, accounts: Sequence[Account]) -> list[Diagnosis]:
    """All at once, so that hung ones cost one deadline between them. Removed agents' keys may still hold money."""
    held: dict[str, Owners] = {name: {} for name in home.settings().devices}
    for account in accounts:
        # A device whose agents are all removed may be retired.
        if account.removed_at is None or account.wallet.device in home.settings().devices:
            held.setdefault(account.wallet.device, {}).setdefault(account.wallet, []).append(account.name)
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
            fix = "To remove that risk, move its money to a new agent's key."
            yield Diagnosis(check, "warning", f"It {key.exposure}, so a copy could spend outside the policy. {fix}")
    if matching:
        yield Diagnosis(f"keys on {device.name}", "ok", f"{counted(matching, 'key')} with the pinned address")
