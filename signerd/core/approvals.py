"""A person's answer to a held payment."""

from typing import Any, NamedTuple

from signerd.core.gate.approvals import named
from signerd.core.store import approvals, payments
from signerd.core.store.approvals import ENDINGS, Approval, Ending
from signerd.core.store.entries.payments import ApprovalApproved, ApprovalDenied, ApprovalEndorsed
from signerd.core.store.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError
from signerd.text.values import iso

_NOT_OPEN = {
    "approved": "is already approved.",
    "denied": "was denied.",
    "used": "is over, and the payment is signed.",
    "expired": "has expired.",
    "uncollected": "was approved, and expired before the payment was signed.",
}


class Answered(NamedTuple):
    approval: Approval
    warnings: list[str]


def lookup(tx: Transaction, approval_id: str) -> Approval:
    approval = approvals.get(tx, approval_id.strip().lower())
    if approval is None:
        raise NotFound(f"There is no approval {approval_id[:40]!a}. `signerd approvals` lists them.")
    return approval


def how_it_ended(approval: Approval) -> str | None:
    """In a sentence, without who did it, which is `ended_by`."""
    return ENDINGS[approval.ending] if approval.ending else None


def payment_of(tx: Transaction, approval: Approval) -> Payment | None:
    """What was signed under it or, if nothing held the payment any more, without it."""
    for each in payments.signatures(tx, approval.nonce):
        unneeded = approval.ending is Ending.UNNEEDED and each.at >= approval.at
        if each.signature and (each.approval == approval.id or unneeded):
            return each
    return None


def signed_before(tx: Transaction, approval: Approval) -> list[str]:
    """A warning if a signature under the same request id has left already. No answer takes that back."""
    signed = [each for each in payments.signatures(tx, approval.nonce) if each.state == "signed"]
    if not signed:
        return []
    last = max(signed, key=lambda each: each.valid_before)
    until = iso(last.valid_before * 1000)
    fate = f"can be spent until {until}" if last.valid_before * 1000 > tx.now else f"ran out at {until}, if unspent"
    return [f"Payment {last.id} is already signed under this request id, and {fate}. Only one of them can settle."]


def approve(
    tx: Transaction, actor: str, approval_id: str, *, overrides_quorum: bool = False, assertion: Any = None
) -> Approval:
    """Counts one person's yes. A shell on the host is fully trusted, and overrides a quorum."""
    approval = lookup(tx, approval_id)
    if approval.state != "pending":
        raise _not_open(approval)
    if approval.approvers_needed > 1 and not overrides_quorum and not _is_operator(actor):
        raise SignerdError(
            f"Approval {approval.id} needs two operators, and the console's printed link names nobody. "
            f"Add them with `signerd operator add`, or on the signer's host run: signerd approve {approval.id}"
        )
    if actor in approval.approvers and not overrides_quorum:
        raise SignerdError(f"You have already approved {approval.id}. It needs a second person.")
    approvers = [*approval.approvers, actor]
    enough = overrides_quorum or approval.approvers_needed == 1 or sum(map(_is_operator, approvers)) > 1
    approval = approval._replace(approvers=approvers, state="approved" if enough else "pending", note="")
    approvals.save(tx, approval)
    tx.record(actor, (ApprovalApproved if enough else ApprovalEndorsed)(**named(approval), assertion=assertion))
    return approval


def deny(tx: Transaction, actor: str, approval_id: str, reason: str = "") -> Answered:
    """Also takes back a yes that the agent has not used yet."""
    approval = lookup(tx, approval_id)
    if not approval.is_open:
        raise _not_open(approval)
    approval = approval.ended(Ending.DENIED, actor, tx.now)._replace(note=reason.replace("\0", "\ufffd"))
    approvals.save(tx, approval)
    tx.record(actor, ApprovalDenied(**named(approval), reason=reason or None))
    return Answered(approval, signed_before(tx, approval))


def _is_operator(actor: str) -> bool:
    return actor.startswith("operator:")


def _not_open(approval: Approval) -> SignerdError:
    why = "" if approval.ending in (None, Ending.DENIED) else f" {how_it_ended(approval)}"
    return SignerdError(f"Approval {approval.id} {_NOT_OPEN[approval.state]}{why}")
