"""Approvals: the terms that a person is asked about, their answer, the quorum, and how the question ends."""

import json
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, Literal, NamedTuple, TypedDict

from sqlalchemy import ColumnElement, bindparam, insert, select, update

from policy.address import Address
from policy.order import EXACT, UPTO, Offer
from policy.origin import Origin
from policy.verdict import TWO_APPROVERS
from signerd.core.actors import SIGNERD, Actor, Kind, Right
from signerd.core.archives import checkpoint
from signerd.core.store.entries import (
    ApprovalApproved,
    ApprovalDenied,
    ApprovalEnded,
    ApprovalEndorsed,
    ApprovalGrantEnded,
    ApprovalWithdrawn,
)
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import approval_is_open, approvals
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError

# "uncollected" was approved, and ran out or was ended before the agent came back.
ApprovalState = Literal["pending", "approved", "denied", "used", "expired", "uncollected"]

_ENDED: dict[str, ApprovalState] = {"pending": "expired", "approved": "uncollected"}


class NotWaiting(SignerdError):
    """It has been answered, or has ended."""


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
    GRANTED = "granted"
    GRANT_ENDED = "grant_ended"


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
    Ending.GRANTED: "The payment was signed under an approval for the rest of its job.",
    Ending.GRANT_ENDED: "The approval for the rest of its job ended before the agent came back.",
}
_APPROVED_AND_ALLOWED = "It was approved and signed. By then the policy allowed it anyway, as it does after a pin."
_STATES: dict[Ending, ApprovalState] = {
    **dict.fromkeys((Ending.USED, Ending.UNNEEDED, Ending.GRANTED), "used"),
    Ending.DENIED: "denied",
}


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
    request_key: int = 0  # see `Order.key`
    for_job: Sequence[Actor] = ()  # the approvers who agreed to the rest of the job
    granted: str | None = None  # that job, for as long as this is a grant: see `grants.py`
    under: str | None = None  # the grant that answered it. This one then only tells its agent to come back
    scheme: str = EXACT  # its purchase's, which an archive may take away before a grant ends

    @property
    def offer(self) -> Offer:
        return Offer(0, self.chain_id, self.asset, self.payee, int(self.amount), scheme=self.scheme)

    @property
    def is_ceiling(self) -> bool:
        """Whether the seller may take any amount up to its cost."""
        return self.scheme == UPTO

    @property
    def is_open(self) -> bool:
        return self.state in _ENDED

    @property
    def approvers_needed(self) -> int:
        return 2 if TWO_APPROVERS in self.holds else 1

    @property
    def has_quorum(self) -> bool:
        """Whether enough have said yes, whatever became of it since."""
        kinds = [each.kind for each in self.approvers]
        return Kind.SHELL in kinds or (kinds.count(Kind.OPERATOR) > 1 if self.approvers_needed > 1 else bool(kinds))

    @property
    def is_for_job(self) -> bool:
        """Whether every yes so far was for the rest of the job."""
        return bool(self.approvers) and all(each in self.for_job for each in self.approvers)

    def ended(self, ending: Ending, actor: Actor, at: int) -> "Approval":
        return self._replace(
            state=_STATES.get(ending) or _ENDED[self.state], ending=ending, ended_by=str(actor), ended_at=at
        )


_JSON = ("holds", "warnings", "approvers", "for_job")
_GET = Prepared(select(approvals).where(approvals.c.id == bindparam("key")))
_LATEST = Prepared(
    select(approvals).where(approvals.c.nonce == bindparam("nonce")).order_by(approvals.c.seq.desc()).limit(1)
)
_GRANTS = Prepared(select(approvals).where(approvals.c.granted == bindparam("job")).order_by(approvals.c.seq))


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


def grants_of(tx: Transaction, job: str | None) -> list[Approval]:
    """Oldest first."""
    return [_from_row(tx, row) for row in tx.session.rows(_GRANTS, job=job)] if job else []


def standing_grants(tx: Transaction, *conditions: ColumnElement[bool]) -> list[tuple[str, str]]:
    """The id and the job of each."""
    found = select(approvals.c.id, approvals.c.granted).where(approvals.c.granted.is_not(None), *conditions)
    return [(row.id, row.granted) for row in tx.session.execute(found.order_by(approvals.c.granted, approvals.c.seq))]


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
    save(tx, approval := approval.ended(ending, actor, tx.now))
    tx.record(actor, ApprovalEnded(**named(approval), message=how_it_ended(approval)))


