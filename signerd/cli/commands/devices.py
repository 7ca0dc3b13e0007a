"""`signerd device`."""

from typing import Any

import tomlkit
import typer
from pydantic import TypeAdapter, ValidationError
from tomlkit.items import InlineTable

from hardware.device import Device
from hardware.specs import HsmSpec
from signerd.cli.device_options import LedgerOption, LedgerTcpOption, Pkcs11Option, device_section
from signerd.cli.options import DEFAULT_HOME, SET_UP, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, table, warn
from signerd.errors import SignerdError
from signerd.home.files import read_text, write_private
from signerd.home.folder import Home
from signerd.settings.main import DeviceName, parse_settings
from signerd.store import daemons

app = typer.Typer()
device = typer.Typer(no_args_is_help=True, help="Add and list the devices that hold keys.")
app.add_typer(device, name="device", rich_help_panel=SET_UP)


@device.command()
def add(
    name: str,
    pkcs11: Pkcs11Option = None,
    ledger: LedgerOption = False,
    ledger_tcp: LedgerTcpOption = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Check a device and add it to signerd.toml. A running daemon picks it up."""
    from signerd.admin.keys import ask_device

    folder = Home(home)
    section = device_section(pkcs11, ledger, ledger_tcp)
    if section is None:
        raise SignerdError("Say which device, with --pkcs11 URI, --ledger or --ledger-tcp HOST:PORT.")
    try:
        TypeAdapter(DeviceName).validate_python(name)
    except ValidationError:
        raise SignerdError(
            "A device's name starts with a letter, and has up to 64 letters, digits, '_' and '-'."
        ) from None
    store = folder.open_store()
    spec = parse_settings(_with_device(folder, name, section), "device add").devices[name].spec(name, folder.path)
    _, state = ask_device(spec, Device.check)
    with store.write(uses_policy=False) as tx:
        tx.record_untyped("device.added", operator(), device=name)
        # Read again under the lock: the file may have changed while the device was checked.
        write_private(folder.settings_file.resolve(), _with_device(folder, name, section))
    say(f"Added device {name}: {state.detail}.\nGive an agent a key on it: signerd agent add NAME --device {name}")
    for warning in state.warnings:
        warn(warning)


@device.command("list")
def list_devices(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """List devices, their agents, and how the daemon finds them. `signerd doctor` tries them itself."""
    folder = Home(home)
    with folder.open_store().read() as tx:
        accounts = [account for account in tx.registry.accounts.values() if account.removed_at is None]
        running = daemons.running(tx)
    rows: list[dict[str, Any]] = []
    for name, section in folder.settings().devices.items():
        # With replicas, the worst report.
        ok, detail = min((each.devices[name] for each in running if name in each.devices), default=(None, None))
        agents = [account.name for account in accounts if account.wallet.device == name]
        kind = "ledger" if section.pkcs11 is None else "pkcs11"
        rows.append({"name": name, "kind": kind, "agents": agents, "ok": ok, "detail": detail})
    if as_json:
        print_json(rows)
    elif rows:
        states = {True: "ok", False: "DOWN", None: "unknown"}
        unknown = "no daemon has reported on it; `signerd doctor` checks it"
        table(
            ["name", "kind", "agents", "state", "detail"],
            ([r["name"], r["kind"], len(r["agents"]), states[r["ok"]], r["detail"] or unknown] for r in rows),
        )
    else:
        say("There are no devices. Add one: signerd device add NAME --pkcs11 URI")


@device.command()
def retry_pin(name: str, home: HomeOption = DEFAULT_HOME) -> None:
    """Try a PIN once more after the HSM rejected it. A wrong one uses up one of the HSM's few tries."""
    from signerd.admin.keys import ask_device, choose_device

    folder = Home(home)
    spec = choose_device(folder, name)
    if not isinstance(spec, HsmSpec):
        raise SignerdError(f"{name} is a Ledger. Its PIN is entered on the device, and signerd never sees it.")
    with folder.open_store().write(uses_policy=False) as tx:
        tx.record_untyped("device.pin_retried", operator(), device=name)
    _, state = ask_device(spec, Device.retry_pin)
    say(f"The PIN works for {state.detail}. A running daemon resumes by itself.")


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
