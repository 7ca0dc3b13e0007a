"""Pay x402 sellers through a signerd daemon, holding nothing but a credential file."""

from signerd_client.calls import Page
from signerd_client.errors import (
    AlreadyDelivered,
    CredentialError,
    Denied,
    InvalidRequest,
    NotFound,
    PaymentUnconfirmed,
    Pending,
    PermissionDenied,
    SignerError,
    Throttled,
    Unauthenticated,
    Unavailable,
    WalletEmpty,
)
from signerd_client.gen.signer_pb2 import Terms
from signerd_client.outcome import Outcome
from signerd_client.payment import Paid, Payment
from signerd_client.signer import AsyncSigner, AsyncTask, Signer, Task

__all__ = [
    "AlreadyDelivered",
    "AsyncSigner",
    "AsyncTask",
    "CredentialError",
    "Denied",
    "InvalidRequest",
    "NotFound",
    "Outcome",
    "Page",
    "Paid",
    "Payment",
    "PaymentUnconfirmed",
    "Pending",
    "PermissionDenied",
    "Signer",
    "SignerError",
    "Task",
    "Terms",
    "Throttled",
    "Unauthenticated",
    "Unavailable",
    "WalletEmpty",
]
