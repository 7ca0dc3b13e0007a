"""Reviewers' verdicts, which stick to a purchase across replicas and restarts."""

from typing import Literal, NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from signerd.store.books import Books
from signerd.store.session import Prepared
from signerd.store.tables.review import verdicts

Outcome = Literal["voting", "clear", "failed", "unsure", "objects"]

_GET = Prepared(select(verdicts).where(verdicts.c.subject == bindparam("subject"), verdicts.c.until > bindparam("now")))
_PRUNE = Prepared(delete(verdicts).where(verdicts.c.until <= bindparam("now")))
_DROP = Prepared(delete(verdicts).where(verdicts.c.subject == bindparam("subject")))
_ADD = Prepared(insert(verdicts))


class Verdict(NamedTuple):
    subject: str
    outcome: Outcome
    reason: str
    token: str
    until: int

    @property
    def is_against(self) -> bool:
        return self.outcome in ("unsure", "objects")


def standing(books: Books, subject: str) -> Verdict | None:
    rows = books.session.rows(_GET, subject=subject, now=books.now)
    return Verdict(*rows[0]) if rows else None


def put(books: Books, verdict: Verdict) -> None:
    books.session.run(_PRUNE, {"now": books.now})
    drop(books, verdict.subject)
    books.session.run(_ADD, verdict._asdict())


def drop(books: Books, subject: str) -> None:
    books.session.run(_DROP, {"subject": subject})
