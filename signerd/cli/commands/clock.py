"""`signerd clock`."""

import typer

from signerd.admin.clock import accept_time
from signerd.cli.options import DEFAULT_HOME, REPAIR, HomeOption, operator
from signerd.cli.output import say
from signerd.home.folder import Home
from signerd.text.values import iso

app = typer.Typer()
clock = typer.Typer(no_args_is_help=True, help="Resume signing after the clock has jumped.")
app.add_typer(clock, name="clock", rich_help_panel=REPAIR)


@clock.command()
def accept(home: HomeOption = DEFAULT_HOME) -> None:
    """Confirm that the time is right now. Budgets go by it from here on, so check `date` first."""
    with Home(home).open_store().write(uses_policy=False) as tx:
        accept_time(tx, operator())
    say(f"Accepted {iso(tx.now)} as the time.")
