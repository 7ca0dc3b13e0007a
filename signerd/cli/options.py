"""What commands have in common: their folder, `--json`, who runs them, and networks, assets and amounts as typed."""

import os
import pwd
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from policy.assets import Asset, network_name, parse_network
from policy.model import Policy
from policy.money import Money, parse_money
from policy.quoting import listed, quote
from signerd.core.actors import Actor
from signerd.errors import SignerdError

DEFAULT_HOME = Path("~/.signerd")

HomeOption = Annotated[Path, typer.Option("--home", metavar="PATH", envvar="SIGNERD_HOME", help="The signer's folder.")]
AgentOption = Annotated[str | None, typer.Option(help="Only this agent's.")]
CustomerOption = Annotated[str | None, typer.Option(metavar="AGENT/NAME", help="Only this customer of a gateway.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EncryptToOption = Annotated[
    list[str] | None,
    typer.Option(metavar="RECIPIENT", help="An age or SSH public key, or a file of them. May be repeated."),
]

# Each command gives one of these headings of `signerd --help` as its `rich_help_panel`.
SET_UP = "Set up a signer"
ALLOW = "Say who may pay for what"
FUND = "Fund the wallets"
RUN = "Run it and watch it"
ANSWER = "Answer held payments"
STOP = "Stop spending"
BOOKS = "Account for the money"
REPAIR = "Back up and repair"
HEADINGS = SET_UP, ALLOW, FUND, RUN, ANSWER, STOP, BOOKS, REPAIR


def operator() -> Actor:
    """Whoever has this shell."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = str(os.getuid())
    return Actor.shell(os.environ.get("SUDO_USER") or name)


NetworkOption = Annotated[str | None, typer.Option(help="The network, such as base or eip155:8453.")]
AssetOption = Annotated[str | None, typer.Option(help="The token's symbol or contract, if the network has several.")]


KeyOption = Annotated[
    str | None, typer.Option(help="Use an existing key: its label, PKCS#11 URI, Ledger path, or KMS ARN, id or alias.")
]
AllowExtractableOption = Annotated[
    bool, typer.Option("--allow-extractable", help="With --key: accept a key that could have been copied.")
]


def check_key(key: str | None, allow_extractable: bool) -> None:
    # An unset shell variable must not turn the adoption of a funded key into a new, empty one.
    if key == "":
        raise SignerdError("--key is empty. Give it a value, or leave it out for a new key.")
    if allow_extractable and not key:
        raise SignerdError("--allow-extractable goes with --key. A key that signerd generates is never extractable.")


def chosen_network(text: str | None) -> int | None:
    try:
        return None if text is None else parse_network(text)
    except ValueError as error:
        raise SignerdError(f"--network: {error}") from error


def chosen_amount(text: str) -> Money:
    try:
        amount = parse_money(text)
    except ValueError as error:
        raise SignerdError(str(error)) from error
    if not amount:
        raise SignerdError("The amount is 0. Give a larger one, such as 5.00.")
    return amount


def chosen_assets(policy: Policy, chain_ids: Collection[int], text: str | None) -> list[Asset]:
    """Those on these networks that go by that name. At least one."""
    there = [asset for asset in policy.assets.values() if asset.chain_id in chain_ids]
    networks = listed(map(network_name, chain_ids))
    if not there:
        raise SignerdError(f"signerd knows no asset on {networks}. Declare one in the policy, under [assets.NAME].")
    named = [a for a in there if text is None or text.strip().lower() in (a.symbol.lower(), a.address.lower())]
    if not named:
        raise SignerdError(f"{networks} has no asset {quote(text)}. It has: {listed({a.symbol for a in there})}.")
    return named


def one_asset(policy: Policy, agent: str, network: str | None, text: str | None) -> Asset:
    """An option may be left out where the policy leaves the agent no choice."""
    limits, chain_id = policy.agents.get(agent), chosen_network(network)
    chain_ids = {chain_id} if chain_id else {*limits.networks} if limits else set()
    if len(chain_ids) != 1:
        raise SignerdError("Say on which network, as in: --network base")
    found = chosen_assets(policy, chain_ids, text)
    if len(found) > 1 and limits:
        found = [asset for asset in found if asset.symbol in limits.assets] or found
    if len(found) > 1:
        raise SignerdError(f"Say which token, with --asset: {listed(f'{a.symbol} ({a.address})' for a in found)}.")
    return found[0]
