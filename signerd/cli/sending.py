"""Signing transfers from the command line, and handing them to a facilitator or printing them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from hardware.messages import Permit
from policy.address import Address
from policy.assets import network_id, network_name
from signerd.admin.keys import choose_device
from signerd.chain.facilitator import Refused, Settlement, read_headers, settle
from signerd.chain.token import calldata
from signerd.cli.options import operator
from signerd.cli.output import say, warn
from signerd.core.gate import recovery
from signerd.core.gate.recovery import SignedCall, WalletKey
from signerd.core.store.transaction import Store
from signerd.core.transfers import Move
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.chain import check_url
from signerd.text.values import counted, iso, tokens

HOW = "Send each from any account that has gas, for example with: cast send --rpc-url URL --account NAME TO DATA"

FacilitatorOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Have this x402 facilitator send what is signed, and pay the gas.")
]
HeaderOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The facilitator's headers, as in 'Authorization: Bearer TOKEN'.")
]

_VERBS = {"sweep": "Sweep", "funding": "Send", "rotation": "Move"}


class Facilitator(NamedTuple):
    url: str
    headers: Mapping[str, str]


def chosen_facilitator(given: str | None, header_file: Path | None) -> Facilitator | None:
    if given is None:
        if header_file:
            raise SignerdError("--facilitator-header needs --facilitator URL.")
        return None
    try:
        url = check_url(given)
    except ValueError as error:
        raise SignerdError(f"--facilitator: {error}.") from error
    return Facilitator(url, read_headers(header_file, url) if header_file else {})


@contextmanager
def wallet_keys(home: Home, store: Store) -> Iterator[Callable[[Address], WalletKey]]:
    """Gives each wallet's key. One is open at a time, since a Ledger serves one program."""
    with ExitStack() as stack:

        @cache
        def key_of(address: Address) -> WalletKey:
            stack.close()
            key_of.cache_clear()
            with store.read() as tx:
                wallet = tx.registry.wallets[address]
            key = WalletKey(choose_device(home, wallet.device), wallet, lambda words: warn(words, "note"))
            return stack.enter_context(closing(key))

        yield key_of


def send(
    home: Home,
    store: Store,
    moves: Sequence[Move],
    facilitator: Facilitator | None,
    quiet: bool,
    obstacles: Mapping[Move, list[str]] = {},
) -> tuple[list[dict[str, Any]], list[str]]:
    """Returns a report of each transfer that was signed, and what failed. Each is printed as soon as it is known."""
    reports: list[dict[str, Any]] = []
    failures: list[str] = []
    stopped: set[Address] = set()
    with wallet_keys(home, store) as key_of:
        for move in (each for each in moves if each.wallet not in stopped):
            try:
                call = recovery.transfer(store, key_of(move.wallet), operator(), move)
            except SignerdError as error:
                failures.append(str(error))
                stopped.add(move.wallet)
                continue
            sent, in_the_way = None, obstacles.get(move, [])
            try:
                sent = settle(*facilitator, call) if facilitator else None
            except SignerdError as error:
                # With no node, an obstacle goes unseen, so this makes no promise.
                failures.append(f"{error} {' '.join(in_the_way) or 'Try to send the transaction above yourself.'}")
                if move.purpose == "funding" and not isinstance(error, Refused):
                    stopped.add(move.wallet)  # each of a fleet's transfers would wait for it in turn
            reports.append(_report(call, move, sent) | {"obstacles": in_the_way})
            if not quiet:
                _print_transfer(call, move, reports[-1])
    if not quiet and any(report["status"] == "signed" for report in reports):
        caveat = " The token may refuse them: see above." * any(report["obstacles"] for report in reports)
        say(f"Nothing moves until these are mined.{caveat} {HOW}")
    if len(moves) > 1 and (left := len(moves) - len(reports)):
        failures.append(f"That left {counted(left, 'transfer')} unsigned.")
    return reports, failures


def raise_for(failures: Iterable[str]) -> None:
    if distinct := dict.fromkeys(failures):
        raise SignerdError("\n".join(distinct))


def call_json(call: SignedCall) -> dict[str, Any]:
    asset = call.asset
    where = {"network": network_id(asset.chain_id), "chain_id": asset.chain_id, "to": asset.address}
    nonce = str(call.message.nonce) if isinstance(call.message, Permit) else f"0x{call.message.nonce.hex()}"
    return where | {"data": calldata(call.message, call.signature), "nonce": nonce}


def sent_json(sent: Settlement | None) -> dict[str, str | None]:
    status = "signed" if not sent else "pending" if sent.pending else "sent"
    return {"transaction": sent.transaction if sent else None, "status": status}


def print_call(what: str, call: SignedCall) -> None:
    data = calldata(call.message, call.signature)
    say(f"{what} on {network_name(call.asset.chain_id)}:\n  to    {call.asset.address}\n  data  {data}")


def _report(call: SignedCall, move: Move, sent: Settlement | None) -> dict[str, Any]:
    return call_json(call) | {
        "purpose": move.purpose,
        "wallet": move.wallet,
        "payee": move.payee,
        "amount": str(move.amount),
        "value": tokens(move.amount, call.asset.decimals),
        "valid_before": iso(int(call.message.values()[4]) * 1000),
        **sent_json(sent),
    }


def _print_transfer(call: SignedCall, move: Move, report: dict[str, Any]) -> None:
    what, network = f"{report['value']} {call.asset.symbol} to {move.payee}", network_name(call.asset.chain_id)
    where = f", in {report['transaction']}" if report["transaction"] else ""
    if report["status"] == "sent":
        say(f"The facilitator says that it sent {what} on {network}{where}.")
        return
    if report["status"] == "pending":
        say(
            f"The transfer is pending at the facilitator{where}: it has not seen it mined. Watch the wallet's balance. "
            "If that stays, send this yourself, which cannot move the money twice."
        )
    print_call(f"{_VERBS[move.purpose]} {what}, until {report['valid_before']},", call)
