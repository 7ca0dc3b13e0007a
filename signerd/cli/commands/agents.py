"""`signerd agent`."""

from pathlib import Path
from typing import Annotated

import typer

from policy.quoting import listed
from signerd.admin.writing import act
from signerd.cli.options import ALLOW, DEFAULT_HOME, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, table, warn
from signerd.core import accounts
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.text.values import iso

app = typer.Typer()
agent = typer.Typer(no_args_is_help=True, help="Add, list and remove agents.")
app.add_typer(agent, name="agent", rich_help_panel=ALLOW)


@agent.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its name, as in the policy's [agents.NAME].")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write its credential.", show_default="NAME.credential")
    ] = None,
    credential: Annotated[
        bool, typer.Option(help="Write a credential for it. An agent behind a gateway needs none.")
    ] = True,
    device: Annotated[str | None, typer.Option(help="The device for its key.", show_default="the first")] = None,
    wallet: Annotated[
        str | None, typer.Option(metavar="AGENT|ADDRESS", help="Share an existing wallet, instead of making a key.")
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(help="Use an existing key: its label, PKCS#11 URI, Ledger path, or KMS ARN, id or alias."),
    ] = None,
    allow_extractable: Annotated[
        bool, typer.Option("--allow-extractable", help="With --key: accept a key that could have been copied.")
    ] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Make a key in the device for a new agent, and print its address."""
    from signerd.admin.new_agent import create_agent

    # An unset shell variable must not turn the adoption of a funded key into a new, empty one.
    if "" in (key, wallet):
        raise SignerdError("--key or --wallet is empty. Give it a value, or leave it out for a new key.")
    if allow_extractable and not key:
        raise SignerdError("--allow-extractable goes with --key. A key that signerd generates is never extractable.")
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
    say(f"It can pay once the policy has [agents.{name}] and that address holds USDC.")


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
