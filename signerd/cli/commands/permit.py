"""`signerd permit`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from policy.assets import Asset, network_id, network_name
from policy.model import Agent
from policy.money import UNIT, Money, format_money, parse_money
from signerd.admin.keys import choose_device
from signerd.chain.balances import allowed_in
from signerd.chain.facilitator import metering_account, send_permit
from signerd.chain.recovery import read_allowance
from signerd.cli.options import (
    DEFAULT_HOME,
    FUND,
    AssetOption,
    HomeOption,
    JsonOption,
    NetworkOption,
    one_asset,
    operator,
)
from signerd.cli.output import print_json, say, warn
from signerd.cli.sending import (
    HOW,
    Facilitator,
    FacilitatorOption,
    HeaderOption,
    call_json,
    chosen_facilitator,
    print_call,
    raise_for,
    sent_json,
    wallet_keys,
)
from signerd.core import covers, evidence, permits, wallets
from signerd.core.gate import recovery
from signerd.core.gate.recovery import SignedPermit
from signerd.core.holdings import Place
from signerd.core.permits import Standing
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.chain import by_chain_id
from signerd.text.values import counted, iso, tokens

app = typer.Typer()


@app.command(rich_help_panel=FUND)
def permit(
    agent: Annotated[str, typer.Argument(help="The agent whose wallet it is, or a wallet's address.")],
    amount: Annotated[
        str | None, typer.Option(help="The new allowance, which may be 0.", show_default="show the present one")
    ] = None,
    network: NetworkOption = None,
    asset: AssetOption = None,
    facilitator: FacilitatorOption = None,
    facilitator_header: HeaderOption = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Sign a standing allowance for a wallet's metered payments, and print the transaction."""
    submitter, folder = chosen_facilitator(facilitator, facilitator_header), Home(home)
    store = folder.open_store(lenient=True)  # a policy that cannot be used must not stand in the way of 0
    with store.read() as tx:
        wallet, now = wallets.named(tx, agent), tx.wall
        token = one_asset(tx.unchecked_policy, tx.registry.answerable(agent)[0], network, asset)
    units, name = None if amount is None else _units(amount, token), network_name(token.chain_id)
    if submitter and not units:
        raise SignerdError("A facilitator sends only an --amount above 0. For 0, leave out --facilitator.")
    if units is not None and choose_device(folder, wallet.device).PROMPT:
        raise SignerdError(
            f"The key of {agent} is on a Ledger, where signerd signs no permits and no metered payments."
        )
    if (node := by_chain_id(folder.settings().chains).get(token.chain_id)) is None:
        raise SignerdError(f"A permit needs a node to tell its nonce, and signerd.toml has none for {name}.")
    present, nonce = read_allowance(wallet.address, token, node, now)
    if nonce is None:
        raise SignerdError(
            f"Metered payments need a token that takes permits, Permit2 and x402's proxy. On {name}, one is missing."
        )
    report = {
        "wallet": wallet.address,
        "network": network_id(token.chain_id),
        "allowance": tokens(present, token.decimals),
    }
    if not as_json:
        say(f"Wallet {wallet.address} allows Permit2 to move {report['allowance']} {token.symbol} on {name}.")
    if units is None:
        if as_json:
            print_json(report)
        return
    place = Place(token.chain_id, token.address, wallet.address)
    with store.read() as tx:
        permits.require_allowed(tx, wallet.address, units)
        _require_in_proportion(tx, place, token, units)
    account = metering_account(*submitter, token.chain_id) if submitter else None
    with wallet_keys(folder, store) as key_of:
        key = key_of(wallet.address)
        signed = recovery.permit(store, key, operator(), token, wallet.address, units, nonce, account)
    with store.read() as tx:
        for caution in _cautions(tx, place, token, signed.terms._replace(amount=units)):
            warn(caution)
    _send(signed, submitter, report | {"amount": str(units), "value": tokens(units, token.decimals)}, as_json)


def _send(signed: SignedPermit, submitter: Facilitator | None, report: dict[str, str], as_json: bool) -> None:
    """Whatever a facilitator does not send is printed."""
    sent, failures, until = None, [], iso(signed.terms.valid_before * 1000)
    try:
        sent = send_permit(*submitter, signed.call, signed.carrier) if submitter and signed.carrier else None
    except SignerdError as error:
        hint = "It may need the wallet to hold that much. You can send the transaction above yourself."
        failures.append(f"{error} {hint}")
    value = f"{report['value']} {signed.call.asset.symbol}"
    if as_json:
        print_json(report | call_json(signed.call) | sent_json(sent) | {"valid_before": until})
    elif sent and not sent.pending:
        say(f"The facilitator says that it set that to {value}, in {sent.transaction}.")
    else:
        if sent:
            say("It is pending at the facilitator. If the allowance does not change, send this yourself.")
        print_call(f"Set that to {value}, if this is mined before {until},", signed.call)
        say(f"Nothing changes until it is mined. The wallet itself needs no gas. {HOW}")
    raise_for(failures)


def _units(text: str, token: Asset) -> int:
    try:
        units, rest = divmod(parse_money(text) * 10**token.decimals, UNIT)
    except ValueError as error:
        raise SignerdError(f"--amount: {error}") from error
    if rest:
        raise SignerdError(f"{token.symbol} has {token.decimals} decimals. Round the amount to that.")
    return int(units)


def _cautions(tx: Transaction, place: Place, token: Asset, signed: Standing) -> Iterator[str]:
    policy, live = tx.unchecked_policy, evidence.metered_after(tx, place, tx.wall // 1000)
    if rival := next((each for each in live if each.permit_nonce == str(signed.nonce)), None):
        yield (
            f"Payment {rival.id} carries a permit of its own. If that is mined first, this one reverts: "
            "run the command again."
        )
    drawing = covers.open_ceilings(tx, place).values()
    if signed.amount < sum(each.amount for each in drawing):
        until = iso(max(each.valid_before for each in drawing) * 1000)
        yield (
            f"That is less than {counted(len(drawing), 'open ceiling')} may need. A payment that it leaves short is "
            f"only suspended: until {until}, its seller can collect if the allowance rises again."
        )
    if not signed.amount:
        return
    if all(policy.metered.isdisjoint(each.payees) for each in _agents(tx, place)):
        yield 'No payee of this wallet allows "upto" in its `schemes`, so nothing will use this allowance yet.'
    elif token.cost(signed.amount) > (most := _budgeted(tx, place, 30)):
        yield f"That is more than the {format_money(most)} that the wallet's budgets allow in 30 days."


def _require_in_proportion(tx: Transaction, place: Place, token: Asset, units: int) -> None:
    """An allowance never runs out by itself, so a few zeros too many would stand for good."""
    if token.cost(units) > (most := _budgeted(tx, place, 365)):
        raise SignerdError(
            f"That is more than the {format_money(most)} that the wallet's budgets allow in a year, so nothing was "
            f"signed. Give --amount in {token.symbol}, not in base units."
        )


def _budgeted(tx: Transaction, place: Place, days: int) -> Money:
    return sum(allowed_in(each.budgets, days) + allowed_in(each.approval.budgets, days) for each in _agents(tx, place))


def _agents(tx: Transaction, place: Place) -> list[Agent]:
    known = tx.unchecked_policy.agents
    return [known[each.name] for each in tx.registry.users(place.wallet) if each.name in known]
