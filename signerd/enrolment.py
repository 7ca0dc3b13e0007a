"""Giving an agent its key and its credential file."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Collection
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from hardware.backend import DeviceState
from hardware.device import Device
from hardware.errors import DeviceError
from hardware.specs import Spec
from policy.address import Address, parse_address
from signerd.certificates import SERVER_NAME, Authority
from signerd.errors import SignerdError
from signerd.files import write_private
from signerd.gate import accounts
from signerd.home import Home
from signerd.store.books import Books, Store
from signerd.store.controls import Credential

T = TypeVar("T")

CREDENTIAL_DAYS = 365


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
    with store.read() as books:
        taken = [wallet.key for wallet in books.controls.wallets.values()]
    key, _ = ask_device(
        spec, lambda device: device.adopt_key(adopt, allow_extractable) if adopt else device.create_key(agent, taken)
    )
    return parse_address("0x" + key.address.hex()), key.ref


def check_destination(out: Path, agents: Collection[str], renewing: bool = True, guard: bool = False) -> None:
    """Only a credential for the same agents, or some of them, may be replaced: that is a renewal."""
    if not os.access(out.parent, os.W_OK | os.X_OK):
        raise SignerdError(f"{out} cannot be written: there is no folder {out.parent} to write in. Give --out.")
    if not out.exists():
        return
    try:
        older = set(json.loads(out.read_bytes())["agents"])  # only a guard's names none
        renewal = renewing and (older <= set(agents) if older else guard)
    except (OSError, ValueError, KeyError, TypeError):
        renewal = False
    if not renewal:
        raise SignerdError(f"{out} exists, and this would not be a renewal of it. Choose another name with --out.")


def issue_credential(
    home: Home,
    books: Books,
    actor: str,
    agents: Collection[str],
    out: Path,
    guard: bool = False,
    days: int = CREDENTIAL_DAYS,
) -> Credential:
    """The last thing to do in its transaction: the file is written at once, and is good from the commit."""
    check_destination(out, agents, guard=guard)
    authority = Authority(home.ca_certificate, home.ca_key)
    issued = authority.for_client(timedelta(days=days))
    credential = accounts.add_credential(books, actor, issued.fingerprint, set(agents), guard, issued.expires_at)
    content = {
        "version": 1,
        "id": credential.id,
        "agents": sorted(credential.agents),
        "endpoints": home.settings().endpoints,
        "server_name": SERVER_NAME,
        "ca": authority.pem,
        "certificate": issued.certificate,
        "key": issued.key,
    }
    write_private(out, json.dumps(content, indent=2) + "\n")
    return credential
