"""Adding a device, and letting an HSM's PIN be tried again."""

from typing import Any

import tomlkit
from pydantic import TypeAdapter, ValidationError
from tomlkit.items import InlineTable

from hardware.backend import DeviceState
from hardware.device import Device
from signerd.admin.keys import ask_device, choose_device
from signerd.errors import SignerdError
from signerd.home.files import read_text, write_private
from signerd.home.folder import Home
from signerd.settings.main import DeviceName, parse_settings
from signerd.store.entries.devices import DeviceAdded, PinRetried


def add_device(home: Home, actor: str, name: str, section: dict[str, Any]) -> DeviceState:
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
    with store.write(uses_policy=False) as tx:
        tx.record(actor, DeviceAdded(device=name))
        # Read again under the lock: the file may have changed while the device was checked.
        write_private(home.settings_file.resolve(), _with_device(home, name, section))
    return state


def retry_pin(home: Home, actor: str, name: str) -> DeviceState:
    spec = choose_device(home, name)
    if spec.NO_PIN:
        raise SignerdError(f"Device {name} has no PIN to try again. {spec.NO_PIN}")
    with home.open_store().write(uses_policy=False) as tx:
        tx.record(actor, PinRetried(device=name))
    return ask_device(spec, Device.retry_pin)[1]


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
