"""Which purchase a request belongs to, before step 1 decides it. A request with no id continues an earlier one if:

1. it is the same request, from the same agent, customer, task and caller, and that one had no id either;
2. no client has reported that its caller got the goods, or a final refusal;
3. no try is still working on it, since equal calls in parallel are separate purchases;
4. it has not lapsed (see `Unfinished.ended`).

Nothing here can allow a payment. It only chooses the request id that the four steps go on with.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

from policy.model import buyer
from policy.order import Offer, Order
from policy.origin import Target
from policy.window import SECOND
from signerd.core import clock, covers, payments, purchases, tasks
from signerd.core.actors import Caller
from signerd.core.approvals import Approval
from signerd.core.clock import require_clock
from signerd.core.gate import unfinished
from signerd.core.gate.history import request_key
from signerd.core.gate.next_step import Past, is_open_to, past_of
from signerd.core.gate.request import NO_OFFER, Claim, Ending, Report, Request, Try, identify, keyed
from signerd.core.gate.steps import Reserved
from signerd.core.gate.unfinished import GONE_AFTER, JobLink, Unfinished
from signerd.core.purchases import RENEWABLE
from signerd.core.store.entries import PaymentReported
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, Unavailable

T = TypeVar("T")

# A client's silence may be the signer's own, as after a restart. So a request always waits this long for it.
LEAST_WAIT = 2 * SECOND


class Standing(NamedTuple):
    """What a client is told of the purchase, beside the answer."""

    request_id: str
    signed_before: bool = False
    received: bool = False
    polls: bool = False
    watched: bool = False


@dataclass(frozen=True, slots=True)
class Instead:
    """Nothing is decided yet: go back to step 1 with this request, after a pause if it `waits`."""

    request: Request
    waits: bool = False


def within_purchase(
    tx: Transaction, request: Request, step_one: Callable[..., T]
) -> tuple[Standing, T | Unavailable] | Instead:
    """Finds the request's purchase, runs step 1 for it, and notes that this try is working on it."""
    agent, this_try = request.order.agent, request.this_try
    identify(tx, request.caller, agent)
    require_clock(tx)
    if refusal := clock.refusal(tx, request.caller.actor, agent, request.caller_time):
        return Standing(request.request_id), refusal
    if request.waiting_since:
        # One of them may be about a try that was waiting too, and has only now been given the purchase.
        take_reports(
            tx,
            request.caller,
            agent,
            [Report(r.of, r.request_id, r.ending, customer=r.customer) for r in request.reports],
        )
    past = past_of(tx, agent, request.caller.customer, request.request_id)
    if this_try and not past.purchase:
        if this_try.id_from_try and this_try.identity:
            # The try that made the id never got here, and may have been a retry itself.
            request = replace(request, nameless=True)
        if instead := _look_for_earlier(tx, request, this_try):
            return instead
    if not past.purchase or not is_open_to(tx, past, request.caller.task):
        outcome = step_one(tx, request, past=past)
        watched = bool(request.nameless and this_try and not past.purchase and _watch(tx, request, this_try, outcome))
        return Standing(request.request_id, watched=watched), outcome

    purchase, row = past.purchase, None
    polls = bool(this_try and _is_poll(tx, request, past))
    if polls:
        request = _as_its_job(request, past)
    elif this_try and (row := unfinished.get(tx, purchase.id)):
        row = _taken_over(tx, row, request, this_try)
    resumed = (polls or row is not None) and tx.now < purchase.at + RENEWABLE
    outcome = step_one(tx, replace(request, resumed=resumed), past=past)
    if row:
        unfinished.save(tx, _following(row, outcome))
    signed_before = any(each.signature for each in past.attempts)
    return Standing(request.request_id, signed_before, bool(purchase.received), polls, row is not None), outcome


