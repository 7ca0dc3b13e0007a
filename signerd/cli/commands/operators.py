"""`signerd operator`."""

from collections.abc import Callable
from typing import Annotated, Literal

import typer

from signerd.admin.writing import act
from signerd.cli.options import DEFAULT_HOME, SET_UP, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, table
from signerd.console.site import Site
from signerd.core import operators
from signerd.core.actors import Role
from signerd.core.operators import Invited
from signerd.core.store.transaction import Store
from signerd.home.folder import Home
from signerd.text.values import iso

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Say who may use the console.")
app.add_typer(group, name="operator", rich_help_panel=SET_UP)

NameArgument = Annotated[str, typer.Argument(help="The person, as in ana.silva.")]


@group.command()
def add(
    name: NameArgument,
    role: Annotated[
        Literal["viewer", "approver", "admin"],
        typer.Option(
            case_sensitive=False,
            metavar="viewer|approver|admin",
            help="A viewer can look and freeze. An approver can also approve, and an admin can also unfreeze.",
        ),
    ],
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Add a person, and print the one-time link that enrols their passkey."""
    _invite(Home(home), as_json, lambda store: act(store, operator(), operators.add, name, Role(role)))


@group.command()
def link(
    name: NameArgument,
    reset: Annotated[bool, typer.Option("--reset", help="First forget their passkeys and sign them out.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Print a new one-time link, to add a passkey or replace a lost one."""
    _invite(Home(home), as_json, lambda store: act(store, operator(), operators.invite, name, reset))


@group.command("list")
def list_operators(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """List who may sign in."""
    with Home(home).open_store().read() as tx:
        rows = [
            {"name": each.name, "role": each.role.value, "passkeys": each.passkeys, "added": iso(each.at)}
            for each in operators.operators(tx)
            if each.removed_at is None
        ]
    if as_json:
        print_json(rows)
    elif rows:
        table(list(rows[0]), (list(row.values()) for row in rows))
    else:
        say("There are no operators. Add one: signerd operator add NAME --role admin")


@group.command()
def remove(name: NameArgument, home: HomeOption = DEFAULT_HOME) -> None:
    """End a person's access at once, and take back their approvals that no agent has used."""
    found = act(Home(home).open_store(), operator(), operators.remove, name)
    say(f"Removed {found.name}. Their passkeys, links and sessions no longer work.")


def _invite(home: Home, as_json: bool, inviting: Callable[[Store], Invited]) -> None:
    store = home.open_store()
    with store.read() as tx:
        site = Site.last_known(home.settings().console, tx)
    invited, secret = inviting(store)
    url = site.link(secret)
    if as_json:
        print_json({"name": invited.name, "role": invited.role.value, "link": url})
        return
    say(f"Give this link to {invited.name} ({invited.role}) alone. It enrols one passkey, within 24 hours:")
    say(f"  {url}")
    say("It opens while `signerd console` runs.")
