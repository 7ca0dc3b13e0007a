"""Turns a caller's arguments into the fields of the signer's messages, or says which one is wrong."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any, TypeVar

from google.protobuf.message import Message

from signerd_client.errors import InvalidRequest
from signerd_client.gen import signer_pb2 as pb

M = TypeVar("M", bound=Message)
Amount = str | int | float | Decimal
PlainTerms = pb.Terms | Mapping[str, str | int]

#: Over the signer's limit for a challenge, within that for a message: a longer one is cut here and denied there.
CHALLENGE_CUT = 300 * 1024


def message(kind: type[M], **fields: Any) -> M:
    try:
        return kind(**fields)
    except (TypeError, ValueError):
        # protobuf's error does not name the field.
        for name, value in fields.items():
            try:
                kind(**{name: value})
            except (TypeError, ValueError) as error:
                raise InvalidRequest(f"`{name}` has the wrong type or is not valid text: {error}") from None
        raise


def price(
    header: str | None, body: bytes | str | None, www_authenticate: str | None, terms: PlainTerms | None, age: float
) -> dict[str, Any]:
    if (terms is None) == (header is None and body is None and www_authenticate is None):
        raise InvalidRequest("Give either the 402's `header` and `body`, or plain `terms`.")
    if terms is not None:
        return {"terms": terms if isinstance(terms, pb.Terms) else {key: str(value) for key, value in terms.items()}}
    part = {"header": header[:CHALLENGE_CUT]} if header else {"body": _bytes(body or b"")[:CHALLENGE_CUT]}
    other = (www_authenticate or "")[:8192]
    return {"challenge": {**part, "www_authenticate": other, "age_ms": max(0, round(age * 1000))}}


def hash_body(content: bytes | str | None) -> str:
    """SHA-256 in hex, and empty for no body."""
    return hashlib.sha256(_bytes(content)).hexdigest() if content else ""


def decimal(amount: Amount | None, name: str = "max_amount") -> str:
    if amount is None:
        return ""
    if isinstance(amount, float | Decimal):
        return format(Decimal(str(amount)), "f")
    if not str(amount).strip():
        # An unset shell variable must not lift the caller's maximum.
        raise InvalidRequest(f'`{name}` is empty. Give a decimal such as "0.05".')
    return str(amount)


def duration(span: str | timedelta | int | None) -> str:
    if isinstance(span, timedelta):
        span = round(span.total_seconds())
    return "" if span is None else span if isinstance(span, str) else f"{span}s"


def payees(names: Sequence[str] | None) -> list[str]:
    if names is not None and not names:
        # The signer reads none as all, which a list that a filter has emptied does not mean.
        raise InvalidRequest("`payees` is empty. Name at least one, or leave it out for all of the agent's.")
    return [names] if isinstance(names, str) else list(names or ())


def routes(prices: Mapping[str, Mapping[str, Amount]] | None) -> dict[str, pb.Routes]:
    if prices is None:
        return {}
    if not (isinstance(prices, Mapping) and prices and all(isinstance(p, Mapping) and p for p in prices.values())):
        raise InvalidRequest('`prices` takes at least one route for each payee: {"shop": {"GET /v1/*": "0.02"}}.')
    return {
        payee: message(pb.Routes, prices={route: decimal(most, "prices") for route, most in listed.items()})
        for payee, listed in prices.items()
    }


def _bytes(content: bytes | str) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content
