"""What reviewers record."""

from signerd.core.store.entries import Entry


class ReviewObjected(Entry, kind="review.objected"):
    agent: str
    nonce: str
    origin: str
    method: str
    path: str
    reviewer: str
    message: str
    until: int
