"""What commands have in common: their folder, `--json`, and who runs them."""

import os
import pwd
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_HOME = Path("~/.signerd")

HomeOption = Annotated[Path, typer.Option("--home", envvar="SIGNERD_HOME", help="The signer's folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# Headings in `signerd --help`.
SET_UP, RUN, STOP, BOOKS = "Set up", "Run", "Approve and stop", "Books"


def operator() -> str:
    """The journal's name for whoever has this shell."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = str(os.getuid())
    return f"shell:{os.environ.get('SUDO_USER') or name}"
