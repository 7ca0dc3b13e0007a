"""Approvals: the terms that a person was asked about, and the answer."""

import json
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, insert, select, update

from policy.address import Address
from policy.origin import Origin
from policy.rules import TWO_APPROVERS
from signerd.store.tables.core import approvals
from signerd.store.transaction import Transaction

# "uncollected" was approved, and ran out or was ended before the agent came back.
ApprovalState = Literal["pending", "approved", "denied", "used", "expired", "uncollected"]

_ENDED: dict[str, ApprovalState] = {"pending": "expired", "approved": "uncollected"}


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
    approvers: list[str]
    told: bool

    @property
    def is_open(self) -> bool:
        return self.state in _ENDED

    @property
    def approvers_needed(self) -> int:
        return 2 if TWO_APPROVERS in self.holds else 1

    def ended(self) -> "Approval":
        return self._replace(state=_ENDED.get(self.state, self.state))


_JSON = ("holds", "warnings", "approvers")


def add(tx: Transaction, approval: Approval) -> None:
    tx.session.execute(insert(approvals), _row(approval))


def save(tx: Transaction, approval: Approval) -> None:
    tx.session.execute(update(approvals).where(approvals.c.id == approval.id), _row(approval))


def find(tx: Transaction, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Approval]:
    """Newest first. One whose time has run out comes back as ended, whatever its row says."""
    found = []
    for row in tx.session.execute(select(approvals).where(*conditions).order_by(approvals.c.seq.desc()).limit(limit)):
        approval = Approval(**{**row._asdict(), **{name: json.loads(getattr(row, name)) for name in _JSON}})
        found.append(approval.ended() if tx.now >= approval.expires_at else approval)
    return found


def get(tx: Transaction, approval_id: str) -> Approval | None:
    return next(iter(find(tx, approvals.c.id == approval_id)), None) if approval_id.isalnum() else None


def latest(tx: Transaction, nonce: str) -> Approval | None:
    return next(iter(find(tx, approvals.c.nonce == nonce, limit=1)), None)


def still_open(tx: Transaction, agent: str | None = None) -> list[Approval]:
    """Those that wait for a person or, once approved, for their agent."""
    mine = [approvals.c.agent == agent] if agent else []
    return find(tx, approvals.c.state.in_(_ENDED), approvals.c.expires_at > tx.now, *mine)


def overdue(tx: Transaction) -> list[Approval]:
    """Those that have run out, though their rows do not say so yet."""
    return find(tx, approvals.c.state.in_(_ENDED), approvals.c.expires_at <= tx.now)


def _row(approval: Approval) -> dict[str, object]:
    return {**approval._asdict(), **{name: json.dumps(getattr(approval, name)) for name in _JSON}}
