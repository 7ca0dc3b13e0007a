"""What should happen to a request, given its earlier attempts and approvals. It changes nothing.

`Authorize` takes the step, and `Inspect` only reports it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from policy.assets import Asset
from policy.decide import Denied, Moment, Passed, Verdict, admitted, decide, is_usable, judge, recheck
from policy.model import Agent
from policy.purchase import Offer, Unreadable
from policy.verdict import Code, Denial
from signerd.gate.request import Request, Review, moment_for, same_purchase
from signerd.store import approvals, payments, tasks
from signerd.store.approvals import Approval
from signerd.store.payments import Payment
from signerd.store.registry import Account
from signerd.store.transaction import Transaction

# So that an agent cannot bury a person in requests.
MAX_WAITING = 5
# A requote uses no more budget, so nothing else would bound them.
MAX_REQUOTES = 8


@dataclass(frozen=True, slots=True)
class Sign:
    verdict: Passed
    approval: Approval | None  # the one that lifts its holds
    replaces: Payment | None = None  # for a requote, the signature whose place it takes in the budgets


@dataclass(frozen=True, slots=True)
class Ask:
    verdict: Passed
    waiting: Approval | None  # the approval that already asks for this


@dataclass(frozen=True, slots=True)
class Repeat:
    payment: Payment
    offer: Offer
    asset: Asset


@dataclass(frozen=True, slots=True)
class BeingSigned:
    payment: Payment


NextStep = Sign | Ask | Repeat | BeingSigned | Denied


@dataclass(frozen=True, slots=True)
class Past:
    """What has happened under one request id."""

    nonce: str
    attempts: Sequence[Payment]  # those that were not voided, oldest first
    approval: Approval | None  # the latest. A person's no blocks new ones, so if one stands, this is it


def past_of(tx: Transaction, nonce: str) -> Past:
    return Past(nonce, payments.attempts(tx, nonce), approvals.latest(tx, nonce))


def next_step(
    tx: Transaction, account: Account, request: Request, past: Past, review: Review | None = None
) -> NextStep:
    moment_without = partial(moment_for, tx, past.nonce, request.caller.task)
    moment = moment_without(None)
    agent = removed(account) or admitted(moment, account.name)
    if isinstance(agent, Denial):
        return Denied(request.offers[0], agent)
    if denial := _of_another_task(tx, request, past):
        return Denied(request.offers[0], denial)

    step = by_the_rules(moment, agent, request, past.attempts, review, moment_without, partial(approvals.holds_of, tx))
    if not isinstance(step, Sign):
        return step
    verdict, replaces = step.verdict, step.replaces
    if (earlier := past.approval) and earlier.state == "denied" and tx.now < earlier.expires_at:
        # It stands for its whole time, whatever has become of the holds and the terms.
        return _denied(verdict, Code.APPROVAL_DENIED, "approval.denied", "A person denied this payment.")
    return _held(tx, request, past, verdict, replaces) if verdict.holds else step


def by_the_rules(
    moment: Moment,
    agent: Agent,
    request: Request,
    attempts: Sequence[Payment],
    review: Review | None,
    moment_without: Callable[[Payment], Moment],
    holds_of: Callable[[str | None], Collection[str]],
) -> Sign | Repeat | BeingSigned | Denied:
    """The step before any person's answer: a `Sign` may still have holds. It reads no store, so replay shares it."""
    purchase, offers, replaces = request.purchase, request.offers, None
    if attempts:
        if attempts[-1].state == "reserved":
            return BeingSigned(attempts[-1])
        offer, same = _offer_again(request, attempts)
        if offer is None:
            return _other_terms(request)
        if denial := _spent(attempts):
            return Denied(offer, denial)
        if same and same.state == "signed" and is_usable(same.valid_before, agent, moment.now):
            asset = recheck(moment, purchase, offer, holds_of(same.approval))
            return Denied(offer, asset) if isinstance(asset, Denial) else Repeat(same, offer, asset)
        offers = [offer]
        replaces = next((each for each in reversed(attempts) if each.is_counted), None) if not same else None

    verdict = _decide(moment, request, offers, review)
    if replaces:
        instead = _decide(moment_without(replaces), request, offers, review)
        # It stands in for the earlier signature only where both count against the same budgets. Otherwise both count.
        if isinstance(instead, Denied) or (instead.scopes, instead.allowance) == (
            replaces.scope_keys,
            replaces.allowance,
        ):
            verdict = instead
        else:
            replaces = None
    return verdict if isinstance(verdict, Denied) else Sign(verdict, None, replaces)


