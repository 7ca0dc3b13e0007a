"""`signerd clock`."""

import typer

from signerd.admin.writing import act
from signerd.cli.options import DEFAULT_HOME, REPAIR, HomeOption, operator
from signerd.cli.output import say
from signerd.cli.views import print_spendable
from signerd.core.clock import accept_time, live_signatures
from signerd.core.store.clock_watch import ClockWatch
from signerd.home.folder import Home
from signerd.text.values import counted, iso

app = typer.Typer()
clock = typer.Typer(no_args_is_help=True, help="Resume signing after the clock has jumped.")
app.add_typer(clock, name="clock", rich_help_panel=REPAIR)


@clock.command()
def accept(home: HomeOption = DEFAULT_HOME) -> None:
    """Confirm that the clock is correct, and resume signing. Budgets depend on it, so check `date` first."""
    store = Home(home).open_store()
    accepted = act(store, operator(), accept_time, ClockWatch.of_this_host())
    say(f"Accepted {iso(accepted.at)} as the time.")
    if accepted.redated:
        say(f"A wrong clock had dated {counted(accepted.redated, 'payment')}. Budgets now go by the corrected dates.")
    with store.read() as tx:
        print_spendable(live_signatures(tx))
