"""Steps 1 and 4 of a payment, each of which runs inside one transaction. `gate.py` has all four."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hardware.messages import Permit, TypedMessage
from policy.decide import SETTLE_MARGIN, Denied, Passed, is_usable, judge, recheck
from policy.model import Agent, Customer, Task
from policy.order import UPTO, Offer
from policy.verdict import PASSING, Code, Denial, Finding
from signerd.core import approvals, customers, daemons, denials, forgotten_purchases, payments, purchases, tasks
from signerd.core.actors import SIGNERD, Actor
from signerd.core.approvals import Approval, Ending
from signerd.core.clock import require_clock
from signerd.core.covers import Ceiling, ask_for_allowance, ask_for_reading, set_ceiling
from signerd.core.gate.history import request_key, route_key
from signerd.core.gate.metering import Draw, Meter
from signerd.core.gate.next_step import (
    Ask,
    BeingSigned,
    Past,
    Repeat,
    Sign,
    covers,
    is_renewable,
    next_step,
    past_of,
    removed,
)
from signerd.core.gate.request import Answer, Request, Review, Signed, identify, labels_for, moment_for, request_details
from signerd.core.holdings import Place
from signerd.core.payments import ORPHANED, Payment
from signerd.core.purchases import Purchase
from signerd.core.schemes import SCHEMES
from signerd.core.store.entries import (
    ApprovalRepeated,
    ApprovalRequested,
    PaymentDenied,
    PaymentExpired,
    PaymentRepeated,
    PaymentSigned,
)
from signerd.core.store.registry import Wallet
from signerd.core.store.totals import scopes_text
from signerd.core.store.transaction import Transaction
from signerd.errors import Unavailable


@dataclass(frozen=True, slots=True)
class Reserved:
    request: Request
    actor: Actor
    verdict: Passed
    review: Review | None
    votes: Sequence[Finding]
    payment: Payment
    is_first: bool  # of its purchase's signatures
    wallet: Wallet
    policy_id: int
    asked: str | None  # an approval under its request id that was still open, and that it turned out not to need
    delivered: bool
    customer: Customer | None  # as it was judged
    granted: bool = False  # its payment's approval is a grant for its job

    @property
    def own_approval(self) -> str | None:
        """The one under its own request id that signing it closes."""
        return self.asked if self.granted else self.payment.approval or self.asked

    def message(self) -> TypedMessage:
        """Built from the reserved row and the policy's asset table, and from nothing that the caller wrote."""
        return SCHEMES[self.payment.scheme].message(self.payment.authorization, self.verdict.asset)

    def permit(self) -> Permit | None:
        return SCHEMES[self.payment.scheme].permit(self.payment.authorization, self.verdict.asset)


@dataclass(frozen=True, slots=True)
class Unreviewed:
    """The rules would let it pass, and the reviewers have not seen it."""

    request: Request  # for a poll, its job's
    verdict: Passed
    agent: Agent
    tasks: tuple[Task, ...] = ()


@dataclass(frozen=True, slots=True)
class Again:
    """Nothing is decided yet: go back to step 1."""

    for_allowance: bool = False


