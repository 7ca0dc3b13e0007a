"""Handing a transfer to an x402 facilitator, which pays the gas. It cannot change where the money goes."""

import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from hardware.messages import Transfer
from policy.address import parse_address
from policy.assets import network_id
from signerd.chain.web import JsonServer, is_local
from signerd.core.gate.recovery import TRANSFER_VALIDITY, SignedCall
from signerd.errors import SignerdError
from signerd.files import read_text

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
    payee = parse_address(f"0x{transfer.recipient.hex()}")
    terms = {
        "scheme": "exact",
        "network": network_id(asset.chain_id),
        "asset": asset.address,
        "amount": str(transfer.value),
        "payTo": payee,
        "maxTimeoutSeconds": TRANSFER_VALIDITY,
        "extra": {"name": asset.eip712_name, "version": asset.eip712_version},
    }
    authorization = {
        "from": parse_address(f"0x{transfer.sender.hex()}"),
        "to": payee,
        "value": str(transfer.value),
        "validAfter": str(transfer.valid_after),
        "validBefore": str(transfer.valid_before),
        "nonce": f"0x{transfer.nonce.hex()}",
    }
    payload = {"signature": f"0x{call.signature.hex()}", "authorization": authorization}
    payment = {"x402Version": 2, "accepted": terms, "payload": payload}
    parts = urlsplit(url)
    endpoint = parts._replace(path=parts.path.rstrip("/").removesuffix("/settle") + "/settle").geturl()
    with closing(JsonServer(endpoint, TIMEOUT, headers)) as server:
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
        hint = ""
        if response.status in (401, 403):
            hint = " Check the header in its file." if headers else " If it needs a key, give --facilitator-header."
        elif response.status >= 500 and not reason:
            raise SignerdError(f"{name} failed with HTTP {response.status}, and may yet send it.")
        kind = Refused if reason and not hint else SignerdError
        raise kind(f"{name} refused: {server.shown(reason or f'HTTP {response.status}')}.{hint}")
