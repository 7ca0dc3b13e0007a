"""`signerd device`."""

from typing import Annotated, Any

import typer

from signerd.admin import devices
from signerd.cli.device_options import FLAGS, device_section, with_device_flags
from signerd.cli.options import DEFAULT_HOME, SET_UP, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, table, warn
from signerd.core import daemons
from signerd.errors import SignerdError
from signerd.home.folder import Home

app = typer.Typer()
device = typer.Typer(no_args_is_help=True, help="Add and list the devices that hold keys.")
app.add_typer(device, name="device", rich_help_panel=SET_UP)


@device.command()
@with_device_flags
def add(
    name: Annotated[str, typer.Argument(help="What to call it.")], home: HomeOption = DEFAULT_HOME, **flags: Any
) -> None:
    """Check a device and add it to signerd.toml. A running daemon picks it up."""
    section = device_section(flags)
    if section is None:
        raise SignerdError(f"Say which device, with one of {FLAGS}.")
    state = devices.add_device(Home(home), operator(), name, section)
    say(f"Added device {name}: {state.detail}.\nGive an agent a key on it: signerd agent add NAME --device {name}")
    for warning in state.warnings:
        warn(warning)


@device.command("list")
def list_devices(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """List devices, their agents, and their state as the daemon last reported it. `signerd doctor` checks them now."""
    folder = Home(home)
    with folder.open_store().read() as tx:
        accounts = [account for account in tx.registry.accounts.values() if account.removed_at is None]
        running = daemons.running(tx)
    rows: list[dict[str, Any]] = []
    for name, section in folder.settings().devices.items():
        # With replicas, the worst report.
        ok, detail = min((each.devices[name] for each in running if name in each.devices), default=(None, None))
        agents = [account.name for account in accounts if account.wallet.device == name]
        rows.append({"name": name, "kind": section.kind.KIND, "agents": agents, "ok": ok, "detail": detail})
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
def retry_pin(name: Annotated[str, typer.Argument(help="The device.")], home: HomeOption = DEFAULT_HOME) -> None:
    """Try a PIN once more after the HSM rejected it. A wrong one uses up one of the HSM's few tries."""
    state = devices.retry_pin(Home(home), operator(), name)
    say(f"The PIN works for {state.detail}. A running daemon resumes by itself.")
