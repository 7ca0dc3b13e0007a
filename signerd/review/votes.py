"""What a vote is, what it sticks to, and the store's part in it. Whatever takes `tx` runs in a transaction."""

import hashlib
import posixpath
import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

from policy.order import Offer
from signerd.core import approvals
from signerd.core.actors import SIGNERD
from signerd.core.approvals import Approval
from signerd.core.gate.next_step import covers
from signerd.core.gate.request import Request, nonce_for
from signerd.core.store.entries import ReviewObjected
from signerd.core.store.transaction import Transaction
from signerd.review import stored_votes
from signerd.review.stored_votes import Outcome, StoredVote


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


def subject_of(request: Request, *scope: str) -> str:
    """Leaves out what an agent can vary while it buys the same thing: id, query, body, amount, the path's spelling."""
    order = request.order
    path = re.sub(r";[^/]*", "", unquote(unquote(unquote(order.target.path)))).lower()
    path = posixpath.normpath(re.sub(r"[/\\]+", "/", path))
    return digest(*scope, request.buyer, order.target.origin, order.method, path)


def take_turn(tx: Transaction, ballot: Ballot, token: str, length: int) -> Vote | None:
    """The vote that already answers this, or "voting" if another has the turn. None: it is the caller's turn."""
    standing = stored_votes.standing(tx, ballot.subject)
    if standing and (standing.outcome != "clear" or standing.token == ballot.question):
        return Vote(standing.outcome, standing.reason, remembered=True, stored=True)
    stored_votes.put(tx, StoredVote(ballot.subject, "voting", "", token, tx.now + length))
    return None


def end_turn(tx: Transaction, ballot: Ballot, token: str) -> None:
    standing = stored_votes.standing(tx, ballot.subject)
    if standing and standing.token == token:
        stored_votes.drop(tx, ballot.subject)


def cast(tx: Transaction, request: Request, ballot: Ballot, vote: Vote, remember: int) -> Vote:
    """Stores a new vote and returns the one that counts: no later vote softens one against."""
    standing = stored_votes.standing(tx, ballot.subject)
    new = StoredVote(ballot.subject, vote.outcome, vote.reason, ballot.question, tx.now + remember)
    if standing and standing.is_against and vote.outcome not in ("objects", standing.outcome):
        return Vote(standing.outcome, standing.reason, remembered=True, stored=True)
    if vote.stored:
        return vote
    if new.is_against or (new.outcome == "clear" and ballot.question):
        stored_votes.put(tx, new)
    if new.is_against:
        order = request.order
        entry = ReviewObjected(
            agent=order.agent,
            nonce=nonce_for(tx, request.buyer, request.request_id),
            origin=order.target.origin,
            method=order.method,
            path=order.target.path,
            reviewer=ballot.reviewer,
            message=vote.reason,
            until=new.until,
        )
        tx.remark(SIGNERD, entry)
    return replace(vote, stored=True)


def answered(tx: Transaction, request: Request, offer: Offer) -> Approval | None:
    """The approval for this very request, if a person's yes or no to it still stands."""
    approval = approvals.latest(tx, nonce_for(tx, request.buyer, request.request_id))
    if approval is None or approval.state not in ("approved", "denied") or tx.now >= approval.expires_at:
        return None
    return approval if covers(approval, request, offer) else None
