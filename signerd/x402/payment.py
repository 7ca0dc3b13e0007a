"""Writes a signed authorization as the x402 payment that the seller expects. The same input gives the same bytes."""

import base64
import hashlib
from dataclasses import dataclass
from typing import Any

from policy.assets import Asset
from policy.order import Authorization
from signerd.core.schemes import SCHEMES
from signerd.core.schemes.upto import PERMIT2, deadline
from signerd.x402.challenge import MAX_DESCRIPTION, Challenge
from signerd.x402.wire import encode_json, header_size

_HEADERS = {1: "X-PAYMENT", 2: "PAYMENT-SIGNATURE"}
_IDENTIFIER = "payment-identifier"
SPONSORING = "eip2612GasSponsoring"
# These are new in every 402, and would make a retry's bytes differ. They are for the buyer, and the official servers
# check only the extensions that a payment has.
_NOT_ECHOED = ("offer-receipt", "sign-in-with-x")
_USUAL_HEADER = 8000  # nginx and Apache take a line of 8 KB
_USUAL_TIMEOUT = 300  # the official servers' default; plain terms do not say, and v2 requires one


@dataclass(frozen=True, slots=True)
class Written:
    json: str
    header_name: str
    header_value: str


def write_payment(
    challenge: Challenge,
    index: int,
    authorization: Authorization,
    signature: str,
    asset: Asset,
    permit_signature: str | None = None,
) -> Written:
    entry = challenge.entries[index]
    scheme = SCHEMES[entry["scheme"]]
    payload = scheme.payload(authorization, asset, signature)
    payment: dict[str, Any] = {"x402Version": challenge.version}
    own: dict[str, dict[str, str]] = {}
    if challenge.version == 1:
        payment |= {"scheme": entry["scheme"], "network": entry["network"], "payload": payload}
    else:
        if challenge.plain_terms:
            entry = entry | {"maxTimeoutSeconds": _USUAL_TIMEOUT, "extra": scheme.extra(authorization, asset)}
        # Sellers compare `accepted` with what they sent, down to the case of an address.
        payment |= {"accepted": entry, "payload": payload}
        if challenge.resource is not None:
            payment["resource"] = _resource(challenge.resource)
        if challenge.extensions is not None:
            payment["extensions"] = {name: v for name, v in challenge.extensions.items() if name not in _NOT_ECHOED}
            if isinstance(challenge.extensions.get(_IDENTIFIER), dict):
                own[_IDENTIFIER] = {"id": "pay_" + hashlib.sha256(authorization.nonce.encode()).hexdigest()[:32]}
        if permit_signature:
            own[SPONSORING] = permit_info(authorization, asset, permit_signature)
        for name, info in own.items():
            payment["extensions"] = _with_info(payment.get("extensions", {}), name, info)
    text = encode_json(payment)
    if len(text.encode()) > min(_USUAL_HEADER, challenge.room) // 4 * 3:
        text = encode_json(_shortened(payment, own, challenge.room))
    return Written(text, _HEADERS[challenge.version], base64.b64encode(text.encode()).decode())


def _shortened(payment: dict[str, Any], own: dict[str, dict[str, str]], room: int) -> dict[str, Any]:
    """Leaves out what only describes the resource. Only past `room` does the rest go too, the largest first.

    `own` is what signerd has added to each extension's info, which always stays.
    """
    extensions = {name: value for name, value in payment.get("extensions", {}).items() if name != "bazaar"}
    resource = dict(payment.get("resource", {}))
    parts = {"resource": resource, "extensions": extensions}
    short = payment | {key: part for key, part in parts.items() if key in payment}
    spare = [(extensions, name, own.get(name)) for name in extensions]
    spare += [(resource, key, None) for key in resource if key != "url"]
    spare.sort(key=lambda each: (each[2] is not None, -header_size({each[1]: each[0][each[1]]})))
    excess = header_size(short) - room
    for table, key, info in spare:
        if excess <= 0:
            break
        # Measuring the whole again for each of thousands of keys would take minutes. This never overstates the gain.
        excess -= header_size({key: table.pop(key)}) - 8
        if info:
            table[key] = {"info": info}
            excess += header_size({key: table[key]})
    return short


def _resource(resource: dict[str, Any]) -> dict[str, Any]:
    """Sellers compare the URL exactly, query and all. It is the seller's own text, and a payment is never stored."""
    echoed = dict(resource)
    if isinstance(description := resource.get("description"), str):
        # A facilitator is reported to refuse longer ones. JavaScript would count UTF-16 units.
        echoed["description"] = description.encode("utf-16-le")[: 2 * MAX_DESCRIPTION].decode("utf-16-le", "ignore")
    return echoed


def permit_info(terms: Authorization, asset: Asset, signature: str) -> dict[str, str]:
    return {
        "from": terms.payer,
        "asset": asset.address,
        "spender": PERMIT2,
        "amount": str(terms.value),
        "nonce": str(terms.permit_nonce),
        "deadline": str(deadline(terms.valid_before)),
        "signature": signature,
        "version": "1",
    }


def _with_info(extensions: dict[str, Any], name: str, own: dict[str, str]) -> dict[str, Any]:
    """Adds to what the seller has declared there, which it expects back."""
    declared = extensions[name] if isinstance(extensions.get(name), dict) else {}
    info = declared["info"] if isinstance(declared.get("info"), dict) else {}
    return extensions | {name: declared | {"info": info | own}}