def as_continued(tx: Transaction, request: Request, this_try: Try) -> Request:
    """For `Inspect`, which changes nothing and cannot wait. So it takes another client's try to be about to end."""
    agent = request.order.agent
    if request.nameless:
        cookies, client = _cookies(tx, this_try), keyed(tx, "client", agent, this_try.client)
        rows = unfinished.alike(tx, _request_key(tx, request, this_try), client, tx.now + 1)
        found = (r.purchase for r in rows if _has_all(cookies, r.cookies) and (r.client or not r.has_lapsed(tx.now)))
        if earlier := _job_polled(tx, request, this_try) or next(found, None):
            request = replace(_continuing(tx, request, earlier).request, requote=True)
    past = past_of(tx, agent, request.caller.customer, request.request_id)
    if not past.purchase or not is_open_to(tx, past, request.caller.task):
        return request
    if polls := _is_poll(tx, request, past):
        request = _as_its_job(request, past)
    resumed = polls or unfinished.get(tx, past.purchase.id) is not None
    return replace(request, resumed=resumed and tx.now < past.purchase.at + RENEWABLE)


def take_reports(tx: Transaction, caller: Caller, agent: str, reports: Iterable[Report]) -> int:
    """None of it changes a budget. Returns how many entries it journaled beyond each payment's first claim."""
    identify(tx, caller, agent)
    extra = 0
    for report in reports:
        whose = caller if caller.task else caller._replace(customer=report.customer)
        if report.claim:
            with suppress(NotFound):
                extra += note_claim(tx, whose, agent, report.claim) == "changed"
        _take_report(tx, whose, agent, report)
    return extra


def note_claim(tx: Transaction, caller: Caller, agent: str, claim: Claim) -> Literal["first", "changed", "known"]:
    """Notes what the seller is said to have answered to a payment, which changes no budget."""
    identify(tx, caller, agent)
    payment = payments.get(tx, claim.payment)
    # A restarted job may have been given the signature of a task that has ended.
    if not (
        payment
        and payment.agent == agent
        and caller.customer in (None, payment.customer)
        and (tasks.is_within(tx, payment.task, caller.task) or caller.task in payments.lately_repeated_for(tx, payment))
    ):
        raise NotFound(
            f"Agent {agent} has no payment {claim.payment}{f' in task {caller.task}' if caller.task else ''}."
        )
    if payment.signature is None:
        raise NotFound(f"Payment {payment.id} was never signed.")
    first = payment.seller_success is None and payment.seller_transaction is None
    amount = str(claim.amount) if payment.is_metered and claim.amount is not None and claim.success else None
    if claim.pending:
        is_news = first and bool(claim.transaction)
    elif claim.success:
        # A signature that a seller charged nothing for can still be settled later.
        is_news = not payment.seller_success or (amount is not None and int(amount) > int(payment.seller_amount or -1))
    else:
        # A success stays: a seller refuses a nonce that it has been paid with.
        is_news = payment.seller_success is None and not purchases.get(tx, payment.purchase).accepted
    if not is_news:
        return "known"
    success = None if claim.pending else claim.success
    payments.note_claim(tx, payment, success, claim.transaction or payment.seller_transaction, amount)
    if payment.permit_nonce is not None:
        covers.ask_for_allowance(tx, payment.place)  # so that the wallet's next payment need not wait
    said = {"transaction": claim.transaction or None, "error": claim.error or None, "amount": amount}
    tx.record(
        caller.actor,
        PaymentReported(agent=agent, payment=payment.id, success=success, pending=claim.pending or None, **said),
    )
    return "first" if first else "changed"


def keep_working(tx: Transaction, clients: Collection[tuple[str, str]]) -> None:
    """For each agent and client that has a KeepTries call open."""
    unfinished.heard_from(tx, [keyed(tx, "client", agent, client) for agent, client in clients])


