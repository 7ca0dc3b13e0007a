"""The rows that an archive takes: loading and deleting many at once, and how each is written in the file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Boolean, Column, ColumnElement, bindparam, delete, select

from signerd.core.gate.request import exported_id
from signerd.core.payments import Payment
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction

# A row as an archive has it, by the names of its columns.
Record = dict[str, Any]
# A signature is money, and a hash with no key would let the reader of an archive try out queries and bodies.
_UNWRITTEN = {"signature", "permit_signature", "route", "request", "request_key"}


class WholePurchase(NamedTuple):
    row: Record
    payments: list[Record]
    approvals: list[Record]
    records: list[Record]  # of `signerd payments record`

    def as_written(self) -> Record:
        parts = {name: list(map(as_written, getattr(self, name))) for name in self._fields[1:]}
        return as_written(self.row) | parts


def payments_of(purchase: Record, own: Iterable[Record]) -> list[Payment]:
    whole = (purchase | each for each in own)
    return [Payment(**{name: each[name] for name in Payment._fields if name in each}) for each in whole]


def load_purchases(tx: Transaction, ids: Sequence[int]) -> list[WholePurchase]:
    found = rows_by(tx, core.purchases.c.id, ids)
    own = [found[key][0] for key in ids if key in found]
    paid = rows_by(tx, core.payments.c.purchase, ids)
    asked = rows_by(tx, core.approvals.c.nonce, [row["nonce"] for row in own])
    outside = {key: rows[0]["id"] for key, rows in paid.items() if rows[0]["outside"]}
    entered = rows_by(tx, core.records.c.payment, list(outside.values()))
    # Outside spending can have the nonce of another purchase.
    return [
        WholePurchase(row, paid[key], [], entered[outside[key]])
        if (key := row["id"]) in outside
        else WholePurchase(row, paid[key], asked[row["nonce"]], [])
        for row in own
    ]


def as_written(row: Record) -> Record:
    record = {name: value for name, value in row.items() if name not in _UNWRITTEN}
    if "request_id" in row:
        record["request_id"] = exported_id(row["request_id"], row["nonce"])
    return record


def rows_by(tx: Transaction, column: Column[Any], keys: Sequence[Any]) -> dict[Any, list[Record]]:
    found, names = defaultdict(list), column.table.c.keys()
    flags = [each.name for each in column.table.c if isinstance(each.type, Boolean)]
    for some in batched(keys):
        for row in sorted(tx.session.rows(_selecting(column, len(some)), **_numbered(some)), key=itemgetter(0)):
            record = dict(zip(names, row, strict=True))
            record |= {name: bool(record[name]) for name in flags if record[name] is not None}
            found[record[column.name]].append(record)
    return found


def delete_by(tx: Transaction, column: Column[Any], keys: Sequence[Any]) -> None:
    for some in batched(keys):
        tx.session.run(_deleting(column, len(some)), _numbered(some))


def batched(keys: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """A statement can have only so many values."""
    return (keys[at : at + 500] for at in range(0, len(keys), 500))


@lru_cache(maxsize=256)
def _selecting(column: Column[Any], count: int) -> Prepared:
    return Prepared(select(column.table).where(_is_among(column, count)))


@lru_cache(maxsize=256)
def _deleting(column: Column[Any], count: int) -> Prepared:
    return Prepared(delete(column.table).where(_is_among(column, count)))


def _is_among(column: Column[Any], count: int) -> ColumnElement[bool]:
    return column.in_([bindparam(name) for name in _numbered(range(count))])


def _numbered(keys: Iterable[Any]) -> dict[str, Any]:
    return {f"key{number}": key for number, key in enumerate(keys)}
