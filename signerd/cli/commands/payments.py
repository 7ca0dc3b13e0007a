"""`signerd payments`."""

from typing import Annotated, get_args

import typer

from policy.money import format_money
from signerd.cli.options import BOOKS, DEFAULT_HOME, HomeOption, JsonOption
from signerd.cli.output import print_json, say, table, warn
from signerd.cli.views import payment_json
from signerd.errors import SignerdError
from signerd.gate.accounts import account
from signerd.home import Home
from signerd.store import payments
from signerd.store.tables import core
from signerd.text import iso

app = typer.Typer()
group = typer.Typer()
app.add_typer(group, name="payments", rich_help_panel=BOOKS)


@group.callback(invoke_without_command=True)
def list_payments(
    context: typer.Context,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    state: Annotated[str | None, typer.Option(help="Only those in this state, such as signed or settled.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, help="How many; 0 for all.", show_default="50, or all with --json")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List payments, newest first."""
    if context.invoked_subcommand:
        return
    if state and state not in (states := get_args(payments.PaymentState)):
        raise SignerdError(f"--state is one of: {', '.join(states)}.")
    most = (None if as_json else 50) if limit is None else limit or None
    with Home(home).open_store().read() as books:
        conditions = [core.payments.c.agent == account(books, agent).name] if agent else []
        conditions += [core.payments.c.state == state] if state else []
        found = payments.find(books, *conditions, limit=most and most + 1)
    shown = found[:most]
    if as_json:
        print_json([payment_json(payment) for payment in shown])
    elif shown:
        table(
            ["id", "time", "agent", "cost", "state", "seller", "request id"],
            (
                [p.id, iso(p.at), p.agent, format_money(p.cost), p.state, p.origin or p.payee, p.request_id]
                for p in shown
            ),
        )
    else:
        say("No payments.")
    if len(found) > len(shown):
        warn("There are older ones: raise --limit.", "note")
