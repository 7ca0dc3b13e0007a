"""Reads how an MCP server asks for, confirms or refuses a payment, and writes the payment as that server takes it.

| Who                                    | Its challenge                          | Its payment, in `_meta`          |
| x402's own libraries, versions 1 and 2 | an error result's structure or text    | an object, under x402/payment    |
| their first drafts, and mcp-go-x402    | a JSON-RPC error's data or message     | the same                         |
| Cloudflare's agents, and MCPay         | an error result's _meta["x402/error"]  | base64, under x402/payment       |
| Vercel's x402-mcp                      | as the first, with the key in `error`  | base64, under the key it names   |

It takes plain JSON, so it needs no MCP library.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from signerd_client.payment import Payment
from signerd_client.reply import json_object

_RECEIPTS = ("x402/payment-response", "x402.payment-response")
_WRAPPERS = ("x402/error", "x402", "data", "error")
_NAMED_KEY = re.compile(r"_meta\.(x402[./]payment) is required")
_MPP = "org.paymentauth/payment-required"
# Far more than a challenge has, and too few for their nesting to overflow the parser's stack.
_MAX_BRACKETS = 5000
_MAX_STARTS = 8


@dataclass(frozen=True)
class Dialect:
    """How a server takes its payment."""

    key: str = "x402/payment"
    encoded: bool = False

    def meta(self, payment: Payment) -> dict[str, Any]:
        return {self.key: payment.in_base64 if self.encoded else json.loads(payment.payment_json)}


@dataclass(frozen=True)
class ToolAnswer:
    """What the answer to a `tools/call` says of payment. All of it is the seller's word."""

    #: The x402 document, as a 402's body would have it. It may lack offers, and then only gives a reason.
    challenge: dict[str, Any] = field(default_factory=dict)
    dialect: Dialect = Dialect()
    #: What a PAYMENT-RESPONSE header would hold.
    receipt: dict[str, Any] = field(default_factory=dict)
    #: It asks for a payment by MPP.
    by_another_method: bool = False

    @property
    def asks_for_x402(self) -> bool:
        return "accepts" in self.challenge


def read_answer(response: Mapping[str, Any]) -> ToolAnswer:
    """Takes a JSON-RPC response, which has a `result` or an `error`."""
    result, error = _object(response.get("result")), _object(response.get("error"))
    data, meta, failed = _object(error.get("data")), _object(result.get("_meta")), result.get("isError") is True
    # A result that is no error may well be about some other server's challenge.
    in_result = [*map(_object, meta.values()), result.get("structuredContent"), *_in_texts(result)] if failed else []
    places = [*in_result, data, *_in_text(error.get("message"))]
    challenge = next((found for place in places for found in _challenges(place)), {})
    receipts = (_object(holder.get(key)) for holder in (meta, challenge, data) for key in _RECEIPTS)
    named = _NAMED_KEY.search(str(challenge.get("error")))
    dialect = Dialect(named[1], True) if named else Dialect(encoded="x402Version" in _object(meta.get("x402/error")))
    by_mpp = (failed and _MPP in meta) or (data.get("httpStatus") == 402 and "challenges" in data)
    return ToolAnswer(challenge, dialect, next(filter(None, receipts), {}), by_mpp)


def guess_dialect(challenge: Mapping[str, Any], resource: str) -> Dialect:
    """For one who has only the challenge, and the URL by which it names the tool."""
    error = str(challenge.get("error"))
    if named := _NAMED_KEY.search(error):
        return Dialect(named[1], True)
    by_name = resource.startswith(("x402://", "mcp://")) and not resource.startswith("mcp://tool/")
    return Dialect(encoded=by_name and error == "PAYMENT_REQUIRED")


def _challenges(place: object, depth: int = 3) -> Iterator[dict[str, Any]]:
    if not isinstance(place, dict):
        return
    if "x402Version" in place:
        yield place
    elif "x402_version" in place:
        yield {"x402Version" if key == "x402_version" else key: value for key, value in place.items()}
    elif depth:
        for key in _WRAPPERS:
            yield from _challenges(place.get(key), depth - 1)


def _in_texts(result: Mapping[str, Any]) -> Iterator[object]:
    blocks = result.get("content")
    for block in blocks if isinstance(blocks, list) else ():
        yield from _in_text(block.get("text") if isinstance(block, dict) else None)


def _in_text(text: object) -> Iterator[object]:
    """The JSON in a text. Some servers put words of their own around it."""
    if isinstance(text, str) and "x402" in text and _is_shallow(text):
        for start in itertools.islice(re.finditer(r'\{\s*"', text), _MAX_STARTS):
            with suppress(ValueError, RecursionError):
                yield json.JSONDecoder().raw_decode(text, start.start())[0]
                return


def _object(value: object) -> dict[str, Any]:
    """An object, also where it comes as JSON text or in base64."""
    if isinstance(value, str):
        return json_object(value) if len(value) <= _MAX_BRACKETS or (value[0] == "{" and _is_shallow(value)) else {}
    return value if isinstance(value, dict) else {}


def _is_shallow(text: str) -> bool:
    return text.count("{") + text.count("[") <= _MAX_BRACKETS
