"""The one state machine under every way to pay. It takes a request through a 402 to an outcome, under one request id.

1. Ask without a payment, and sign in if the seller offers that.
2. Name the purchase: by the caller's id, by its Idempotency-Key, as a held or unfinished one, or anew.
3. Have the signer authorize it. After an approval or a stale challenge, start again.
4. Send the payment. If the seller answers with another price, requote under the same nonce.
5. Report the seller's word, and remember the purchase if a later request may have to continue it.

It knows no HTTP library and does no I/O itself: the seller is behind an `Exchange`, and the signer behind `Calls`.
"""

from __future__ import annotations

import logging
import math
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from signerd_client.calls import Calls
from signerd_client.errors import AlreadyDelivered, Denied, PaymentUnconfirmed, Pending, SignerError
from signerd_client.exchange import Exchange, Order
from signerd_client.options import Options
from signerd_client.outcome import Outcome
from signerd_client.payment import Paid, Payment
from signerd_client.reply import CHALLENGE_HEADER, Reply, Settlement
from signerd_client.sign_in import ask
from signerd_client.text import describe
from signerd_client.unfinished import Earlier, Unfinished

_log = logging.getLogger("signerd_client")

# Approvals and stale quotes each cost a round; a seller that changes its price every time must not cost them forever.
_ROUNDS = 4
_REQUOTES = 2
# The paid answer is held back for no longer than this by a signer that is away.
_REPORT_SECONDS = 5.0
# How long a purchase is continued if the signer's answer was lost, so that the signature's own end is not known.
_UNANSWERED_SECONDS = 300
_ENDS_A_HOLD = ("PA_APPROVAL_DENIED", "PA_APPROVAL_EXPIRED", "PA_REPLAY_DETECTED", "PA_ALREADY_PAID")


