"""`signerd-client inspect`: a challenge or a signed payment in plain words, as the signer decodes it."""

from __future__ import annotations

import argparse
import json
import re
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from signerd_client import bodies, web
from signerd_client.arguments import CHALLENGE_CUT
from signerd_client.cli import curl, output
from signerd_client.cli.output import row
from signerd_client.errors import InvalidRequest
from signerd_client.gen import signer_pb2 as pb
from signerd_client.httpx_exchange import order_of
from signerd_client.reply import CHALLENGE_HEADER, Reply, json_object
from signerd_client.signer import Signer

# As `curl -i` and `curl -v` print them.
_HEADER_LINE = re.compile(r"^[<> \t]*(payment-required|payment-signature|x-payment):[ \t]*(.+)", re.I | re.M)
# The policy has a pin already, or should not get this one.
_NO_PIN = {
    "payee.changed",
    "payee.not_for_agent",
    "payee.insecure",
    "payee.unspendable",
    "offer.zero_payee",
    "risk.lookalike",
    "url.not_https",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="URL|FILE|-", help="a URL to fetch, or a header's value, a 402's body or what curl -i printed"
    )
    parser.add_argument("--url", default="", help="for a file: the URL that it came from")
    parser.add_argument("--max-amount", metavar="AMOUNT", help="judge it under this maximum too")
    parser.add_argument("--json", action="store_true", help="print the signer's answer as JSON")
    curl.add_flags(parser, json_flag=False)


def run(signer: Signer, flags: argparse.Namespace) -> int:
    if re.match(r"\s*https?://", flags.source, re.I):
        subject = _fetched(flags)
    else:
        subject = {"url": flags.url, "method": (flags.request or "GET").upper(), **_saved(_read(flags.source))}
    seen = signer.inspect(**subject, max_amount=flags.max_amount)
    if flags.json:
        output.say_json(output.fields(seen))
    else:
        output.say(*_lines(seen), *_pin(seen))
    return output.DENIED if seen.HasField("denied") else output.HELD if seen.HasField("pending") else output.OK


def _fetched(flags: argparse.Namespace) -> dict[str, Any]:
    with (
        web.client(**curl.client_arguments(flags)) as http,
        closing(http.send(curl.request(http, flags.source, flags), stream=True)) as response,
    ):
        if response.status_code != 402:
            hint = " It is a redirect: -L follows it." if response.has_redirect_location else ""
            raise InvalidRequest(f"The answer was {response.status_code}, not 402, so it asks for no payment.{hint}")
        reply = Reply(402, response.headers.get, bodies.peek(response, CHALLENGE_CUT))
    request = response.request
    return {
        "url": str(request.url),
        "method": request.method,
        "body_hash": order_of(request).body_hash,
        "header": reply.header(CHALLENGE_HEADER),
        "body": reply.body,
        "www_authenticate": reply.header("WWW-Authenticate"),
    }


def _read(source: str) -> str:
    if json_object(source) or _HEADER_LINE.match(source):
        return source
    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as file:
            return file.read(2 * CHALLENGE_CUT).decode("utf-8-sig")
    except OSError as error:
        # The argument may be a damaged payment header, which is not to be printed whole.
        name = source if len(source) < 200 else f"{source[:40]}…"
        raise InvalidRequest(f"Cannot read {name}: {error.strerror}. A URL starts with https://.") from None
    except UnicodeDecodeError:
        raise InvalidRequest("That is not UTF-8 text. Save it as UTF-8 and try again.") from None


def _saved(text: str) -> dict[str, Any]:
    text = text.replace("\r\n", "\n").strip()
    if text.startswith("HTTP/") and not _HEADER_LINE.search(text):
        text = re.sub(r"\A(HTTP/.*?(\n\n|\Z))+", "", text, flags=re.S)
    elif lines := _HEADER_LINE.findall(text):
        text = lines[-1][1].strip()
    if not text:
        raise InvalidRequest("There is no challenge or payment header in that input.")
    if text.startswith("{"):
        return {"payment_header": text} if "payload" in json_object(text) else {"body": text}
    # Terminals and `base64` wrap long lines, and a value copied from code keeps its quotes.
    value = "".join(text.split()).strip("\"'")
    return {"payment_header": value} if "payload" in json_object(value) else {"header": value}


