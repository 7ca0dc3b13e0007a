"""`signerd cancel` and `sweep`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

from policy.address import Address
from policy.assets import Asset, network_name
from policy.money import UNIT, format_money
from policy.quoting import listed
from signerd.chain.balances import unfrozen
from signerd.chain.recovery import Sweepable, still_spendable, sweepable
from signerd.cli.options import (
    DEFAULT_HOME,
    STOP,
    AssetOption,
    HomeOption,
    JsonOption,
    NetworkOption,
    chosen_amount,
    chosen_assets,
    chosen_network,
    one_asset,
    operator,
)
from signerd.cli.output import print_json, say, warn
from signerd.cli.sending import (
    HOW,
    FacilitatorOption,
    HeaderOption,
    call_json,
    chosen_facilitator,
    print_call,
    raise_for,
    send,
    wallet_keys,
)
from signerd.core import transfers, wallets
from signerd.core.accounts import account
from signerd.core.freezes import most_spendable
from signerd.core.gate import recovery
from signerd.core.payments import Payment
from signerd.core.store.registry import Account
from signerd.core.store.transaction import Store, Transaction
from signerd.core.transfers import Move
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.chain import by_chain_id
from signerd.text.values import counted, iso

app = typer.Typer()

_BY_HAND = "To sweep without a node, give --network and --amount."


@app.command(rich_help_panel=STOP)
def cancel(
    agent: Annotated[str, typer.Argument(help="The agent whose signatures to cancel.")],
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Sign a cancellation for each of an agent's payments that can still be spent, and print the transactions."""
    folder = Home(home)
    store = folder.open_store()
    with store.read() as tx:
        found = account(tx, agent)
        _warn_unless_stopped(tx, [found])
    spendable, warnings = still_spendable(store, found.name, by_chain_id(folder.settings().chains))
    for warning in warnings:
        warn(warning)
    with wallet_keys(folder, store) as key_of:
        signed, failures = recovery.cancel(store, key_of, operator(), [p for p in spendable if not p.is_metered])
    metered = [each for each in spendable if each.is_metered]
    causes = " ".join([*failures[:1], *([_cannot_cancel(found, metered)] if metered else [])])
    if as_json:
        print_json([call_json(call) | {"payment": str(p.id), "cost": format_money(p.cost)} for p, call in signed])
    elif not spendable:
        say(f"No signature of {found.name} can still be spent, so there is nothing to cancel.")
    elif signed:
        for payment, call in signed:
            print_call(f"Cancel payment {payment.id}, {format_money(payment.cost)} to {payment.payee},", call)
        say(f"Nothing is cancelled until these are mined. {HOW}")
    if causes:
        raise SignerdError(f"No cancellation for {counted(len(spendable) - len(signed), 'payment')}. {causes}")


