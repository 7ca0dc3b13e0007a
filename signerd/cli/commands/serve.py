"""`signerd serve` and `signerd console`, which run until they are stopped."""

import asyncio
import gc
import os
import threading
from importlib.util import find_spec
from typing import Annotated

import typer

from signerd.cli.options import DEFAULT_HOME, RUN, HomeOption, operator
from signerd.cli.output import say
from signerd.errors import SignerdError
from signerd.home.folder import Home

app = typer.Typer()

EXIT_SECONDS = 15


@app.command(rich_help_panel=RUN)
def serve(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Log every decision. The journal has them anyway.")
    ] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Run the daemon, until SIGTERM or Ctrl-C."""
    from signerd.daemon import serve
    from signerd.text.logs import configure_logs

    configure_logs(verbose)
    # By default the collector runs several times in each group of payments, and walks all that was imported.
    gc.freeze()
    gc.set_threshold(10_000)
    asyncio.run(serve.serve(Home(home), _exit_in_time))


def _exit_in_time() -> None:
    """Python waits at exit for threads that may be stuck on a disk, a database or a node. A crash loses nothing."""
    import structlog

    def leave() -> None:
        structlog.get_logger().warning("Something is still waiting for an answer. Exiting without it.")
        os._exit(1)

    timer = threading.Timer(EXIT_SECONDS, leave)
    timer.daemon = True
    timer.start()


_EXTRA = ("apprise", "jinja2", "starlette", "uvicorn", "webauthn")


@app.command(rich_help_panel=RUN)
def console(
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Where to serve it.", show_default="127.0.0.1:7403, or as in signerd.toml"
        ),
    ] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Serve the web console, where people see spending, approve payments and freeze agents."""
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise SignerdError(
            f"The console needs signerd's `console` extra ({', '.join(missing)} not found). "
            "In your clone of signerd, run: uv tool install --force '.[console]'"
        )
    from signerd.console.server import serve
    from signerd.text.logs import configure_logs

    configure_logs()
    serve(Home(home), listen, operator(), say)
