"""The journal's entries: one class for each kind, with the fields that docs/reference/audit.md lists."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self, dataclass_transform

_made: set[type] = set()


@dataclass_transform(kw_only_default=True)
class Entry:
    """Declared as `class AgentRemoved(Entry, kind="agent.removed")`. Fields that are None are not written."""

    KIND: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        cls.KIND = kind

    def __new__(cls, **_: object) -> Self:
        if cls not in _made:
            # At its first use, since making them all would slow the start of every command.
            for each in reversed(cls.__mro__[:-2]):
                dataclass(kw_only=True, repr=False, eq=False)(each)  # a repr could put an agent's text in a log
            _made.add(cls)
        return super().__new__(cls)


class Remark(Entry):
    """An entry that no decision reads, so that code outside the core may write it."""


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
    customer: str | None = None
    trace_id: str | None = None
    network: str | None = None
    asset: str | None = None
    payee: str | None = None
    amount: str | None = None
    timeout: int | None = None
    scheme: str | None = None  # unless it is exact
    facilitator: str | None = None
    cost: int | None
    review: Any


class PaymentSigned(RequestEntry, kind="payment.signed"):
    payment: int
    decided_at: int
    wallet: str
    valid_before: int
    approval: str | None
    granted: bool | None = None  # that approval is a grant for its job
    allowance: bool | None
    scopes: list[str] | None
    requote_of: int | None
    purchase: int
    permit_nonce: str | None = None
    adds: int | None  # to what its purchase has spent, unless that is its cost
    warnings: dict[str, str] | None


class PaymentDenied(RequestEntry, kind="payment.denied"):
    code: str
    tag: str
    message: str
    pinned: list[str] | None


class DenialsCounted(Entry, kind="denials.counted"):
    agent: str
    customer: str | None = None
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
    amount: str | None = None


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
    job: str | None = None  # if this yes is for the rest of it


class ApprovalApproved(ApprovalEntry, kind="approval.approved"):
    assertion: Any
    job: str | None = None
    under: str | None = None  # the grant that answers it


class ApprovalGranted(ApprovalEntry, kind="approval.granted"):
    task: str  # the job
    lifts: list[str]
    any_route: bool


class ApprovalGrantEnded(ApprovalEntry, kind="approval.grant_ended"):
    task: str
    message: str


class SignInSigned(Entry, kind="sign_in.signed"):
    agent: str
    customer: str | None = None
    task: str | None
    wallet: str
    origin: str
    network: str
    statement: str | None
    expires_at: int


class SignInDenied(Entry, kind="sign_in.denied"):
    agent: str
    customer: str | None = None
    task: str | None
    origin: str
    tag: str
    message: str


class ClockFault(Entry, kind="clock.fault"):
    message: str


class ConsoleStarted(Entry, kind="console.started"):
    url: str


class OperatorAdded(Entry, kind="operator.added"):
    operator: str
    role: str


class OperatorInvited(Entry, kind="operator.invited"):
    operator: str
    reset: bool | None


class OperatorRemoved(Entry, kind="operator.removed"):
    operator: str


class OperatorEnrolled(Entry, kind="operator.enrolled"):
    passkey: str
    public_key: str


class OperatorSignedIn(Entry, kind="operator.signed_in"):
    passkey: str | None


class OperatorSignedOut(Entry, kind="operator.signed_out"):
    pass


class ApprovalWithdrawn(ApprovalEntry, kind="approval.withdrawn"):
    operator: str


class AgentAdded(Entry, kind="agent.added"):
    agent: str
    wallet: str
    device: str
    key: str


class AgentRotated(Entry, kind="agent.rotated"):
    agent: str
    wallet: str
    device: str
    key: str
    previous: str
    shared: bool
    stolen: bool | None


class TreasuryAdded(Entry, kind="treasury.added"):
    wallet: str
    device: str
    key: str


class AlarmCleared(Entry, kind="alarm.cleared"):
    wallet: str


class AgentRemoved(Entry, kind="agent.removed"):
    agent: str


class CredentialIssued(Entry, kind="credential.issued"):
    credential: str
    agents: list[str]
    guard: bool
    viewer: bool | None = None
    expires_at: int


class CredentialRevoked(Entry, kind="credential.revoked"):
    credential: str
    agents: list[str]


class AuthorityReplaced(Entry, kind="authority.replaced"):
    fingerprint: str


class CustomerEntry(Entry):
    """All of its terms from now on. Its name and labels are the gateway's words."""

    agent: str
    customer: str
    budgets: dict[str, int] | None
    active: bool
    labels: dict[str, str] | None


class CustomerAdded(CustomerEntry, kind="customer.added"):
    pass


class CustomerChanged(CustomerEntry, kind="customer.changed"):
    pass


class TaskOpened(Entry, kind="task.opened"):
    """`name` and the purpose and labels in `terms` are the opener's words."""

    agent: str
    customer: str | None = None
    task: str
    parent: str | None
    name: str | None
    credential: str
    expires_at: int
    terms: dict[str, Any]


class TaskReopened(Entry, kind="task.reopened"):
    agent: str
    task: str


class TaskEnded(Entry, kind="task.ended"):
    agent: str
    task: str
    by_task: str | None = None  # whose credential closed it, if a task's did
    message: str


class FreezeChanged(Entry):
    target: str  # in words
    scope: str
    subject: str | None
    agent: str | None
    customer: str | None = None
    addresses: list[str] | None
    agents: list[str] | None  # a team's
    reason: str | None


class FreezePut(FreezeChanged, kind="freeze"):
    pass


class FreezeLifted(FreezeChanged, kind="unfreeze"):
    pass


