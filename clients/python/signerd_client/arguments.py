"""Turns a caller's arguments into the fields of the signer's messages, or says which one is wrong."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeVar

from google.protobuf.message import Message

from signerd_client.errors import InvalidRequest
from signerd_client.gen import signer_pb2 as pb

M = TypeVar("M", bound=Message)
Amount = str | int | float | Decimal
#: A day, a time with its zone, either one in ISO 8601, or Unix seconds.
Moment = date | str | float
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
    header: str | None,
    body: bytes | str | None,
    www_authenticate: str | None,
    terms: PlainTerms | None,
    age: float,
    request_bytes: int = 0,
) -> dict[str, Any]:
    if (terms is None) == (header is None and body is None and www_authenticate is None):
        raise InvalidRequest("Give either the 402's `header` and `body`, or plain `terms`.")
    if terms is not None:
        return {"terms": terms if isinstance(terms, pb.Terms) else {key: str(value) for key, value in terms.items()}}
    part = {"header": header[:CHALLENGE_CUT]} if header else {"body": _bytes(body or b"")[:CHALLENGE_CUT]}
    other, age_ms = (www_authenticate or "")[:8192], max(0, round(age * 1000))
    return {"challenge": {**part, "www_authenticate": other, "age_ms": age_ms, "request_bytes": request_bytes}}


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


def customer(name: str) -> str:
    """Checked here too, since an empty name would stand for every customer, and a bad one would ride in reports."""
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise InvalidRequest("A customer's name is a text of 1 to 200 printable characters.")
    return name


def not_empty(text: str | None, name: str) -> str | None:
    if text == "":
        raise InvalidRequest(f"`{name}` is empty. Give one, or leave it out.")
    return text


def bound(moment: Moment | None, name: str) -> dict[str, int | str]:
    """The request's field for `since` or `until`. Only the signer knows when a day starts in the policy's time zone.

    A time with no zone is refused, since a bill must not depend on where it is made.
    """
    if moment is None:
        return {}
    if isinstance(moment, str):
        text = moment.strip()
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            moment = date.fromisoformat(text)
    if isinstance(moment, date) and not isinstance(moment, datetime):
        return {f"{name}_day": moment.isoformat()}
    if isinstance(moment, datetime) and moment.tzinfo:
        moment = moment.timestamp()
    if not isinstance(moment, int | float) or not 0 <= moment < 2**40:
        raise InvalidRequest(f"`{name}` takes a day such as 2027-01-05, or a time with its zone: 2027-01-05T09:00Z.")
    # To the signer, 0 means no bound.
    return {name: max(1, math.ceil(moment))}


def budgets(limits: Mapping[str, Amount] | None) -> pb.Table | None:
    if limits is None:
        return None
    if not isinstance(limits, Mapping) or None in limits.values():
        raise InvalidRequest('`budgets` takes a limit for each window: {"month": "100"}.')
    return message(pb.Table, entries={window: decimal(most, f"budgets.{window}") for window, most in limits.items()})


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
