"""`signerd-client pay`: curl that pays."""

from __future__ import annotations

import argparse
import shlex
import sys
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import httpx

from signerd_client.cli import curl, output
from signerd_client.errors import InvalidRequest, PaymentUnconfirmed, Pending, Unavailable
from signerd_client.purchase import Paid
from signerd_client.signer import Signer
from signerd_client.text import describe, visible
from signerd_client.transport import EXTENSION


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("url", metavar="URL")
    flag("--request-id", metavar="ID", help="names the purchase: one id is paid at most once (default: a new one)")
    flag("--max-amount", metavar="AMOUNT", help="pay no more than this, in the policy's currency")
    flag("--reason", default="", metavar="TEXT", help="why, for whoever approves or audits")
    flag("--context", default="", type=_context, metavar="TEXT|@FILE", help="what the agent read, for reviewers")
    flag("--label", action="append", default=[], type=_label, metavar="KEY=VALUE", help="for statements")
    flag("--wait", type=curl.seconds, metavar="SECONDS", help="wait this long for an approval")
    flag("-o", "--output", metavar="FILE", help="write the body there")
    flag("-i", "--include", action="store_true", help="put the status line and headers before the body")
    flag("-f", "--fail", action="store_true", help="for a status of 400 or more, write no body and exit with 22")
    flag("-s", "--silent", action="store_true", help="print no receipt")
    flag("-S", "--show-error", action="store_true", help="accepted, and always on")
    curl.add_flags(parser, json_flag=True)


def run(signer: Signer, flags: argparse.Namespace) -> int:
    if flags.request_id == "":
        raise InvalidRequest("--request-id is empty. Give an id, or leave it out for a new one.")
    request_id = flags.request_id or str(uuid.uuid4())
    retry = f"To go on without paying twice, run the same command with --request-id {shlex.quote(request_id)}"
    with signer.httpx_client(**curl.client_arguments(flags)) as http, _destination(flags.output) as file:
        request = curl.request(http, flags.url, flags)
        request.extensions[EXTENSION] = {
            "request_id": request_id,
            "max_amount": flags.max_amount,
            "reason": flags.reason,
            "context": flags.context,
            "labels": dict(flags.label),
            "wait_for_approval": flags.wait,
        }
        try:
            with closing(http.send(request, stream=True)) as response:
                return _deliver(response, file, flags, retry)
        except (Pending, PaymentUnconfirmed, Unavailable, KeyboardInterrupt) as error:
            error.add_note(retry)
            raise


def _deliver(response: httpx.Response, file: BinaryIO, flags: argparse.Namespace, retry: str) -> int:
    paid: Paid | None = response.extensions.get(EXTENSION)
    if paid and (response.is_error or not flags.silent):
        output.warn(_receipt(paid), *(f"Warning: {note.message}" for note in paid.payment.warnings))
    if response.is_error and (paid or flags.fail):
        output.warn(f"The seller answered with status {response.status_code}.", *([retry] if paid else []))
    elif response.status_code == 402 and not flags.silent:
        output.warn("The seller answered 402, but not with an x402 challenge. Nothing was paid.")
    elif response.has_redirect_location and not flags.silent:
        output.warn(f"The seller redirects to {response.headers['location']}" + ("" if paid else " (-L follows it)"))
    if response.is_error and flags.fail:
        return output.HTTP_ERROR
    try:
        _write(response, file, flags)
    except (OSError, httpx.DecodingError) as error:
        if not paid:
            raise
        if isinstance(error, BrokenPipeError):
            output.silence()
        output.warn(f"Error: the payment was sent, but its answer could not be written ({describe(error)}).", retry)
        return output.UNKNOWN
    return output.UNKNOWN if paid and response.is_error else output.OK


def _write(response: httpx.Response, file: BinaryIO, flags: argparse.Namespace) -> None:
    if flags.output and flags.output != "-" and Path(flags.output).is_file():
        file.truncate(0)
    if flags.include:
        head = [f"{response.http_version} {response.status_code} {response.reason_phrase}"]
        head += [f"{name}: {value}" for name, value in response.headers.multi_items()]
        file.write("".join(f"{visible(line)}\r\n" for line in [*head, ""]).encode())
    if file.isatty():
        chunks: Iterator[bytes] = (
            visible(text.replace("\r\n", "\n"), "\n\t").encode() for text in response.iter_text()
        )
    else:
        chunks = response.iter_bytes()
    for chunk in chunks:
        file.write(chunk)
        file.flush()
    file.flush()


def _receipt(paid: Paid) -> str:
    payment, claim = paid.payment, paid.settlement
    verb = "Paid" if claim and claim.success else "Authorized"
    line = f"{verb} {payment.cost} {payment.currency} to {payment.authorization.payee}: "
    line += f"payment {paid.receipt.payment_id}, request id {paid.request_id}"
    return line + (f", transaction {claim.transaction}" if claim and claim.transaction else "")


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
        return curl.binary(text).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise argparse.ArgumentTypeError("that is not UTF-8 text. Save it as UTF-8 and try again") from None


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE")
    return key, value
