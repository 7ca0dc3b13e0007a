"""What an audit has found wrong."""

from dataclasses import dataclass, field
from typing import NamedTuple

from signerd.core.store.journal import GENESIS, Head

MOST_LISTED = 50


class Problem(NamedTuple):
    tag: str
    subject: int | str  # an entry's or a payment's number, or the name of what is wrong
    message: str


@dataclass
class AuditReport:
    head: Head = field(default=Head(0, GENESIS))  # the last entry seen
    payments: int = 0
    problems: list[Problem] = field(default_factory=list)
    unlisted: int = 0

    @property
    def ok(self) -> bool:
        return not self.problems

    def add(self, tag: str, subject: int | str, message: str) -> None:
        if len(self.problems) < MOST_LISTED:
            self.problems.append(Problem(tag, subject, message))
        else:
            self.unlisted += 1
