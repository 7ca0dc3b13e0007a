"""A signed payment, as the signer released it, and what came of sending it."""

from __future__ import annotations

import base64
import json
import re
from dataclasses import dataclass, field
from decimal import Decimal

from signerd_client.gen import signer_pb2 as pb
from signerd_client.outcome import Outcome
from signerd_client.reply import Settlement

_MILLION = 10**6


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
    #: Set if the seller charges by use. `cost` and the authorization's value are then the ceiling.
    metered: pb.Metered | None = None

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
            metered=signed.metered if signed.HasField("metered") else None,
        )

    @property
    def price(self) -> str:
        """In words, such as "up to 0.10 USD"."""
        return f"{'up to ' if self.metered else ''}{self.cost} {self.currency}"

    @property
    def secrets(self) -> list[str]:
        """What could spend it. A node's error shows the two halves of a signature apart."""
        signatures = re.findall(r"0x([0-9a-f]{64})([0-9a-f]{64})", self.payment_json)
        return [self.header_value, self.in_base64, self.signature, *(half for halves in signatures for half in halves)]

    @property
    def in_base64(self) -> str:
        """For an MCP server. Escaped to ASCII, since Cloudflare's library reads the bytes as Latin-1."""
        return base64.b64encode(json.dumps(json.loads(self.payment_json)).encode()).decode()

    def __repr__(self) -> str:
        return (
            f"<Payment {self.receipt.payment_id}: {self.price} to {self.authorization.payee}, "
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

    @property
    def seller_cost(self) -> str:
        """What the seller says that it charged for a metered payment, in the policy's currency. It may be empty."""
        if not (self.payment.metered and self.settlement and self.settlement.amount):
            return ""
        # As the signer works it out: at the rate of the ceiling, rounded up to a millionth.
        ceiling, units = int(Decimal(self.payment.cost) * _MILLION), int(self.payment.authorization.value) or 1
        whole, fraction = divmod(-(-int(self.settlement.amount) * ceiling // units), _MILLION)
        return f"{whole}.{f'{fraction:06d}'.rstrip('0'):0<2}"

    @property
    def price(self) -> str:
        """In words, with the seller's own figure if it gave one."""
        return self.payment.price + (self.seller_cost and f" (the seller says {self.seller_cost})")