def _look_for_earlier(tx: Transaction, request: Request, this_try: Try) -> Instead | None:
    agent = request.order.agent
    # This call was made before and its answer was lost, or a caller retries with the id that its client then gave it.
    for try_id in dict.fromkeys([request.request_id, this_try.id] if request.nameless else [request.request_id]):
        if row := unfinished.of_try(tx, try_key := keyed(tx, "try", request.buyer, try_id)):
            return _continuing(tx, request, row.purchase)
    if job := _job_polled(tx, request, this_try):
        return _continuing(tx, request, job)
    if not request.nameless:
        return None

    cookies = _cookies(tx, this_try)
    since, client, waits = request.waiting_since or tx.now, keyed(tx, "client", agent, this_try.client), False
    for row in unfinished.alike(tx, _request_key(tx, request, this_try), client, since):
        if not _has_all(cookies, row.cookies):
            continue
        if row.has_followed(try_key):
            return _continuing(tx, request, row.purchase)
        if row.client is not None:
            if tx.now < max(row.heard_at + GONE_AFTER, since + LEAST_WAIT):
                waits = True
                continue
            row = row.ended(row.heard_at, unanswered=True)
        if row.has_lapsed(tx.now):
            unfinished.remove(tx, row.purchase)
        else:
            unfinished.save(tx, _working(tx, row, request, this_try))
            return _continuing(tx, request, row.purchase)
    return Instead(replace(request, waiting_since=since), waits=True) if waits else None


def _job_polled(tx: Transaction, request: Request, this_try: Try) -> int | None:
    if (request.nameless or this_try.id_from_key) and request.order.method == "GET":
        link, cookies = keyed(tx, "link", request.buyer, request.link), _cookies(tx, this_try)
        for job in unfinished.links_for(tx, link, _caller_key(tx, request.caller, this_try)):
            if _has_all(cookies, job.cookies) and tx.now < purchases.get(tx, job.purchase).at + RENEWABLE:
                return job.purchase
    return None


def _continuing(tx: Transaction, request: Request, purchase: int) -> Instead:
    return Instead(replace(request, request_id=purchases.get(tx, purchase).request_id, nameless=False))


def _watch(tx: Transaction, request: Request, this_try: Try, outcome: object) -> bool:
    """For a request with no id whose step 1 may have made a new purchase."""
    if isinstance(outcome, Reserved | Approval):
        unfinished.add(tx, _following(_begun(tx, tx.state.last_purchase, request, this_try), outcome))
        return True
    return False


def _begun(tx: Transaction, purchase: int, request: Request, this_try: Try) -> Unfinished:
    keys = _request_key(tx, request, this_try), _as_stored(_cookies(tx, this_try))
    row = Unfinished(purchase, *keys, keyed(tx, "try", request.buyer, this_try.id), None, 0)
    return _working(tx, row, request, this_try)


def _taken_over(tx: Transaction, row: Unfinished, request: Request, this_try: Try) -> Unfinished | None:
    """For a request that names the purchase. It leaves another try that is working on it alone."""
    try_key = keyed(tx, "try", request.buyer, this_try.id)
    is_own = row.last_try == try_key
    if is_own and row.client is None:
        return row  # a late copy of a call, whose try has ended and will not be reported again
    if not is_own and (request.nameless or row.has_followed(try_key)):
        return None  # the same, of a try that a later one has followed
    if row.client is not None and not is_own:
        if tx.now < row.heard_at + GONE_AFTER:
            return None
        row = row.ended(row.heard_at, unanswered=True)
    return _working(tx, row, request, this_try)


def _working(tx: Transaction, row: Unfinished, request: Request, this_try: Try) -> Unfinished:
    """One client works for all of its agent's customers."""
    client = keyed(tx, "client", request.order.agent, this_try.client)
    return row.taken_by(keyed(tx, "try", request.buyer, this_try.id), client, tx.now)


def _following(row: Unfinished, outcome: object) -> Unfinished:
    if isinstance(outcome, Approval):
        return row._replace(held_until=outcome.expires_at)
    if isinstance(outcome, Reserved):
        # Tries that were only held, or that failed at the device, do not use up its time.
        return row._replace(held_until=0, first_ended_at=None if outcome.is_first else row.first_ended_at)
    return row


def _is_poll(tx: Transaction, request: Request, past: Past) -> bool:
    link = keyed(tx, "link", request.buyer, request.link)
    return bool(past.purchase and past.attempts and unfinished.is_linked(tx, link, past.purchase.id))