def reserve(
    tx: Transaction,
    request: Request,
    daemon: str,
    reviewed: bool = False,
    review: Review | None = None,
    outage: Callable[[Wallet, int], Unavailable | None] | None = None,
    past: Past | None = None,
) -> Answer | Reserved | Unreviewed | Again | Unavailable:
    """Step 1. The calling daemon must be signing nothing else under this request id."""
    agent = request.order.agent
    credential, account = identify(tx, request.caller, agent)
    require_clock(tx)
    past = past or past_of(tx, agent, request.caller.customer, request.request_id)
    step = next_step(tx, account, request, past, review)
    delivered = bool(past.purchase and past.purchase.accepted)

    if tx.registry.forgotten and isinstance(step, Sign | Ask) and not past.attempts and not request.has_new_id:
        offer, pin = step.verdict.offer, tx.policy.pins.get(request.order.target.origin)
        if denial := forgotten_purchases.check(tx, account, pin, offer.payee, past.nonce):
            if denial.tag in PASSING and request.host.waits:
                return Again(for_allowance=True)
            step = Denied(offer, denial, cost=step.verdict.cost)
    wallet = tx.registry.wallets[past.attempts[0].wallet] if past.attempts else account.wallet
    draw = None
    if isinstance(step, Sign) and (metered := step.verdict.offer).scheme == UPTO:
        place = Place(metered.chain_id, metered.asset, wallet.address)
        if isinstance(found := Meter(tx, place, past.attempts, request.host).draw(agent, metered.amount), Denial):
            ask_for_allowance(tx, place)
            return Again(for_allowance=True)
        draw = found
    if reviewed and isinstance(step, Sign | Ask) and (review is None or review.offer != step.verdict.offer):
        return Unreviewed(request, step.verdict, tx.policy.agents[agent], tasks.chain(tx, request.caller.task))
    match step:
        case Sign(verdict, approval, votes):
            if outage and (failure := outage(wallet, tx.now)):
                return failure
            purchase = past.purchase or _add_purchase(tx, request, past, verdict.offer)
            if past.purchase and not past.attempts:
                purchase = purchases.begin(tx, purchase, wallet.address)
            if request.trace_id and not purchase.trace_id:
                purchases.note_trace(tx, purchase.id, request.trace_id)
                purchase = purchase._replace(trace_id=request.trace_id)
            row = _row(tx, request, purchase, past.attempts, step, daemon)
            payment = payments.add(tx, _drawing(tx, row, draw) if draw else row, past.attempts)
            unused = past.approval if step.granted or not approval else None
            return Reserved(
                request=request,
                actor=credential.actor,
                verdict=verdict,
                review=review,
                votes=votes,
                payment=payment,
                is_first=not past.attempts,
                wallet=wallet,
                policy_id=tx.state.policy_id,
                asked=unused.id if unused and unused.is_open else None,
                delivered=delivered,
                customer=customers.named(tx, agent, request.caller.customer),
                granted=step.granted,
            )
        case Repeat(payment, offer, asset):
            head = payments.receipt_head(tx, payment)
            tx.record(credential.actor, PaymentRepeated(agent=agent, payment=payment.id, task=request.caller.task))
            return Signed(payment, offer, asset, head, repeated=True, delivered=delivered)
        case Ask():
            return _ask(tx, credential.actor, request, past, step, review)
        case Denied(_, denial):
            if past.approval:
                _note_denial(tx, past.approval, denial)
            if denial.code is Code.WALLET and isinstance(wanted := step.offer, Offer):
                ask_for_reading(tx, Place(wanted.chain_id, wanted.asset, wallet.address), wanted.amount)
            return deny(tx, credential.actor, request, past.nonce, step, review)
        case BeingSigned(payment):
            if payment.daemon == daemon or payment.daemon not in {d.id for d in daemons.running(tx)}:
                payments.void(tx, payment, ORPHANED)
            return Again()


def commit(
    tx: Transaction, reserved: Reserved, signature: bytes, permit: bytes | None = None
) -> Signed | Again | Unavailable:
    """Step 4. A signature that is not returned from here never leaves."""
    payment, verdict, request = reserved.payment, reserved.verdict, reserved.request
    if payment.valid_before * 1000 - tx.now < SETTLE_MARGIN * 1000:
        late = "The signature came back too late to settle, and was dropped."
        payments.void(tx, payment, late)
        return Unavailable(f"{late} Send the request again.")
    if objection := objection_to(tx, reserved) or _objection_of_new_policy(tx, reserved):
        payments.void(tx, payment, objection)
        return Again()
    earlier = [] if reserved.is_first else payments.attempts(tx, payment.purchase)
    signed = payments.sign(
        tx, payment, "0x" + signature.hex(), reserved.is_first, f"0x{permit.hex()}" if permit else None
    )
    if signed is None:
        return Again()
    adds = payments.adds(earlier, payment.cost)
    entry = PaymentSigned(
        **request_details(tx, request, payment.nonce, verdict.offer, reserved.review, payment),
        payment=payment.id,
        decided_at=payment.at,
        wallet=payment.wallet,
        cost=payment.cost,
        valid_before=payment.valid_before,
        approval=payment.approval,
        granted=reserved.granted or None,
        allowance=payment.allowance or None,
        scopes=sorted(map(str, verdict.scopes)) or None,
        requote_of=payment.requote_of,
        purchase=payment.purchase,
        permit_nonce=payment.permit_nonce,
        adds=None if adds == payment.cost else adds,
        warnings={note.tag: note.message for note in verdict.warnings} or None,
    )
    head = tx.record(reserved.actor, entry)
    if settled := next((each for each in earlier if each.state == "settled"), None):
        # Its nonce is spent, so the kill switch has nothing to list and reconciliation nothing to ask about.
        signed = payments.move(tx, signed, "expired") or signed
        payments.set_evidence(tx, signed, None, settled.resolved_at or tx.now)
        tx.record(SIGNERD, PaymentExpired(agent=payment.agent, payment=payment.id, transaction=None, disputed=None))
    _close_approval(tx, reserved)
    return Signed(signed, verdict.offer, verdict.asset, head, verdict.warnings, delivered=reserved.delivered, adds=adds)


