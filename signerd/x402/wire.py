"""Turns a seller's header or body into JSON, within limits and with only one possible reading."""

import base64
import json
import math
import re
from itertools import accumulate
from typing import Any

from policy.quoting import quote
from policy.verdict import Code, Denial

MAX_BYTES = 256 * 1024
MAX_NESTING = 64
MAX_DIGITS = 100
MAX_PAYMENT_HEADER = 15_000
_NODES_LIMIT = 16_384  # for a request's URL and all its headers together
_ADDED_ON_THE_WAY = 400  # by an HTTP library and a load balancer

_ALL_BUT_BRACKETS = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++', re.DOTALL)


class InvalidChallenge(Exception):
    def __init__(self, tag: str, message: str) -> None:
        super().__init__(message)
        self.denial = Denial(Code.CHALLENGE_INVALID, tag, message)


def decode_header(header: str, what: str) -> Any:
    """Reads base64, standard or URL-safe and padded or not, or bare JSON."""
    _check_size(len(header), what)
    text = header.strip()
    if text.startswith("{"):
        return decode_json(text.encode(errors="surrogatepass"), what, "challenge.malformed")
    try:
        data = base64.b64decode(text.rstrip("=") + "=" * (-len(text.rstrip("=")) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise InvalidChallenge(
            "challenge.malformed", f"The {what} is neither base64 nor JSON. Pass its value exactly as it was received."
        ) from None
    return decode_json(data, what, "challenge.malformed")


def decode_json(data: bytes, what: str, tag_if_not_json: str) -> Any:
    _check_size(len(data), what)
    check_nesting(data, what)
    try:
        text = data.decode("utf-8-sig")
        value = _DECODER.decode(text)
    except ValueError:
        raise InvalidChallenge(tag_if_not_json, f"The {what} is not JSON in UTF-8, so it is not x402.") from None
    if "\\u" in text:
        try:
            encode_json(value).encode()
        except UnicodeEncodeError:
            raise InvalidChallenge(
                "challenge.malformed", f"The {what} holds broken Unicode: a lone surrogate."
            ) from None
    return value


def encode_json(value: object) -> str:
    return _ENCODER.encode(value)


def header_size(value: object) -> int:
    """In base64."""
    return math.ceil(len(encode_json(value).encode()) / 3) * 4


def payment_room(request_bytes: int) -> int:
    """How long a payment's header may be. A seller that has answered a request past Node's limit has another."""
    left = _NODES_LIMIT - _ADDED_ON_THE_WAY - request_bytes
    return MAX_PAYMENT_HEADER if request_bytes > _NODES_LIMIT else max(0, min(left, MAX_PAYMENT_HEADER))


def _check_size(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise InvalidChallenge("challenge.too_large", f"The {what} is larger than the limit of {MAX_BYTES // 1024} KB.")


def check_nesting(data: bytes, what: str) -> None:
    """Comes before parsing: eth-account raises the recursion limit so far that the JSON parser overflows the stack."""
    if data.count(b"{") + data.count(b"[") > MAX_NESTING and data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b"{[":
        steps = (1 if bracket in b"{[" else -1 for bracket in _ALL_BUT_BRACKETS.sub(b"", data))
        if any(depth > MAX_NESTING for depth in accumulate(steps)):
            message = f"The {what} is nested deeper than the limit of {MAX_NESTING}."
            raise InvalidChallenge("challenge.too_large", message)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InvalidChallenge(
                "challenge.malformed", f"The JSON has the key {quote(key)} twice, so it is ambiguous."
            )
        found[key] = value
    return found


def _integer(text: str) -> int:
    if len(text) > MAX_DIGITS:
        raise InvalidChallenge("challenge.too_large", f"The JSON holds a number of more than {MAX_DIGITS} digits.")
    return int(text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise InvalidChallenge("challenge.malformed", f"The JSON holds {quote(text)}, which is not a finite number.")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer, parse_float=_finite, parse_constant=_finite)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
