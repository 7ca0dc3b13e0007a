"""What should happen to a request, given its earlier attempts and approvals. It changes nothing.

`Authorize` takes the step, and `Inspect` only reports it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from policy.assets import Asset
from policy.decide import Denied, Moment, Passed, admitted, decide, is_usable, judge, recheck
from policy.model import Agent, Customer, Policy, buyer
from policy.order import Offer, Unreadable
from policy.rules import recorded_hold
from policy.verdict import Code, Denial, Finding
from signerd.core import approvals, customers, grants, payments, purchases, tasks
from signerd.core.actors import Caller
from signerd.core.approvals import Approval
from signerd.core.archives import archived_facts
from signerd.core.gate.metering import Meter
from signerd.core.gate.request import Request, Review, moment_for, nonce_for, same_purchase
from signerd.core.payments import Payment
from signerd.core.purchases import RENEWABLE, Purchase
from signerd.core.store.registry import Account
from signerd.core.store.transaction import Transaction

# So that an agent cannot bury a person in requests. The first is for each job, and for what is outside any job.
MAX_WAITING, MAX_WAITING_FOR_CUSTOMER, MAX_WAITING_FOR_AGENT = 5, 15, 100
# A purchase counts once, so nothing else would bound its amounts, or the scopes that it is signed under.
MAX_REQUOTES = 8
MAX_ATTEMPTS = 64


@dataclass(frozen=True, slots=True)
class Sign:
    verdict: Passed
    approval: Approval | None  # the one that lifts its holds
    votes: Sequence[Finding] = ()  # that it was judged with
    granted: bool = False  # that approval is a grant for its job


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
    purchase: Purchase | None = None
    attempts: Sequence[Payment] = ()  # those that are not retired, oldest first
    approval: Approval | None = None  # the latest. A person's no blocks new ones, so if one stands, this is it
    outside: Sequence[Payment] = ()  # transfers under its nonce that signerd has no record of signing


def past_of(tx: Transaction, agent: str, customer: str | None, request_id: str) -> Past:
    nonce = nonce_for(tx, buyer(agent, customer), request_id)
    found = purchases.under(tx, nonce)
    own = next((each for each in found if (each.agent, each.request_id) == (agent, request_id)), None)
    outside = [row for each in found if each is not own for row in payments.attempts(tx, each.id)]
    if own is None:
        return Past(nonce, outside=outside)
    return Past(nonce, own, payments.attempts(tx, own.id), approvals.latest(tx, nonce), outside)


def next_step(
    tx: Transaction, account: Account, request: Request, past: Past, review: Review | None = None
) -> NextStep:
    moment = moment_for(tx, account.name, request.caller.customer, request.caller.task, past.attempts, request.host)
    agent = removed(account) or admitted(moment, account.name)
    if isinstance(agent, Denial):
        return Denied(request.offers[0], agent)
    if full := full_for(tx, moment.customer):
        return Denied(request.offers[0], full)
    if not is_open_to(tx, past, request.caller.task):
        message = "This request id is in use outside this task. Choose another, or wait until that task has ended."
        return Denied(request.offers[0], Denial(Code.REPLAY_DETECTED, "request.other_task", message))
    if past.outside:
        return Denied(request.offers[0], _already_paid(past.outside[0]))
    if archived_facts.has_purchase(tx, past.nonce):
        message = "This request id was used in a month that is archived, and may have been paid. Choose another."
        return Denied(request.offers[0], Denial(Code.REPLAY_DETECTED, "request.archived", message))
    if past.purchase:
        # Each scheme has nonces of its own, so a purchase that changed its scheme could be paid twice.
        own = [each for each in request.offers if isinstance(each, Unreadable) or each.scheme == past.purchase.scheme]
        if not own:
            return _other_scheme(request, past.purchase.scheme, was_signed=bool(past.attempts))
        request = replace(request, offers=own)

    renewing = partial(_approval_to_renew, tx, request, past)
    lifted, cannot_settle = partial(lifted_for, tx, agent), partial(_cannot_settle, tx, request, past)
    step = by_the_rules(moment, agent, request, past.attempts, review, renewing, lifted, cannot_settle)
    if not isinstance(step, Sign):
        return step
    if past.purchase and past.attempts and purchases.is_stranded(tx, past.purchase):
        message = (
            f"This request id was signed from {past.purchase.wallet}, a wallet that the agent has left, and is not "
            "signed again. It may have been paid. To buy the same thing anew, use another id."
        )
        return _denied(step.verdict, Code.REPLAY_DETECTED, "request.rotated", message)
    if (earlier := past.approval) and earlier.state == "denied" and tx.now < earlier.expires_at:
        # It stands for its whole time, whatever has become of the holds and the terms.
        return _denied(step.verdict, Code.APPROVAL_DENIED, "approval.denied", "A person denied this payment.")
    return _held(tx, request, past, step) if step.verdict.holds else step


def by_the_rules(
    moment: Moment,
    agent: Agent,
    request: Request,
    attempts: Sequence[Payment],
    review: Review | None,
    approval_to_renew: Callable[[Offer], Approval | None],
    lifted: Callable[[Payment], Collection[str]],
    cannot_settle: Callable[[Payment], bool] = lambda payment: False,
) -> Sign | Repeat | BeingSigned | Denied:
    """The step before any person's answer: a `Sign` may still have holds. It reads no store, so replay shares it."""
    order, offers, approval = request.order, request.offers, None
    if attempts:
        if attempts[-1].state == "reserved":
            return BeingSigned(attempts[-1])
        if (offer := _offer_again(moment.policy, request, attempts)) is None:
            return _other_terms(request)
        if denial := _used_up(request, attempts):
            return Denied(offer, denial)
        if (same := _still_usable(offer, attempts, agent, moment.now)) and not cannot_settle(same):
            asset = recheck(moment, order, offer, lifted(same))
            return Denied(offer, asset) if isinstance(asset, Denial) else Repeat(same, offer, asset)
        if len(attempts) >= MAX_ATTEMPTS:
            return _other_terms(request)
        offers, approval = [offer], approval_to_renew(offer)

    # A renewal keeps the holds that were approved, and with them the cap and the budgets for approved payments.
    votes = [recorded_hold(tag, message) for tag, message in approval.holds.items()] if approval else []
    verdict = judge(moment, order, offers[0], votes) if votes else decide(moment, order, offers)
    if review and isinstance(verdict, Passed) and verdict.offer == review.offer:
        votes += review.findings
        verdict = judge(moment, order, review.offer, votes)
    return verdict if isinstance(verdict, Denied) else Sign(verdict, approval, votes)


