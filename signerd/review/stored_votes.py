"""Reviewers' votes, which stick to a purchase across replicas and restarts."""

from typing import Literal, NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from signerd.core.store.session import Prepared
from signerd.core.store.tables.rooms import verdicts
from signerd.core.store.transaction import Transaction

Outcome = Literal["voting", "clear", "failed", "unsure", "objects"]

_GET = Prepared(select(verdicts).where(verdicts.c.subject == bindparam("subject"), verdicts.c.until > bindparam("now")))
_PRUNE = Prepared(delete(verdicts).where(verdicts.c.until <= bindparam("now")))
_DROP = Prepared(delete(verdicts).where(verdicts.c.subject == bindparam("subject")))
_ADD = Prepared(insert(verdicts))


class StoredVote(NamedTuple):
    subject: str
    outcome: Outcome
    reason: str
    token: str
    until: int

    @property
    def is_against(self) -> bool:
        return self.outcome in ("unsure", "objects")


def standing(tx: Transaction, subject: str) -> StoredVote | None:
    rows = tx.session.rows(_GET, subject=subject, now=tx.now)
    return StoredVote(*rows[0]) if rows else None


def prune(tx: Transaction) -> None:
    tx.session.run(_PRUNE, {"now": tx.now})


def put(tx: Transaction, vote: StoredVote) -> None:
    prune(tx)
    drop(tx, vote.subject)
    tx.session.run(_ADD, vote._asdict())


def drop(tx: Transaction, subject: str) -> None:
    tx.session.run(_DROP, {"subject": subject})
