"""The `signerd` command."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from signerd.cli import commands
from signerd.cli.output import warn
from signerd.errors import SignerdError


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"signerd {version('signerd')}")
        raise typer.Exit


def _root(
    home: Annotated[Path | None, typer.Option(help="The signer's folder. Also taken after a command.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Signs x402 payments for AI agents, within the owner's policy. To see it work: signerd demo"""
    if home:
        os.environ["SIGNERD_HOME"] = str(home)


def build() -> typer.Typer:
    # A traceback that shows local variables could show a signature.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, callback=_root)
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
    return app


def main() -> None:
    os.umask(0o077)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        build()(prog_name="signerd")
    except (SignerdError, OSError) as error:
        warn(str(error), "error")
        sys.exit(1)
    except UnicodeEncodeError as error:
        warn(f"An argument or a path is not valid {error.encoding} text. Type it again, or check LANG.", "error")
        sys.exit(1)