class Purchase:
    """Takes the keys of `Options`. After `make`, read `outcome`, `paid` and `denial`."""

    def __init__(self, **options: Any) -> None:
        self.options = Options.read(options)
        self._begin()

    def _begin(self) -> None:
        #: Unless the caller gave it, it may change at the first 402.
        self.request_id = self.options.request_id or str(uuid.uuid4())
        self.outcome = Outcome.NOT_PAID
        self.paid: Paid | None = None
        #: Set if the seller asks for a payment by a method that is not x402. Its 402 is the caller's to read.
        self.denial: Denied | None = None
        self._named: tuple[Unfinished, Order] | None = None
        self._earlier: Earlier | None = None
        self._signed_for: tuple[Order, Reply] | None = None
        # While a signature may be out: when a request with no id stops continuing this purchase.
        self._open_until = 0.0
        # The same, while it waits for a person and nothing is signed.
        self._held_until = 0.0

    async def make(self, calls: Calls, exchange: Exchange) -> None:
        """Sends the request and pays if asked to. The exchange is left with the response for the caller."""
        wait = self.options.wait_for_approval
        deadline = time.monotonic() + (math.inf if wait is True else wait or 0)
        with self.explaining():
            for rounds_left in reversed(range(_ROUNDS)):
                challenge = await ask(calls, exchange)
                if not challenge.asks_for_x402:
                    await self._pass_on(calls, exchange.order, challenge)
                    return
                self._name(calls, exchange.order)
                try:
                    await self._pay(calls, exchange, challenge)
                    return
                except Pending as held:
                    self._held_until = held.expires_at
                    patience = deadline - time.monotonic()
                    if not rounds_left or patience <= 0:
                        raise
                    # After a no or an expiry too, the next round gets the signer's own answer.
                    if await calls.wait_for_approval(held.approval_id, patience) == "pending":
                        raise
                except AlreadyDelivered:
                    if not (rounds_left and self._leave_job()):
                        raise
                except Denied as denied:
                    if not rounds_left or denied.code != "PA_QUOTE_EXPIRED":
                        raise

    async def sign(self, calls: Calls, order: Order, challenge: Reply) -> Payment:
        try:
            return await self._authorize(calls, order, challenge, requote=False)
        except Denied as denied:
            # An earlier try under this id may have met another price. The signer checks that nothing else differs.
            if denied.tag != "request.other_terms" or (self._signed_for and self._signed_for[0] != order):
                raise
        return await self._authorize(calls, order, challenge, requote=True)

    async def conclude(self, calls: Calls, answer: Reply, *, may_requote: bool) -> Payment | None:
        """Reads the answer to the payment. Returns another to send if the price has changed, and raises at a 402."""
        assert self.paid and self._signed_for
        payment, claim, (order, _) = self.paid.payment, answer.settlement(), self._signed_for
        self.paid = replace(self.paid, settlement=claim)
        if answer.status == 402 and payment.delivered:
            raise self._already_accepted()
        if claim:
            await _report(calls, payment, claim)
        if answer.status != 402:
            self._end(answer.outcome, resumable=answer.status >= 500)
            return None
        if claim and claim.success:
            named = f" in transaction {claim.transaction}" if claim.transaction else ""
            raise self._refused(f"The seller says that it took the payment{named}, yet answered with another 402.")
        if claim and claim.pending:
            raise self.unconfirmed(f"The seller has sent the transaction {claim.transaction}, which is not confirmed.")
        reason = f", saying {claim.error!r}" if claim and claim.error else ""
        if not (may_requote and answer.quotes_other_than(payment.authorization.value)):
            raise self.unconfirmed(f"The seller answered the payment with another 402{reason}.")
        try:
            return await self._authorize(calls, order, answer, requote=True)
        except Denied as denied:
            if denied.outcome is Outcome.REFUSED:
                raise
            what = f"The seller answered the payment with a new quote{reason}, which was denied: {denied}"
            raise self.unconfirmed(what) from denied

    def followed(self, answer: Reply) -> None:
        """Takes an unpaid answer as the end of a paid purchase: a redirect led to it, or the seller knows the buyer."""
        settled = self.paid and self.paid.settlement and self.paid.settlement.success
        undecided = answer.outcome is Outcome.UNKNOWN
        self._end(Outcome.REFUSED if settled and undecided else answer.outcome, resumable=undecided)

    def headers(self, status: int) -> dict[str, str]:
        """For the caller's response, in place of any of the seller's own that start with `signerd-`."""
        # OpenAI's SDKs and their kind would send the request again.
        final = {"x-should-retry": "false"} if status >= 400 else {}
        if self.paid:
            request_id = "".join(c if " " <= c <= "~" else quote(c) for c in self.request_id).strip()
            names = {"signerd-request-id": request_id, "signerd-payment-id": self.paid.receipt.payment_id}
            return {"signerd-outcome": self.outcome.value, **names, **final}
        return (
            {"signerd-outcome": self.outcome.value, "signerd-denial": self.denial.tag, **final} if self.denial else {}
        )

    def lost(self, error: BaseException) -> PaymentUnconfirmed:
        """For a paid answer that failed to arrive whole, also after `make` has returned."""
        return self.unconfirmed(f"The seller's answer to the payment was lost ({describe(error)}).")

    def unconfirmed(self, what: str) -> PaymentUnconfirmed:
        error = PaymentUnconfirmed(
            f"{what} The money may have moved, or still may. Retry only with the request id {self.request_id!r}: "
            "a new one could pay twice."
        )
        self.failed(error)
        return error

    def failed(self, error: BaseException) -> None:
        """Ends this try, and gives an error of ours the outcome, the id to retry with and any payment that has left."""
        outcome = error.outcome if isinstance(error, SignerError) else Outcome.NOT_PAID
        if outcome is Outcome.NOT_PAID and self._open_until:
            outcome = Outcome.UNKNOWN
        if isinstance(error, Denied) and error.code in _ENDS_A_HOLD:
            self._held_until = 0
        # An SDK that retries whatever is raised must not come to a new id through a refusal.
        self._end(outcome, resumable=outcome is Outcome.REFUSED and bool(self._open_until))
        if isinstance(error, SignerError):
            error.outcome, error.request_id = outcome, self.request_id
            error.payment = self.paid.payment if self.paid else None
        if isinstance(error, PaymentUnconfirmed) and self.paid:
            error.settlement = self.paid.settlement

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.failed(error)
            raise

    def _name(self, calls: Calls, order: Order) -> None:
        if self._named:
            return
        unfinished = Unfinished(calls)
        self._named = unfinished, order
        given = self.options.request_id or (order.idempotent_id if order.idempotency_key else None)
        self._earlier = earlier = unfinished.find(order, given)
        self.request_id = earlier.request_id if earlier else given or self.request_id
        self._open_until = earlier.expires if earlier else 0
        if not earlier and (held := unfinished.take_held(order, given)):
            self.request_id, self._held_until = held.request_id, held.expires

    def _leave_job(self) -> bool:
        """A job has settled and its URL takes that payment no more. Asked for with no id, it has a price of its own."""
        if not (self._named and self._earlier and self._earlier.job) or self.options.request_id:
            return False
        unfinished, order = self._named
        unfinished.forget(order, self.request_id)
        unfinished.keep_job(order.url, self.request_id, *self._earlier.job, done=True)
        self._begin()
        return True

    async def _pay(self, calls: Calls, exchange: Exchange, challenge: Reply) -> None:
        order = exchange.order
        # A seller may act on a request before it settles, so only one that changes nothing is sent again unasked.
        resends, requotes = int(order.method in ("GET", "HEAD")), _REQUOTES
        if job := Unfinished(calls).job(order, self.request_id):
            order, challenge = job[0], replace(job[1], received=challenge.received)
            requotes = 0
        payment: Payment | None = await self.sign(calls, order, challenge)
        while payment:
            try:
                answer = await exchange.send(payment, challenge.time_to_answer(payment.offer_index))
            except exchange.failure as error:
                if not resends:
                    raise self.lost(error) from error
                resends -= 1
                # Asking the signer again, rather than keeping the header, lets a freeze stop the second try.
                payment = await self.sign(calls, order, challenge)
                continue
            if payment := await self.conclude(calls, answer, may_requote=requotes > 0):
                challenge, requotes = answer, requotes - 1
        self._note_job(Unfinished(calls), exchange.order, order, challenge, answer)

    async def _authorize(self, calls: Calls, order: Order, challenge: Reply, *, requote: bool) -> Payment:
        payment = await calls.authorize(
            url=order.url,
            method=order.method,
            body_hash=order.body_hash,
            tool=order.tool,
            header=challenge.header(CHALLENGE_HEADER),
            body=challenge.body,
            www_authenticate=challenge.header("WWW-Authenticate"),
            age=time.monotonic() - challenge.received,
            requote=requote,
            request_id=self.request_id,
            reason=self.options.reason or "",
            labels=self.options.labels,
            max_amount=self.options.max_amount,
            context=self.options.context or "",
        )
        self.outcome, self.paid = Outcome.UNKNOWN, Paid(payment, None, Outcome.UNKNOWN)
        self._signed_for, self._held_until = (order, challenge), 0
        # Not moved by later signatures, or a caller that asks for one URL again and again could never buy it anew.
        if self._open_until <= time.time():
            self._open_until = payment.authorization.valid_before
        if self._named:
            # A purchase that is tried again on this object has left its hold behind.
            self._named[0].take_held(self._named[1], self.request_id)
            # Before it is sent, for a process that is killed while it waits.
            self._named[0].keep(self._named[1], self.request_id, self._open_until, busy=True)
        return payment

    async def _pass_on(self, calls: Calls, order: Order, answer: Reply) -> None:
        """For an answer that asks for no x402 payment."""
        if self.paid:
            self.followed(answer)
        elif answer.asks_by_another_method:
            try:
                await self._authorize(calls, order, answer, requote=False)
            except Denied as denied:
                self.denial = denied
            except SignerError:
                # The signer is asked only so that it can count what its agents cannot buy.
                why = "The seller asks for a payment by MPP, which signerd does not sign."
                self.denial = Denied(why, code="PA_SCHEME_NOT_SUPPORTED", tag="offer.scheme")
        elif self._open_until:
            self._end(Outcome.UNKNOWN)

    def _note_job(self, unfinished: Unfinished, sent: Order, bought: Order, challenge: Reply, answer: Reply) -> None:
        assert self.paid
        urls = answer.poll_urls(sent.url)
        for url in urls:
            unfinished.keep_job(url, self.request_id, bought, challenge)
        if urls:
            self.paid = replace(self.paid, poll_url=urls[0])
        elif sent != bought and answer.status != 202 and self.paid.settlement and self.paid.settlement.success:
            unfinished.keep_job(sent.url, self.request_id, bought, challenge, done=True)

    def _end(self, outcome: Outcome, *, resumable: bool = False) -> None:
        self.outcome = outcome
        self.paid = self.paid and replace(self.paid, outcome=outcome)
        if not self._named:
            return
        unfinished, order = self._named
        if resumable or outcome is Outcome.UNKNOWN:
            unfinished.keep(order, self.request_id, self._open_until or time.time() + _UNANSWERED_SECONDS, busy=False)
        elif self._open_until:
            unfinished.forget(order, self.request_id)
        elif self._held_until and not (self.options.request_id or order.idempotency_key):
            unfinished.keep_held(order, self.request_id, self._held_until)

    def _already_accepted(self) -> PaymentUnconfirmed:
        if self._earlier and not self._earlier.job:
            return self._refused("The seller took the payment on an earlier try, and does not answer it again.")
        return AlreadyDelivered(
            f"The purchase {self.request_id!r} was already delivered, and the seller does not deliver it again. "
            "Nothing more was paid. A new request id would buy it again."
        )

    def _refused(self, what: str) -> PaymentUnconfirmed:
        error = PaymentUnconfirmed(f"{what} Retrying will not help, and a new request id would pay again.")
        error.outcome = Outcome.REFUSED
        return error


async def _report(calls: Calls, payment: Payment, claim: Settlement) -> None:
    try:
        await calls.report_settlement(
            payment.receipt.payment_id,
            success=claim.success,
            pending=claim.pending,
            transaction=claim.transaction,
            error=claim.error,
            timeout=_REPORT_SECONDS,
        )
    except SignerError as error:
        _log.warning("The seller's answer to payment %s was not reported. %s", payment.receipt.payment_id, error)
