"""`signerd device`."""

import tomlkit
import typer

from signerd.cli.device_options import LedgerOption, LedgerTcpOption, Pkcs11Option, device_section
from signerd.cli.options import DEFAULT_HOME, SET_UP, HomeOption, operator
from signerd.cli.output import say
from signerd.errors import SignerdError
from signerd.files import read_text, write_private
from signerd.first_run import check_device
from signerd.home import Home
from signerd.settings.main import parse_settings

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
    folder = Home(home)
    section = device_section(pkcs11, ledger, ledger_tcp)
    if section is None:
        raise SignerdError("Say which device, with --pkcs11 URI, --ledger or --ledger-tcp HOST:PORT.")
    if name in folder.settings().devices:
        raise SignerdError(f"There is a device {name} already. Choose another name.")
    document = tomlkit.parse(read_text(folder.settings_file))
    document.setdefault("devices", tomlkit.table(is_super_table=True))[name] = section
    text = tomlkit.dumps(document)
    check_device(parse_settings(text, "device add").devices[name].spec(name, folder.path))
    with folder.open_store().write(uses_policy=False) as books:
        books.record("device.added", operator(), device=name)
        write_private(folder.settings_file, text)
    say(f"Added device {name}. Give an agent a key on it: signerd agent add NAME --device {name}")
