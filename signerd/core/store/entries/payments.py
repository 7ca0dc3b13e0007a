"""What the gate writes: payments, denials, approvals and sign-ins."""

from typing import Any

from signerd.core.store.entries import Entry


class RequestEntry(Entry):
    """All that is needed to put a request to the rules again. An offer that could not be read has no terms."""

    agent: str
    request_id: str
    nonce: str
    origin: str
    method: str
    path: str
    spelled_path: str | None
    query_hash: str | None
    body_hash: str | None
    quote_age: int | None
    max_amount: int | None
    requote: bool | None
    resumed: bool | None
    reason: str | None
    labels: dict[str, str] | None
    label_sources: dict[str, str] | None
    team: str | None
    task: str | None
    network: str | None = None
    asset: str | None = None
    payee: str | None = None
    amount: str | None = None
    timeout: int | None = None
    cost: int | None
    review: Any


class PaymentSigned(RequestEntry, kind="payment.signed"):
    payment: int
    decided_at: int
    wallet: str
    valid_before: int
    approval: str | None
    allowance: bool | None
    scopes: list[str] | None
    requote_of: int | None
    purchase: int
    adds: int | None  # to what its purchase has spent, unless that is its cost
    warnings: dict[str, str] | None


class PaymentDenied(RequestEntry, kind="payment.denied"):
    code: str
    tag: str
    message: str
    pinned: list[str] | None


class DenialsCounted(Entry, kind="denials.counted"):
    agent: str
    tag: str
    code: str | None
    count: int
    since: int
    until: int


class PaymentRepeated(Entry, kind="payment.repeated"):
    agent: str
    payment: int
    task: str | None


class PaymentVoided(Entry, kind="payment.voided"):
    agent: str
    payment: int
    message: str


class PaymentReported(Entry, kind="payment.reported"):
    agent: str
    payment: int
    success: bool | None
    pending: bool | None
    transaction: str | None
    error: str | None


class ApprovalRequested(RequestEntry, kind="approval.requested"):
    approval: str
    expires_at: int
    holds: dict[str, str]
    warnings: dict[str, str] | None


class ApprovalEntry(Entry):
    agent: str
    nonce: str
    approval: str


class ApprovalRepeated(ApprovalEntry, kind="approval.repeated"):
    pass


class ApprovalEnded(ApprovalEntry, kind="approval.ended"):
    message: str


class ApprovalDenied(ApprovalEntry, kind="approval.denied"):
    reason: str | None


class ApprovalEndorsed(ApprovalEntry, kind="approval.endorsed"):
    assertion: Any


class ApprovalApproved(ApprovalEntry, kind="approval.approved"):
    assertion: Any


class SignInSigned(Entry, kind="sign_in.signed"):
    agent: str
    task: str | None
    wallet: str
    origin: str
    network: str
    statement: str | None
    expires_at: int


class SignInDenied(Entry, kind="sign_in.denied"):
    agent: str
    task: str | None
    origin: str
    tag: str
    message: str


class ClockFault(Entry, kind="clock.fault"):
    message: str
