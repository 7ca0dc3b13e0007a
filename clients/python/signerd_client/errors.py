"""Everything that the client raises. A denial is the signer's answer; the rest mean that there was none."""

from __future__ import annotations

import json
from collections.abc import Sequence

from signerd_client.gen.signer_pb2 import CatalogRoute, Note
from signerd_client.outcome import Outcome
from signerd_client.payment import Payment
from signerd_client.reply import Settlement


class SignerError(Exception):
    """The base of them all. `request_id` is the id to retry with, if the call had one."""

    #: How the purchase stands.
    outcome = Outcome.NOT_PAID
    #: An excerpt of the seller's reason for refusing, which the message ends with. It is not to be trusted.
    seller_said = ""

    def __init__(self, message: str, *, request_id: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.request_id = request_id
        #: Set if a signature for this purchase had been sent to the seller before the error.
        self.payment: Payment | None = None
        #: The message without the seller's words.
        self.own_message = message

    def quote_seller(self, said: str) -> None:
        if said:
            self.seller_said = said
            self.message = f"{self.own_message} The seller said: {json.dumps(said, ensure_ascii=False)}"
            self.args = (self.message,)


class Denied(SignerError):
    """The policy refused. `retry_at` is when the same request could pass, or 0 if waiting will not help."""

    def __init__(
        self,
        message: str,
        *,
        request_id: str = "",
        code: str = "",
        tag: str = "",
        retry_at: int = 0,
        transaction: str = "",
        nearest: Sequence[CatalogRoute] = (),
    ) -> None:
        super().__init__(message, request_id=request_id)
        self.code = code
        self.tag = tag
        self.retry_at = retry_at
        self.transaction = transaction
        #: If the route was not listed, those most like it that may be bought.
        self.nearest = tuple(nearest)
        if code == "PA_ALREADY_PAID":
            self.outcome = Outcome.REFUSED

    @property
    def wallet_busy(self) -> bool:
        """Whether a metered payment only has to wait for its turn. Send the same request again at `retry_at`."""
        return self.tag in ("allowance.busy", "allowance.unread")

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Pending(SignerError):
    """A person must approve first. Wait for `approval_id`, then ask again with the same request id."""

    code = "PA_ESCALATION_REQUIRED"

    def __init__(
        self,
        message: str,
        *,
        request_id: str = "",
        approval_id: str = "",
        holds: Sequence[Note] = (),
        expires_at: int = 0,
    ) -> None:
        super().__init__(message, request_id=request_id)
        self.approval_id = approval_id
        self.holds = tuple(holds)
        self.expires_at = expires_at

    def __str__(self) -> str:
        return f"{self.code}: {self.message} (approval {self.approval_id})"


class Unavailable(SignerError):
    """No endpoint gave an answer, so the outcome is unknown. Retry with the same request id, never a new one."""

    def __init__(self, message: str, *, request_id: str = "") -> None:
        super().__init__(message, request_id=request_id)
        if request_id:
            self.outcome = Outcome.UNKNOWN


class Throttled(SignerError):
    """The credential is past its rate of calls, or the message is over 1 MB."""


class Unauthenticated(SignerError):
    """The credential is unknown, revoked or expired."""


class PermissionDenied(SignerError):
    """The credential does not allow this, or does not name this agent."""


class InvalidRequest(SignerError):
    """An argument is malformed or past its limit."""


class NotFound(SignerError):
    """The agent has no such approval or payment."""


class CredentialError(SignerError):
    """The credential file is missing or is not one."""


class PaymentUnconfirmed(SignerError):
    """`payment` was sent, and the seller refused it or its answer was lost. Retry only with the same request id."""

    outcome = Outcome.UNKNOWN
    #: What the seller said of the payment, if anything.
    settlement: Settlement | None = None

    @property
    def transaction(self) -> str:
        return self.settlement.transaction if self.settlement else ""


class AlreadyDelivered(PaymentUnconfirmed):
    """The seller delivered under this request id before, and does not do so again. Nothing more was paid."""

    outcome = Outcome.DELIVERED


class WalletEmpty(PaymentUnconfirmed):
    """The seller's refusal suggests that the wallet holds too little. Trying again will not help until it is funded."""
