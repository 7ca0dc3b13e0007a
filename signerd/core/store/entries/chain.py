"""Entries for what the chain showed, and for an operator's recovery of funds."""

from signerd.core.store.entries import Entry


class PaymentResolved(Entry):
    agent: str
    payment: int
    transaction: str | None
    disputed: bool | None  # it settled, although the seller said that it failed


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


class SpendingExplained(Entry, kind="spending.explained"):
    agent: str
    payment: int
    request_id: str


class SpendingConfirmed(Entry, kind="spending.confirmed"):
    agent: str
    payment: int
    transaction: str


class ChainDown(Entry, kind="chain.down"):
    network: str
    message: str


class ChainUp(Entry, kind="chain.up"):
    network: str


class ChainAccepted(Entry, kind="chain.accepted"):
    network: str
    block: int | None = None
    wallet: str | None = None
    message: str | None = None


class RecoverySigned(Entry):
    agent: str
    wallet: str
    network: str
    asset: str
    nonce: str


class CancelSigned(RecoverySigned, kind="cancel.signed"):
    payment: int


class SweepSigned(RecoverySigned, kind="sweep.signed"):
    payee: str
    amount: str
    valid_before: int