class PolicyApplied(Entry, kind="policy.applied"):
    previous: str | None
    serial: int | None
    owner: str | None


class PaymentResolved(Entry):
    agent: str
    payment: int
    transaction: str | None
    disputed: bool | None  # it settled, although the seller said that it failed
    amount: str | None = None  # what a metered payment is proved to have settled for
    cost: int | None = None


class PaymentSettled(PaymentResolved, kind="payment.settled"):
    pass


class PaymentExpired(PaymentResolved, kind="payment.expired"):
    pass


class PaymentCancelled(PaymentResolved, kind="payment.cancelled"):
    pass


class SpendingOutside(Entry, kind="spending.outside"):
    """A transfer that reconciliation found or, with `by_hand`, a payment that an operator entered."""

    payment: int
    agent: str
    wallet: str
    cost: int
    amount: str
    payee: str
    origin: str | None
    network: str
    asset: str
    transaction: str | None
    decided_at: int
    team: str | None
    nonce: str | None = None
    message: str | None = None
    restored_at: int | None = None
    by_hand: bool | None = None
    request_id: str | None = None
    reason: str | None = None
    labels: dict[str, str] | None = None


class SpendingSuspected(Entry, kind="spending.suspected"):
    wallet: str
    network: str
    asset: str
    message: str


class SpendingForgotten(Entry, kind="spending.forgotten"):
    """From now on, a node is asked about each new request id of that wallet's at that payee."""

    wallet: str
    network: str
    asset: str
    payee: str


class SpendingExplained(Entry, kind="spending.explained"):
    agent: str
    payment: int
    request_id: str


class SpendingConfirmed(Entry, kind="spending.confirmed"):
    agent: str
    payment: int
    transaction: str


class SpendingAssigned(Entry, kind="spending.assigned"):
    agent: str  # the wallet's address, for nobody
    customer: str | None = None
    payment: int
    transaction: str
    previous: str
    nobody: bool | None


class PaymentRefunded(Entry, kind="payment.refunded"):
    agent: str
    payment: int
    purchase: int
    transaction: str
    cost: int
    refunded: int  # of its purchase, in all
    checked: bool  # against the chain


class WalletLow(Entry, kind="wallet.low"):
    wallet: str
    network: str
    asset: str
    agents: list[str]
    balance: int
    pace: int
    message: str


class ChainDown(Remark, kind="chain.down"):
    network: str
    message: str


class ChainUp(Remark, kind="chain.up"):
    network: str


class ChainAccepted(Entry, kind="chain.accepted"):
    network: str
    block: int | None = None
    wallet: str | None = None
    message: str | None = None


class RecoverySigned(Entry):
    wallet: str
    network: str
    asset: str
    nonce: str


class CancelSigned(RecoverySigned, kind="cancel.signed"):
    agent: str
    payment: int


class SweepSigned(RecoverySigned, kind="sweep.signed"):
    agent: str | None  # none for a treasury
    payee: str
    amount: str
    valid_before: int


class TransferSigned(RecoverySigned, kind="transfer.signed"):
    purpose: str
    payee: str
    amount: str
    valid_before: int


class PermitSigned(RecoverySigned, kind="permit.signed"):
    amount: str
    valid_before: int
    facilitator: str | None = None  # that may send it, with a metered payment from the wallet to itself


class ClockAccepted(Entry, kind="clock.accepted"):
    message: str | None
    previous: int


class ClockRedated(Entry, kind="clock.redated"):
    """From here on, no earlier payment or entry is filed under a later time than this entry's."""

    previous: int
    payments: int  # how many got another time


class ClockDisputed(Entry, kind="clock.disputed"):
    agent: str
    seconds: int  # by which the caller's clock was behind


class StoreBackedUp(Remark, kind="store.backed_up"):
    head: str


class StoreRestored(Entry, kind="store.restored"):
    head: str
    taken_at: int
    audited: bool


class StoreConfirmed(Entry, kind="store.confirmed"):
    pass


class StoreMoved(Remark, kind="store.moved"):
    head: str
    store: str


class StoreArchiving(Entry, kind="store.archiving"):
    """Its file is written and verified, and holds the journal up to `head`."""

    archive: int
    month: str
    name: str
    digest: str
    before: int
    head: str
    last_payment: int


class StoreArchived(Entry, kind="store.archived"):
    archive: int
    seal: str


class DaemonStarted(Entry, kind="daemon.started"):
    daemon: str


class DaemonStopped(Entry, kind="daemon.stopped"):
    daemon: str


class _DeviceChange(Entry):
    device: str
    daemon: str
    message: str


class DeviceUp(_DeviceChange, kind="device.up"):
    pass


class DeviceDown(_DeviceChange, kind="device.down"):
    pass


class JobDown(Entry, kind="job.down"):
    job: str
    daemon: str
    message: str


class JobUp(Entry, kind="job.up"):
    job: str
    daemon: str


class CallsRefused(Remark, kind="calls.refused"):
    agent: str | None
    status: str
    count: int


class DeviceAdded(Remark, kind="device.added"):
    device: str


class PinRetried(Remark, kind="device.pin_retried"):
    device: str


class PriceRose(Remark, kind="price.rose"):
    """`agent` brought the higher quote, and the URL and the price are its claim."""

    agent: str
    origin: str
    payee: str
    method: str
    path: str
    was: int
    now: int
    scheme: str | None = None  # of the higher quote, unless it is exact


class ReviewObjected(Remark, kind="review.objected"):
    agent: str
    nonce: str
    origin: str
    method: str
    path: str
    reviewer: str
    message: str
    until: int


class DaemonLost(Entry, kind="daemon.lost"):
    daemon: str
