"""The journal's entries about the console and the people who use it."""

from signerd.core.store.entries import Entry
from signerd.core.store.entries.payments import ApprovalEntry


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
