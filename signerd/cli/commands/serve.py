"""`signerd serve`."""

import asyncio
from typing import Annotated

import typer

from signerd.cli.options import DEFAULT_HOME, RUN, HomeOption
from signerd.home import Home

app = typer.Typer()


@app.command(rich_help_panel=RUN)
def serve(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Log every decision. The journal has them anyway.")
    ] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Run the daemon, until SIGTERM or Ctrl-C."""
    from signerd.logs import configure_logs
    from signerd.server import daemon

    configure_logs(verbose)
    asyncio.run(daemon.serve(Home(home)))
