"""Approvals: the terms that a person is asked about, their answer, the quorum, and how the question ends."""

import json
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, Literal, NamedTuple, TypedDict

from sqlalchemy import ColumnElement, bindparam, insert, select, update

from policy.address import Address
from policy.origin import Origin
from policy.verdict import TWO_APPROVERS
from signerd.core.actors import SIGNERD, Actor, Kind, Right
from signerd.core.store.entries import (
    ApprovalApproved,
    ApprovalDenied,
    ApprovalEnded,
    ApprovalEndorsed,
    ApprovalWithdrawn,
)
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import approval_is_open, approvals
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError

# "uncollected" was approved, and ran out or was ended before the agent came back.
ApprovalState = Literal["pending", "approved", "denied", "used", "expired", "uncollected"]

_ENDED: dict[str, ApprovalState] = {"pending": "expired", "approved": "uncollected"}


class AlreadyDenied(SignerdError):
    pass


class Ending(StrEnum):
    USED = "used"
    UNNEEDED = "unneeded"
    DENIED = "denied"
    TIMEOUT = "timeout"
    REFUSED = "refused"
    FROZEN = "frozen"
    REPLACED = "replaced"
    OTHER_HOLDS = "other_holds"
    AGENT_REMOVED = "agent_removed"
    TASK_ENDED = "task_ended"


ENDINGS = {
    Ending.USED: "The payment was signed under it.",
    Ending.UNNEEDED: "Nothing held the payment any more, and it was signed without this approval.",
    Ending.DENIED: "A person denied it.",
    Ending.TIMEOUT: "Its time ran out.",
    Ending.REFUSED: "The agent came back and was denied by another rule, and then its time ran out.",
    Ending.FROZEN: "A freeze ended it.",
    Ending.REPLACED: "The agent asked for something else under the same request id.",
    Ending.OTHER_HOLDS: "The same payment is now held for another reason too, so it was asked anew.",
    Ending.AGENT_REMOVED: "The agent was removed.",
    Ending.TASK_ENDED: "Its task ended.",
}
_STATES: dict[Ending, ApprovalState] = {Ending.USED: "used", Ending.UNNEEDED: "used", Ending.DENIED: "denied"}


class Approval(NamedTuple):
    id: str
    seq: int
    at: int
    expires_at: int
    state: ApprovalState
    agent: str
    request_id: str
    nonce: str
    origin: Origin
    method: str
    path: str
    chain_id: int
    asset: Address
    payee: Address
    amount: str
    cost: int
    policy_hash: str
    holds: dict[str, str]
    warnings: dict[str, str]
    reason: str  # the agent's text
    description: str  # the seller's text
    approvers: list[Actor]
    told: bool
    task: str | None = None
    ending: Ending | None = None
    ended_by: str | None = None
    ended_at: int | None = None
    note: str = ""  # the reason that a person gave for a no or, before that, the last denial that the agent met
    used_with: str | None = None  # the credential's fingerprint, until a freeze stops renewals under it
    customer: str | None = None

    @property
    def is_open(self) -> bool:
        return self.state in _ENDED

    @property
    def approvers_needed(self) -> int:
        return 2 if TWO_APPROVERS in self.holds else 1

    def ended(self, ending: Ending, actor: Actor, at: int) -> "Approval":
        return self._replace(
            state=_STATES.get(ending) or _ENDED[self.state], ending=ending, ended_by=str(actor), ended_at=at
        )


_JSON = ("holds", "warnings", "approvers")
_GET = Prepared(select(approvals).where(approvals.c.id == bindparam("key")))
_LATEST = Prepared(
    select(approvals).where(approvals.c.nonce == bindparam("nonce")).order_by(approvals.c.seq.desc()).limit(1)
)


class _Names(TypedDict):
    agent: str
    nonce: str
    approval: str


_NOT_OPEN = {
    "approved": "is already approved.",
    "denied": "was denied.",
    "used": "is over, and the payment is signed.",
    "expired": "has expired.",
    "uncollected": "was approved, and expired before the payment was signed.",
}


def add(tx: Transaction, approval: Approval) -> None:
    tx.session.execute(insert(approvals), _row(approval))


def save(tx: Transaction, approval: Approval) -> None:
    tx.session.execute(update(approvals).where(approvals.c.id == approval.id), _row(approval))


def find(tx: Transaction, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Approval]:
    """Newest first."""
    statement = select(approvals).where(*conditions).order_by(approvals.c.seq.desc()).limit(limit)
    return [_from_row(tx, row) for row in tx.session.execute(statement)]


def get(tx: Transaction, approval_id: str) -> Approval | None:
    rows = tx.session.rows(_GET, key=approval_id) if approval_id.isalnum() else []
    return _from_row(tx, rows[0]) if rows else None


def latest(tx: Transaction, nonce: str) -> Approval | None:
    return next((_from_row(tx, row) for row in tx.session.rows(_LATEST, nonce=nonce)), None)


def holds_of(tx: Transaction, approval_id: str | None) -> Collection[str]:
    return found.holds if approval_id and (found := get(tx, approval_id)) else ()


