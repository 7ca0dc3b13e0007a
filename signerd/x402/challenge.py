"""Reads a seller's 402 response, plain terms, or a payment that is already signed, into offers."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from policy.address import parse_address
from policy.assets import BUILT_IN, find_network, network_id, parse_network
from policy.order import EXACT, Authorization, Offer, Unreadable
from policy.quoting import printable, quote
from policy.verdict import Code, Denial, Note
from signerd.x402.offer import read_offer, whole_number
from signerd.x402.unsigned import read_mpp
from signerd.x402.wire import (
    MAX_BYTES,
    MAX_PAYMENT_HEADER,
    InvalidChallenge,
    decode_header,
    decode_json,
    header_size,
    payment_room,
)

MAX_OFFERS = 256
MAX_DESCRIPTION = 500
# Bytes of header for the signature, what it signs and a payment-identifier, and for those and a permit.
_REST_OF_EXACT, _REST_OF_ANY = 1000, 2000
_SURELY_CARRIED = 8192  # a challenge of this size cannot make a payment too large
_CACHED_SIZE = 8192  # larger challenges are read afresh, so that the cache stays small


@dataclass(frozen=True, slots=True)
class Challenge:
    version: int
    offers: tuple[Offer | Unreadable, ...]
    description: str  # the seller's words, cut short and printable
    resource_url: str  # the seller's claim, likewise, and without query or user part; no rule reads it
    # The seller's JSON, for the payment to echo. Challenges are cached and shared: never change these.
    entries: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    resource: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    extensions: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    plain_terms: bool = False
    room: int = MAX_PAYMENT_HEADER  # for the payment's header


def read_challenge(header: str, body: bytes, www_authenticate: str = "", request_bytes: int = 0) -> Challenge:
    """When there is a PAYMENT-REQUIRED header, the body is not read. A 402 that offers only MPP has version 0."""
    received = _header_or_body(header, body)
    try:
        challenge = _read_cached(received) if len(received) <= _CACHED_SIZE else _read(received)
    except InvalidChallenge as error:
        if error.denial.tag == "challenge.not_x402" and (offer := read_mpp(www_authenticate[:MAX_BYTES])):
            return Challenge(0, (offer,), "", "")
        raise
    room = payment_room(request_bytes)
    return _carried(challenge, room) if len(received) > _SURELY_CARRIED or room < MAX_PAYMENT_HEADER else challenge


def read_document(header: str, body: bytes) -> dict[str, Any]:
    """A challenge's JSON, whatever its offers are."""
    return _document(_header_or_body(header, body))[0]


def from_terms(network: str, asset: str, payee: str, amount: str, scheme: str = EXACT) -> Challenge:
    with suppress(ValueError):  # the offer will say what is wrong with it
        network = network_id(parse_network(network))
    entry = {"scheme": scheme, "network": network, "amount": amount, "asset": asset, "payTo": payee}
    offer = read_offer(0, entry, 2)
    if isinstance(offer, Offer):
        offer = replace(offer, warnings=tuple(note for note in offer.warnings if note.tag != "offer.no_extra"))
    return Challenge(2, (offer,), "", "", (entry,), plain_terms=True)


def read_payment(header: str) -> tuple[Challenge, Authorization]:
    """What a signed header would pay: the offer has the signed payee and value. The signature is not checked."""
    payment = decode_header(header, "payment header")
    version = _version(payment, "payment header")
    authorization = _authorization(payment.get("payload"))
    notes = []
    if version == 1:
        entry = {key: payment.get(key) for key in ("scheme", "network")}
        entry |= {"asset": _usdc(entry["network"]), "maxAmountRequired": str(authorization.value)}
        notes.append(Note("payment.asset_assumed", "A v1 payment names no asset. USDC on its network is assumed."))
    elif isinstance(accepted := payment.get("accepted"), dict):
        entry = {key: value for key, value in accepted.items() if key != "maxAmountRequired"}
        same_payee = str(entry.get("payTo")).lower() == authorization.payee.lower()
        if not same_payee or whole_number(entry.get("amount")) != authorization.value:
            notes.append(Note("payment.mismatch", "The signed payee or value is not that of the accepted offer."))
        entry["amount"] = str(authorization.value)
    else:
        raise InvalidChallenge("payment.malformed", "The v2 payment has no `accepted` offer.")
    challenge = _challenge(payment, version, [entry | {"payTo": authorization.payee}])
    if isinstance(offer := challenge.offers[0], Offer):
        notes += [note for note in offer.warnings if version == 2 or note.tag != "offer.no_extra"]
        challenge = replace(challenge, offers=(replace(offer, warnings=tuple(notes)),))
    return challenge, authorization


def without_secrets(url: str) -> str:
    """Sellers often repeat the requested URL, whose query and user part must not be stored."""
    return re.sub(r"\A([^/]*//)[^/]*@", r"\1", re.split("[?#]", url, maxsplit=1)[0])


def _header_or_body(header: str, body: bytes) -> str | bytes:
    return header if header and not header.isspace() else body


