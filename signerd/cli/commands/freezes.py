"""`signerd freeze` and `unfreeze`."""

from typing import Annotated

import typer

from policy.quoting import listed, visible
from signerd.admin import kill_switch
from signerd.admin.kill_switch import freeze_home
from signerd.admin.writing import act
from signerd.cli.options import DEFAULT_HOME, STOP, CustomerOption, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, warn
from signerd.cli.root import AsTypedCommand
from signerd.cli.views import freeze_json, freezes_table, payment_json, print_spendable
from signerd.core import freezes
from signerd.core.mandates import in_force
from signerd.home.folder import Home
from signerd.queries.actors import who
from signerd.text.values import iso

app = typer.Typer()

AgentsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="AGENT", help="One agent or several.", show_default="everything")
]
TeamOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="All agents in this team, even those that join it later.")
]
PayeeOption = Annotated[str | None, typer.Option(metavar="PAYEE", help="A payee's name, origin or address.")]


@app.command(cls=AsTypedCommand, rich_help_panel=STOP)
def freeze(
    agents: AgentsArgument = None,
    team: TeamOption = None,
    payee: PayeeOption = None,
    customer: CustomerOption = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why, for the journal. If already frozen, it replaces the reason.")
    ] = "",
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Stop signing at once, for everything, agents, a team, a payee or a customer, and list what can still be spent."""
    with freezes.or_not_frozen():
        made, spendable, warnings = freeze_home(
            Home(home), operator(), agents or [], payee, team, visible(reason), customer
        )
    if not as_json:
        addresses = ", ".join(made[0].addresses)
        say(f"Frozen: {', '.join(map(str, made))}." + (addresses and f" That covers every payment to {addresses}."))
        if team is not None:
            say(f"That holds {listed(made[0].agents) or 'nobody yet'}, and whoever joins it.")
    signatures = None
    try:
        if as_json and spendable is not None:
            signatures = [payment_json(payment) for payment in spendable]
        # Beside a warning, such as that it matches no pin, "nothing can be spent" would be false comfort.
        elif spendable or (spendable is not None and not warnings):
            print_spendable(spendable)
    except (ValueError, TypeError, OverflowError) as error:
        warnings.append(freezes.unlisted(error))
    if as_json:
        print_json({"frozen": freeze_json(made[0]), "freezes": [*map(freeze_json, made)], "spendable": signatures})
    for warning in warnings:
        warn(warning)


@app.command(rich_help_panel=STOP)
def unfreeze(
    agents: AgentsArgument = None,
    team: TeamOption = None,
    payee: PayeeOption = None,
    customer: CustomerOption = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Lift the freezes that you name, and list those that remain."""
    store = Home(home).open_store()
    if payee is not None:
        with store.read() as tx:
            in_force.readable(tx)
    lifted = act(store, operator(), kill_switch.unfreeze, agents or [], payee, team, customer)
    with store.read() as tx:
        others, setters = freezes.listed(tx), [who(tx, each.actor) for each in lifted]
    if as_json:
        every, staying = [*map(freeze_json, lifted)], [*map(freeze_json, others)]
        print_json({"lifted": every[0], "all_lifted": every, "freezes": staying})
        return
    for each, setter in zip(lifted, setters, strict=True):
        why = each.reason and f": {visible(each.reason)}"
        say(f"Lifted the freeze on {each}, set by {setter} at {iso(each.at)}{why or '.'}")
    say("These stay:" if others else "Nothing is frozen now.")
    if others:
        freezes_table(store, others)
