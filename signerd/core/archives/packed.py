"""A map from 64-bit keys to short lists of numbers, packed many to a row.

A row for each key would cost PostgreSQL 70 bytes before any data, and would slow every backup and audit. Each row
holds the keys from its `first` up to the next row's, and splits when it is full.
"""

from collections.abc import Callable, Iterable, Sequence

from sqlalchemy import bindparam, insert, select, update

from signerd.core.archives.checkpoint import Seal
from signerd.core.store.session import Prepared
from signerd.core.store.tables.archived import keys
from signerd.core.store.transaction import Transaction
from signerd.errors import StoreError

_ROW_OF = Prepared(select(keys).where(keys.c.first <= bindparam("key")).order_by(keys.c.first.desc()).limit(1))
_INSERT = Prepared(insert(keys))
_UPDATE = Prepared(update(keys).where(keys.c.first == bindparam("key")).values(data=bindparam("new")))
_FULL = 600  # bytes
_LOWEST = -(2**63)
_END = 255  # in the place of a number's length


def get(tx: Transaction, key: int) -> list[int] | None:
    rows = tx.session.rows(_ROW_OF, key=key)
    return _unpack(rows[0][1]).get(key) if rows and _spelled(key) in rows[0][1] else None


def change(tx: Transaction, seal: Seal, key: int, edit: Callable[[list[int]], Sequence[int]]) -> None:
    """`edit` is given an empty list for a new key. No number may be negative."""
    if not (rows := tx.session.rows(_ROW_OF, key=key)):
        rows = [(_LOWEST, b"")]
        _insert(tx, seal, *rows[0])
    first, old = rows[0]
    if _spelled(key) in old:
        found = _unpack(old)
        new = _pack((found | {key: edit(found.get(key, []))}).items())
    else:
        new = old + _pack([(key, edit([]))])
    if len(new) > _FULL and (half := len(items := sorted(_unpack(new).items())) // 2):
        _insert(tx, seal, items[half][0], _pack(items[half:]))
        new = _pack(items[:half])
    if new != old:
        tx.session.run(_UPDATE, {"key": first, "new": new})
        seal.remove("keys", (first, old))
        seal.add("keys", (first, new))


def _insert(tx: Transaction, seal: Seal, first: int, data: bytes) -> None:
    tx.session.run(_INSERT, {"first": first, "data": data})
    seal.add("keys", (first, data))


def _spelled(key: int) -> bytes:
    return key.to_bytes(8, signed=True)


def _pack(items: Iterable[tuple[int, Sequence[int]]]) -> bytes:
    data = bytearray()
    for key, numbers in items:
        data += _spelled(key)
        for number in numbers:
            data.append(length := (number.bit_length() + 7) // 8)
            data += number.to_bytes(length)
        data.append(_END)
    return bytes(data)


def _unpack(data: bytes) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    at = 0
    try:
        while at < len(data):
            numbers = found[int.from_bytes(data[at : at + 8], signed=True)] = []
            at += 8
            while (length := data[at]) != _END:
                numbers.append(int.from_bytes(data[at + 1 : at + 1 + length]))
                at += 1 + length
            at += 1
    except IndexError as error:
        raise StoreError("What the store keeps of its archives is damaged: signerd audit verify") from error
    return found
