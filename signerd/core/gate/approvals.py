"""Asking a person, and ending the question."""

import secrets
from typing import TypedDict

from policy.purchase import Offer
from policy.verdict import Code, Denial
from signerd.core.gate.next_step import Ask, Past, covers
from signerd.core.gate.request import Request, Review, request_details
from signerd.core.store import approvals, purchases
from signerd.core.store.approvals import Approval, Ending
from signerd.core.store.entries.payments import ApprovalEnded, ApprovalRepeated, ApprovalRequested
from signerd.core.store.transaction import Transaction


class _Names(TypedDict):
    agent: str
    nonce: str
    approval: str


def ask(tx: Transaction, actor: str, request: Request, past: Past, step: Ask, review: Review | None) -> Approval:
    purchase, verdict, offer = request.purchase, step.verdict, step.verdict.offer
    if step.waiting:
        tx.record(actor, ApprovalRepeated(**named(step.waiting)))
        return step.waiting
    if past.approval and past.approval.is_open:
        end(tx, actor, past.approval, Ending.OTHER_HOLDS if covers(past.approval, request, offer) else Ending.REPLACED)
    approval = Approval(
        id=secrets.token_hex(5),
        seq=tx.journal.head.seq + 1,
        at=tx.now,
        expires_at=tx.now + tx.policy.agents[purchase.agent].approval.expires_after,
        state="pending",
        agent=purchase.agent,
        request_id=request.request_id,
        nonce=past.nonce,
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
        task=request.caller.task,
    )
    if not past.purchase:
        purchases.add(
            tx, purchase.agent, request.request_id, tx.registry.accounts[purchase.agent].wallet.address, past.nonce
        )
    approvals.add(tx, approval)
    entry = ApprovalRequested(
        **request_details(tx, request, past.nonce, offer, review),
        approval=approval.id,
        cost=approval.cost,
        expires_at=approval.expires_at,
        holds=approval.holds,
        warnings=approval.warnings or None,
    )
    tx.record(actor, entry)
    return approval


def close_with(tx: Transaction, actor: str, approval_id: str, request: Request, offer: Offer, needed: bool) -> None:
    """A payment was signed under its request id, so nobody need answer it any more."""
    if (approval := approvals.get(tx, approval_id)) and approval.is_open:
        if needed:
            approvals.save(tx, approval.ended(Ending.USED, actor, tx.now)._replace(used_with=request.caller.credential))
        else:
            end(tx, actor, approval, Ending.UNNEEDED if covers(approval, request, offer) else Ending.REPLACED)


def note_denial(tx: Transaction, approval: Approval, denial: Denial) -> None:
    if denial.code is Code.APPROVAL_EXPIRED:
        # The agent hears once that it expired. Its next attempt asks anew.
        end_overdue(tx, approval.nonce)
        approvals.save(tx, approval._replace(told=True))
    elif approval.is_open and denial.code is not Code.REPLAY_DETECTED and approval.note != denial.message:
        approvals.save(tx, approval._replace(note=denial.message))


def end(tx: Transaction, actor: str, approval: Approval, ending: Ending) -> None:
    approvals.save(tx, approval.ended(ending, actor, tx.now))
    tx.record(actor, ApprovalEnded(**named(approval), message=approvals.ENDINGS[ending]))


def end_overdue(tx: Transaction, nonce: str | None = None) -> None:
    for approval in approvals.overdue(tx, nonce):
        approvals.save(tx, approval)
        tx.record("signerd", ApprovalEnded(**named(approval), message=approvals.ENDINGS[Ending.TIMEOUT]))


def named(approval: Approval) -> _Names:
    """The fields that every entry about it has."""
    return {"agent": approval.agent, "nonce": approval.nonce, "approval": approval.id}
