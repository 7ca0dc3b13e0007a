"""`signerd init`."""

import shlex
from typing import Annotated, Any

import typer

from signerd.cli.device_options import FLAGS, device_section, with_device_flags
from signerd.cli.options import DEFAULT_HOME, SET_UP, HomeOption, operator
from signerd.cli.output import say, warn
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.main import DEFAULT_LISTEN

app = typer.Typer()


@app.command(rich_help_panel=SET_UP)
@with_device_flags
def init(
    softhsm: Annotated[bool, typer.Option("--softhsm", help="Make a SoftHSM token. It keeps keys in files.")] = False,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the daemon listens.")] = DEFAULT_LISTEN,
    advertise: Annotated[
        list[str] | None, typer.Option(metavar="HOST:PORT", help="Where agents reach it. Repeat it for replicas.")
    ] = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="An empty PostgreSQL database, or a path for the SQLite file.")
    ] = None,
    metrics: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where to serve Prometheus metrics.")] = None,
    home: HomeOption = DEFAULT_HOME,
    **flags: Any,
) -> None:
    """Make a new signer: its folder, store and certificate authority."""
    from signerd.admin.first_run import create_home

    device = device_section(flags)
    if softhsm == (device is not None):
        raise SignerdError(f"Say where keys are kept, with one of --softhsm, {FLAGS}.")
    settings: dict[str, Any] = {"listen": listen, "advertise": advertise, "store": store, "metrics": metrics}
    folder = Home(home)
    state = create_home(folder, operator(), {name: value for name, value in settings.items() if value}, device)
    say(f"Made a signer in {folder.path}.")
    if softhsm:
        say("SoftHSM keeps its keys in files there: use it for trials and small sums.")
    for warning in state.warnings:
        warn(warning)
    say("\nNext:")
    if home != DEFAULT_HOME:
        say(f"  export SIGNERD_HOME={shlex.quote(str(folder.path))}")
    policy = shlex.quote(str(folder.policy_file))
    say(f"  signerd agent add researcher\n  $EDITOR {policy}\n  signerd policy apply {policy}\n  signerd serve")
