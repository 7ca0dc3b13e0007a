"""What a purchase needs of whatever carries it: an HTTP library, a proxy or an MCP session."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import unquote

from signerd_client.gen import signer_pb2 as pb
from signerd_client.payment import Payment
from signerd_client.reply import Reply

#: Each has a `header_name` and a `header_value`. An MCP tool call takes a payment's `payment_json` instead.
Proof = Payment | pb.SignedIn


@dataclass(frozen=True)
class Order:
    """What tells one request from another."""

    url: str
    method: str = "GET"
    #: SHA-256 in hex of the body, or of a tool's arguments. Empty if there are none.
    body_hash: str = ""
    #: The name of a paid MCP tool.
    tool: str = ""
    #: The values of the request's Authorization and Idempotency-Key headers.
    authorization: str = field(default="", repr=False)
    idempotency_key: str = ""

    @property
    def idempotent_id(self) -> str:
        """The same in the TypeScript client, and in every later version: it must outlive a restart."""
        parts = [self.idempotency_key, self.method, self.url.partition("#")[0], self.body_hash]
        return "idem-" + hashlib.sha256("\n".join([*parts, *[self.tool] * bool(self.tool)]).encode()).hexdigest()


def plain_link(url: str) -> str:
    """For knowing a seller's link when it is requested, since each HTTP library encodes it in its own way."""
    return unquote(url.partition("#")[0])


class Exchange(Protocol):
    """One request that can be sent several times, to its own URL and never on to another."""

    order: Order
    #: What `send` raises when no answer comes.
    failure: type[Exception]

    async def send(self, proof: Proof | None = None, wait: float = 0) -> Reply:
        """Drops the previous response, and sends what the caller's own client would send next, plus the proof.

        The seller may take `wait` seconds to answer, unless the caller has set a limit of its own.
        """
