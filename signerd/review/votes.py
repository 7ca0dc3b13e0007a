"""What a vote is, what it sticks to, and the store's part in it. Whatever takes `books` runs in a transaction."""

import hashlib
import posixpath
import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

from policy.purchase import Offer, Purchase
from signerd.gate.request import Request, nonce_for, same_terms
from signerd.store import approvals, verdicts
from signerd.store.approvals import Approval
from signerd.store.books import Books
from signerd.store.verdicts import Outcome, Verdict


@dataclass(frozen=True, slots=True)
class Vote:
    outcome: Outcome
    reason: str = ""  # visible and short
    remembered: bool = False  # it was cast on an earlier request
    stored: bool = False  # or has nothing to store


@dataclass(frozen=True, slots=True)
class Ballot:
    """One reviewer's part in one request."""

    reviewer: str
    subject: str
    question: str = ""  # a hash. A clear vote is good for this question only; without one, for this request only


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def subject_of(purchase: Purchase, *scope: str) -> str:
    """Leaves out what an agent can vary while it buys the same thing: id, query, body, amount, the path's spelling."""
    path = re.sub(r";[^/]*", "", unquote(unquote(unquote(purchase.target.path)))).lower()
    path = posixpath.normpath(re.sub(r"[/\\]+", "/", path))
    return digest(*scope, purchase.agent, purchase.target.origin, purchase.method, path)


def take_turn(books: Books, ballot: Ballot, token: str, length: int) -> Vote | None:
    """The vote that already answers this, or "voting" if another has the turn. None: it is the caller's turn."""
    standing = verdicts.standing(books, ballot.subject)
    if standing and (standing.outcome != "clear" or standing.token == ballot.question):
        return Vote(standing.outcome, standing.reason, remembered=True, stored=True)
    verdicts.put(books, Verdict(ballot.subject, "voting", "", token, books.now + length))
    return None


def end_turn(books: Books, ballot: Ballot, token: str) -> None:
    standing = verdicts.standing(books, ballot.subject)
    if standing and standing.token == token:
        verdicts.drop(books, ballot.subject)


def cast(books: Books, request: Request, ballot: Ballot, vote: Vote, remember: int) -> Vote:
    """Stores a new vote and returns the one that counts: no later vote softens one against."""
    standing = verdicts.standing(books, ballot.subject)
    new = Verdict(ballot.subject, vote.outcome, vote.reason, ballot.question, books.now + remember)
    if standing and standing.is_against and vote.outcome not in ("objects", standing.outcome):
        return Vote(standing.outcome, standing.reason, remembered=True, stored=True)
    if vote.stored:
        return vote
    if new.is_against or (new.outcome == "clear" and ballot.question):
        verdicts.put(books, new)
    if new.is_against:
        purchase = request.purchase
        books.record(
            "review.objected",
            "signerd",
            agent=purchase.agent,
            nonce=nonce_for(books, purchase.agent, request.request_id),
            origin=purchase.target.origin,
            method=purchase.method,
            path=purchase.target.path,
            reviewer=ballot.reviewer,
            message=vote.reason,
            until=new.until,
        )
    return replace(vote, stored=True)


def answered(books: Books, request: Request, offer: Offer) -> Approval | None:
    """The approval for this very request, if a person's yes or no to it still stands."""
    approval = approvals.latest(books, nonce_for(books, request.purchase.agent, request.request_id))
    if approval is None or approval.state not in ("approved", "denied") or books.now >= approval.expires_at:
        return None
    return approval if same_terms(approval, request.purchase, offer) else None