def end_grant(tx: Transaction, actor: Actor, grant: Approval, why: str) -> Approval:
    """Nothing more is signed under it for other purchases."""
    if grant.granted:
        # Not `save`: if its own time has run out, `end_overdue` has yet to journal that.
        tx.session.execute(update(approvals).where(approvals.c.id == grant.id).values(granted=None))
        tx.record(actor, ApprovalGrantEnded(**named(grant), task=grant.granted, message=why))
        for each in find(tx, approval_is_open(tx.now), approvals.c.under == grant.id):
            end(tx, actor, each, Ending.GRANT_ENDED)
    return grant._replace(granted=None)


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
        raise NotFound(
            f"There is no approval {approval_id[:40]!a}.{checkpoint.hint(tx)} `signerd approvals` lists them."
        )
    return approval


def how_it_ended(approval: Approval) -> str:
    """In a sentence, without who did it, which is `ended_by`."""
    if approval.ending is Ending.UNNEEDED and approval.has_quorum:
        return _APPROVED_AND_ALLOWED
    return ENDINGS[approval.ending] if approval.ending else ""


def approve(tx: Transaction, actor: Actor, approval_id: str, assertion: Any = None, job: str | None = None) -> Approval:
    """Counts one yes. Where two are needed, they are two operators', unless the actor may override that.

    Only `grants.approve` gives a `job`.
    """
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
    for_job = [*approval.for_job, actor] if job else approval.for_job
    approval = approval._replace(approvers=[*approval.approvers, actor], for_job=for_job, note="")
    approval = approval._replace(state="approved" if approval.has_quorum else "pending")
    save(tx, approval)
    entry = ApprovalApproved if approval.has_quorum else ApprovalEndorsed
    tx.record(actor, entry(**named(approval), assertion=assertion, job=job))
    return approval


def withdraw(tx: Transaction, actor: Actor, operator: Actor) -> None:
    """Takes back each yes of that operator's that an agent could still use, unless a shell has approved it since."""

    def rests_on_them(approval: Approval) -> bool:
        return operator in approval.approvers and approval.approvers[-1].kind is not Kind.SHELL

    for grant_id, _ in standing_grants(tx):
        if rests_on_them(grant := lookup(tx, grant_id)):
            end_grant(tx, actor, grant, f"The approval of {operator.name} was withdrawn.")
    for approval in still_open(tx):
        if rests_on_them(approval):
            others = [each for each in approval.approvers if each != operator]
            for_job = [each for each in approval.for_job if each != operator]
            save(tx, approval._replace(approvers=others, for_job=for_job, state="pending", under=None))
            tx.record(actor, ApprovalWithdrawn(**named(approval), operator=operator.name))


def deny(tx: Transaction, actor: Actor, approval_id: str, reason: str = "") -> Approval:
    """Also takes back a yes that the agent has not used yet, and a grant at any time."""
    actor.require(Right.APPROVE)
    approval = lookup(tx, approval_id)
    if not (approval.is_open or approval.granted):
        raise _not_open(approval)
    approval = end_grant(tx, actor, approval, "It was taken back.")
    if not approval.is_open:
        return approval
    approval = approval.ended(Ending.DENIED, actor, tx.now)._replace(note=reason.replace("\0", "\ufffd"))
    save(tx, approval)
    tx.record(actor, ApprovalDenied(**named(approval), reason=reason or None))
    return approval


def _from_row(tx: Transaction, row: Sequence[Any]) -> Approval:
    """One whose time has run out comes back as ended, whatever its row says."""
    stored: dict[str, Any] = dict(zip(Approval._fields, row, strict=True))
    stored.update({name: json.loads(stored[name]) for name in _JSON}, told=bool(stored["told"]))
    stored["ending"] = stored["ending"] and Ending(stored["ending"])
    stored.update({name: [Actor.recorded(each) for each in stored[name]] for name in ("approvers", "for_job")})
    approval = Approval(**stored)
    if approval.is_open and tx.now >= approval.expires_at:
        refused = approval.state == "approved" and approval.note
        return approval.ended(Ending.REFUSED if refused else Ending.TIMEOUT, SIGNERD, approval.expires_at)
    return approval


def _row(approval: Approval) -> dict[str, object]:
    return {**approval._asdict(), **{name: json.dumps(getattr(approval, name), default=str) for name in _JSON}}


def _not_open(approval: Approval) -> SignerdError:
    why = "" if approval.ending in (None, Ending.DENIED) else f" {how_it_ended(approval)}"
    return NotWaiting(f"Approval {approval.id} {_NOT_OPEN[approval.state]}{why}")
