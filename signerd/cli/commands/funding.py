"""`signerd fund`, `treasury` and `alarm`."""

import csv
import sys
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any

import typer

from policy.assets import Asset, network_id, network_name
from policy.quoting import listed
from signerd.admin import funding, rotation
from signerd.admin.funding import Line, Plan
from signerd.admin.writing import act
from signerd.cli.options import (
    DEFAULT_HOME,
    FUND,
    STOP,
    AllowExtractableOption,
    HomeOption,
    JsonOption,
    KeyOption,
    check_key,
    chosen_assets,
    chosen_network,
    operator,
)
from signerd.cli.output import print_json, say, table, warn
from signerd.cli.sending import FacilitatorOption, HeaderOption, chosen_facilitator, raise_for, send
from signerd.core import accounts, transfers, wallets
from signerd.core.transfers import Move
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.chain import by_chain_id
from signerd.text.values import counted, tokens

app = typer.Typer()
treasury = typer.Typer(no_args_is_help=True, help="Make the wallet that funds the agents' wallets.")
app.add_typer(treasury, name="treasury", rich_help_panel=FUND)
alarm = typer.Typer(no_args_is_help=True, help="Clear a theft alarm that was false.")
app.add_typer(alarm, name="alarm", rich_help_panel=STOP)


@app.command(rich_help_panel=FUND)
def fund(
    agents: Annotated[
        list[str] | None, typer.Argument(metavar="AGENT", help="Only these agents' wallets.", show_default="all")
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=366, help="How many days of its budgets a wallet should hold.")] = 7,
    network: Annotated[
        str | None, typer.Option(help="Fund on this network.", show_default="each agent's first")
    ] = None,
    asset: Annotated[str | None, typer.Option(help="The token's symbol or contract.", show_default="USDC")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a multisig's batch transfer.")] = False,
    sending: Annotated[
        bool, typer.Option("--send", help="Sign the transfers from the treasury, after asking.")
    ] = False,
    facilitator: FacilitatorOption = None,
    facilitator_header: HeaderOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --send: do not ask.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show what each wallet needs and, with --send, pay that from the treasury."""
    if as_csv and (as_json or sending):
        raise SignerdError("--csv cannot be used with --json or --send.")
    if (submitter := chosen_facilitator(facilitator, facilitator_header)) and not sending:
        raise SignerdError("--facilitator goes with --send.")
    folder = Home(home)
    store = folder.open_store()
    with store.read() as tx:
        for name in agents or ():
            if accounts.account(tx, name).removed_at is not None:
                raise SignerdError(f"Agent {name} was removed, and is not funded.")
        if asset is not None:
            chosen_assets(tx.policy, {each for own in tx.policy.agents.values() for each in own.networks}, asset)
        if sending or as_csv:
            transfers.require_not_all_frozen(tx)
    nodes = by_chain_id(folder.settings().chains)
    for warning in funding.look_for_theft(store, nodes) if sending or as_csv else ():
        warn(warning)
    plan = funding.plan(store, nodes, days, agents or (), chosen_network(network), asset)
    if missing := set(agents or ()) - {name for line in plan.lines for name in line.agents}:
        plan.warnings.append(f"The policy does not let {listed(missing)} pay there, so there is nothing to fund.")
    for warning in dict.fromkeys(plan.warnings):
        warn(warning)
    if as_csv:
        raise_for(plan.failures)
        _print_csv(plan)
        return
    report, (moves, problems) = _json(plan, days), plan.moves()
    if not as_json:
        _print_plan(plan, days)
    if not sending:
        if as_json:
            print_json(report)
        elif moves or problems:
            say("\n".join(["", *problems, *["To send it: signerd fund --send"] * bool(moves)]))
        raise_for(plan.failures)
        return
    with store.read() as tx:
        for move in moves:
            transfers.require_allowed(tx, move)
    if moves and not yes:
        _confirm(plan, moves, days, shown=not as_json)
    report["transfers"], failures = send(folder, store, moves, submitter, quiet=as_json)
    if as_json:
        print_json(report)
    elif not (moves or problems):
        say("\nThere is nothing to send.")
    raise_for([*plan.failures, *failures, *problems])


@treasury.command()
def add(
    device: Annotated[str | None, typer.Option(help="The device for its key.", show_default="the first")] = None,
    key: KeyOption = None,
    allow_extractable: AllowExtractableOption = False,
    replace: Annotated[bool, typer.Option("--replace", help="Retire the present treasury.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Make a key that no agent and no credential can use, and print its address."""
    check_key(key, allow_extractable)
    made = rotation.add_treasury(
        Home(home),
        operator(),
        lambda text: warn(text, "note"),
        device=device,
        adopt=key,
        allow_extractable=allow_extractable,
        replace=replace,
    )
    if as_json:
        print_json({"address": made.address, "device": made.device})
        return
    say(f"The treasury is {made.address} (device {made.device}). Back up its key before you send it money.")
    old = "moves the old treasury's balance there, and " * replace
    say(f"`signerd fund --send` {old}pays from it to the agents' wallets.")


@alarm.command()
def clear(
    wallet: Annotated[str, typer.Argument(metavar="WALLET", help="An agent, an address, or the word treasury.")],
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Declare a wallet's key safe, so that `fund` pays it again. This lifts no freeze."""
    store = Home(home).open_store()
    with store.read() as tx:
        address = wallets.named(tx, wallet).address
    cleared = act(store, operator(), wallets.clear_alarm, address)
    say(f"The alarm on {address} is cleared." if cleared else f"{address} is under no alarm.")


def _confirm(plan: Plan, moves: list[Move], days: int, shown: bool) -> None:
    """On standard error, so that `--json` stays JSON."""
    assets = dict.fromkeys(move.asset for move in moves)
    sums = [_amount(sum(move.amount for move in moves if move.asset == each), each) for each in assets]
    with redirect_stdout(sys.stderr), suppress(typer.Abort):
        if not shown:
            _print_plan(plan, days)
        if typer.confirm(f"\nSign {counted(len(moves), 'transfer')}, of {' and '.join(sums)} in all?", err=True):
            return
    raise SignerdError("Nothing was signed. To send without being asked, add --yes.")


def _amount(units: int, asset: Asset) -> str:
    return f"{tokens(units, asset.decimals)} {asset.symbol} on {network_name(asset.chain_id)}"


def _token(asset: Asset) -> dict[str, str]:
    return {"network": network_id(asset.chain_id), "asset": asset.symbol, "contract": asset.address}


def _figures(line: Line) -> dict[str, str | None]:
    units = {"wanted": line.wanted, "balance": line.balance, "owed": line.owed}
    units |= {"incoming": line.inherited + line.signed, "needs": line.needs}
    return {name: None if each is None else tokens(each, line.asset.decimals) for name, each in units.items()}


def _json(plan: Plan, days: int) -> dict[str, Any]:
    held = [_token(asset) | {"balance": tokens(units, asset.decimals)} for asset, units in plan.in_treasury.items()]
    return {
        "days": days,
        "treasury": plan.treasury and {"address": plan.treasury, "balances": held},
        "wallets": [
            {"wallet": each.wallet, "agents": each.agents, **_token(each.asset), **_figures(each)}
            | {"skipped": each.skipped}
            for each in plan.lines
        ],
        "retired": [
            {"wallet": move.wallet, "successor": move.payee, **_token(move.asset)}
            | {"movable": tokens(move.amount, move.asset.decimals), "kept": tokens(kept, move.asset.decimals)}
            for move, kept in plan.retired
        ],
    }


def _print_plan(plan: Plan, days: int) -> None:
    rows = []
    for line in plan.lines:
        figures = _figures(line) | ({"needs": f"({line.skipped})"} if line.skipped else {})
        where = network_name(line.asset.chain_id), line.asset.symbol
        rows.append([listed(line.agents, 3), *where, *(each or "?" for each in figures.values()), line.wallet])
    if rows:
        say(f"For {counted(days, 'day')} of budgets:\n")
        table(["agents", "network", "asset", *_figures(plan.lines[0]), "wallet"], rows)
        say()
    else:
        say("The policy lets no agent pay there, so no wallet needs anything.")
    for asset in dict.fromkeys(line.asset for line in plan.lines):
        total = sum(line.needs for line in plan.lines if line.asset == asset)
        held = plan.in_treasury.get(asset)
        source = "" if held is None else f" The treasury, {plan.treasury}, holds {tokens(held, asset.decimals)}."
        say(f"The wallets need {_amount(total, asset)}.{source}")
    for move, kept in plan.retired:
        stays = f" It keeps {tokens(kept, move.asset.decimals)} for unfinished purchases." if kept else ""
        say(f"Retired wallet {move.wallet} has {_amount(move.amount, move.asset)} to move to {move.payee}.{stays}")


def _print_csv(plan: Plan) -> None:
    """As the CSV Airdrop app of a Safe reads it. That has no column for the network."""
    lines = [line for line in plan.lines if line.needs]
    if len(networks := {network_name(line.asset.chain_id) for line in lines}) > 1:
        raise SignerdError(f"A batch is for one network. Choose one with --network: {listed(networks)}.")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["token_type", "token_address", "receiver", "amount", "id"])
    writer.writerows(["erc20", e.asset.address, e.wallet, tokens(e.needs, e.asset.decimals), ""] for e in lines)
    for name in networks:
        warn(f"Send this batch on {name}.", "note")
