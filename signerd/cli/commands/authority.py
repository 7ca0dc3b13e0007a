"""`signerd authority`."""

from pathlib import Path
from typing import Annotated

import typer

from signerd.admin.authority import replace_authority
from signerd.cli.options import DEFAULT_HOME, REPAIR, HomeOption, operator
from signerd.cli.output import say
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.text.values import counted

app = typer.Typer()
authority = typer.Typer(no_args_is_help=True, help="Make or replace the certificate authority.")
app.add_typer(authority, name="authority", rich_help_panel=REPAIR)


@authority.command()
def create(folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where ca.pem and ca.key go.")]) -> None:
    """Make the authority of a new signer whose replicas will mount it. `init` makes one for any other."""
    from signerd.admin.first_run import create_shared_authority

    signer_id = create_shared_authority(folder)
    say(f"Wrote ca.pem and ca.key in {folder}, for {signer_id}. Keep ca.key secret.")
    say("Mount both beside signerd.toml, then run in each replica: signerd init --from FOLDER")


@authority.command()
def replace(
    yes: Annotated[bool, typer.Option("--yes", help="Go ahead, though every agent is cut off.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Make a new authority, when ca.key has leaked, is lost or runs out. Every credential is revoked."""
    folder = Home(home)
    folder.settings()  # a wrong --home is said first
    if not yes:
        raise SignerdError("This cuts off every agent until it has a new credential. To go ahead, add --yes.")
    revoked = replace_authority(folder, operator())
    say(
        f"Made a new authority, and revoked {counted(revoked, 'credential')}. Keys and budgets are as they were.\n\n"
        "Next:\n  copy ca.pem and ca.key to any other replica\n  restart every daemon and console\n"
        "  signerd credential issue AGENT --out FILE"
    )
