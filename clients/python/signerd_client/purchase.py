"""The one state machine under every way to pay. It takes a request through a 402 to an outcome.

1. Ask without a payment, and sign in if the seller offers that.
2. Have the signer authorize it. The signer names the purchase: by the caller's id, as an unfinished one, or anew.
   A metered payment may wait for its turn. After an approval or a stale challenge, start again.
3. Send the payment. If the seller answers with another price, requote under the same nonce.
4. Report how this try ended. Only a caller that has its answer finishes the purchase.

It knows no HTTP library and does no I/O itself: the seller is behind an `Exchange`, and the signer and the clock are
behind `Calls`.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from signerd_client import arguments
from signerd_client.background import OWN_ID_END, Clock
from signerd_client.calls import AUTHORIZE_TIMEOUT, Calls, decision, denial
from signerd_client.errors import (
    AlreadyDelivered,
    Denied,
    PaymentUnconfirmed,
    Pending,
    SignerError,
    Unavailable,
    WalletEmpty,
)
from signerd_client.exchange import Exchange, FailedAnswer, Order
from signerd_client.gen import signer_pb2 as pb
from signerd_client.options import Options
from signerd_client.outcome import Outcome
from signerd_client.payment import Paid, Payment
from signerd_client.refusal import excerpt
from signerd_client.reply import CHALLENGE_HEADER, Reply, Settlement
from signerd_client.sign_in import ask
from signerd_client.text import describe
from signerd_client.tracing import Span
from signerd_client.tries import Try

#: How long a paid redirect waits to be followed. After that, the redirect itself is what the caller bought.
REDIRECT_SECONDS = 2.0

# Approvals and stale quotes each cost a round; a seller that changes its price every time must not cost them forever.
_ROUNDS = 4
_REQUOTES = 2
# The signer holds each call for five seconds before it says that the wallet is busy, so this is a minute.
_TURNS = 12
_FINAL = (pb.TRY_ENDING_DELIVERED, pb.TRY_ENDING_REFUSED)


class Purchase:
    """Takes the keys of `Options`. After `make`, read `outcome`, `paid` and `denial`.

    Once `make` has returned, say what became of its answer: `handed_over`, or else `left`, `lost` or `failed`.
    """

    def __init__(self, **options: Any) -> None:
        self.options = Options.read(options)
        #: The id of the next try, which a new purchase takes as its request id. Empty for a random one.
        self.proposed_id = ""
        #: Hears the request id of a purchase that is signed or held, before any payment leaves.
        self.on_named: Callable[[str], None] = lambda _: None
        self._begin()

    def _begin(self) -> None:
        #: Unless the caller gave it, it may change at the first 402.
        self.request_id = self.options.request_id or Clock().new_id()
        #: Whether `request_id` is sure to name this purchase: the caller gave it, or the signer has signed or held it.
        self.named = bool(self.options.request_id)
        self.outcome = Outcome.NOT_PAID
        self.paid: Paid | None = None
        #: Set if the seller asks for a payment by a method that is not x402. Its 402 is the caller's to read.
        self.denial: Denied | None = None
        #: Whether the request asks for the result of a job that was paid before.
        self.polls = False
        self._may_be_paid = self._goods_received = False
        self._signed_for: Order | None = None
        # Why the seller refused the latest request, if it did.
        self._said = ""
        self._try: tuple[Calls, Try] | None = None
        # How the try ends if the caller gets the answer that is at hand, and nothing once it has ended.
        self._ending: pb.TryEnding | None = None
        self._redirected = self._job_done = False
        self._turns_missed = 0

    async def make(self, calls: Calls, exchange: Exchange) -> None:
        """Sends the request and pays if asked to. The exchange is left with the response for the caller."""
        if self._try and self._try[0].key != calls.key:
            # One request object that is sent for two customers is a purchase of each.
            self.was_handed_over()
            self._begin()
        redirected, self._redirected = self._redirected, False
        if self._try and redirected and calls.tries.resume(self._try[1]):
            self._ending = pb.TRY_ENDING_UNDECIDED
            self.lasts_as_long_as(self)
        else:
            # A caller that goes on before it has read the last answer has had what it wanted of that.
            self.was_handed_over()
        async with self.explaining():
            await self._make(calls, exchange)
        if self._ending not in _FINAL:
            await self._finish(self._ending)

    async def _make(self, calls: Calls, exchange: Exchange) -> None:
        wait, clock = self.options.wait_for_approval, calls.tries.clock
        deadline = clock.monotonic() + (math.inf if wait is True else wait or 0)
        for rounds_left in reversed(range(_ROUNDS)):
            self._said = ""
            challenge = await ask(calls, exchange)
            if not challenge.asks_for_x402:
                await self._pass_on(calls, exchange.order, challenge)
                return
            try:
                await self._pay(calls, exchange, challenge)
                return
            except Pending as held:
                patience = deadline - clock.monotonic()
                if not rounds_left or patience <= 0:
                    raise
                # After a no or an expiry too, the next round gets the signer's own answer.
                if await calls.wait_for_approval(held.approval_id, patience) == "pending":
                    raise
            except AlreadyDelivered:
                if not (rounds_left and self.polls) or self.options.request_id:
                    raise
                # The job has settled, and its URL takes that payment no more. So the URL has a price of its own.
                self._job_done = True
                await self._finish(pb.TRY_ENDING_UNDECIDED)
                self._begin()
            except Denied as denied:
                if not rounds_left or denied.code != "PA_QUOTE_EXPIRED":
                    raise

    async def sign(self, calls: Calls, order: Order, challenge: Reply) -> Payment:
        if not challenge.offers:
            self._said = excerpt(challenge, order.censor())
        try:
            return await self._authorize(calls, order, challenge, requote=False)
        except Denied as denied:
            # An earlier try may have met another price. The signer checks that nothing else differs.
            if denied.tag != "request.other_terms" or self.polls or self._signed_for not in (None, order):
                raise
        return await self._authorize(calls, order, challenge, requote=True)

    async def conclude(self, calls: Calls, answer: Reply, *, may_requote: bool) -> Payment | None:
        """Reads the answer to the payment. Returns another to send if the price has changed, and raises at a 402."""
        assert self.paid and self._signed_for and self._try
        payment, order = self.paid.payment, self._signed_for
        status, answer = answer.status, answer.as_answer_to(metered=bool(payment.metered))
        claim = answer.settlement(order.censor(payment))
        self._said = self.reason_in(answer) if answer.status == 402 else ""
        self.paid = replace(self.paid, settlement=claim)
        if answer.status == 402 and payment.delivered:
            raise self._already_accepted()
        if told := _for_the_signer(claim, payment, status):
            report = pb.ReportSettlementRequest(payment_id=payment.receipt.payment_id, **vars(told))
            self._try[1].report.settlement.CopyFrom(report)
        if answer.status != 402:
            self._answered(answer, answer.outcome, final=answer.outcome is not Outcome.UNKNOWN)
            return None
        if claim and claim.collected:
            named = f" in transaction {claim.transaction}" if claim.transaction else ""
            raise self._refused(f"The seller says that it took the payment{named}, yet answered with {status}.")
        if claim and claim.pending:
            raise self.unconfirmed(f"The seller has sent the transaction {claim.transaction}, which is not confirmed.")
        if not (may_requote and answer.quotes_other_than(payment.authorization.value)):
            what = "another 402" if status == 402 else "412, which it also says of one that it has collected"
            raise self.unconfirmed(f"The seller answered the payment with {what}.")
        calls.tries.tell(self._try[1])
        try:
            return await self._authorize(calls, order, answer, requote=True)
        except Denied as denied:
            if denied.outcome is Outcome.REFUSED:
                raise
            what = f"The seller answered the payment with a new quote, which was denied: {denied}"
            raise self.unconfirmed(what) from denied

    def reason_in(self, refusal: Reply) -> str:
        """What the seller says in an answer to the payment."""
        assert self.paid and self._signed_for
        return excerpt(refusal, self._signed_for.censor(self.paid.payment))

    def followed(self, answer: Reply) -> None:
        """Takes an unpaid answer as the end of a paid purchase: a redirect led to it, or the seller knows the buyer."""
        settled = self.paid and self.paid.settlement and self.paid.settlement.collected
        undecided = answer.outcome is Outcome.UNKNOWN
        self._answered(answer, Outcome.REFUSED if settled and undecided else answer.outcome, final=not undecided)

    def lasts_as_long_as(self, holder: object) -> None:
        """The caller has left if that is collected as garbage first, as a response is that was dropped unread."""
        if self._try:
            self._try[1].owner = weakref.ref(holder)

    async def handed_over(self) -> None:
        """The caller is about to have the whole answer. Waits a moment for the signer to hear of it."""
        if self._redirected:
            self.was_handed_over()
        elif self._ending is not None:
            await self._finish(self._ending)

    def was_handed_over(self, *, redirect_seconds: float = REDIRECT_SECONDS) -> None:
        """The caller has the answer already, so nothing waits for the signer."""
        if self._try and self._ending is not None:
            calls, this = self._try
            ending = self._close(self._ending)
            calls.tries.end(this, ending, after=redirect_seconds * self._redirected)

    def left(self) -> None:
        """The caller has gone without the answer. The same request will continue this purchase."""
        if self._try and self._ending is not None:
            self._try[0].tries.end(self._try[1], self._close(pb.TRY_ENDING_UNANSWERED))

    async def unanswered(self) -> None:
        """Like `left`, but waits for the signer to hear of it, since another process may be the one that asks again."""
        await self._finish(pb.TRY_ENDING_UNANSWERED)

    def set_aside(self) -> None:
        """The caller has gone, and the answer is kept for it. So it may still be handed over."""
        if self._try and self._ending is not None:
            if self._ending in _FINAL:
                self._try[1].span.end(self.outcome)
            self._try[0].tries.end(self._try[1], pb.TRY_ENDING_UNANSWERED)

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
        if isinstance(error, FailedAnswer):
            self._said, what = self.reason_in(error.reply), "The seller answered the payment with an error."
        else:
            censor = self._signed_for.censor(self.paid.payment if self.paid else None) if self._signed_for else str
            what = f"The seller's answer to the payment was lost ({describe(error, censor)})."
        lost = self.unconfirmed(what)
        self.failed(lost)
        return lost

    def unconfirmed(self, what: str) -> PaymentUnconfirmed:
        again = f"with the request id {self.request_id!r}: a new one could pay twice."
        error = PaymentUnconfirmed(f"{what} The money may have moved, or still may. Retry only {again}")
        if self.paid and self.paid.settlement and self.paid.settlement.lacks_funds:
            payment, signed = self.paid.payment, self.paid.payment.authorization
            error = WalletEmpty(
                f"{what} Wallet {signed.payer} seems to hold less than {payment.cost} {payment.currency} on "
                f"{signed.network}. Trying again will not help until its owner funds it. After that, ask {again}"
            )
        self._explain(error)
        return error

    def failed(self, error: BaseException) -> None:
        """Ends this try, and gives an error of ours the outcome, the id to retry with and any payment that has left."""
        self._explain(error)
        self.left()

    @asynccontextmanager
    async def explaining(self) -> AsyncIterator[None]:
        try:
            yield
        except BaseException as error:
            self._explain(error)
            # An SDK that retries whatever is raised must not come to a new purchase, so only a person's no is final.
            if isinstance(error, SignerError) and not isinstance(error, Unavailable):
                refused = isinstance(error, Denied) and error.code == "PA_APPROVAL_DENIED" and not self._may_be_paid
                await self._finish(pb.TRY_ENDING_REFUSED if refused else pb.TRY_ENDING_UNDECIDED)
            elif isinstance(error, Exception) and not isinstance(error, SignerError):
                await self.unanswered()
            self.failed(error)
            raise

    def _explain(self, error: BaseException) -> None:
        outcome = error.outcome if isinstance(error, SignerError) else Outcome.NOT_PAID
        self._stands(Outcome.UNKNOWN if outcome is Outcome.NOT_PAID and self._may_be_paid else outcome)
        if isinstance(error, SignerError):
            error.outcome, error.request_id = self.outcome, self.request_id
            error.payment = self.paid.payment if self.paid else None
            error.quote_seller(self._said)
        if isinstance(error, PaymentUnconfirmed) and self.paid:
            error.settlement = self.paid.settlement

    async def _pay(self, calls: Calls, exchange: Exchange, challenge: Reply) -> None:
        order = exchange.order
        # A seller may act on a request before it settles, so only one that changes nothing is sent again unasked.
        resends, requotes = int(order.method in ("GET", "HEAD")), _REQUOTES
        payment: Payment | None = await self.sign(calls, order, challenge)
        while payment:
            try:
                answer = await exchange.send(payment, challenge.time_to_answer(payment.offer_index))
            except exchange.failure as error:
                if not resends:
                    await self.unanswered()
                    raise self.lost(error) from error
                resends -= 1
                # Asking the signer again, rather than keeping the header, lets a freeze stop the second try.
                payment = await self.sign(calls, order, challenge)
                continue
            assert self._try
            # The caller's next request will have other values of the cookies that this answer has set.
            self._try[1].report.of.cookies[:] = exchange.order.cookies
            if payment := await self.conclude(calls, answer, may_requote=requotes > 0 and not self.polls):
                challenge, requotes = answer, requotes - 1
        self.note_job(calls, order, challenge, answer)

    async def _authorize(self, calls: Calls, order: Order, challenge: Reply, *, requote: bool) -> Payment:
        answer, kept = await self._ask(calls, order, challenge, requote=requote), calls.tries.kept
        while answer.HasField("denied") and denial(answer.denied).wallet_busy and self._turns_missed < _TURNS:
            self._turns_missed += 1
            answer = await self._ask(calls, order, challenge, requote=requote)
        if self.polls and answer.HasField("signed"):
            # Only now is it sure to be a poll, whose own 402 may have other terms than the job's.
            job = kept.job_challenge(calls.key, self.request_id, answer.signed.signature)
            answer = await self._ask(calls, order, replace(job, received=challenge.received)) if job else answer
        payment = kept.as_sent(calls.key, decision(answer, self.request_id))
        self.outcome, self.paid = Outcome.UNKNOWN, Paid(payment, None, Outcome.UNKNOWN)
        self._signed_for, self._may_be_paid, self._said = order, True, ""
        return payment

    async def _ask(
        self, calls: Calls, order: Order, challenge: Reply, *, requote: bool = False
    ) -> pb.AuthorizeResponse:
        this, options = self._working(calls, order), self.options
        age = calls.tries.clock.monotonic() - challenge.received
        request = arguments.message(
            pb.AuthorizeRequest,
            # A denial may have recorded nothing, and its id would then pass for one of the caller's.
            request_id=self.request_id if self.named else "",
            this_try=this.report.of,
            **calls.buyer,
            url=order.url,
            method=order.method,
            body_hash=order.body_hash,
            tool=order.tool,
            requote=requote,
            reason=options.reason or "",
            labels=options.labels,
            max_amount=arguments.decimal(options.max_amount),
            context=options.context or "",
            **arguments.price(
                challenge.header(CHALLENGE_HEADER),
                challenge.body,
                challenge.header("WWW-Authenticate"),
                None,
                age,
                order.size,
            ),
        )
        unanswered, this.unanswered = this.unanswered, True
        try:
            answer = await calls.decide(request, this.span, AUTHORIZE_TIMEOUT, self.request_id)
        except SignerError as error:
            this.unanswered = unanswered or isinstance(error, Unavailable)
            raise
        self._heard(this, answer)
        this.unanswered = unanswered
        return answer

    def _working(self, calls: Calls, order: Order) -> Try:
        """The try that is under way, or a new one."""
        if self._try and self._ending is not None:
            return self._try[1]
        try_id, self.proposed_id = self.proposed_id or calls.tries.clock.new_id(), ""
        from_key = bool(order.idempotency_key and not self.options.request_id)
        if not self.named:
            self.request_id, self.named = (order.idempotent_id, True) if from_key else (try_id, False)
        fields = pb.Try(id=try_id, identity=order.identity, cookies=order.cookies, id_from_key=from_key)
        fields.id_from_try = (self.options.request_id or "").endswith(OWN_ID_END)
        span = Span(calls.agent, calls.customer, order.url, order.method, order.traceparent)
        this = calls.tries.begin(calls.agent, pb.TryReport(of=fields, customer=calls.customer), span, self)
        this.order, this.own_id = order, self.request_id if from_key else self.options.request_id or ""
        self._try, self._ending, self._job_done = (calls, this), pb.TRY_ENDING_UNDECIDED, False
        self._turns_missed = 0
        return this

    def _heard(self, this: Try, answer: pb.AuthorizeResponse) -> None:
        self.request_id = this.report.request_id = answer.request_id or self.request_id
        self.polls, self._goods_received = answer.polls, answer.goods_received
        self._may_be_paid |= answer.signed_before and (answer.polls or not answer.goods_received)
        this.watched |= answer.watched or answer.HasField("signed")
        if answer.signed_before or not answer.HasField("denied"):
            self.named = True
            self.on_named(self.request_id)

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
        elif self._may_be_paid:
            self._stands(Outcome.UNKNOWN)

    def note_job(self, calls: Calls, order: Order, challenge: Reply, answer: Reply) -> None:
        """For the last answer to the payment, which may start a job or end one."""
        assert self.paid and self._try
        if urls := answer.poll_urls(order.url):
            self.paid = replace(self.paid, poll_url=urls[0])
            calls.tries.kept.add_job(calls.key, self.request_id, challenge)
            self._try[1].report.poll_urls.extend(urls)
            # The caller may poll before it closes this answer.
            calls.tries.tell(self._try[1])
        elif self.polls and answer.status != 202 and self.paid.settlement:
            # A job that had settled before may repeat that in every answer, also while it is still running.
            self._job_done = self.paid.settlement.collected and not self.paid.payment.delivered

    def _answered(self, answer: Reply, outcome: Outcome, *, final: bool) -> None:
        self._stands(outcome)
        self._redirected = answer.redirects
        if answer.status >= 500:
            self._ending = pb.TRY_ENDING_UNANSWERED
        elif not final:
            self._ending = pb.TRY_ENDING_UNDECIDED
        else:
            self._ending = pb.TRY_ENDING_DELIVERED if outcome is Outcome.DELIVERED else pb.TRY_ENDING_REFUSED

    def _stands(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.paid = self.paid and replace(self.paid, outcome=outcome)

    async def _finish(self, ending: pb.TryEnding | None) -> None:
        if self._try and self._ending is not None and ending is not None:
            await self._try[0].tries.finish(self._try[1], self._close(ending))

    def _close(self, ending: pb.TryEnding) -> pb.TryEnding:
        """Makes the try ready for its last report, and lets go of what a finished purchase no longer needs."""
        assert self._try
        calls, this = self._try
        self._ending = None
        lost = ending == pb.TRY_ENDING_UNANSWERED and self._may_be_paid and self.outcome is not Outcome.REFUSED
        this.span.end(Outcome.UNKNOWN if lost else self.outcome)
        this.report.job_done = self._job_done and ending != pb.TRY_ENDING_UNANSWERED
        if ending in _FINAL or this.report.job_done:
            calls.tries.kept.drop(calls.key, self.request_id, job_too=this.report.job_done)
        return ending

    def _already_accepted(self) -> PaymentUnconfirmed:
        if not self._goods_received:
            return self._refused("The seller took the payment on an earlier try, and does not answer it again.")
        return AlreadyDelivered(
            f"The purchase {self.request_id!r} was already delivered, and the seller does not deliver it again. "
            "Nothing more was paid. A new request id would buy it again."
        )

    def _refused(self, what: str) -> PaymentUnconfirmed:
        error = PaymentUnconfirmed(f"{what} Retrying will not help, and a new request id would pay again.")
        error.outcome = Outcome.REFUSED
        return error


def _for_the_signer(claim: Settlement | None, payment: Payment, status: int) -> Settlement | None:
    """A seller collects nothing after an error, and seldom says so. The wallet's next payment need not wait for it."""
    if not payment.metered or status < 400 or (claim and claim.collected):
        return claim
    return replace(claim or Settlement(False), success=False)