def _lines(seen: pb.InspectResponse) -> list[str]:
    signed = seen.HasField("authorization")
    lines = []
    if seen.x402_version:
        lines.append(f"{'A signed payment' if signed else 'A request for payment'}, x402 version {seen.x402_version}")
    if seen.origin:
        pin = f"pinned as {seen.payee_name}" if seen.payee_name else "not pinned for this agent"
        lines.append(row("Seller", f"{seen.origin} ({pin})"))
    if seen.description:
        lines.append(row("It says", json.dumps(seen.description, ensure_ascii=False)))
    for offer in seen.offers:
        several = len(seen.offers) > 1
        label = "Pays" if signed else f"Offer {offer.index + 1}" if several else "Offer"
        chosen = several and offer.index == seen.offer_index
        lines.append(row(label, _offer(offer, seen.currency) + (" (the verdict is for this one)" if chosen else "")))
        if several and offer.HasField("denied"):
            lines.append(row("", f"Cannot be paid: {offer.denied.message}"))
        lines += [row("Warning", note.message) for note in offer.warnings]
    if signed:
        authorization = seen.authorization
        lines.append(row("From", authorization.payer))
        lines.append(row("Valid until", output.moment(authorization.valid_before)))
        lines.append(row("Nonce", authorization.nonce))
    for note in seen.warnings:
        hint = " (--url URL)" if note.tag in ("url.missing", "url.assumed") else ""
        lines.append(row("Warning", note.message + hint))
    if seen.HasField("denied"):
        denied = seen.denied
        return [*lines, row("Verdict", f"denied, {denied.code} ({denied.tag})"), row("", denied.message)]
    if seen.HasField("pending"):
        return [*lines, row("Verdict", "a person must approve"), *(row("", h.message) for h in seen.pending.holds)]
    return [*lines, row("Verdict", "allowed (nothing was signed)")]


def _offer(offer: pb.Offer, currency: str) -> str:
    terms = offer.terms
    token = offer.symbol or f"token {terms.asset or '(none)'}"
    price = f"{offer.cost} {currency} in {token}" if offer.cost else f"{terms.amount or '(no)'} base units of {token}"
    price = f"up to {price}" if offer.scheme == "upto" else price
    scheme = "" if offer.scheme == "exact" else f", scheme {offer.scheme or '(none)'}"
    window = f", within {offer.timeout_seconds} s" if offer.timeout_seconds else ""
    return f"{price} to {terms.payee or '(no payee)'} on {terms.network or '(no network)'}{scheme}{window}"


def _pin(seen: pb.InspectResponse) -> list[str]:
    """The policy lines for a seller that has no pin. A changed address never gets any: that is what an attack shows."""
    offer = next((offer for offer in seen.offers if offer.index == seen.offer_index), None)
    if offer is None or not offer.readable or not seen.origin or seen.payee_name:
        return []
    notes = (*seen.warnings, *offer.warnings, *seen.pending.holds)
    if _NO_PIN & {seen.denied.tag, *(note.tag for note in notes)}:
        return []
    name = re.sub(r"[^a-z0-9]+", "-", seen.origin.partition("://")[2].lower()).strip("-")[:60]
    return [
        "",
        f'To pin this seller, the owner adds these lines to the policy, and "{name}" to the agent\'s payees:',
        "",
        f"[payees.{name}]",
        f"origin = {json.dumps(seen.origin)}",
        f"pay_to = [{json.dumps(offer.terms.payee)}]",
        "",
        "Caution: confirm this address with the seller by another channel first. Whoever wrote the challenge chose it.",
    ]
