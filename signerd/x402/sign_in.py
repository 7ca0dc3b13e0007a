"""Reads a seller's sign-in-with-x into fields that are safe to sign for one origin, and writes the signed answer.

Every field is one line of ASCII, so none can forge another in the EIP-4361 text. Every URL is on the origin, so the
proof opens no other seller and delegates nothing. The proof always ends within MAX_LIFE.
"""

import base64
import re
from datetime import UTC, datetime
from typing import Any

from policy.address import Address
from policy.order import SignInFields
from policy.origin import MAX_URL, Origin
from policy.quoting import quote
from policy.verdict import Denial
from signerd.x402.challenge import read_document
from signerd.x402.wire import InvalidChallenge, encode_json

HEADER = "SIGN-IN-WITH-X"
MAX_LIFE = 300_000  # milliseconds. Sellers accept an issuedAt of this age
MAX_STATEMENT = 200
MAX_RESOURCES = 16

_EXTENSION = "sign-in-with-x"
_CLOCK_SKEW = 60_000
_STATEMENT = re.compile(rf"[ -~]{{1,{MAX_STATEMENT}}}")
_NONCE = re.compile(r"[A-Za-z0-9]{8,128}")
_REQUEST_ID = re.compile(r"[A-Za-z0-9._~!$&'()*+,;=:@%-]{1,200}")
_AFTER_ORIGIN = re.compile(rf"(?:[/?#][A-Za-z0-9._~!$&'()*+,;=:@%/?#\[\]-]{{0,{MAX_URL}}})?")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)", re.ASCII)
_CHAIN = re.compile(r"eip155:([1-9][0-9]{0,17})")


def read_sign_in(header: str, body: bytes, origin: Origin, now: int) -> SignInFields | Denial:
    """`header` and `body` are the 402's, `origin` is the one that sent it, and `now` is in Unix milliseconds."""
    try:
        extensions = read_document(header, body).get("extensions")
        if not isinstance(extensions, dict) or _EXTENSION not in extensions:
            raise InvalidChallenge("sign_in.not_offered", f"The challenge has no extension {_EXTENSION}.")
        return _fields(extensions[_EXTENSION], origin, now)
    except InvalidChallenge as error:
        return error.denial


def write_sign_in(fields: SignInFields, chain_id: int, address: Address, signature: str) -> str:
    """The value of HEADER. `signature` is r, s and v as 0x hex."""
    proof = {
        "domain": fields.domain,
        "address": address,
        "statement": fields.statement,
        "uri": fields.uri,
        "version": "1",
        "chainId": f"eip155:{chain_id}",
        "type": "eip191",
        "nonce": fields.nonce,
        "issuedAt": fields.issued_at,
        "expirationTime": fields.expiration_time,
        "notBefore": fields.not_before,
        "requestId": fields.request_id,
        "resources": fields.resources,
        "signature": signature,
    }
    return base64.b64encode(encode_json({key: value for key, value in proof.items() if value}).encode()).decode()


def _fields(extension: object, origin: Origin, now: int) -> SignInFields:
    if not isinstance(extension, dict) or not isinstance(extension.get("info"), dict):
        raise InvalidChallenge("sign_in.malformed", f"The extension {_EXTENSION} has no `info` object.")
    info = {key: value for key, value in extension["info"].items() if value not in (None, "")}
    if info.get("version") != "1":
        raise _refusal("sign_in.malformed", info, "version", '"1"')
    domain = origin.partition("://")[2]
    if info.get("domain") != domain:
        raise _refusal("sign_in.origin", info, "domain", f"{quote(domain, 300)}, which sent it")
    expiration_time, expires_at = _end(info, now)
    return SignInFields(
        domain=domain,
        uri=_on_origin("uri", info.get("uri"), origin),
        nonce=_text(info, "nonce", _NONCE, "8 to 128 letters and digits"),
        issued_at=info["issuedAt"],
        expiration_time=expiration_time,
        not_before=info.get("notBefore"),
        request_id=_text(info, "requestId", _REQUEST_ID, "up to 200 URL characters") if "requestId" in info else None,
        statement=_statement(info),
        resources=_resources(info.get("resources", []), origin),
        chain_ids=_chains(extension.get("supportedChains")),
        expires_at=expires_at,
    )


def _refusal(tag: str, info: dict[str, Any], key: str, wanted: str) -> InvalidChallenge:
    return InvalidChallenge(tag, f"The sign-in's {key} is {quote(info.get(key))}. It must be {wanted}.")


def _text(info: dict[str, Any], key: str, form: re.Pattern[str], wanted: str, tag: str = "sign_in.malformed") -> str:
    value = info.get(key)
    if not isinstance(value, str) or not form.fullmatch(value):
        raise _refusal(tag, info, key, wanted)
    return value


def _statement(info: dict[str, Any]) -> str | None:
    wanted = f"one line of at most {MAX_STATEMENT} printable ASCII characters"
    return _text(info, "statement", _STATEMENT, wanted, "sign_in.statement") if "statement" in info else None


def _on_origin(what: str, url: object, origin: Origin) -> str:
    """Compares text, so that no reader of URLs can find another host in it. The refusal quotes no query."""
    if not isinstance(url, str) or not url.startswith(origin) or not _AFTER_ORIGIN.fullmatch(url, len(origin)):
        message = f"The sign-in's {what} is not a plain URL on {origin}, so the proof could be of use elsewhere."
        raise InvalidChallenge("sign_in.origin", message)
    return url


def _resources(listed: object, origin: Origin) -> tuple[str, ...]:
    if not isinstance(listed, list) or len(listed) > MAX_RESOURCES:
        message = f"The sign-in's resources must be a list of at most {MAX_RESOURCES} URLs."
        raise InvalidChallenge("sign_in.malformed", message)
    return tuple(_on_origin(f"resource {number}", url, origin) for number, url in enumerate(listed, 1))


def _chains(listed: object) -> tuple[int, ...]:
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    names = (entry.get("chainId") for entry in entries if entry.get("type") == "eip191")
    chains = dict.fromkeys(int(found[1]) for name in names if (found := _CHAIN.fullmatch(str(name))))
    if not chains:
        raise InvalidChallenge("sign_in.chain", "The seller takes no sign-in of type eip191 on an EVM network.")
    return tuple(chains)


def _end(info: dict[str, Any], now: int) -> tuple[str, int]:
    """Checks all three times. Returns the seller's end if that comes first, and otherwise signerd's own."""
    if not now - MAX_LIFE <= _moment(info, "issuedAt") <= now + _CLOCK_SKEW:
        raise _refusal("sign_in.time", info, "issuedAt", "within the last 5 minutes by the signer's clock")
    if "notBefore" in info and _moment(info, "notBefore") > now + _CLOCK_SKEW:
        raise _refusal("sign_in.time", info, "notBefore", "in the past")
    latest = now + MAX_LIFE
    if "expirationTime" in info and (end := _moment(info, "expirationTime")) <= latest:
        if end <= now:
            raise _refusal("sign_in.time", info, "expirationTime", "in the future")
        return info["expirationTime"], end
    seconds = latest // 1000
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.000Z", seconds * 1000


def _moment(info: dict[str, Any], key: str) -> int:
    wanted = "a time such as 2027-01-31T12:00:00Z"
    try:
        return round(datetime.fromisoformat(_text(info, key, _TIME, wanted)).timestamp() * 1000)
    except ValueError:
        raise _refusal("sign_in.malformed", info, key, wanted) from None