def objection_to(tx: Transaction, reserved: Reserved) -> str | None:
    """Why a reserved payment may no longer be signed. Step 1, run again, gives the caller the proper answer."""
    payment, registry = reserved.payment, tx.registry
    credential = registry.credentials.get(reserved.request.caller.credential)
    if credential is None or credential.state(tx.now) != "valid":
        return "Its credential is no longer valid."
    if tx.state.clock_fault:
        return tx.state.clock_fault
    if isinstance(tx.store.checked_policy(tx), str):
        return "The policy in force cannot be used."
    has_rotated = payment.wallet != registry.accounts[payment.agent].wallet.address
    if has_rotated and (reserved.is_first or purchases.is_stranded(tx, purchases.get(tx, payment.purchase))):
        return "Its agent has a new key."
    approval = approvals.get(tx, approval_id) if (approval_id := reserved.own_approval) else None
    moment = moment_for(tx, payment.agent, payment.customer, payment.task)
    lifted = [hold.tag for hold in reserved.verdict.holds]
    asset = removed(registry.accounts[payment.agent]) or recheck(
        moment, reserved.request.order, reserved.verdict.offer, lifted
    )
    if isinstance(asset, Denial):
        return asset.message
    if approval and approval.state == "denied":
        return "A person denied it."
    if reserved.granted:
        if not approvals.lookup(tx, payment.approval or "").granted:
            return "The approval for its job has ended."
    elif payment.approval and not (approval and (approval.state == "approved" or is_renewable(tx, approval))):
        return "Its approval has ended."
    if asset != reserved.verdict.asset:
        return "The policy now describes its token differently."
    return None


def rejected_on_device(tx: Transaction, reserved: Reserved) -> Denial:
    denial = Denial(Code.DEVICE_REJECTED, "device.rejected", "A person refused this payment on the device.")
    payments.void(tx, reserved.payment, denial.message)
    denied = Denied(reserved.verdict.offer, denial, cost=reserved.verdict.cost)
    return deny(tx, reserved.actor, reserved.request, reserved.payment.nonce, denied, reserved.review)


def deny(tx: Transaction, actor: Actor, request: Request, nonce: str, denied: Denied, review: Review | None) -> Denial:
    denial, origin = denied.denial, request.order.target.origin
    entry = PaymentDenied(
        **request_details(tx, request, nonce, denied.offer, review),
        # A seller can ask for any amount, and JSON readers keep only 53 bits.
        cost=denied.cost if denied.cost is not None and denied.cost < 2**53 else None,
        code=denial.code.value,
        tag=denial.tag,
        message=denial.message,
        pinned=sorted(tx.policy.pins[origin].pay_to or ()) if denial.tag == "payee.changed" else None,
    )
    denials.record(tx, actor, entry)
    return denial


def _objection_of_new_policy(tx: Transaction, reserved: Reserved) -> str | None:
    """If the policy or its customer changed while the device signed, the payment must pass every rule again."""
    payment = reserved.payment
    customer = customers.named(tx, payment.agent, payment.customer)
    if (reserved.policy_id, reserved.customer) == (tx.state.policy_id, customer):
        return None
    moment = moment_for(tx, payment.agent, payment.customer, payment.task, payments.attempts(tx, payment.purchase))
    verdict = judge(moment, reserved.request.order, reserved.verdict.offer, reserved.votes)
    if isinstance(verdict, Denied):
        return verdict.denial.message
    approved = {hold.tag for hold in reserved.verdict.holds}
    if verdict.allowance != payment.allowance or any(hold.tag not in approved for hold in verdict.holds):
        return "The new policy has other terms for approval."
    if verdict.scopes != reserved.verdict.scopes:
        return "The new policy puts it under other scopes."
    if not is_usable(payment.valid_before, moment.policy.agents[payment.agent], tx.now):
        return "The new policy has a shorter max_validity."
    return None


def _add_purchase(tx: Transaction, request: Request, past: Past, offer: Offer) -> Purchase:
    account = tx.registry.accounts[request.order.agent]
    customers.meet(tx, request.caller.actor, account.name, request.caller.customer)
    terms = account.name, request.request_id, account.wallet.address, offer.scheme, past.nonce
    awaited = bool(request.caller.task and request.this_try and not request.nameless)
    return purchases.add(tx, *terms, awaited=awaited, trace_id=request.trace_id)