def removed(account: Account) -> Denial | None:
    if account.removed_at is None:
        return None
    return Denial(Code.POLICY_INACTIVE, "agent.removed", f"Agent {account.name} has been removed.")


def full_for(tx: Transaction, customer: Customer | None) -> Denial | None:
    full = customers.has_no_room(tx, customer) if customer else None
    return Denial(Code.RATE_LIMITED, "customer.too_many", full) if full else None


def covers(approval: Approval, request: Request, offer: Offer) -> bool:
    alike = same_purchase(approval, request.order, offer) and offer.payee == approval.payee
    return alike and offer.amount <= int(approval.amount)


def is_renewable(tx: Transaction, approval: Approval) -> bool:
    """For a day from its first use, unless a freeze, its credential's revocation or its task's end has come between."""
    credential = tx.registry.credentials.get(approval.used_with or "")
    if credential is None or credential.revoked_at is not None or tx.now >= (approval.ended_at or 0) + RENEWABLE:
        return False
    return all(task.is_open(tx.now) for task in tasks.chain(tx, approval.task))


def lifted_for(tx: Transaction, agent: Agent, payment: Payment) -> Collection[str]:
    """The holds that a person lifted for it. A grant for a large payment gives a small one no higher cap."""
    if (approval := approvals.get(tx, payment.approval or "")) is None:
        return ()
    if approval.nonce == payment.nonce:
        return approval.holds
    at, above = agent.approval.at, agent.approval.two_approvers_above
    is_large = (at is not None and payment.cost >= at) or (above is not None and payment.cost > above)
    lifted = grants.lifts(approval) - (set() if is_large else grants.OF_THE_PRICE)
    # Nothing records whether this one's price had jumped too, so a new policy holds it to the agent's own cap.
    return lifted if payment.policy_hash == tx.state.policy_hash else lifted - {grants.PRICE_JUMP}


