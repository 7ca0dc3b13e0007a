"""Asking a person, and taking the answer."""

import secrets
from typing import Any

from signerd.errors import NotFound, SignerdError
from signerd.gate.request import Request, Review, particulars
from signerd.gate.ruling import Ask
from signerd.store import approvals, payments
from signerd.store.approvals import Approval
from signerd.store.books import Books
from signerd.store.payments import Payment

_NOT_OPEN = {
    "approved": "is already approved",
    "denied": "was denied",
    "used": "was approved, and the payment is signed",
    "expired": "has expired",
    "uncollected": "was approved, and expired before the agent collected it",
}


def ask(books: Books, actor: str, request: Request, nonce: str, ruling: Ask, review: Review | None) -> Approval:
    purchase, verdict, offer = request.purchase, ruling.verdict, ruling.verdict.offer
    if ruling.waiting:
        _record(books, "approval.repeated", actor, ruling.waiting)
        return ruling.waiting
    if ruling.outdated:
        end(books, actor, ruling.outdated, "The agent asked for something else under the same request id.")
    approval = Approval(
        id=secrets.token_hex(5),
        seq=books.journal.head.seq + 1,
        at=books.now,
        expires_at=books.now + books.policy.agents[purchase.agent].approval.expires_after,
        state="pending",
        agent=purchase.agent,
        request_id=request.request_id,
        nonce=nonce,
        origin=purchase.target.origin,
        method=purchase.method,
        path=purchase.target.path,
        chain_id=offer.chain_id,
        asset=offer.asset,
        payee=offer.payee,
        amount=str(offer.amount),
        cost=verdict.cost,
        policy_hash=books.state.policy_hash,
        holds={note.tag: note.message for note in verdict.holds},
        warnings={note.tag: note.message for note in verdict.warnings},
        reason=request.reason,
        description=request.description,
        approvers=[],
        told=False,
    )
    approvals.add(books, approval)
    books.record(
        "approval.requested",
        actor,
        **particulars(request, nonce, offer),
        approval=approval.id,
        cost=approval.cost,
        expires_at=approval.expires_at,
        holds=approval.holds,
        warnings=approval.warnings or None,
        review=review.record if review else None,
    )
    return approval


def lookup(books: Books, approval_id: str) -> Approval:
    approval = approvals.get(books, approval_id.strip().lower())
    if approval is None:
        raise NotFound(f"There is no approval {approval_id[:40]!a}. `signerd approvals` lists them.")
    return approval


def payment_of(books: Books, approval: Approval) -> Payment | None:
    """A new policy can take away the only hold, and the payment is then signed without naming its approval."""
    for each in payments.attempts(books, approval.nonce):
        same = (each.origin, each.payee, each.amount) == (approval.origin, approval.payee, approval.amount)
        if each.signature and (each.approval == approval.id or (same and not each.approval and each.at >= approval.at)):
            return each
    return None


def as_it_went(books: Books, approval: Approval) -> Approval:
    collected = approval.state in ("approved", "uncollected") and payment_of(books, approval)
    return approval._replace(state="used") if collected else approval


def approve(books: Books, actor: str, approval_id: str, *, overrides_quorum: bool = False, **proof: Any) -> Approval:
    """Counts one person's yes. A shell on the host is fully trusted, and overrides a quorum."""
    approval = lookup(books, approval_id)
    if approval.state != "pending":
        raise SignerdError(f"Approval {approval.id} {_NOT_OPEN[approval.state]}.")
    if actor in approval.approvers and not overrides_quorum:
        raise SignerdError(f"You have already approved {approval.id}. It needs a second person.")
    approvers = [*approval.approvers, actor]
    enough = overrides_quorum or len(approvers) >= approval.approvers_needed
    approval = approval._replace(approvers=approvers, state="approved" if enough else "pending")
    approvals.save(books, approval)
    _record(books, "approval.approved" if enough else "approval.endorsed", actor, approval, **proof)
    return approval


def deny(books: Books, actor: str, approval_id: str, reason: str = "") -> Approval:
    """Also takes back a yes that the agent has not used yet."""
    approval = as_it_went(books, lookup(books, approval_id))
    if not approval.is_open:
        raise SignerdError(f"Approval {approval.id} {_NOT_OPEN[approval.state]}.")
    approval = approval._replace(state="denied")
    approvals.save(books, approval)
    _record(books, "approval.denied", actor, approval, reason=reason or None)
    return approval


def use(books: Books, approval_id: str) -> None:
    approvals.save(books, lookup(books, approval_id)._replace(state="used"))


def end(books: Books, actor: str, approval: Approval, why: str) -> None:
    approvals.save(books, approval.ended())
    _record(books, "approval.ended", actor, approval, message=why)


def end_overdue(books: Books) -> None:
    for approval in approvals.overdue(books):
        end(books, "signerd", approval, "Its time ran out.")


def tell_expired(books: Books, approval: Approval) -> None:
    """The agent hears once that it expired. Its next attempt asks anew."""
    end_overdue(books)
    approvals.save(books, approval._replace(told=True))


def _record(books: Books, kind: str, actor: str, approval: Approval, **details: Any) -> None:
    books.record(kind, actor, agent=approval.agent, nonce=approval.nonce, approval=approval.id, **details)
