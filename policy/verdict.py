"""What a decision can say: the codes, and the findings that rules return."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Code(StrEnum):
    POLICY_INACTIVE = "PA_POLICY_INACTIVE"
    FROZEN = "PA_FROZEN"
    CHALLENGE_INVALID = "PA_CHALLENGE_INVALID"
    SCHEME_NOT_SUPPORTED = "PA_SCHEME_NOT_SUPPORTED"
    NETWORK_NOT_ALLOWED = "PA_NETWORK_NOT_ALLOWED"
    ASSET_NOT_ALLOWED = "PA_ASSET_NOT_ALLOWED"
    PAYEE_NOT_ALLOWED = "PA_PAYEE_NOT_ALLOWED"
    OVER_REQUEST_CAP = "PA_OVER_REQUEST_CAP"
    OVER_BUDGET = "PA_OVER_BUDGET"
    RATE_LIMITED = "PA_RATE_LIMITED"
    QUOTE_EXPIRED = "PA_QUOTE_EXPIRED"
    REPLAY_DETECTED = "PA_REPLAY_DETECTED"
    ALREADY_PAID = "PA_ALREADY_PAID"
    ESCALATION_REQUIRED = "PA_ESCALATION_REQUIRED"
    APPROVAL_DENIED = "PA_APPROVAL_DENIED"
    APPROVAL_EXPIRED = "PA_APPROVAL_EXPIRED"
    REVIEW_DENIED = "PA_REVIEW_DENIED"
    DEVICE_REJECTED = "PA_DEVICE_REJECTED"
    WALLET = "PA_WALLET"


Action = Literal["flag", "ask", "deny"]


@dataclass(frozen=True, slots=True)
class Denial:
    code: Code
    tag: str
    message: str
    retry_at: int | None = None  # Unix milliseconds
    transaction: str | None = None


@dataclass(frozen=True, slots=True)
class Note:
    """A warning or, among a verdict's holds, a reason to ask a person."""

    tag: str
    message: str


@dataclass(frozen=True, slots=True)
class Finding:
    """What a rule or reviewer noticed, and what is to be done about it. No finding can allow."""

    action: Action
    tag: str
    message: str
    code: Code = Code.REVIEW_DENIED
    of_scope: bool = False  # a scope's hold, which does not give the payment the agent's terms for approved ones


TWO_APPROVERS = "approval.two_people"
# A metered payment meets these for a moment, so the gate waits before it gives either.
ALLOWANCE_BUSY, ALLOWANCE_UNREAD = PASSING = "allowance.busy", "allowance.unread"
