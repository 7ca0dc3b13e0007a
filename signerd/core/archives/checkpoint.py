"""The checkpoint: where the archived journal ends, and a seal over all that the store keeps from before it.

An archive begins once its file is written and read back. Rows then leave in small transactions, each of which keeps
the seal true. Finishing journals the seal, so that nothing under it can change without a new entry.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from sqlalchemy import bindparam, insert, select, update

from signerd.core.actors import Actor, Right
from signerd.core.store.entries import StoreArchived, StoreArchiving
from signerd.core.store.journal import GENESIS, Head, canonical
from signerd.core.store.session import Prepared
from signerd.core.store.tables.archived import archives
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.text.values import iso

_NEWEST = Prepared(select(archives).order_by(archives.c.number.desc()).limit(1))
_RESEAL = Prepared(update(archives).where(archives.c.number == bindparam("key")).values(seal=bindparam("new")))
_WIDTH = 256  # bytes. A narrow sum of hashes can be matched by choosing many rows


class Seal:
    """For each part, the sum of its rows' hashes. So a row can be added or taken out without reading the others."""

    PARTS = "entries", "sums", "outflows", "keys"

    def __init__(self, sums: Mapping[str, int] | None = None) -> None:
        self.sums = dict.fromkeys(self.PARTS, 0) | dict(sums or {})

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls({part: int(value, 16) for part, value in json.loads(text).items()})

    def __str__(self) -> str:
        return canonical({part: self.of(part) for part in self.PARTS})

    def of(self, part: str) -> str:
        return f"{self.sums[part] % 256**_WIDTH:x}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(str(self).encode()).hexdigest()

    def add(self, part: str, row: Sequence[Any], times: int = 1) -> None:
        # One database gives a boolean as a number.
        cells = [int(cell) if isinstance(cell, bool) else cell for cell in row]
        text = json.dumps(cells, default=bytes.hex)
        self.sums[part] += times * int.from_bytes(hashlib.shake_128(text.encode()).digest(_WIDTH))

    def remove(self, part: str, row: Sequence[Any]) -> None:
        self.add(part, row, -1)


class Archive(NamedTuple):
    number: int = 0
    month: str = ""
    name: str = ""
    digest: str = ""
    before: int = 0
    seq: int = 0
    hash: str = GENESIS
    last_payment: int = 0
    finished: bool = True
    seal: str = "{}"

    @property
    def through(self) -> Head:
        return Head(self.seq, self.hash)

    @property
    def journaled(self) -> dict[str, Any]:
        """The fields of the entry that began it."""
        same = {name: getattr(self, name) for name in ("month", "name", "digest", "before", "last_payment")}
        return same | {"archive": self.number, "head": str(self.through)}

    def is_begun_by(self, entry: Mapping[str, Any]) -> bool:
        return all(entry.get(name) == value for name, value in self.journaled.items())


class Overtaken(SignerdError):
    def __init__(self) -> None:
        super().__init__("Another `signerd archive` has taken over, so this one stopped. Nothing is lost.")


def newest(tx: Transaction) -> Archive:
    """Number 0 if there is none."""
    return next((Archive(*row) for row in tx.session.rows(_NEWEST)), Archive())


def every(tx: Transaction) -> list[Archive]:
    return [Archive(*row) for row in tx.session.execute(select(archives).order_by(archives.c.number))]


def hint(tx: Transaction) -> str:
    """To follow a sentence which says that there is no such record."""
    return f" Those from before {iso(before)} are archived." if (before := tx.state.archived_before) else ""


def begin(tx: Transaction, actor: Actor, archive: Archive, entries: Seal) -> None:
    """`entries` is over those between the checkpoint and the new archive's end."""
    actor.require(Right.ADMINISTER)
    last = newest(tx)
    stored = tx.session.execute(select(journal.c.hash).where(journal.c.seq == archive.seq)).scalar()
    if archive.number != last.number + 1 or (archive.through != last.through and stored != archive.hash):
        raise Overtaken
    seal = Seal.parse(last.seal)
    seal.sums["entries"] += entries.sums["entries"]
    tx.session.execute(insert(archives), archive._replace(finished=False, seal=str(seal))._asdict())
    tx.state.archived_before = max(tx.state.archived_before, archive.before)
    tx.record(actor, StoreArchiving(**archive.journaled))


def finish(tx: Transaction, actor: Actor, number: int) -> None:
    actor.require(Right.ADMINISTER)
    if (last := newest(tx)).number != number:
        raise Overtaken
    if not last.finished:
        tx.session.execute(update(archives).where(archives.c.number == number).values(finished=True))
        tx.record(actor, StoreArchived(archive=number, seal=Seal.parse(last.seal).digest))


@contextmanager
def resealing(tx: Transaction, number: int) -> Iterator[tuple[Archive, Seal]]:
    """For each transaction that takes rows out under that archive."""
    if (last := newest(tx)).number != number or last.finished:
        raise Overtaken
    if tx.state.clock_fault or tx.now < last.before:
        raise SignerdError("The clock is in doubt or was set back, so the archive stopped. Nothing is lost.")
    seal = Seal.parse(last.seal)
    yield last, seal
    tx.session.run(_RESEAL, {"key": number, "new": str(seal)})
