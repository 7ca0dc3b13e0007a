"""What an audit has found wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from signerd.core.archives.checkpoint import Archive
from signerd.core.store.journal import GENESIS, Head

MOST_LISTED = 50


class Problem(NamedTuple):
    tag: str
    subject: int | str  # an entry's or a payment's number, or the name of what is wrong
    message: str


@dataclass
class AuditReport:
    head: Head = field(default=Head(0, GENESIS))  # the last entry seen
    after: int = 0  # the entries up to this one are archived, and were not read
    archives: Sequence[Archive] = ()
    payments: int = 0
    problems: list[Problem] = field(default_factory=list)
    unlisted: int = 0

    @classmethod
    def after_archives(cls, known: Sequence[Archive]) -> Self:
        start = (known[-1] if known else Archive()).through
        return cls(start, start.seq, known)

    @property
    def ok(self) -> bool:
        return not self.problems

    def add(self, tag: str, subject: int | str, message: str) -> None:
        if len(self.problems) < MOST_LISTED:
            self.problems.append(Problem(tag, subject, message))
        else:
            self.unlisted += 1
