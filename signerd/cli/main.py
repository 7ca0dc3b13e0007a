"""The `signerd` command."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from signerd.cli.output import warn
from signerd.cli.root import Root
from signerd.errors import SignerdError, unexpected


def _show_version(asked: bool) -> None:
    if asked:
        from signerd_client.version import VERSION

        print(f"signerd {VERSION}")
        raise typer.Exit


def _root(
    home: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The signer's folder. It may also follow the command.")
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Signs x402 payments for AI agents, within the owner's policy. To see it work: signerd demo"""
    if home:
        os.environ["SIGNERD_HOME"] = str(home)


def build() -> typer.Typer:
    return typer.Typer(
        cls=Root,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # a traceback that shows local variables could show a signature
    )


def main() -> None:
    os.umask(0o077)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Most of a short command's time goes to imports, which make many objects and no garbage.
    gc.set_threshold(100_000)
    try:
        build()(prog_name="signerd")
    except Exception as error:
        if os.environ.get("SIGNERD_TRACEBACK"):
            raise
        warn(_explain(error), "error")
        sys.exit(1)
    finally:
        gc.freeze()  # or Python would walk all of those objects again, several times, as it exits


def _explain(error: Exception) -> str:
    if isinstance(error, SignerdError | OSError):
        return str(error)
    if isinstance(error, UnicodeEncodeError):
        return f"An argument or a path is not valid {error.encoding} text. Type it again, or check LANG."
    return f"{unexpected(error)} To see where it failed, set SIGNERD_TRACEBACK=1."
