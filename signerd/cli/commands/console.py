"""`signerd console`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from signerd.cli.options import DEFAULT_HOME, RUN, HomeOption, operator
from signerd.cli.output import say
from signerd.errors import SignerdError
from signerd.home.folder import Home

app = typer.Typer()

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
    """Serve the web page that shows spending, approves and freezes."""
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise SignerdError(
            f"The console needs signerd's `console` extra ({', '.join(missing)} not found). "
            "In your clone of signerd, run: uv tool install --force '.[console]'"
        )
    from signerd.console.server import serve
    from signerd.text.logs import configure_logs

    configure_logs()
    serve(Home(home), listen, operator(), say)