def _document(received: str | bytes) -> tuple[dict[str, Any], int]:
    if isinstance(received, str):
        what = "PAYMENT-REQUIRED header"
        document = decode_header(received, what)
    else:
        what = "body of this 402, which has no PAYMENT-REQUIRED header,"
        document = decode_json(received, what, "challenge.not_x402")
        # FastAPI wraps a challenge that is raised as an HTTPException.
        if isinstance(document, dict) and "x402Version" not in document:
            document = document.get("detail")
    return document, _version(document, what)


def _read(received: str | bytes) -> Challenge:
    document, version = _document(received)
    entries = document.get("accepts")
    if not isinstance(entries, list):
        raise InvalidChallenge("challenge.malformed", "The challenge has no `accepts` list of offers.")
    if not entries:
        message = "The challenge's `accepts` is empty: the seller wants a sign-in or the like, not a payment."
        raise InvalidChallenge("challenge.no_offers", message)
    if len(entries) > MAX_OFFERS:
        message = f"The challenge has {len(entries)} offers, more than the limit of {MAX_OFFERS}."
        raise InvalidChallenge("challenge.too_large", message)
    return _challenge(document, version, entries)


def _carried(challenge: Challenge, room: int) -> Challenge:
    """A payment can leave out all else that it echoes, but in version 2 not its offer and the resource's URL."""
    url, offers = (challenge.resource or {}).get("url"), list(challenge.offers)
    for index, (entry, offer) in enumerate(zip(challenge.entries, challenge.offers, strict=True)):
        if not isinstance(offer, Offer):
            continue
        size = _REST_OF_EXACT if entry["scheme"] == EXACT else _REST_OF_ANY
        size += header_size([entry, url]) if challenge.version == 2 else 0
        if size > room:
            message = (
                f"A payment of this offer needs a header of about {size:,} bytes, and this request has room for "
                f"{room:,}. Node.js refuses a request whose URL and headers together are over 16 KB."
            )
            offers[index] = Unreadable(index, Denial(Code.CHALLENGE_INVALID, "challenge.too_large", message))
    return replace(challenge, offers=tuple(offers), room=room)


_read_cached = lru_cache(maxsize=256)(_read)


def _version(document: object, what: str) -> int:
    if not isinstance(document, dict) or "x402Version" not in document:
        message = f"The {what} has no x402Version, so it is not x402. The seller may use another payment protocol."
        raise InvalidChallenge("challenge.not_x402", message)
    version = whole_number(document["x402Version"])
    if version is None or version not in (1, 2):
        message = f"The x402Version is {quote(document['x402Version'])}. signerd speaks versions 1 and 2."
        raise InvalidChallenge("challenge.version", message)
    return version


def _challenge(document: dict[str, Any], version: int, entries: list[Any]) -> Challenge:
    offers = tuple(read_offer(index, entry, version) for index, entry in enumerate(entries))
    resource, extensions = (_table(document.get(key)) for key in ("resource", "extensions"))
    about = (resource if version == 2 else _table(entries[0])) or {}
    description, url = about.get("description"), about.get("url" if version == 2 else "resource")
    return Challenge(
        version,
        offers,
        printable(description, MAX_DESCRIPTION) if isinstance(description, str) else "",
        printable(without_secrets(url), MAX_DESCRIPTION) if isinstance(url, str) else "",
        tuple(entries),
        resource,
        extensions,
    )


def _table(value: object) -> dict[str, Any] | None:
    return value if isinstance(value, dict) else None


def _usdc(network: object) -> str:
    """Where none is built in, the ticker, which is then refused."""
    chain_id = find_network(network) if isinstance(network, str) else None
    return next((asset.address for asset in BUILT_IN.values() if asset.chain_id == chain_id), "USDC")


def _authorization(payload: object) -> Authorization:
    given = _table(payload) or {}
    fields, metered = _table(given.get("authorization")), _table(given.get("permit2Authorization"))
    if fields is None and metered:
        fields = metered | (_table(metered.get("permitted")) or {}) | (_table(metered.get("witness")) or {})
    if fields is None:
        message = "The payment has no payload.authorization or permit2Authorization: it is not EIP-3009 or Permit2."
        raise InvalidChallenge("payment.malformed", message)

    def malformed(key: str) -> InvalidChallenge:
        return InvalidChallenge(
            "payment.malformed", f"The authorization's {key} is malformed: {quote(fields.get(key))}."
        )

    def hexadecimal(key: str, digits: int) -> str:
        value = fields.get(key)
        if not isinstance(value, str) or not re.fullmatch(f"0x[0-9a-fA-F]{{{digits}}}", value):
            raise malformed(key)
        return value.lower()

    def number(key: str) -> int:
        if (value := whole_number(fields.get(key))) is None:
            raise malformed(key)
        return value

    payer, payee = parse_address(hexadecimal("from", 40)), parse_address(hexadecimal("to", 40))
    if "authorization" not in given:
        terms = number("amount"), number("validAfter"), number("deadline") + 1, f"0x{number('nonce'):064x}"
        return Authorization(payer, payee, *terms)
    return Authorization(
        payer, payee, number("value"), number("validAfter"), number("validBefore"), hexadecimal("nonce", 64)
    )
