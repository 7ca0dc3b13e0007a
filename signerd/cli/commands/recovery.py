"""`signerd cancel` and `sweep`."""

import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from policy.address import Address
from policy.assets import Asset, network_id, network_name
from policy.money import UNIT, format_money
from policy.quoting import listed
from signerd.admin.keys import choose_device
from signerd.chain.balances import unfrozen
from signerd.chain.facilitator import Settlement, read_headers, settle
from signerd.chain.recovery import Sweepable, still_spendable, sweepable
from signerd.chain.token import calldata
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
from signerd.core.accounts import account, others_on_wallet
from signerd.core.gate import recovery
from signerd.core.gate.recovery import SignedCall, WalletKey
from signerd.core.store.registry import Account
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.chain import by_chain_id, check_url
from signerd.text.values import counted, iso, tokens

app = typer.Typer()

_HOW = "Send each from any account that has gas, for example with: cast send --rpc-url URL --account NAME TO DATA"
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
    with closing(_key(folder, found)) as key:
        signed, failures = recovery.cancel(store, key, operator(), spendable)
    if as_json:
        print_json([_json(call) | {"payment": str(p.id), "cost": format_money(p.cost)} for p, call in signed])
    elif not spendable:
        say(f"No signature of {found.name} can still be spent, so there is nothing to cancel.")
    elif signed:
        for payment, call in signed:
            _print(f"Cancel payment {payment.id}, {format_money(payment.cost)} to {payment.payee},", call)
        say(f"Nothing is cancelled until these are mined. {_HOW}")
    if failures:
        raise SignerdError(f"No cancellation for {counted(len(spendable) - len(signed), 'payment')}. {failures[0]}")


