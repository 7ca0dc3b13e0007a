"""Handing a transfer or a permit to an x402 facilitator, which pays the gas. It cannot change where the money goes."""

import re
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from hardware.messages import Transfer
from policy.address import Address, parse_address
from policy.assets import Asset, network_id, network_name
from policy.order import UPTO, Authorization
from signerd.chain.web import JsonServer, Response, is_local
from signerd.core.gate.recovery import CARRIED, PERMIT_VALIDITY, TRANSFER_VALIDITY, Carrier, SignedCall
from signerd.core.schemes.eip3009 import Eip3009
from signerd.core.schemes.scheme import Scheme, Unsupported
from signerd.core.schemes.upto import Upto
from signerd.errors import SignerdError
from signerd.files import read_text
from signerd.x402.payment import SPONSORING, permit_info

TIMEOUT = 120  # it answers once the transaction is mined
MAX_HEADERS = 16 * 1024  # characters

_HEADER = re.compile(r"([A-Za-z0-9_-]+)[ \t]*:[ \t]*([!-~][ -~]*)")
_SET_BY_US = {"host", "content-length", "content-type", "transfer-encoding", "connection"}


class Refused(SignerdError):
    """The facilitator works, and will not send this one transfer."""


class Settlement(NamedTuple):
    """As the facilitator tells it."""

    transaction: str | None
    pending: bool  # it was sent, and not yet seen in a block


class _Supported(BaseModel):
    kinds: list[dict[str, Any]]


def read_headers(path: Path, url: str) -> dict[str, str]:
    """One `Name: value` a line. Its errors quote nothing from the file, which holds a secret."""
    if urlsplit(url).scheme != "https" and not is_local(url):
        raise SignerdError("A header would cross the network unencrypted. Give the facilitator's https:// URL.")
    if len(text := read_text(path)) > MAX_HEADERS:
        raise SignerdError(f"{path} is larger than the limit of {MAX_HEADERS // 1024} KB for headers.")
    form = "Write one on each line, in ASCII, as in: Authorization: Bearer TOKEN"
    headers: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        if not (found := _HEADER.fullmatch(line)):
            raise SignerdError(f"Line {number} of {path} is not a header. {form}")
        if (name := found[1].lower()) in _SET_BY_US or name in headers:
            raise SignerdError(f"Line {number} of {path} repeats a header, or names one that signerd sets. Remove it.")
        headers[name] = found[2]
    if not headers:
        raise SignerdError(f"{path} has no header. {form}")
    return headers


def settle(url: str, headers: Mapping[str, str], call: SignedCall) -> Settlement:
    transfer, asset = call.message, call.asset
    assert isinstance(transfer, Transfer)
    payer, payee = (parse_address(f"0x{each.hex()}") for each in (transfer.sender, transfer.recipient))
    times = transfer.valid_after, transfer.valid_before
    signed = Authorization(payer, payee, transfer.value, *times, f"0x{transfer.nonce.hex()}")
    payment = _payment(Eip3009(), signed, asset, call.signature, TRANSFER_VALIDITY)
    return _submit(url, headers, payment, signed.value)


def metering_account(url: str, headers: Mapping[str, str], chain_id: int) -> Address:
    """The one from which it settles metered payments on that network."""
    with closing(JsonServer(_endpoint(url, "supported"), TIMEOUT, headers)) as server:
        name = f"The facilitator at {server.host}"
        try:
            response = server.get()
        except (TimeoutError, ConnectionError) as error:
            raise SignerdError(f"{name} did not answer: {error}.") from error
    if response.status != 200:
        raise SignerdError(f"{name} refused: HTTP {response.status}.{_key_hint(response, headers)}")
    with suppress(ValidationError):
        for kind in _Supported.model_validate(response.body).kinds:
            if (kind.get("scheme"), kind.get("network")) == (UPTO, network_id(chain_id)):
                with suppress(Unsupported):
                    return Upto().facilitator(extra if isinstance(extra := kind.get("extra"), dict) else {})
    raise SignerdError(f'{name} does not offer "upto" on {network_name(chain_id)}, so it cannot send a permit.')


def send_permit(url: str, headers: Mapping[str, str], permit: SignedCall, carrier: Carrier) -> Settlement:
    payment = _payment(Upto(), carrier.terms, permit.asset, carrier.signature, PERMIT_VALIDITY)
    info = permit_info(carrier.terms, permit.asset, f"0x{permit.signature.hex()}")
    return _submit(url, headers, payment | {"extensions": {SPONSORING: {"info": info}}}, CARRIED)


def _payment(scheme: Scheme, signed: Authorization, asset: Asset, signature: bytes, seconds: int) -> dict[str, Any]:
    terms = {
        "scheme": scheme.NAME,
        "network": network_id(asset.chain_id),
        "asset": asset.address,
        "amount": str(signed.value),
        "payTo": signed.payee,
        "maxTimeoutSeconds": seconds,
        "extra": scheme.extra(signed, asset),
    }
    return {"x402Version": 2, "accepted": terms, "payload": scheme.payload(signed, asset, f"0x{signature.hex()}")}


def _endpoint(url: str, name: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=f"{parts.path.rstrip('/').removesuffix('/settle')}/{name}").geturl()


def _key_hint(response: Response, headers: Mapping[str, str]) -> str:
    if response.status not in (401, 403):
        return ""
    return " Check the header in its file." if headers else " If it needs a key, give --facilitator-header."


def _submit(url: str, headers: Mapping[str, str], payment: dict[str, Any], amount: int) -> Settlement:
    terms = payment["accepted"] | {"amount": str(amount)}
    with closing(JsonServer(_endpoint(url, "settle"), TIMEOUT, headers)) as server:
        name = f"The facilitator at {server.host}"
        try:
            response = server.post({"x402Version": 2, "paymentPayload": payment, "paymentRequirements": terms})
        except TimeoutError as error:
            raise SignerdError(f"{name} gave {error}, and may yet send it.") from error
        except ConnectionError as error:
            raise SignerdError(f"{name} did not answer: {error}.") from error
        said = response.body if isinstance(response.body, dict) else {}
        sent, reason = said.get("transaction"), said.get("errorReason")
        transaction = server.shown(sent) if sent and isinstance(sent, str) else None
        if reason == "settlement_pending" or said.get("status") == "pending" or response.status == 202:
            return Settlement(transaction, pending=True)
        if said.get("success") is True and transaction:
            return Settlement(transaction, pending=False)
        hint = _key_hint(response, headers)
        if response.status >= 500 and not reason:
            raise SignerdError(f"{name} failed with HTTP {response.status}, and may yet send it.")
        kind = Refused if reason and not hint else SignerdError
        raise kind(f"{name} refused: {server.shown(reason or f'HTTP {response.status}')}.{hint}")