def _as_its_job(request: Request, past: Past) -> Request:
    """A poll asks for the job's own payment, so the rules judge the job's request, on terms that it was signed on."""
    signed = [each for each in past.attempts if each.state == "settled"] or past.attempts
    offers = [
        offer
        for each in reversed(signed)
        for offer in request.offers
        if isinstance(offer, Offer)
        and (offer.scheme, offer.chain_id, offer.asset, offer.payee, str(offer.amount))
        == (each.scheme, each.chain_id, each.asset, each.payee, each.amount)
    ]
    last = signed[-1]
    offer = (
        offers[0]
        if offers
        else Offer(
            NO_OFFER,
            last.chain_id,
            last.asset,
            last.payee,
            int(last.amount),
            scheme=last.scheme,
            facilitator=last.facilitator,
        )
    )
    job = Order(last.agent, Target(last.origin, last.path, ""), last.method, "", request.order.quote_age)
    return replace(request, order=job, offers=[offer], requote=False)


def _take_report(tx: Transaction, caller: Caller, agent: str, report: Report) -> None:
    row = unfinished.of_try(tx, keyed(tx, "try", buyer(agent, caller.customer), report.of.id))
    past = None
    if row is None or report.links or report.job_done:
        request_id = purchases.get(tx, row.purchase).request_id if row else report.request_id
        past = past_of(tx, agent, caller.customer, request_id)
    if row:
        purchase = row.purchase
    elif past and past.purchase and is_open_to(tx, past, caller.task):
        purchase = past.purchase.id
    else:
        return

    if report.ending and past and past.purchase and past.purchase.awaited:
        purchases.note_ended(tx, purchase)
    if report.ending is Ending.DELIVERED:
        purchases.note_received(tx, purchase)
    if report.ending in (Ending.DELIVERED, Ending.REFUSED):
        unfinished.remove(tx, purchase)
    elif report.ending and row and row.client is not None:
        lasting = _as_stored(_cookies(tx, report.of).intersection(row.cookies.split()))
        unfinished.save(tx, row._replace(cookies=lasting).ended(tx.now, unanswered=report.ending is Ending.UNANSWERED))
    elif report.taken_back and not unfinished.get(tx, purchase):
        purchases.note_received(tx, purchase, received=False)
        if report.taken_back.nameless:
            asked = replace(report.taken_back, caller=caller)
            unfinished.add(tx, _begun(tx, purchase, asked, report.of).ended(tx.now, unanswered=True))
    if past and past.attempts:
        _note_job(tx, caller, report, past)


def _note_job(tx: Transaction, caller: Caller, report: Report, past: Past) -> None:
    first = past.attempts[0]
    for link, target in report.links.items():
        if target.origin == first.origin:
            # A GET of the very URL that was bought may well be a new purchase.
            needs_id = (
                not report.of.identity or request_key(Order(first.agent, target), first.customer) == first.request
            )
            who = None if needs_id else _caller_key(tx, caller, report.of)
            cookies = _as_stored(_cookies(tx, report.of))
            key = keyed(tx, "link", buyer(first.agent, first.customer), link)
            unfinished.add_link(tx, JobLink(key, first.purchase, tx.now, who, cookies))
    if report.job_done:
        unfinished.end_job(tx, first.purchase)


def _request_key(tx: Transaction, request: Request, this_try: Try) -> int:
    order, task = request.order, request.caller.task or ""
    parts = order.method, request.link, order.target.tool, order.body_hash
    return keyed(tx, "request", request.buyer, task, this_try.identity, *parts)


def _caller_key(tx: Transaction, caller: Caller, this_try: Try) -> int:
    return keyed(tx, "caller", caller.task or "", this_try.identity)


def _cookies(tx: Transaction, this_try: Try) -> set[str]:
    return {str(keyed(tx, "cookie", each)) for each in this_try.cookies}


def _as_stored(cookies: set[str]) -> str:
    return " ".join(sorted(cookies))


def _has_all(cookies: set[str], stored: str) -> bool:
    """The same caller may have gained cookies since, and has lost none."""
    return set(stored.split()) <= cookies