@app.command(rich_help_panel=STOP)
def sweep(
    agent: Annotated[str, typer.Argument(help="The agent whose wallet to empty.")],
    network: NetworkOption = None,
    asset: AssetOption = None,
    amount: Annotated[
        str | None, typer.Option(help="Move this much, instead of the balance that a node reports.")
    ] = None,
    facilitator: Annotated[
        str | None, typer.Option(metavar="URL", help="Have this x402 facilitator submit the transfer.")
    ] = None,
    facilitator_header: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file of headers for it, as in 'Authorization: Bearer TOKEN'.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before sweeping a shared wallet.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Sign a transfer of an agent's balance to the policy's recovery_address, and print the transactions."""
    url, headers = _facilitator(facilitator, facilitator_header)
    folder = Home(home)
    store = folder.open_store()
    with store.read() as tx:
        found, payee = account(tx, agent), recovery.recovery_address(tx)
        others = others_on_wallet(tx, found)
        _warn_unless_stopped(tx, [found, *(tx.registry.accounts[name] for name in others)])
    if others:
        _confirm_shared(found, others, yes)
    wanted, failures = _to_sweep(folder, store, found, payee, network, asset, amount)
    reports = []
    with closing(_key(folder, found)) as key:
        for token, (units, obstacles) in wanted.items():
            for obstacle in obstacles:
                warn(obstacle)
            if not units:
                continue
            try:
                call = recovery.sweep(store, key, operator(), found, token, units)
            except SignerdError as error:
                failures.append(str(error))
                break
            sent = None
            try:
                sent = settle(url, headers, call) if url else None
            except SignerdError as error:
                # With no node, an obstacle goes unseen, so this makes no promise.
                failures.append(f"{error} {' '.join(obstacles) or 'Try to send the transaction above yourself.'}")
            reports.append(_report(call, payee, units, sent) | {"obstacles": obstacles})
            if not as_json:
                _print_sweep(call, reports[-1])
    if as_json:
        print_json(reports)
    elif any(report["status"] == "signed" for report in reports):
        caveat = " The token may refuse them: see above." * any(report["obstacles"] for report in reports)
        say(f"Nothing moves until these are mined.{caveat} {_HOW}")
    elif not reports and not failures:
        say(f"Wallet {found.wallet.address} holds nothing to sweep.")
    if failures:
        raise SignerdError("\n".join(failures))


def _facilitator(given: str | None, header_file: Path | None) -> tuple[str | None, dict[str, str]]:
    if given is None:
        if header_file:
            raise SignerdError("--facilitator-header needs --facilitator URL.")
        return None, {}
    try:
        url = check_url(given)
    except ValueError as error:
        raise SignerdError(f"--facilitator: {error}.") from error
    return url, read_headers(header_file, url) if header_file else {}


def _is_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _confirm_shared(agent: Account, others: list[str], yes: bool) -> None:
    """A script is told and not asked. The question goes to standard error, so that `--json` stays JSON."""
    warn(f"{agent.name} shares its wallet with {listed(others)}. A sweep takes their money too.")
    if yes or not _is_terminal():
        return
    with suppress(typer.Abort):
        if typer.confirm("Sweep the shared wallet?", err=True):
            return
    raise SignerdError("Nothing was signed. To sweep without being asked, add --yes.")


def _to_sweep(
    home: Home, store: Store, agent: Account, payee: Address, network: str | None, asset: str | None, amount: str | None
) -> tuple[dict[Asset, Sweepable], list[str]]:
    """How much of each asset, and which could not be asked about."""
    with store.read() as tx:
        policy, now, wallet = tx.policy, tx.wall, agent.wallet.address
    if amount is not None:
        token = one_asset(policy, agent.name, network, asset)
        if not (units := chosen_amount(amount) * 10**token.decimals // UNIT):
            raise SignerdError(f"That is less than the smallest amount of {token.symbol}.")
        obstacles: list[str] = []
        with suppress(SignerdError):  # this is the way that needs no node
            if settings := by_chain_id(home.settings().chains).get(token.chain_id):
                obstacles = sweepable(wallet, payee, token, settings, now).obstacles
        return {token: Sweepable(units, obstacles)}, []
    nodes, only = by_chain_id(home.settings().chains), chosen_network(network)
    if not (chain_ids := [chain_id for chain_id in nodes if only in (None, chain_id)]):
        raise SignerdError(f"signerd.toml has no node that could tell the balance. {_BY_HAND}")
    if not only and (limits := policy.agents.get(agent.name)):
        for chain_id in sorted({*limits.networks} - nodes.keys()):
            warn(f"{network_name(chain_id)} has no node, and is not swept. {_BY_HAND}")
    found, failures = {}, []
    for token in chosen_assets(policy, chain_ids, asset):
        try:
            found[token] = sweepable(wallet, payee, token, nodes[token.chain_id], now)
        except SignerdError as error:
            failures.append(f"{error} {_BY_HAND}")
    return found, failures


def _key(home: Home, agent: Account) -> WalletKey:
    return WalletKey(choose_device(home, agent.wallet.device), agent.wallet, lambda words: warn(words, "note"))


def _warn_unless_stopped(tx: Transaction, accounts: list[Account]) -> None:
    for name in unfrozen(tx, [each.name for each in accounts if each.removed_at is None]):
        warn(f"{name} can still pay from this wallet. To stop it: signerd freeze {name}")


def _json(call: SignedCall) -> dict[str, Any]:
    asset = call.asset
    where = {"network": network_id(asset.chain_id), "chain_id": asset.chain_id, "to": asset.address}
    return where | {"data": calldata(call.message, call.signature), "nonce": f"0x{call.message.nonce.hex()}"}


def _report(call: SignedCall, payee: Address, units: int, sent: Settlement | None) -> dict[str, Any]:
    return _json(call) | {
        "payee": payee,
        "amount": str(units),
        "value": tokens(units, call.asset.decimals),
        "valid_before": iso(int(call.message.values()[4]) * 1000),
        "transaction": sent.transaction if sent else None,
        "status": "signed" if not sent else "pending" if sent.pending else "sent",
    }


def _print_sweep(call: SignedCall, report: dict[str, Any]) -> None:
    what, network = f"{report['value']} {call.asset.symbol} to {report['payee']}", network_name(call.asset.chain_id)
    where = f", in {report['transaction']}" if report["transaction"] else ""
    if report["status"] == "sent":
        say(f"The facilitator says that it sent {what} on {network}{where}.")
        return
    if report["status"] == "pending":
        say(
            f"The sweep is pending at the facilitator{where}: it has not seen it mined. Watch the wallet's balance. "
            "If that stays, send this yourself, which cannot move the money twice."
        )
    _print(f"Sweep {what}, until {report['valid_before']},", call)


def _print(what: str, call: SignedCall) -> None:
    data = calldata(call.message, call.signature)
    say(f"{what} on {network_name(call.asset.chain_id)}:\n  to    {call.asset.address}\n  data  {data}")
