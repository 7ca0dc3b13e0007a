"""`signerd init`."""

import shlex
from pathlib import Path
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
        list[str] | None,
        typer.Option(metavar="HOST:PORT", help="The address that agents connect to. Repeat it for replicas."),
    ] = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="An empty PostgreSQL database, or a path for the SQLite file.")
    ] = None,
    metrics: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where to serve Prometheus metrics.")] = None,
    source: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FOLDER",
            help="Set up from the signerd.toml and other files mounted in this folder. Safe to run again.",
        ),
    ] = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="With --from: add the agents that policy.toml names, and apply it.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="With --from: wait for a database that is down.")] = False,
    home: HomeOption = DEFAULT_HOME,
    **flags: Any,
) -> None:
    """Make a new signer: its folder, store and certificate authority."""
    from signerd.admin.first_run import create_home

    device = device_section(flags)
    if source:
        if device or advertise or store or metrics or listen != DEFAULT_LISTEN:
            raise SignerdError(
                "With --from, its signerd.toml names the device, the store and the addresses. Leave out those options."
            )
        _from_mounted(Home(home), source, softhsm, apply, wait)
        return
    if apply:
        raise SignerdError("--apply goes with --from. Otherwise, after init: signerd policy apply")
    if wait:
        raise SignerdError("--wait goes with --from.")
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
    say(f"  signerd agent add researcher\n  $EDITOR {policy}\n  signerd policy apply {policy}")
    say("  signerd serve   # or, under systemd: systemctl enable --now signerd")


def _from_mounted(home: Home, source: Path, softhsm: bool, apply: bool, wait: bool) -> None:
    from signerd.admin import mounted

    made = mounted.set_up(home, source, operator(), softhsm, warn if wait else None)
    say(f"{'Made a new signer' if made else 'The signer exists'}, and {home.path} is set up from {source}.")
    if apply:
        changed = mounted.apply_policy(home, operator(), say)
        say("Its policy is now in force." if changed else "Its policy is in force already.")
