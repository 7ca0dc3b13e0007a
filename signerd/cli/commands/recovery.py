"""`signerd cancel` and `sweep`."""

from contextlib import closing
from typing import Annotated, Any

import typer

from policy.assets import Asset, network_id, network_name
from policy.freezes import frozen
from policy.money import UNIT, format_money
from signerd.admin.accounts import account
from signerd.admin.keys import choose_device
from signerd.chain.token import calldata
from signerd.cli.chain_options import (
    AssetOption,
    NetworkOption,
    chosen_amount,
    chosen_assets,
    chosen_network,
    one_asset,
)
from signerd.cli.options import DEFAULT_HOME, STOP, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, warn
from signerd.errors import SignerdError
from signerd.gate.recovery import SignedCall
from signerd.home.folder import Home
from signerd.settings.chain import by_chain_id, check_url
from signerd.store.registry import Account
from signerd.store.transaction import Transaction
from signerd.text.values import counted, iso

app = typer.Typer()

_HOW = "Send each from any account that has gas, for example with: cast send --rpc-url URL --account NAME TO DATA"
_BY_HAND = "To sweep without a node, give --network and --amount."


@app.command(rich_help_panel=STOP)
def cancel(agent: str, as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Sign the cancellation of all that an agent's sellers can still spend, and print the transactions."""
    from signerd.chain.recovery import still_spendable
    from signerd.gate import recovery

    folder = Home(home)
    store = folder.open_store()
    with store.read() as tx:
        found = account(tx, agent)
        _warn_unless_stopped(tx, [found])
    spendable, warnings = still_spendable(store, found.name, by_chain_id(folder.settings().chains))
    for warning in warnings:
        warn(warning)
    with closing(recovery.WalletKey(choose_device(folder, found.wallet.device), found.wallet)) as key:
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
    agent: str,
    network: NetworkOption = None,
    asset: AssetOption = None,
    amount: Annotated[str | None, typer.Option(help="Instead of the balance that a node reports.")] = None,
    facilitator: Annotated[str | None, typer.Option(metavar="URL", help="An x402 facilitator to submit it.")] = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Sign an agent's balance over to the policy's recovery_address, and print the transactions."""
    from signerd.chain.facilitator import settle
    from signerd.chain.outside import tokens
    from signerd.chain.recovery import balance_of
    from signerd.gate import recovery

    try:
        url = facilitator if facilitator is None else check_url(facilitator)
    except ValueError as error:
        raise SignerdError(f"--facilitator: {error}.") from error
    folder = Home(home)
    store = folder.open_store()
    with store.read() as tx:
        found, payee, policy = account(tx, agent), recovery.recovery_address(tx), tx.policy
        _warn_unless_stopped(tx, [each for each in tx.registry.accounts.values() if each.wallet == found.wallet])
    amounts: dict[Asset, int] = {}
    failures = []
    if amount is not None:
        token = one_asset(policy, found.name, network, asset)
        amounts[token] = chosen_amount(amount) * 10**token.decimals // UNIT
    else:
        nodes, only = by_chain_id(folder.settings().chains), chosen_network(network)
        if not (chain_ids := [chain_id for chain_id in nodes if only in (None, chain_id)]):
            raise SignerdError(f"signerd.toml has no node that could tell the balance. {_BY_HAND}")
        if not only and (limits := policy.agents.get(found.name)):
            for chain_id in sorted(limits.networks - nodes.keys()):
                warn(f"{network_name(chain_id)} has no node, and is not swept. {_BY_HAND}")
        for token in chosen_assets(policy, chain_ids, asset):
            try:
                amounts[token] = balance_of(found.wallet.address, token, nodes[token.chain_id])
            except SignerdError as error:
                failures.append(f"{error} {_BY_HAND}")
    reports = []
    with closing(recovery.WalletKey(choose_device(folder, found.wallet.device), found.wallet)) as key:
        for token, units in amounts.items():
            if not units:
                continue
            try:
                call = recovery.sweep(store, key, operator(), found, token, units)
            except SignerdError as error:
                failures.append(str(error))
                break
            sent = None
            try:
                sent = url and settle(url, call)
            except SignerdError as error:
                failures.append(f"{error} The transaction above is still good: send it yourself.")
            value, until = tokens(units, token.decimals), iso(int(call.message.values()[4]) * 1000)
            terms = {"payee": payee, "amount": str(units), "value": value, "valid_before": until}
            reports.append(_json(call) | terms | {"transaction": sent})
            if not as_json:
                what = f"{value} {token.symbol} to {payee}"
                if sent:
                    say(f"The facilitator says that it sent {what} on {network_name(token.chain_id)}, in {sent}.")
                else:
                    _print(f"Sweep {what}, until {until},", call)
    if as_json:
        print_json(reports)
    elif any(not report["transaction"] for report in reports):
        say(f"Nothing moves until these are mined. {_HOW}")
    elif not reports and not failures:
        say(f"Wallet {found.wallet.address} holds nothing to sweep.")
    if failures:
        raise SignerdError("\n".join(failures))


def _warn_unless_stopped(tx: Transaction, accounts: list[Account]) -> None:
    for each in accounts:
        if each.removed_at is None and not frozen(tx.registry.freezes, each.name):
            warn(f"{each.name} can still pay from this wallet. To stop it: signerd freeze {each.name}")


def _json(call: SignedCall) -> dict[str, Any]:
    asset = call.asset
    where = {"network": network_id(asset.chain_id), "chain_id": asset.chain_id, "to": asset.address}
    return where | {"data": calldata(call.message, call.signature), "nonce": f"0x{call.message.nonce.hex()}"}


def _print(what: str, call: SignedCall) -> None:
    data = calldata(call.message, call.signature)
    say(f"{what} on {network_name(call.asset.chain_id)}:\n  to    {call.asset.address}\n  data  {data}")