def is_open_to(tx: Transaction, past: Past, task: str | None) -> bool:
    """No worker gets a signature or an approval from outside its task by guessing an id, unless that task has ended."""
    users = {each.task for each in (*past.attempts, past.approval) if each}
    return all(
        tasks.is_within(tx, user, task) or (user and not tasks.chain(tx, user)[-1].is_open(tx.now)) for user in users
    )


def _approval_to_renew(tx: Transaction, request: Request, past: Past, offer: Offer) -> Approval | None:
    """Never another purchase's grant, which must still stand for each new signature."""
    used = (approvals.get(tx, each.approval) for each in reversed(past.attempts) if each.approval)
    own = (each for each in used if each and each.nonce == past.nonce)
    return next((each for each in own if covers(each, request, offer) and is_renewable(tx, each)), None)


def _offer_again(policy: Policy, request: Request, attempts: Sequence[Payment]) -> Offer | None:
    """The offer that may be paid under a request id that was signed before. Terms that it was signed on come first."""
    pin, addresses = policy.pins.get(request.order.target.origin), {each.payee for each in attempts}
    alike = [
        offer
        for offer in request.offers
        if isinstance(offer, Offer)
        and same_purchase(attempts[-1], request.order, offer)
        and (offer.payee in addresses or (pin and (pin.pay_to is None or offer.payee in pin.pay_to)))
    ]
    for attempt in reversed(attempts):
        if priced := [offer for offer in alike if offer.amount == int(attempt.amount)]:
            return next((offer for offer in priced if offer.payee == attempt.payee), priced[0])
    if not request.requote or len({each.amount for each in attempts}) > MAX_REQUOTES:
        return None
    # The rules hold a rise to the caller's maximum.
    highest, may_rise = max(int(each.amount) for each in attempts), request.order.max_amount is not None
    return min((o for o in alike if may_rise or o.amount <= highest), key=lambda offer: offer.amount, default=None)


def _still_usable(offer: Offer, attempts: Sequence[Payment], agent: Agent, now: int) -> Payment | None:
    """Once a purchase has settled, none of its signatures can be spent, and each is as good to show as a new one."""
    has_settled = any(each.state == "settled" for each in attempts)
    for each in reversed(attempts):
        alike = (each.payee, int(each.amount), each.facilitator) == (offer.payee, offer.amount, offer.facilitator)
        # Another payment may have taken the turn of one that was waived, so that is signed anew.
        stands = each.state == "signed" and not each.is_waived
        if alike and (has_settled or stands) and is_usable(each.valid_before, agent, now):
            return each
    return None


def _cannot_settle(tx: Transaction, request: Request, past: Past, payment: Payment) -> bool:
    return payment.is_metered and Meter(tx, payment.place, past.attempts, request.host).strands(payment)


def _other_terms(request: Request) -> Denied:
    readable = next((offer for offer in request.offers if isinstance(offer, Offer)), None)
    if readable is None and isinstance(first := request.offers[0], Unreadable):
        return Denied(first, first.denial)
    message = "This request id was signed for another origin, method, path, scheme, network, asset, payee or amount."
    if request.requote:
        message += f" A requote changes only the amount, up to {MAX_REQUOTES} times, and a rise needs max_amount."
    return Denied(readable or request.offers[0], Denial(Code.REPLAY_DETECTED, "request.other_terms", message))


