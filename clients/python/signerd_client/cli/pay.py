"""`signerd-client pay`: curl that pays."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import httpx

from signerd_client import bodies
from signerd_client.cli import curl, output
from signerd_client.errors import InvalidRequest, Pending, SignerError, WalletEmpty
from signerd_client.exchange import needs_tunnel
from signerd_client.outcome import Outcome
from signerd_client.payment import Paid
from signerd_client.purchase import Purchase
from signerd_client.reply import Reply
from signerd_client.signer import Signer
from signerd_client.text import describe, visible
from signerd_client.transport import CARRIED, Carried

_REASON_BYTES = 64 * 1024


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("url", metavar="URL", help="what to fetch")
    flag(
        "--request-id",
        metavar="ID",
        help="your name for the purchase, which is paid at most once (default: resume an unfinished one, or start one)",
    )
    flag("--max-amount", metavar="AMOUNT", help="pay no more than this, in the policy's currency")
    flag("--reason", default="", metavar="TEXT", help="why, for whoever approves or audits")
    flag("--context", default="", type=_context, metavar="TEXT|@FILE", help="what the agent read, for reviewers")
    flag("--label", action="append", default=[], type=label, metavar="KEY=VALUE", help="for statements")
    flag("--wait", type=curl.seconds, metavar="SECONDS", help="wait this long for an approval")
    flag("-o", "--output", metavar="FILE", help="write the body there")
    flag("-i", "--include", action="store_true", help="put the status line and headers before the body")
    flag("-f", "--fail", action="store_true", help="for a status of 400 or more, write no body and exit with 22")
    flag("-s", "--silent", action="store_true", help="print no receipt")
    flag("-S", "--show-error", action="store_true", help="ignored, since errors are always shown")
    curl.add_flags(parser, json_flag=True)


def run(signer: Signer, flags: argparse.Namespace) -> int:
    if flags.request_id == "":
        raise InvalidRequest("--request-id is empty. Give an id, or leave it out for a new one.")
    purchase = Purchase(
        request_id=flags.request_id,
        max_amount=flags.max_amount,
        reason=flags.reason,
        context=flags.context,
        labels=dict(flags.label),
        wait_for_approval=flags.wait,
    )
    with signer.httpx_client(**curl.client_arguments(flags)) as http, _destination(flags.output) as file:
        request = curl.request(http, flags.url, flags)
        if tunnel := needs_tunnel(request.method, request.headers):
            raise InvalidRequest(f"This command cannot carry {tunnel}. Nothing was sent or paid.")
        request.extensions[CARRIED] = Carried(purchase)
        try:
            with closing(http.send(request, stream=True)) as response:
                return _deliver(response, purchase, file, flags)
        except (SignerError, KeyboardInterrupt) as error:
            purchase.failed(error)
            if isinstance(error, WalletEmpty):
                error.add_note(f"Fund the wallet first. {_retry(purchase)}")
            elif purchase.outcome is Outcome.UNKNOWN or isinstance(error, Pending | KeyboardInterrupt):
                error.add_note(_retry(purchase))
            error.add_note(f"Outcome: {purchase.outcome}")
            raise


def _retry(purchase: Purchase) -> str:
    if not purchase.named:
        return "To go on without paying twice, run the same command again."
    return f"To go on without paying twice, run the same command with --request-id {shlex.quote(purchase.request_id)}"


def _deliver(response: httpx.Response, purchase: Purchase, file: BinaryIO, flags: argparse.Namespace) -> int:
    if purchase.denial:
        raise purchase.denial
    paid = purchase.paid
    if paid and (response.is_error or not flags.silent):
        output.warn(_receipt(paid), *(f"Warning: {note.message}" for note in paid.payment.warnings))
    if response.is_error and (paid or flags.fail):
        output.warn(f"The seller answered with status {response.status_code}.", *(_advice(purchase) if paid else []))
    elif response.status_code == 402 and not flags.silent:
        output.warn("The seller answered 402, but not with an x402 challenge. Nothing was paid.")
    elif response.has_redirect_location and not flags.silent:
        output.warn(f"The seller redirects to {response.headers['location']}" + ("" if paid else " (-L follows it)"))
    elif paid and paid.poll_url and not flags.silent:
        poll = shlex.join(["signerd-client", "pay", paid.poll_url, "--request-id", paid.request_id])
        output.warn(f"The seller is still working. To ask for the result without paying again: {poll}")
    if response.is_error and flags.fail:
        if paid:
            _tell_reason(response, purchase)
        return output.HTTP_ERROR
    written = False
    try:
        for chunk in _output(response, file, flags):
            file.write(chunk)
            file.flush()
            written = written or bool(chunk)
    except (OSError, httpx.DecodingError) as error:
        if not paid:
            raise
        if isinstance(error, BrokenPipeError):
            output.silence()
        # A reader that left after some of it had all that it wanted, so the same command is then a new purchase.
        if not (written and isinstance(error, BrokenPipeError)):
            purchase.failed(error)
        output.warn(f"Error: the payment was sent, but its answer could not be written ({describe(error)}).")
        output.warn(_retry(purchase), f"Outcome: {Outcome.UNKNOWN}")
        return output.UNKNOWN
    return output.UNKNOWN if paid and response.is_error else output.OK


def _tell_reason(response: httpx.Response, purchase: Purchase) -> None:
    with suppress(SignerError):
        refusal = Reply(response.status_code, response.headers.get, bodies.peek(response, _REASON_BYTES))
        if said := purchase.reason_in(refusal):
            output.warn(f"The seller said: {json.dumps(said, ensure_ascii=False)}")


def _advice(purchase: Purchase) -> list[str]:
    final = "It has the payment and refused the request. Retrying is unlikely to help, and a new id would pay again."
    if purchase.paid and purchase.paid.settlement and purchase.paid.settlement.lacks_funds:
        wallet = purchase.paid.payment.authorization.payer
        empty = f"It says that wallet {wallet} holds too little. Trying again will not help until that is funded."
        return [empty, _retry(purchase), f"Outcome: {purchase.outcome}"]
    return [final if purchase.outcome is Outcome.REFUSED else _retry(purchase), f"Outcome: {purchase.outcome}"]


def _output(response: httpx.Response, file: BinaryIO, flags: argparse.Namespace) -> Iterator[bytes]:
    if flags.output and flags.output != "-" and Path(flags.output).is_file():
        file.truncate(0)
    if flags.include:
        head = [f"{response.http_version} {response.status_code} {response.reason_phrase}"]
        head += [f"{name}: {value}" for name, value in response.headers.multi_items()]
        file.write("".join(f"{visible(line)}\r\n" for line in [*head, ""]).encode())
        file.flush()
    if file.isatty():
        return (visible(text.replace("\r\n", "\n"), "\n\t").encode() for text in response.iter_text())
    return response.iter_bytes()


def _receipt(paid: Paid) -> str:
    payment, claim = paid.payment, paid.settlement
    verb = "Paid" if claim and claim.collected else "Authorized"
    line = f"{verb} {paid.price} to {payment.authorization.payee}: "
    line += f"payment {paid.receipt.payment_id}, request id {paid.request_id}"
    line += f", transaction {claim.transaction}" if claim and claim.transaction else ""
    return line + (" (not confirmed yet)" if claim and claim.pending else "")


@contextmanager
def _destination(name: str | None) -> Iterator[BinaryIO]:
    """Opened before paying, so that a bad path costs nothing, and emptied only once there is a body to write."""
    if not name or name == "-":
        yield sys.stdout.buffer
        return
    path = Path(name)
    new = not path.exists()
    file = path.open("ab")
    try:
        yield file
    finally:
        # Every write is flushed, so closing can only repeat an error that has been reported.
        with suppress(OSError):
            file.close()
        if new and not path.stat().st_size:
            path.unlink()


def _context(text: str) -> str:
    try:
        return b"".join(curl.binary(text)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise argparse.ArgumentTypeError("that is not UTF-8 text. Save it as UTF-8 and try again") from None


def table(pairs: list[tuple[str, str]] | None, flag: str) -> dict[str, str] | None:
    """What a repeated KEY=VALUE flag gave, or None if it was left out."""
    for key, value in pairs or ():
        if (key, value) not in dict(pairs or ()).items():
            raise InvalidRequest(f"{flag} gives {key} two values.")
    return None if pairs is None else dict(pairs)


def label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE")
    return key, value