def still_open(tx: Transaction, agent: str | None = None) -> list[Approval]:
    """Those that wait for a person or, once approved, for their agent."""
    mine = [approvals.c.agent == agent] if agent else []
    return find(tx, approval_is_open(tx.now), *mine)


def overdue(tx: Transaction, nonce: str | None = None) -> list[Approval]:
    """Those that have run out, though their rows do not say so yet."""
    one = [approvals.c.nonce == nonce] if nonce else []
    return find(tx, approvals.c.state.in_(_ENDED), approvals.c.expires_at <= tx.now, *one)


def end(tx: Transaction, actor: Actor, approval: Approval, ending: Ending) -> None:
    save(tx, approval.ended(ending, actor, tx.now))
    tx.record(actor, ApprovalEnded(**named(approval), message=ENDINGS[ending]))


def end_overdue(tx: Transaction, nonce: str | None = None) -> None:
    for approval in overdue(tx, nonce):
        save(tx, approval)
        tx.record(SIGNERD, ApprovalEnded(**named(approval), message=ENDINGS[Ending.TIMEOUT]))


def named(approval: Approval) -> _Names:
    """The fields that every entry about it has."""
    return {"agent": approval.agent, "nonce": approval.nonce, "approval": approval.id}


def lookup(tx: Transaction, approval_id: str) -> Approval:
    approval = get(tx, approval_id.strip().lower())
    if approval is None:
        raise NotFound(f"There is no approval {approval_id[:40]!a}. `signerd approvals` lists them.")
    return approval


def how_it_ended(approval: Approval) -> str | None:
    """In a sentence, without who did it, which is `ended_by`."""
    return ENDINGS[approval.ending] if approval.ending else None


def approve(tx: Transaction, actor: Actor, approval_id: str, assertion: Any = None) -> Approval:
    """Counts one yes. Where two are needed, they are two operators', unless the actor may override that."""
    actor.require(Right.APPROVE)
    approval, overrides = lookup(tx, approval_id), actor.may(Right.OVERRIDE_QUORUM)
    if approval.state != "pending":
        raise _not_open(approval)
    if approval.approvers_needed > 1 and not overrides and actor.kind is not Kind.OPERATOR:
        raise SignerdError(
            f"Approval {approval.id} needs two operators, and the console's printed link names nobody. "
            f"Add them with `signerd operator add`, or on the signer's host run: signerd approve {approval.id}"
        )
    if actor in approval.approvers and not overrides:
        raise SignerdError(f"You have already approved {approval.id}. It needs a second person.")
    approvers = [*approval.approvers, actor]
    enough = overrides or approval.approvers_needed == 1 or sum(each.kind is Kind.OPERATOR for each in approvers) > 1
    approval = approval._replace(approvers=approvers, state="approved" if enough else "pending", note="")
    save(tx, approval)
    tx.record(actor, (ApprovalApproved if enough else ApprovalEndorsed)(**named(approval), assertion=assertion))
    return approval


def withdraw(tx: Transaction, actor: Actor, operator: Actor) -> None:
    """Takes back each yes of that operator's that no agent has used yet, unless a shell has approved it since."""
    for approval in still_open(tx):
        if operator in approval.approvers and approval.approvers[-1].kind is not Kind.SHELL:
            others = [each for each in approval.approvers if each != operator]
            save(tx, approval._replace(approvers=others, state="pending"))
            tx.record(actor, ApprovalWithdrawn(**named(approval), operator=operator.name))


def deny(tx: Transaction, actor: Actor, approval_id: str, reason: str = "") -> Approval:
    """Also takes back a yes that the agent has not used yet."""
    actor.require(Right.APPROVE)
    approval = lookup(tx, approval_id)
    if not approval.is_open:
        raise _not_open(approval)
    approval = approval.ended(Ending.DENIED, actor, tx.now)._replace(note=reason.replace("\0", "\ufffd"))
    save(tx, approval)
    tx.record(actor, ApprovalDenied(**named(approval), reason=reason or None))
    return approval


def _from_row(tx: Transaction, row: Sequence[Any]) -> Approval:
    """One whose time has run out comes back as ended, whatever its row says."""
    stored: dict[str, Any] = dict(zip(Approval._fields, row, strict=True))
    stored.update({name: json.loads(stored[name]) for name in _JSON}, told=bool(stored["told"]))
    stored["ending"] = stored["ending"] and Ending(stored["ending"])
    stored["approvers"] = [Actor.recorded(each) for each in stored["approvers"]]
    approval = Approval(**stored)
    if approval.is_open and tx.now >= approval.expires_at:
        refused = approval.state == "approved" and approval.note
        return approval.ended(Ending.REFUSED if refused else Ending.TIMEOUT, SIGNERD, approval.expires_at)
    return approval


def _row(approval: Approval) -> dict[str, object]:
    return {**approval._asdict(), **{name: json.dumps(getattr(approval, name), default=str) for name in _JSON}}


def _not_open(approval: Approval) -> SignerdError:
    why = "" if approval.ending in (None, Ending.DENIED) else f" {how_it_ended(approval)}"
    error = AlreadyDenied if approval.state == "denied" else SignerdError
    return error(f"Approval {approval.id} {_NOT_OPEN[approval.state]}{why}")
