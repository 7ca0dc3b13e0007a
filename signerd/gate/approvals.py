"""Asking a person, and ending the question."""

import secrets
from typing import Any

from signerd.gate.next_step import Ask
from signerd.gate.request import Request, Review, request_details
from signerd.store import approvals
from signerd.store.approvals import Approval
from signerd.store.transaction import Transaction


def ask(tx: Transaction, actor: str, request: Request, nonce: str, step: Ask, review: Review | None) -> Approval:
    purchase, verdict, offer = request.purchase, step.verdict, step.verdict.offer
    if step.waiting:
        _record(tx, "approval.repeated", actor, step.waiting)
        return step.waiting
    if step.outdated:
        end(tx, actor, step.outdated, "The agent asked for something else under the same request id.")
    approval = Approval(
        id=secrets.token_hex(5),
        seq=tx.journal.head.seq + 1,
        at=tx.now,
        expires_at=tx.now + tx.policy.agents[purchase.agent].approval.expires_after,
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
        policy_hash=tx.state.policy_hash,
        holds={note.tag: note.message for note in verdict.holds},
        warnings={note.tag: note.message for note in verdict.warnings},
        reason=request.reason,
        description=request.description,
        approvers=[],
        told=False,
    )
    approvals.add(tx, approval)
    tx.record_untyped(
        "approval.requested",
        actor,
        **request_details(request, nonce, offer),
        approval=approval.id,
        cost=approval.cost,
        expires_at=approval.expires_at,
        holds=approval.holds,
        warnings=approval.warnings or None,
        review=review.record if review else None,
    )
    return approval


def use(tx: Transaction, approval_id: str) -> None:
    if approval := approvals.get(tx, approval_id):
        approvals.save(tx, approval._replace(state="used"))


def end(tx: Transaction, actor: str, approval: Approval, why: str) -> None:
    approvals.save(tx, approval.ended())
    _record(tx, "approval.ended", actor, approval, message=why)


def end_overdue(tx: Transaction) -> None:
    for approval in approvals.overdue(tx):
        end(tx, "signerd", approval, "Its time ran out.")


def tell_expired(tx: Transaction, approval: Approval) -> None:
    """The agent hears once that it expired. Its next attempt asks anew."""
    end_overdue(tx)
    approvals.save(tx, approval._replace(told=True))


def _record(tx: Transaction, kind: str, actor: str, approval: Approval, **details: Any) -> None:
    tx.record_untyped(kind, actor, agent=approval.agent, nonce=approval.nonce, approval=approval.id, **details)
