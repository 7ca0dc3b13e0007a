"""`signerd clock`."""

import typer

from signerd.cli.options import DEFAULT_HOME, STOP, HomeOption, operator
from signerd.cli.output import say
from signerd.gate.clock import accept_time
from signerd.home import Home
from signerd.text import iso

app = typer.Typer()
clock = typer.Typer(no_args_is_help=True, help="Resume signing after the clock has jumped.")
app.add_typer(clock, name="clock", rich_help_panel=STOP)


@clock.command()
def accept(home: HomeOption = DEFAULT_HOME) -> None:
    """Confirm that the time is right now. Budgets go by it from here on, so check `date` first."""
    with Home(home).open_store().write(uses_policy=False) as books:
        accept_time(books, operator())
    say(f"Accepted {iso(books.now)} as the time.")
