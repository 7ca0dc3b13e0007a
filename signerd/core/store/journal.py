"""The hash chain of decisions and operator actions.

An entry is canonical JSON: keys sorted, no spaces, ASCII only. Its hash is the SHA-256, in hex, of the previous
entry's hash in hex followed by that JSON. Before the first entry stands GENESIS.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from sqlalchemy import ColumnElement, Text, cast, insert, literal

from signerd.core.store.session import Prepared, Session
from signerd.core.store.tables.core import journal
from signerd.errors import SignerdError

GENESIS = "0" * 64

canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False, allow_nan=False).encode

_INSERT = Prepared(insert(journal))


class Head(NamedTuple):
    seq: int
    hash: str

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", text.strip().lower())):
            raise SignerdError("A head is a number, a colon and 64 hex digits, as `signerd audit head` prints it.")
        return cls(int(match[1]), match[2])


def link(previous: str, entry: str) -> str:
    return hashlib.sha256((previous + entry).encode()).hexdigest()


def search_columns(entry: Mapping[str, Any]) -> dict[str, Any]:
    payment = entry.get("payment")
    return {
        "seq": entry["seq"],
        "at": entry["at"],
        "kind": entry["kind"],
        "agent": entry.get("agent"),
        "payment": payment,
        "nonce": entry.get("nonce") if payment is None else None,
        "code": entry.get("code"),
        "customer": entry.get("customer") if "code" in entry else None,
    }


def has_own(name: Literal["tag", "team"], value: str | None = None) -> ColumnElement[bool]:
    """Selects the denials and requests that have this field, with that value if one is given.

    A label can be spelled like any field. But labels are written before `seq`, these two after it, and no label is
    a number.
    """
    field = f'"{name}":' + ("" if value is None else re.sub("[/%_]", r"/\g<0>", canonical(value)))
    return journal.c.entry.like(literal('%"seq":') + cast(journal.c.seq, Text) + f",%{field}%", escape="/")


class Journal:
    """The entries of one transaction, which are written together."""

    def __init__(self, session: Session, head: Head) -> None:
        self.head = head
        self._session = session
        self._unwritten: list[dict[str, Any]] = []

    def append(self, entry: dict[str, Any]) -> Head:
        entry["seq"] = self.head.seq + 1
        text = canonical(entry)
        self.head = Head(entry["seq"], link(self.head.hash, text))
        self._unwritten.append({**search_columns(entry), "entry": text, "hash": self.head.hash})
        return self.head

    def flush(self) -> None:
        if self._unwritten:
            self._session.run_many(_INSERT, self._unwritten)
            self._unwritten = []
