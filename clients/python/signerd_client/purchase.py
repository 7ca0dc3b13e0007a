"""Takes one HTTP request through a 402 to its paid answer, under one request id whatever goes wrong."""

from __future__ import annotations

import difflib
import logging
import math
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Protocol

from signerd_client.arguments import Amount
from signerd_client.calls import Calls
from signerd_client.errors import Denied, InvalidRequest, PaymentUnconfirmed, Pending, SignerError
from signerd_client.gen import signer_pb2 as pb
from signerd_client.payment import Payment
from signerd_client.reply import CHALLENGE_HEADER, Reply, Settlement
from signerd_client.text import describe

_log = logging.getLogger("signerd_client")

# Approvals and stale quotes each cost a round; a seller that changes its price every time must not cost them forever.
_ROUNDS = 4
# The paid answer is held back for no longer than this by a signer that is away.
_REPORT_SECONDS = 5.0


class Exchange(Protocol):
    """One request that can be sent several times, to its own URL and never on to another."""

    url: str
    method: str
    body: bytes
    #: What `send` raises when no answer comes.
    failure: type[Exception]

    async def send(self, headers: Mapping[str, str]) -> Reply:
        """Sends it with these headers added, after dropping the previous response."""


@dataclass(frozen=True)
class Paid:
    """What a paid response carries."""

    payment: Payment
    settlement: Settlement | None

    @property
    def receipt(self) -> pb.Receipt:
        return self.payment.receipt

    @property
    def request_id(self) -> str:
        return self.payment.request_id


@dataclass
class Purchase:
    """The caller's options, and how far the purchase has come."""

    request_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    reason: str = ""
    labels: Mapping[str, str] | None = None
    max_amount: Amount | None = None
    context: str = ""
    #: Seconds, or True for as long as the approval lasts.
    wait_for_approval: float | bool = False
    paid: Paid | None = field(default=None, init=False)
    _given: frozenset[str] = field(default=frozenset(), init=False, repr=False)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Purchase:
        """Refuses an unknown key: a misspelt `max_amount` must not mean no maximum."""
        for key in options:
            if key not in OPTIONS:
                close = difflib.get_close_matches(str(key), OPTIONS, 1)
                hint = f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(OPTIONS)}."
                raise InvalidRequest(f"{key!r} is not an option of a payment. {hint}")
        given = {key: value for key, value in options.items() if value is not None}
        purchase = cls(**given)
        purchase._given = frozenset(given)
        if not isinstance(purchase.wait_for_approval, int | float) or not purchase.wait_for_approval >= 0:
            raise InvalidRequest("`wait_for_approval` takes a number of seconds, or True.")
        return purchase

    def with_defaults(self, defaults: Mapping[str, Any]) -> Purchase:
        """Fills in a client's options where the caller gave none."""
        for key, value in defaults.items():
            if key not in self._given and value is not None:
                setattr(self, key, value)
        return self

    async def make(self, calls: Calls, exchange: Exchange) -> None:
        """Sends the request and pays if asked to. The exchange is left with the response for the caller."""
        with self.explaining():
            deadline = time.monotonic() + (math.inf if self.wait_for_approval is True else self.wait_for_approval)
            for rounds_left in reversed(range(_ROUNDS)):
                challenge = await exchange.send({})
                if not challenge.asks_for_x402:
                    return
                try:
                    await self._pay(calls, exchange, challenge)
                    return
                except Pending as held:
                    patience = deadline - time.monotonic()
                    if not rounds_left or patience <= 0:
                        raise
                    # After a no or an expiry too, the next round gets the signer's own answer.
                    if await calls.wait_for_approval(held.approval_id, patience) == "pending":
                        raise
                except Denied as denied:
                    if not rounds_left or denied.code != "PA_QUOTE_EXPIRED":
                        raise

    async def sign(self, calls: Calls, challenge: Reply, url: str, method: str, body: bytes) -> Payment:
        payment = await calls.authorize(
            url=url,
            method=method,
            request_body=body,
            header=challenge.header(CHALLENGE_HEADER),
            body=challenge.body,
            age=time.monotonic() - challenge.received,
            request_id=self.request_id,
            reason=self.reason,
            labels=self.labels,
            max_amount=self.max_amount,
            context=self.context,
        )
        self.paid = Paid(payment, None)
        return payment

    async def conclude(self, calls: Calls, payment: Payment, answer: Reply) -> None:
        """Passes the seller's word on to the signer, and raises if the seller asks to be paid again."""
        claim = answer.settlement()
        self.paid = Paid(payment, claim)
        if claim is None:
            return
        try:
            await calls.report_settlement(
                payment.receipt.payment_id,
                success=claim.success,
                transaction=claim.transaction,
                error=claim.error,
                timeout=_REPORT_SECONDS,
            )
        except SignerError as error:
            _log.warning("The seller's answer to payment %s was not reported. %s", payment.receipt.payment_id, error)
        if answer.status == 402:
            reason = f", saying {claim.error!r}" if claim.error else ""
            raise self.unconfirmed(f"The seller answered the payment with another 402{reason}.")

    def lost(self, error: BaseException) -> PaymentUnconfirmed:
        return self.unconfirmed(f"The seller's answer to the payment was lost ({describe(error)}).")

    def unconfirmed(self, what: str) -> PaymentUnconfirmed:
        error = PaymentUnconfirmed(
            f"{what} The money may have moved, or still may. Retry only with the request id {self.request_id!r}: "
            "a new one could pay twice.",
            request_id=self.request_id,
        )
        error.payment = self.paid.payment if self.paid else None
        return error

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Gives every error of the signer the id to retry with, and the payment if one has left."""
        try:
            yield
        except SignerError as error:
            error.request_id = self.request_id
            error.payment = self.paid.payment if self.paid else None
            raise

    async def _pay(self, calls: Calls, exchange: Exchange, challenge: Reply) -> None:
        # A seller may act on a request before it settles, so only one that changes nothing is sent again unasked.
        for tries_left in (1, 0) if exchange.method in ("GET", "HEAD") else (0,):
            # Asking the signer again, rather than keeping the header, lets a freeze stop the second try.
            payment = await self.sign(calls, challenge, exchange.url, exchange.method, exchange.body)
            try:
                answer = await exchange.send({payment.header_name: payment.header_value})
            except exchange.failure as error:
                if not tries_left:
                    raise self.lost(error) from error
            else:
                await self.conclude(calls, payment, answer)
                return


@dataclass
class Unfinished:
    """Keeps a purchase on its request until a success, so that a retry or a redirect is not paid under a new id."""

    purchase: Purchase | None


OPTIONS = tuple(option.name for option in fields(Purchase) if option.init)
