"""What should happen to a request, given its earlier attempts and approvals. It changes nothing.

`Authorize` acts on the ruling, and `Inspect` only reports it.
"""

from dataclasses import dataclass

from policy.assets import Asset
from policy.decide import Moment, Passed, Refused, admitted, decide, is_usable, judge, recheck
from policy.purchase import Offer, Unreadable
from policy.verdict import Code, Denial
from signerd.gate.request import Request, Review, same_terms
from signerd.store import approvals, payments
from signerd.store.approvals import Approval
from signerd.store.payments import Payment
from signerd.store.registry import Account
from signerd.store.transaction import Transaction

# So that an agent cannot bury a person in requests.
MAX_WAITING = 5


@dataclass(frozen=True, slots=True)
class Sign:
    verdict: Passed
    approval: Approval | None


@dataclass(frozen=True, slots=True)
class Ask:
    verdict: Passed
    waiting: Approval | None  # the approval that already asks for this
    outdated: Approval | None = None  # one under the same request id that asks for something else


@dataclass(frozen=True, slots=True)
class Repeat:
    payment: Payment
    offer: Offer
    asset: Asset


@dataclass(frozen=True, slots=True)
class BeingSigned:
    payment: Payment


@dataclass(frozen=True, slots=True)
class Deny:
    refused: Refused
    approval: Approval | None = None


NextStep = Sign | Ask | Repeat | BeingSigned | Deny


def next_step(
    tx: Transaction, moment: Moment, account: Account, request: Request, nonce: str, review: Review | None = None
) -> NextStep:
    purchase, first = request.purchase, request.offers[0]
    agent = removed(account) or admitted(moment, account.name)
    if isinstance(agent, Denial):
        return Deny(Refused(first, agent))

    offers = request.offers
    if attempts := payments.attempts(tx, nonce):
        last = attempts[-1]
        if last.state == "reserved":
            return BeingSigned(last)
        offer = next((o for o in offers if isinstance(o, Offer) and same_terms(last, purchase, o)), None)
        if offer is None:
            return Deny(_other_terms(request))
        if denial := _spent(attempts):
            return Deny(Refused(offer, denial))
        if last.state == "signed" and is_usable(last.valid_before, agent, tx.now):
            asset = recheck(moment, purchase, offer, approved=last.approval is not None)
            return Deny(Refused(offer, asset)) if isinstance(asset, Denial) else Repeat(last, offer, asset)
        offers = [offer]

    verdict = decide(moment, purchase, offers)
    if review and isinstance(verdict, Passed) and verdict.offer == review.offer:
        verdict = judge(moment, purchase, review.offer, review.findings)
    if isinstance(verdict, Refused):
        return Deny(verdict)
    return _held(tx, request, nonce, verdict) if verdict.holds else Sign(verdict, None)


def removed(account: Account) -> Denial | None:
    if account.removed_at is None:
        return None
    return Denial(Code.POLICY_INACTIVE, "agent.removed", f"Agent {account.name} has been removed.")


def _other_terms(request: Request) -> Refused:
    readable = next((offer for offer in request.offers if isinstance(offer, Offer)), None)
    if readable is None and isinstance(first := request.offers[0], Unreadable):
        return Refused(first, first.denial)
    message = "This request id was signed for another origin, method, path, network, asset, payee or amount."
    return Refused(readable or request.offers[0], Denial(Code.REPLAY_DETECTED, "request.other_terms", message))


def _spent(attempts: list[Payment]) -> Denial | None:
    for attempt in attempts:
        if attempt.state == "settled":
            message = f"This request id was paid in transaction {attempt.transaction}."
            return Denial(Code.ALREADY_PAID, "request.settled", message, transaction=attempt.transaction)
    if any(attempt.state == "cancelled" for attempt in attempts):
        message = "This request id was cancelled on chain, and nothing can be paid under it."
        return Denial(Code.REPLAY_DETECTED, "request.cancelled", message)
    return None


def _held(tx: Transaction, request: Request, nonce: str, verdict: Passed) -> NextStep:
    def deny(code: Code, tag: str, message: str, retry_at: int | None = None) -> Refused:
        return Refused(verdict.offer, Denial(code, tag, message, retry_at), cost=verdict.cost)

    earlier = approvals.latest(tx, nonce)
    if earlier and same_terms(earlier, request.purchase, verdict.offer):
        # A person approves the holds that were shown, and no others.
        shown = all(hold.tag in earlier.holds for hold in verdict.holds)
        if earlier.state == "approved" and shown:
            return Sign(verdict, earlier)
        if earlier.state == "pending" and shown:
            return Ask(verdict, earlier)
        if earlier.state == "denied" and tx.now < earlier.expires_at:
            return Deny(deny(Code.APPROVAL_DENIED, "approval.denied", "A person denied this payment."), earlier)
        if earlier.state in ("expired", "uncollected") and not earlier.told:
            message = "The approval ran out or was ended by a freeze. Sending the request again asks anew."
            return Deny(deny(Code.APPROVAL_EXPIRED, "approval.expired", message), earlier)

    agent = request.purchase.agent
    waiting = [a for a in approvals.still_open(tx, agent) if a.state == "pending" and a.nonce != nonce]
    if len(waiting) >= MAX_WAITING:
        message = f"Agent {agent} already has {len(waiting)} approvals waiting, which is the limit."
        return Deny(deny(Code.RATE_LIMITED, "approval.too_many", message, min(a.expires_at for a in waiting)))
    return Ask(verdict, None, earlier if earlier and earlier.is_open else None)