@app.command(rich_help_panel=STOP)
def sweep(
    agent: Annotated[
        str, typer.Argument(help="The agent whose wallets to empty, a wallet's address, or the word treasury.")
    ],
    network: NetworkOption = None,
    asset: AssetOption = None,
    amount: Annotated[
        str | None, typer.Option(help="Move this much, instead of the balance that a node reports.")
    ] = None,
    to_successor: Annotated[
        bool, typer.Option("--to-successor", help="Send a retired wallet's money to the wallet that took its place.")
    ] = False,
    facilitator: FacilitatorOption = None,
    facilitator_header: HeaderOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before sweeping a shared wallet.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Sign a transfer of a wallet's balance to the policy's recovery_address, and print the transactions."""
    submitter, folder = chosen_facilitator(facilitator, facilitator_header), Home(home)
    store = folder.open_store()
    with store.read() as tx:
        wallet, named = wallets.named(tx, agent).address, tx.registry.accounts.get(agent)
        payee = tx.registry.successor(wallet) if to_successor else transfers.recovery_address(tx)
        users, owner = tx.registry.users(wallet), tx.registry.answerable(wallet)[0]
        if payee is None:
            raise SignerdError(f"{wallet} is not retired. `signerd agent list --json` has the earlier addresses.")
        _warn_unless_stopped(tx, users)
    owner = named.name if named else owner
    if others := [each.name for each in users if each.name != owner]:
        _confirm_shared(owner, others, yes)
    sources = [wallet, *(named.retired if named and amount is None else ())]
    wanted, failures = _to_sweep(folder, store, owner, sources, payee, network, asset, amount)
    obstacles = {}
    for (source, token), found in wanted.items():
        for obstacle in found.obstacles:
            warn(obstacle)
        if found.amount:
            move = Move("rotation" if to_successor else "sweep", token, source, payee, found.amount)
            obstacles[move._replace(agent=None if owner == wallet else owner)] = found.obstacles
    reports, failed = send(folder, store, list(obstacles), submitter, as_json, obstacles)
    if as_json:
        print_json(reports)
    elif not obstacles and not failures:
        say(f"Wallet {wallet} holds nothing to sweep.")
    raise_for(failures + failed)


def _cannot_cancel(agent: Account, metered: Sequence[Payment]) -> str:
    """Only a transaction from the wallet itself ends a Permit2 nonce, and signerd signs no transactions."""
    places = dict.fromkeys(each.place for each in metered)
    commands = "".join(
        f"\n  signerd permit {agent.name if wallet == agent.wallet.address else wallet} --amount 0 "
        f"--network {network_name(chain_id)} --asset {asset}"
        for chain_id, asset, wallet in places
    )
    return (
        f"{counted(len(metered), 'metered payment')}, for up to {format_money(most_spendable(metered))} in all, cannot "
        f"be cancelled, and can be spent until {iso(metered[0].valid_before * 1000)}. A sweep leaves nothing to take. "
        f"An allowance of 0 suspends them, for as long as it stays 0:{commands}"
    )


def _is_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _confirm_shared(agent: str, others: list[str], yes: bool) -> None:
    """A script is told and not asked. The question goes to standard error, so that `--json` stays JSON."""
    warn(f"{agent} shares its wallet with {listed(others)}. A sweep takes their money too.")
    if yes or not _is_terminal():
        return
    with suppress(typer.Abort):
        if typer.confirm("Sweep the shared wallet?", err=True):
            return
    raise SignerdError("Nothing was signed. To sweep without being asked, add --yes.")


def _to_sweep(
    home: Home,
    store: Store,
    agent: str,
    sources: Sequence[Address],
    payee: Address,
    network: str | None,
    asset: str | None,
    amount: str | None,
) -> tuple[dict[tuple[Address, Asset], Sweepable], list[str]]:
    """How much of each asset from each wallet, and which could not be asked about."""
    with store.read() as tx:
        policy, now = tx.policy, tx.wall
    if amount is not None:
        token = one_asset(policy, agent, network, asset)
        if not (units := chosen_amount(amount) * 10**token.decimals // UNIT):
            raise SignerdError(f"That is less than the smallest amount of {token.symbol}.")
        obstacles: list[str] = []
        with suppress(SignerdError):  # this is the way that needs no node
            if settings := by_chain_id(home.settings().chains).get(token.chain_id):
                obstacles = sweepable(sources[0], payee, token, settings, now).obstacles
        return {(sources[0], token): Sweepable(units, obstacles)}, []
    nodes, only = by_chain_id(home.settings().chains), chosen_network(network)
    if not (chain_ids := [chain_id for chain_id in nodes if only in (None, chain_id)]):
        raise SignerdError(f"signerd.toml has no node that could tell the balance. {_BY_HAND}")
    if not only and (limits := policy.agents.get(agent)):
        for chain_id in sorted({*limits.networks} - nodes.keys()):
            warn(f"{network_name(chain_id)} has no node, and is not swept. {_BY_HAND}")
    found, failures = {}, []
    for wallet in sources:
        for token in chosen_assets(policy, chain_ids, asset):
            try:
                found[wallet, token] = sweepable(wallet, payee, token, nodes[token.chain_id], now)
            except SignerdError as error:
                failures.append(f"{error} {_BY_HAND}")
    return found, failures


def _warn_unless_stopped(tx: Transaction, accounts: list[Account]) -> None:
    for name in unfrozen(tx, [each.name for each in accounts if each.removed_at is None]):
        warn(f"{name} can still pay from this wallet. To stop it: signerd freeze {name}")
