"""`signerd freeze` and `unfreeze`."""

from typing import Annotated

import typer

from policy.money import format_money
from policy.quoting import visible
from signerd.admin import freezes
from signerd.cli.options import DEFAULT_HOME, STOP, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, table, warn
from signerd.cli.views import freeze_json, freezes_table, payment_json
from signerd.errors import SignerdError, StoreError
from signerd.home.folder import Home
from signerd.store.database import LOCK_TIMEOUT, give_up_after
from signerd.text.values import counted, iso

app = typer.Typer()

_WITH_PARSING = 20  # seconds

AgentArgument = Annotated[str | None, typer.Argument(show_default="everything")]
PayeeOption = Annotated[str | None, typer.Option(metavar="X", help="A payee's name, origin or address.")]


@app.command(rich_help_panel=STOP)
def freeze(
    agent: AgentArgument = None,
    payee: PayeeOption = None,
    reason: Annotated[str, typer.Option(help="For the journal.")] = "",
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Stop signing at once, for everything, an agent or a payee, and list what can still be spent."""
    # A payee is looked up in the policy, and the seconds that a large one takes to parse must not fail the freeze.
    with give_up_after(LOCK_TIMEOUT if payee is None else _WITH_PARSING):
        try:
            store = Home(home).open_store_to_freeze()
        except SignerdError as error:
            raise StoreError(f"{freezes.NOT_FROZEN} {error}") from error
        try:
            with store.read() as tx:
                target = freezes.target(tx, agent, payee)
        except StoreError as error:
            raise StoreError(f"{freezes.NOT_FROZEN} {error}") from error
        except SignerdError as error:
            raise SignerdError(f"NOT FROZEN. {error}") from error
        (made,), spendable = freezes.freeze(store, operator(), [target], visible(reason))
    if made.kind == "payee" and not made.name and not made.subject.startswith("0x"):
        warn(f"No payee is pinned at {made.subject}. `signerd policy show` lists those that are.")
    if as_json:
        print_json({"frozen": freeze_json(made), "spendable": [payment_json(payment) for payment in spendable]})
        return
    say(f"Frozen: {made}." + (f" That covers every payment to {', '.join(made.addresses)}." if made.addresses else ""))
    if not spendable:
        say("No earlier signature can still be spent.")
        return
    table(
        ["payment", "agent", "request id", "cost", "payee", "spendable until"],
        ([p.id, p.agent, p.request_id, format_money(p.cost), p.payee, iso(p.valid_before * 1000)] for p in spendable),
    )
    say(
        f"{counted(len(spendable), 'earlier signature')}, for {format_money(sum(p.cost for p in spendable))} in all, "
        f"can still be spent, the last until {iso(spendable[-1].valid_before * 1000)}. To stop that:\n"
        "  signerd cancel AGENT"
    )


@app.command(rich_help_panel=STOP)
def unfreeze(
    agent: AgentArgument = None, payee: PayeeOption = None, as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME
) -> None:
    """Lift that one freeze, and list the others."""
    with Home(home).open_store().write() as tx:
        lifted = freezes.unfreeze(tx, operator(), agent, payee)
        others = tx.registry.freezes
    if as_json:
        print_json({"lifted": freeze_json(lifted), "freezes": [freeze_json(other) for other in others]})
        return
    say(f"Lifted the freeze on {lifted}. " + ("These stay:" if others else "Nothing is frozen now."))
    if others:
        freezes_table(others)
