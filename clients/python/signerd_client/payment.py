"""A signed payment, as the signer released it, and what came of sending it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from signerd_client.gen import signer_pb2 as pb
from signerd_client.outcome import Outcome
from signerd_client.reply import Settlement


@dataclass(frozen=True, slots=True)
class Payment:
    """Send `header_name: header_value` to the origin that asked for it. Whoever holds it can spend it."""

    request_id: str
    cost: str
    currency: str
    repeated: bool
    authorization: pb.TransferAuthorization
    receipt: pb.Receipt
    warnings: tuple[pb.Note, ...]
    offer_index: int
    header_name: str
    header_value: str = field(repr=False)
    signature: str = field(repr=False)
    payment_json: str = field(repr=False)
    #: The seller was reported to have accepted a payment under this request id before.
    delivered: bool = False

    @classmethod
    def read(cls, signed: pb.Signed, request_id: str) -> Payment:
        return cls(
            request_id=request_id,
            cost=signed.cost,
            currency=signed.currency,
            repeated=signed.repeated,
            authorization=signed.upto if signed.HasField("upto") else signed.eip3009,
            receipt=signed.receipt,
            warnings=tuple(signed.warnings),
            offer_index=signed.offer_index,
            header_name=signed.header_name,
            header_value=signed.header_value,
            signature=signed.signature,
            payment_json=signed.payment_json,
            delivered=signed.delivered,
        )

    @property
    def secrets(self) -> list[str]:
        """What could spend it. A node's error shows the two halves of a signature apart."""
        signatures = re.findall(r"0x([0-9a-f]{64})([0-9a-f]{64})", self.payment_json)
        return [self.header_value, self.signature, *(half for halves in signatures for half in halves)]

    def __repr__(self) -> str:
        return (
            f"<Payment {self.receipt.payment_id}: {self.cost} {self.currency} to {self.authorization.payee}, "
            f"request id {self.request_id!r}>"
        )


@dataclass(frozen=True)
class Paid:
    """What a paid response carries."""

    payment: Payment
    settlement: Settlement | None
    outcome: Outcome
    #: For a 202, where the seller says to ask for the result. A request there is not paid for again.
    poll_url: str = ""

    @property
    def receipt(self) -> pb.Receipt:
        return self.payment.receipt

    @property
    def request_id(self) -> str:
        return self.payment.request_id
