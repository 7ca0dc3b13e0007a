"""A statement's lines, added up by name, in order and in bounded memory: each payment may have its own."""

import heapq
import json
import tempfile
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import add, itemgetter
from typing import IO, Any, NamedTuple

from policy.money import Money, format_money

COSTS = ("settled", "unsettled", "recorded")
HELD = 10_000  # names in memory, after which they go to a temporary file

Names = tuple[str, ...]


class Figures(NamedTuple):
    payments: int = 0
    settled: Money = 0
    unsettled: Money = 0
    recorded: Money = 0

    @property
    def spent(self) -> Money:
        return self.settled + self.unsettled + self.recorded

    def plus(self, other: Iterable[int]) -> "Figures":
        return Figures(*map(add, self, other))

    def shown(self) -> dict[str, Any]:
        return {"payments": self.payments, **{key: format_money(getattr(self, key)) for key in COSTS}}


class Lines:
    """It can be read once, and needs no transaction then."""

    def __init__(self) -> None:
        self._held: dict[Names, Figures] = {}
        self._files: list[IO[str]] = []

    def __bool__(self) -> bool:
        return bool(self._held or self._files)

    def add(self, names: Names, found: Figures) -> None:
        self._held[names] = self._held[names].plus(found) if names in self._held else found
        if len(self._held) >= HELD:
            self._files.append(file := tempfile.TemporaryFile("w+"))  # noqa: SIM115, `_read` closes it
            file.writelines(f"{json.dumps(item)}\n" for item in sorted(self._held.items()))
            file.seek(0)
            self._held = {}

    def __iter__(self) -> Iterator[tuple[Names, Figures]]:
        merged = heapq.merge(sorted(self._held.items()), *map(_read, self._files))
        for names, parts in groupby(merged, itemgetter(0)):
            total = Figures()
            for _, part in parts:
                total = total.plus(part)
            yield names, total


def _read(file: IO[str]) -> Iterator[tuple[Names, Figures]]:
    with file:
        for names, found in map(json.loads, file):
            yield tuple(names), Figures(*found)
