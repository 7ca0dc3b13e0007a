"""`signerd reconcile`."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Annotated, Any

import typer

from policy.assets import network_id, network_name
from policy.money import format_money
from signerd.chain.reconcile import Reconciler
from signerd.cli.options import BOOKS, DEFAULT_HOME, HomeOption, JsonOption, NetworkOption, chosen_network, operator
from signerd.cli.output import print_json, say, warn
from signerd.cli.views import payment_json
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.chain import by_chain_id

app = typer.Typer()

_PROGRESS_EVERY = 5  # seconds


@app.command(rich_help_panel=BOOKS)
def reconcile(
    network: NetworkOption = None,
    accept: Annotated[
        bool,
        typer.Option("--accept", help="Trust the node where it has lost old blocks or disagrees with the books."),
    ] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Bring the books up to the chain's last final block now. The daemon does this by itself."""
    folder, only = Home(home), chosen_network(network)
    nodes = {key: node for key, node in by_chain_id(folder.settings().chains).items() if only in (None, key)}
    if not nodes:
        section = f'[chains."{network_name(only) if only else "base"}"]\n  url = "https://..."'
        raise SignerdError(f"There is no node to ask. Add one to {folder.settings_file}:\n  {section}")
    store = folder.open_store(lenient=True)
    reports: list[dict[str, Any]] = []
    for chain_id, settings in nodes.items():
        name = network_name(chain_id)
        with closing(Reconciler(store, chain_id, settings)) as reconciler:
            reconciler.books.on_progress = _progress(name)
            if not as_json:
                reconciler.on_alarm = lambda message: say(f"ALARM: {message}")
            found = reconciler.run(operator() if accept else None)
        lists = {"disputed": found.disputed, "outside": found.outside}
        reports.append(
            {"network": network_id(chain_id)}
            | {key: value for key, value in vars(found).items() if key != "lasting"}
            | {key: [payment_json(payment) for payment in listed] for key, listed in lists.items()}
        )
        if as_json:
            continue
        reach = "not up to date" if found.final_block is None else f"up to final block {found.final_block}"
        say(f"{name}, {reach}: {found.settled} settled, {found.expired} expired, {found.cancelled} cancelled.")
        for each in found.disputed:
            say(f"Payment {each.id} of {format_money(each.cost)} settled although {each.origin} said that it failed.")
        for each in found.outside:
            say(f"OUTSIDE SPENDING, counted as payment {each.id}: {each.reason}")
        for difference in found.accepted:
            say(f"Accepted: {difference}")
        for problem in found.problems:
            warn(f"{name}: {problem}", "error")
    if as_json:
        print_json(reports)
    if any(report["problems"] for report in reports):
        raise typer.Exit(1)


def _progress(name: str) -> Callable[[int, int], None]:
    shown = time.monotonic()

    def show(block: int, final: int) -> None:
        nonlocal shown
        if time.monotonic() - shown > _PROGRESS_EVERY:
            shown = time.monotonic()
            warn(f"{final - block:,} blocks to go. It is safe to interrupt.", name)

    return show
