"""Adding a device, and letting an HSM's PIN be tried again."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import TypeAdapter, ValidationError
from tomlkit.items import InlineTable

from hardware.backend import DeviceState
from hardware.device import Device
from signerd.admin.keys import ask_device, choose_device
from signerd.admin.writing import store_and_files
from signerd.core.actors import Actor
from signerd.core.store.entries import DeviceAdded, PinRetried
from signerd.errors import SignerdError
from signerd.files import fill, read_text
from signerd.home.folder import Home
from signerd.settings.main import DeviceName, parse_settings


def add_device(home: Home, actor: Actor, name: str, section: dict[str, Any]) -> DeviceState:
    """Checks it first."""
    try:
        TypeAdapter(DeviceName).validate_python(name)
    except ValidationError:
        raise SignerdError(
            "A device's name starts with a letter, and has up to 64 letters, digits, '_' and '-'."
        ) from None
    store = home.open_store()
    spec = parse_settings(_with_device(home, name, section), "device add").devices[name].spec(name, home.path)
    _, state = ask_device(spec, Device.check)
    file, unplaced = home.settings_file.resolve(), "The journal says that the device was added. Add it again."
    with _alone_in(file.parent), store_and_files(store, file, if_unplaced=unplaced) as (tx, (draft,)):
        tx.remark(actor, DeviceAdded(device=name))
        # Read again: the file may have changed while the device was checked.
        fill(draft, _with_device(home, name, section))
    return state


def retry_pin(home: Home, actor: Actor, name: str) -> DeviceState:
    spec = choose_device(home, name)
    if spec.NO_PIN:
        raise SignerdError(f"Device {name} has no PIN to try again. {spec.NO_PIN}")
    with home.open_store().write(uses_policy=False) as tx:
        tx.remark(actor, PinRetried(device=name))
    return ask_device(spec, Device.retry_pin)[1]


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """The store's lock ends before the file is replaced, so it cannot keep two commands from losing one's device."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _with_device(home: Home, name: str, section: dict[str, Any]) -> str:
    """The text of signerd.toml with one more device, and its comments kept."""
    if name.lower() in map(str.lower, home.settings().devices):
        raise SignerdError(f"There is a device {name} already. Choose another name.")
    text = read_text(home.settings_file)
    document = tomlkit.parse(text)
    if isinstance(devices := document.get("devices"), InlineTable):  # TOML lets no later section add to one
        devices[name] = section
        return tomlkit.dumps(document)
    # At the end, because the first device is the default, and a section higher up would take in the keys below it.
    return f"{text}\n{tomlkit.dumps({'devices': {name: section}})}"
