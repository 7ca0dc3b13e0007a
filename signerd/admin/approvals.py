"""A person's answer to a held payment."""

from typing import Any

from signerd.errors import NotFound, SignerdError
from signerd.gate.approvals import _record
from signerd.store import approvals, payments
from signerd.store.approvals import Approval
from signerd.store.payments import Payment
from signerd.store.transaction import Transaction

_NOT_OPEN = {
    "approved": "is already approved",
    "denied": "was denied",
    "used": "was approved, and the payment is signed",
    "expired": "has expired",
    "uncollected": "was approved, and expired before the agent collected it",
}


def lookup(tx: Transaction, approval_id: str) -> Approval:
    approval = approvals.get(tx, approval_id.strip().lower())
    if approval is None:
        raise NotFound(f"There is no approval {approval_id[:40]!a}. `signerd approvals` lists them.")
    return approval


def payment_of(tx: Transaction, approval: Approval) -> Payment | None:
    """A new policy can take away the only hold, and the payment is then signed without naming its approval."""
    for each in payments.attempts(tx, approval.nonce):
        same = (each.origin, each.payee, each.amount) == (approval.origin, approval.payee, approval.amount)
        if each.signature and (each.approval == approval.id or (same and not each.approval and each.at >= approval.at)):
            return each
    return None


def as_it_went(tx: Transaction, approval: Approval) -> Approval:
    collected = approval.state in ("approved", "uncollected") and payment_of(tx, approval)
    return approval._replace(state="used") if collected else approval


def approve(tx: Transaction, actor: str, approval_id: str, *, overrides_quorum: bool = False, **proof: Any) -> Approval:
    """Counts one person's yes. A shell on the host is fully trusted, and overrides a quorum."""
    approval = lookup(tx, approval_id)
    if approval.state != "pending":
        raise SignerdError(f"Approval {approval.id} {_NOT_OPEN[approval.state]}.")
    if actor in approval.approvers and not overrides_quorum:
        raise SignerdError(f"You have already approved {approval.id}. It needs a second person.")
    approvers = [*approval.approvers, actor]
    enough = overrides_quorum or len(approvers) >= approval.approvers_needed
    approval = approval._replace(approvers=approvers, state="approved" if enough else "pending")
    approvals.save(tx, approval)
    _record(tx, "approval.approved" if enough else "approval.endorsed", actor, approval, **proof)
    return approval


def deny(tx: Transaction, actor: str, approval_id: str, reason: str = "") -> Approval:
    """Also takes back a yes that the agent has not used yet."""
    approval = as_it_went(tx, lookup(tx, approval_id))
    if not approval.is_open:
        raise SignerdError(f"Approval {approval.id} {_NOT_OPEN[approval.state]}.")
    approval = approval._replace(state="denied")
    approvals.save(tx, approval)
    _record(tx, "approval.denied", actor, approval, reason=reason or None)
    return approval