def _other_scheme(request: Request, scheme: str, *, was_signed: bool) -> Denied:
    message = f'This purchase began in the scheme "{scheme}", which the seller does not offer now.'
    message += " Its payment may have been collected, or still may, so buying it anew could pay twice." * was_signed
    return Denied(request.offers[0], Denial(Code.REPLAY_DETECTED, "request.other_terms", message))


def _already_paid(payment: Payment) -> Denial:
    message = f"This request id was paid in transaction {payment.transaction}."
    return Denial(Code.ALREADY_PAID, "request.settled", message, transaction=payment.transaction)


def _used_up(request: Request, attempts: Sequence[Payment]) -> Denial | None:
    """A seller may want to see the payment again before it hands over what was paid for, which then costs nothing."""
    if settled := next((each for each in attempts if each.state == "settled"), None):
        return None if request.resumed else _already_paid(settled)
    if any(attempt.refunded for attempt in attempts):
        message = "This request id was paid and refunded, and nothing more can be paid under it."
        return Denial(Code.ALREADY_PAID, "request.refunded", message)
    if any(attempt.state == "cancelled" for attempt in attempts):
        message = "This request id was cancelled on chain, and nothing can be paid under it."
        return Denial(Code.REPLAY_DETECTED, "request.cancelled", message)
    return None


def _held(tx: Transaction, request: Request, past: Past, step: Sign) -> NextStep:
    verdict = step.verdict

    def shows_its_holds(approval: Approval) -> bool:
        """A person approves the holds that were shown, and no others."""
        return all(hold.tag in approval.holds for hold in verdict.holds)

    if step.approval and shows_its_holds(step.approval):
        return step
    earlier = past.approval if past.approval and covers(past.approval, request, verdict.offer) else None
    if earlier and shows_its_holds(earlier) and earlier.state == "approved" and not earlier.under:
        return replace(step, approval=earlier)
    holds = [hold.tag for hold in verdict.holds]
    if grant := grants.answering(tx, request.caller.task, request.order, verdict.offer, holds):
        return replace(step, approval=grant, granted=True)
    if earlier:
        if shows_its_holds(earlier) and earlier.state == "pending":
            return Ask(verdict, earlier)
        if earlier.state in ("expired", "uncollected") and not earlier.told and earlier.task == request.caller.task:
            message = "The approval ran out or was ended by a freeze. Sending the request again asks anew."
            return _denied(verdict, Code.APPROVAL_EXPIRED, "approval.expired", message)

    waiting = [a for a in approvals.still_open(tx, request.order.agent) if a.state == "pending"]
    others = [each for each in waiting if each.nonce != past.nonce]
    for whose, own, most in _shares(tx, request.caller, request.order.agent, others):
        if len(own) >= most:
            message = f"{whose} already has {most} approvals waiting, which is the limit."
            return _denied(verdict, Code.RATE_LIMITED, "approval.too_many", message, min(a.expires_at for a in own))
    return Ask(verdict, None)


def _shares(
    tx: Transaction, caller: Caller, agent: str, waiting: list[Approval]
) -> list[tuple[str, list[Approval], int]]:
    """Each limit on waiting approvals that the caller is under: whose it is, those that fill it, and its size."""
    job = tasks.job_of(tx, caller.task)
    of_customer = [each for each in waiting if each.customer == caller.customer]
    of_job = [each for each in of_customer if tasks.job_of(tx, each.task) == job]
    whole = f"Customer {caller.customer}" if caller.customer else f"Agent {agent}"
    return [
        (f"Job {job}" if job else whole, of_job, MAX_WAITING),
        (whole, of_customer if caller.customer else [], MAX_WAITING_FOR_CUSTOMER),
        (f"Agent {agent}", waiting, MAX_WAITING_FOR_AGENT),
    ]


def _denied(verdict: Passed, code: Code, tag: str, message: str, retry_at: int | None = None) -> Denied:
    return Denied(verdict.offer, Denial(code, tag, message, retry_at), cost=verdict.cost)
