"""What commands have in common: their folder, `--json`, and who runs them."""

import os
import pwd
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_HOME = Path("~/.signerd")

HomeOption = Annotated[Path, typer.Option("--home", envvar="SIGNERD_HOME", help="The signer's folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# Each command gives one of these headings of `signerd --help` as its `rich_help_panel`.
SET_UP = "Set up a signer"
ALLOW = "Say who may pay for what"
RUN = "Run it and watch it"
ANSWER = "Answer held payments"
STOP = "Stop spending"
BOOKS = "Account for the money"
REPAIR = "Back up and repair"
HEADINGS = SET_UP, ALLOW, RUN, ANSWER, STOP, BOOKS, REPAIR


def operator() -> str:
    """The journal's name for whoever has this shell."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = str(os.getuid())
    return f"shell:{os.environ.get('SUDO_USER') or name}"