def _row(
    tx: Transaction, request: Request, of: Purchase, earlier: Sequence[Payment], step: Sign, daemon: str
) -> Payment:
    order, verdict, offer = request.order, step.verdict, step.verdict.offer
    pin, (labels, sources) = tx.policy.pins.get(order.target.origin), labels_for(tx, request)
    return Payment(
        id=payments.next_id(tx),
        at=tx.now,
        state="reserved",
        agent=order.agent,
        wallet=of.wallet,
        request_id=request.request_id,
        nonce=of.nonce,
        origin=order.target.origin,
        method=order.method,
        path=order.target.path,
        chain_id=offer.chain_id,
        asset=offer.asset,
        payee=offer.payee,
        amount=str(offer.amount),
        cost=verdict.cost,
        valid_before=verdict.valid_before,
        policy_hash=tx.state.policy_hash,
        allowance=verdict.allowance,
        approval=step.approval.id if step.approval else None,
        route=route_key(order),
        request=earlier[0].request if earlier else request_key(order, request.caller.customer),
        reason=request.reason,
        labels=json.dumps(labels),
        daemon=daemon,
        scopes=scopes_text(verdict.scopes),
        team=tx.policy.agents[order.agent].team,
        task=request.caller.task,
        payee_name=pin.name if pin else None,
        label_sources=json.dumps(sources),
        requote_of=earlier[0].id if earlier and all(each.amount != str(offer.amount) for each in earlier) else None,
        purchase=of.id,
        scheme=of.scheme,
        customer=request.caller.customer,
        trace_id=of.trace_id,
        facilitator=offer.facilitator,
    )


def _drawing(tx: Transaction, row: Payment, draw: Draw) -> Payment:
    """Opens a metered payment's ceiling."""
    if not draw.is_spent:
        ceiling = Ceiling(int(row.amount), row.valid_before)
        set_ceiling(tx, row.place, row.nonce, ceiling.widened(draw.earlier or ceiling))
    return row._replace(permit_nonce=None if draw.permit_nonce is None else str(draw.permit_nonce))


def _ask(tx: Transaction, actor: Actor, request: Request, past: Past, step: Ask, review: Review | None) -> Approval:
    order, verdict, offer = request.order, step.verdict, step.verdict.offer
    if step.waiting:
        tx.record(actor, ApprovalRepeated(**approvals.named(step.waiting)))
        return step.waiting
    if past.approval and past.approval.is_open:
        ending = Ending.OTHER_HOLDS if covers(past.approval, request, offer) else Ending.REPLACED
        approvals.end(tx, actor, past.approval, ending)
    if not past.purchase:
        _add_purchase(tx, request, past, offer)  # first, since a new customer takes an entry's number
    approval = Approval(
        id=secrets.token_hex(5),
        seq=tx.journal.head.seq + 1,
        at=tx.now,
        expires_at=tx.now + tx.policy.agents[order.agent].approval.expires_after,
        state="pending",
        agent=order.agent,
        request_id=request.request_id,
        nonce=past.nonce,
        origin=order.target.origin,
        method=order.method,
        path=order.target.path,
        chain_id=offer.chain_id,
        asset=offer.asset,
        payee=offer.payee,
        amount=str(offer.amount),
        cost=verdict.cost,
        policy_hash=tx.state.policy_hash,
        holds={note.tag: note.message for note in verdict.holds},
        warnings={note.tag: note.message for note in verdict.warnings},
        reason=request.reason,
        description=request.description,
        approvers=[],
        told=False,
        task=request.caller.task,
        customer=request.caller.customer,
        request_key=request_key(order, request.caller.customer),
        scheme=offer.scheme,
    )
    approvals.add(tx, approval)
    entry = ApprovalRequested(
        **request_details(tx, request, past.nonce, offer, review),
        approval=approval.id,
        cost=approval.cost,
        expires_at=approval.expires_at,
        holds=approval.holds,
        warnings=approval.warnings or None,
    )
    tx.record(actor, entry)
    return approval


def _close_approval(tx: Transaction, reserved: Reserved) -> None:
    """A payment was signed under its request id, so nobody need answer it any more."""
    actor, request = reserved.actor, reserved.request
    if (approval := approvals.get(tx, reserved.own_approval or "")) and approval.is_open:
        if reserved.payment.approval and not reserved.granted:
            approvals.save(tx, approval.ended(Ending.USED, actor, tx.now)._replace(used_with=request.caller.credential))
        elif covers(approval, request, reserved.verdict.offer):
            approvals.end(tx, actor, approval, Ending.GRANTED if reserved.granted else Ending.UNNEEDED)
        else:
            approvals.end(tx, actor, approval, Ending.REPLACED)


def _note_denial(tx: Transaction, approval: Approval, denial: Denial) -> None:
    if denial.code is Code.APPROVAL_EXPIRED:
        # The agent hears once that it expired. Its next attempt asks anew.
        approvals.end_overdue(tx, approval.nonce)
        approvals.save(tx, approval._replace(told=True))
    elif approval.is_open and denial.code is not Code.REPLAY_DETECTED and approval.note != denial.message:
        approvals.save(tx, approval._replace(note=denial.message))