def removed(account: Account) -> Denial | None:
    if account.removed_at is None:
        return None
    return Denial(Code.POLICY_INACTIVE, "agent.removed", f"Agent {account.name} has been removed.")


def covers(approval: Approval, request: Request, offer: Offer) -> bool:
    return same_purchase(approval, request.purchase, offer) and offer.amount <= int(approval.amount)


def _decide(moment: Moment, request: Request, offers: Sequence[Offer | Unreadable], review: Review | None) -> Verdict:
    verdict = decide(moment, request.purchase, offers)
    if review and isinstance(verdict, Passed) and verdict.offer == review.offer:
        return judge(moment, request.purchase, review.offer, review.findings)
    return verdict


def _of_another_task(tx: Transaction, request: Request, past: Past) -> Denial | None:
    """No worker gets a signature or an approval from outside its task by guessing an id, unless that task has ended."""
    for user in {each.task for each in (*past.attempts, past.approval) if each}:
        if not tasks.is_within(tx, user, request.caller.task) and not (
            user and not tasks.chain(tx, user)[-1].is_open(tx.now)
        ):
            message = "This request id is in use outside this task. Choose another, or wait until that task has ended."
            return Denial(Code.REPLAY_DETECTED, "request.other_task", message)
    return None


def _offer_again(request: Request, attempts: Sequence[Payment]) -> tuple[Offer | None, Payment | None]:
    """The offer that may be paid under a request id that was signed before, and the last attempt on just its terms."""
    alike = [o for o in request.offers if isinstance(o, Offer) and same_purchase(attempts[-1], request.purchase, o)]
    for attempt in reversed(attempts):
        if offer := next((each for each in alike if each.amount == int(attempt.amount)), None):
            return offer, attempt
    if not request.requote or len({each.amount for each in attempts}) > MAX_REQUOTES:
        return None, None
    # The rules hold a rise to the caller's maximum.
    highest, may_rise = max(int(each.amount) for each in attempts), request.purchase.max_amount is not None
    return next((each for each in alike if may_rise or each.amount <= highest), None), None


def _other_terms(request: Request) -> Denied:
    readable = next((offer for offer in request.offers if isinstance(offer, Offer)), None)
    if readable is None and isinstance(first := request.offers[0], Unreadable):
        return Denied(first, first.denial)
    message = "This request id was signed for another origin, method, path, network, asset, payee or amount."
    if request.requote:
        message += f" A requote changes only the amount, up to {MAX_REQUOTES} times, and a rise needs max_amount."
    return Denied(readable or request.offers[0], Denial(Code.REPLAY_DETECTED, "request.other_terms", message))


def _spent(attempts: Sequence[Payment]) -> Denial | None:
    for attempt in attempts:
        if attempt.state == "settled":
            message = f"This request id was paid in transaction {attempt.transaction}."
            return Denial(Code.ALREADY_PAID, "request.settled", message, transaction=attempt.transaction)
    if any(attempt.state == "cancelled" for attempt in attempts):
        message = "This request id was cancelled on chain, and nothing can be paid under it."
        return Denial(Code.REPLAY_DETECTED, "request.cancelled", message)
    return None


def _held(tx: Transaction, request: Request, past: Past, verdict: Passed, replaces: Payment | None) -> NextStep:
    if (earlier := past.approval) and covers(earlier, request, verdict.offer):
        # A person approves the holds that were shown, and no others.
        shown = all(hold.tag in earlier.holds for hold in verdict.holds)
        requoted = replaces and replaces.approval == earlier.id and tx.now < earlier.expires_at
        if shown and (earlier.state == "approved" or requoted):
            return Sign(verdict, earlier, replaces)
        if shown and earlier.state == "pending":
            return Ask(verdict, earlier)
        if earlier.state in ("expired", "uncollected") and not earlier.told and earlier.task == request.caller.task:
            message = "The approval ran out or was ended by a freeze. Sending the request again asks anew."
            return _denied(verdict, Code.APPROVAL_EXPIRED, "approval.expired", message)

    agent = request.purchase.agent
    waiting = [a for a in approvals.still_open(tx, agent) if a.state == "pending" and a.nonce != past.nonce]
    if len(waiting) >= MAX_WAITING:
        message = f"Agent {agent} already has {len(waiting)} approvals waiting, which is the limit."
        return _denied(verdict, Code.RATE_LIMITED, "approval.too_many", message, min(a.expires_at for a in waiting))
    return Ask(verdict, None)


def _denied(verdict: Passed, code: Code, tag: str, message: str, retry_at: int | None = None) -> Denied:
    return Denied(verdict.offer, Denial(code, tag, message, retry_at), cost=verdict.cost)
