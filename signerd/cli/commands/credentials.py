"""`signerd credential`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from signerd.admin.writing import act
from signerd.cli.options import ALLOW, DEFAULT_HOME, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, table, warn
from signerd.core import accounts
from signerd.core.store.registry import Credential
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.text.values import counted, iso

app = typer.Typer()
credential = typer.Typer(no_args_is_help=True, help="Issue, list and revoke the files by which agents connect.")
app.add_typer(credential, name="credential", rich_help_panel=ALLOW)


@credential.command()
def issue(
    out: Annotated[
        Path,
        typer.Option(metavar="FILE", help="A new file, or an older credential for the same agents."),
    ],
    agents: Annotated[
        list[str] | None, typer.Argument(metavar="AGENT", help="The agent that it is for, or several for a gateway.")
    ] = None,
    guard: Annotated[
        bool, typer.Option("--guard", help="Let it freeze anything, as a monitoring system needs to.")
    ] = False,
    viewer: Annotated[
        bool,
        typer.Option(
            "--viewer",
            help="Let it only read. With no AGENT, it covers all present agents.",
        ),
    ] = False,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How many days it lasts.")] = 365,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Write a credential. Older ones go on working until they are revoked."""
    from signerd.admin.credentials import issue_credential

    if not agents and not guard and not viewer:
        raise SignerdError("Name the agents that the credential is for, or give --guard or --viewer.")
    made, warnings = issue_credential(Home(home), operator(), agents or [], out, guard, days, viewer)
    for warning in warnings:
        warn(warning)
    if as_json:
        print_json({**_json(made, "valid"), "file": str(out)})
    else:
        say(f"Wrote credential {made.id} to {out}. It expires at {iso(made.expires_at)}.")


@credential.command("list")
def list_credentials(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """List credentials, with their state and expiry."""
    with Home(home).open_store().read() as tx:
        rows = [_json(each, accounts.credential_state(tx, each)) for each in tx.registry.credentials.values()]
    if as_json:
        print_json(rows)
    elif rows:
        table(
            ["id", "state", "expires", "agents"],
            (
                [
                    r["id"],
                    r["state"],
                    r["expires"],
                    " ".join(r["agents"] + ["(guard)"] * r["guard"] + ["(viewer)"] * r["viewer"]),
                ]
                for r in rows
            ),
        )
    else:
        say("There are no credentials. Issue one: signerd credential issue AGENT --out FILE")


@credential.command()
def revoke(
    credential_id: Annotated[str, typer.Argument(metavar="ID", help="From `credential list`.")],
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Revoke a credential at once, even on open connections, and end the tasks that it opened."""
    revoked, ended = act(Home(home).open_store(), operator(), accounts.revoke_credential, credential_id)
    say(f"Credential {revoked.id} is revoked.")
    if ended:
        say(f"That ended {counted(len(ended), 'task')}:")
        table(["task", "agent", "opener's name"], ([each.id, each.agent, each.name or ""] for each in ended))


def _json(each: Credential, state: str) -> dict[str, Any]:
    return {
        "id": each.id,
        "agents": sorted(each.agents),
        "guard": each.guard,
        "viewer": each.viewer,
        "state": state,
        "issued": iso(each.at),
        "expires": iso(each.expires_at),
    }
