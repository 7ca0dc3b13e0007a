"""`signerd agent`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from policy.address import Address
from policy.assets import network_name
from policy.quoting import listed
from signerd.admin import funding, rotation
from signerd.admin.writing import act
from signerd.cli.options import (
    ALLOW,
    DEFAULT_HOME,
    AllowExtractableOption,
    HomeOption,
    JsonOption,
    KeyOption,
    check_key,
    operator,
)
from signerd.cli.output import print_json, say, table, warn
from signerd.cli.sending import Facilitator, FacilitatorOption, HeaderOption, chosen_facilitator, raise_for, send
from signerd.core import accounts, covers, permits
from signerd.core.freezes import RESTORED, in_place
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.chain import by_chain_id
from signerd.text.values import iso, tokens

app = typer.Typer()
agent = typer.Typer(no_args_is_help=True, help="Add, list and remove agents, and give them new keys.")
app.add_typer(agent, name="agent", rich_help_panel=ALLOW)


@agent.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its name, as in the policy's [agents.NAME].")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write its credential.", show_default="NAME.credential")
    ] = None,
    credential: Annotated[bool, typer.Option(help="An agent behind a gateway needs no credential.")] = True,
    device: Annotated[str | None, typer.Option(help="The device for its key.", show_default="the first")] = None,
    wallet: Annotated[
        str | None, typer.Option(metavar="AGENT|ADDRESS", help="Share an existing wallet, instead of making a key.")
    ] = None,
    key: KeyOption = None,
    allow_extractable: AllowExtractableOption = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Make a key in the device for a new agent, and print its address."""
    from signerd.admin.new_agent import create_agent

    check_key(key, allow_extractable)
    if wallet == "":
        raise SignerdError("--wallet is empty. Give it a value, or leave it out for a new key.")
    if wallet and (key or device):
        raise SignerdError("--wallet shares an existing key, so leave out --key and --device.")
    if out and not credential:
        raise SignerdError("--no-credential writes no file, so it takes no --out.")
    out = (out or Path(f"{name}.credential")) if credential else None
    held = create_agent(
        Home(home),
        operator(),
        name,
        out,
        lambda text: warn(text, "note"),
        device=device,
        share=wallet,
        adopt=key,
        allow_extractable=allow_extractable,
    )
    if as_json:
        print_json({"name": name, "address": held.address, "device": held.device, "credential": out and str(out)})
        return
    say(f"Agent {name} pays from {held.address} (device {held.device}).")
    if out:
        say(f"Its credential is {out}. Copy it to the agent's host, and keep it as you would a password.")
    say(f"It can pay once the policy has [agents.{name}] and that address holds USDC. To see how much: signerd fund")


@agent.command("list")
def list_agents(
    everything: Annotated[bool, typer.Option("--all", help="Removed agents too.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List agents and their addresses."""
    with Home(home).open_store().read() as tx:
        rows = [
            {
                "name": account.name,
                "address": account.wallet.address,
                "device": account.wallet.device,
                "key": account.wallet.key,
                "earlier_addresses": list(account.addresses[1:]),
                "added": iso(account.at),
                "removed": None if account.removed_at is None else iso(account.removed_at),
            }
            for account in tx.registry.accounts.values()
            if everything or account.removed_at is None
        ]
    if as_json:
        print_json(rows)
    elif rows:
        columns = ["name", "address", "device", "added", *(["removed"] if everything else [])]
        table(columns, ([row[column] or "" for column in columns] for row in rows))
    else:
        say("There are no agents. Add one: signerd agent add NAME")


@agent.command()
def rotate(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The agent.")],
    device: Annotated[
        str | None, typer.Option(help="The device for the new key.", show_default="that of the old one")
    ] = None,
    stolen: Annotated[
        bool, typer.Option("--stolen", help="Someone else may have the old key: move all of its balance at once.")
    ] = False,
    key: KeyOption = None,
    allow_extractable: AllowExtractableOption = False,
    facilitator: FacilitatorOption = None,
    facilitator_header: HeaderOption = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Give an agent a new key, and move its balance there. Its name, budgets and credentials stay."""
    check_key(key, allow_extractable)
    folder, submitter = Home(home), chosen_facilitator(facilitator, facilitator_header)
    before, new = rotation.rotate(
        folder,
        operator(),
        name,
        lambda text: warn(text, "note"),
        device=device,
        adopt=key,
        allow_extractable=allow_extractable,
        stolen=stolen,
    )
    old, reports, failures = before.wallet.address, list[dict[str, Any]](), list[str]()
    if not as_json:
        say(f"Agent {name} now pays from {new.address} (device {new.device}). Back up the new key.")
        say(f"Its old wallet, {old}, stays watched. Send it no more money.")
    with folder.open_store().read() as tx:
        if any(permits.valid_after(tx, place, 0) for place in covers.every(tx) if place.wallet == old):
            warn(
                f"The new wallet has no standing allowance. To give it one: signerd permit {name} --amount AMOUNT",
                "note",
            )
        others, alarmed = accounts.others_on_wallet(tx, before), old in tx.registry.alarmed
        restored = in_place(tx, RESTORED)
    if others:
        advice = (
            "Its key may be stolen, so rotate them too." if alarmed else f"To fund the new one: signerd fund {name}"
        )
        warn(f"The money at {old} stays, for the agents that share it: {listed(others)}. {advice}", "note")
    elif restored:
        warn(f"If {old} still holds money, `signerd fund --send` moves it once the restore is confirmed.", "note")
    else:
        try:
            reports, failures = _move_balance(folder, old, new.address, submitter, as_json)
        except SignerdError as error:
            failures = [str(error)]
    if as_json:
        print_json({"name": name, "address": new.address, "device": new.device, "previous": old, "transfers": reports})
    if failures:
        again = f"To move the old balance, run this in place of a second rotation: signerd sweep {old} --to-successor"
        raise_for([*failures, f"Agent {name} has its new key all the same. {again}"])


def _move_balance(
    home: Home, old: Address, new: Address, submitter: Facilitator | None, quiet: bool
) -> tuple[list[dict[str, Any]], list[str]]:
    store, nodes = home.open_store(), by_chain_id(home.settings().chains)
    with store.read() as tx:
        limits = [tx.policy.agents.get(each.name) for each in tx.registry.users(new)]
    for network in [network_name(each) for own in limits if own for each in own.networks if each not in nodes]:
        command = f"signerd sweep {old} --to-successor --network {network} --amount AMOUNT"
        warn(f"{network} has no node to tell the old wallet's balance. To move it: {command}")
    plan = funding.leftovers(store, nodes, old, new)
    for warning in plan.warnings:
        warn(warning)
    for move, kept in plan.retired:
        if kept:
            stays = f"{tokens(kept, move.asset.decimals)} {move.asset.symbol} stays for its unfinished purchases"
            warn(f"{stays}. Once they have ended, within a day, `signerd fund --send` moves what is left.", "note")
    reports, failures = send(home, store, plan.moves()[0], submitter, quiet)
    return reports, plan.failures + failures


@agent.command()
def remove(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The agent.")], home: HomeOption = DEFAULT_HOME
) -> None:
    """Stop an agent for good. Its key and history stay, and its name is not reused."""
    store = Home(home).open_store()
    account = act(store, operator(), accounts.remove_agent, name)
    with store.read() as tx:
        others = accounts.others_on_wallet(tx, account)
    address = account.wallet.address
    if others:
        say(f"Removed {name}. The money at {address} stays, for the agents that share it: {listed(others)}.")
    else:
        say(f"Removed {name}. Its key and any money at {address} stay; `signerd sweep {name}` moves that.")
