"""Steps 1 and 4 of a payment, each of which runs inside one transaction. `gate.py` has all four."""

import json
from dataclasses import dataclass
from typing import Any

from hardware.messages import Domain, Transfer
from policy.address import address_bytes
from policy.decide import SETTLE_MARGIN, Passed, Refused, is_usable, judge, recheck
from policy.model import Agent
from policy.verdict import Code, Denial
from signerd.errors import Unavailable
from signerd.gate import approvals as asking
from signerd.gate.next_step import Ask, BeingSigned, Deny, Repeat, Sign, next_step, removed
from signerd.gate.request import Answer, Request, Review, Signed, identify, moment_for, nonce_for, request_details
from signerd.store import approvals, daemons, payments
from signerd.store.history import purchase_key, route_key
from signerd.store.payments import Payment
from signerd.store.registry import Wallet
from signerd.store.transaction import Transaction

ORPHANED = "The daemon that reserved it did not finish."


@dataclass(frozen=True, slots=True)
class Reserved:
    request: Request
    actor: str
    verdict: Passed
    review: Review | None
    payment: Payment
    wallet: Wallet

    def message(self) -> Transfer:
        """Built from the reserved row and the policy's asset table, and from nothing that the caller wrote."""
        asset, payment = self.verdict.asset, self.payment
        return Transfer(
            Domain(asset.eip712_name, asset.eip712_version, asset.chain_id, address_bytes(asset.address)),
            address_bytes(payment.wallet),
            address_bytes(payment.payee),
            int(payment.amount),
            0,
            payment.valid_before,
            bytes.fromhex(payment.nonce[2:]),
        )


@dataclass(frozen=True, slots=True)
class Unreviewed:
    """The rules would let it pass, and the reviewers have not seen it."""

    verdict: Passed
    agent: Agent


@dataclass(frozen=True, slots=True)
class Again:
    """Nothing is decided yet: go back to step 1."""


def reserve(
    tx: Transaction, request: Request, daemon: str, reviewed: bool = False, review: Review | None = None
) -> Answer | Reserved | Unreviewed | Again:
    """Step 1. The calling daemon must be signing nothing else under this request id."""
    agent = request.purchase.agent
    credential, account = identify(tx, request.caller, agent)
    require_clock(tx)
    nonce = nonce_for(tx, agent, request.request_id)
    step = next_step(tx, moment_for(tx, nonce), account, request, nonce, review)

    if reviewed and isinstance(step, Sign | Ask) and (review is None or review.offer != step.verdict.offer):
        return Unreviewed(step.verdict, tx.policy.agents[agent])
    match step:
        case Sign(verdict, approval):
            payment = _row(tx, request, nonce, account.wallet, verdict, approval.id if approval else None, daemon)
            payments.add(tx, payment)
            return Reserved(request, credential.actor, verdict, review, payment, account.wallet)
        case Repeat(payment, offer, asset):
            head = payments.receipt_head(tx, payment)
            tx.record_untyped("payment.repeated", credential.actor, agent=agent, payment=payment.id)
            return Signed(payment, offer, asset, head, repeated=True)
        case Ask():
            return asking.ask(tx, credential.actor, request, nonce, step, review)
        case Deny(refused, approval):
            if approval and refused.denial.code is Code.APPROVAL_EXPIRED:
                asking.tell_expired(tx, approval)
            return deny(tx, credential.actor, request, nonce, refused, review)
        case BeingSigned(payment):
            if payment.daemon == daemon or payment.daemon not in {d.id for d in daemons.running(tx)}:
                void(tx, payment, ORPHANED)
            return Again()


def commit(tx: Transaction, reserved: Reserved, signature: bytes) -> Signed | Again | Unavailable:
    """Step 4. A signature that is not returned from here never leaves."""
    payment, verdict, request = reserved.payment, reserved.verdict, reserved.request
    if payment.valid_before * 1000 - tx.now < SETTLE_MARGIN * 1000:
        late = "The signature came back too late to settle, and was dropped."
        void(tx, payment, late)
        return Unavailable(f"{late} Send the request again.")
    if objection := objection_to(tx, reserved) or _objection_of_new_policy(tx, reserved):
        void(tx, payment, objection)
        return Again()
    signed = payments.sign(tx, payment, "0x" + signature.hex())
    if signed is None:
        return Again()
    if payment.approval:
        asking.use(tx, payment.approval)
    head = tx.record_untyped(
        "payment.signed",
        reserved.actor,
        **request_details(request, payment.nonce, verdict.offer),
        payment=payment.id,
        decided_at=payment.at,
        wallet=payment.wallet,
        cost=payment.cost,
        valid_before=payment.valid_before,
        approval=payment.approval,
        allowance=payment.allowance or None,
        warnings={note.tag: note.message for note in verdict.warnings} or None,
        review=reserved.review.record if reserved.review else None,
    )
    return Signed(signed, verdict.offer, verdict.asset, head, verdict.warnings)


def objection_to(tx: Transaction, reserved: Reserved) -> str | None:
    """Why a reserved payment may no longer be signed. Step 1, run again, gives the caller the proper answer."""
    payment, registry = reserved.payment, tx.registry
    credential = registry.credentials.get(reserved.request.caller.credential)
    if credential is None or credential.state(tx.now) != "valid":
        return "Its credential is no longer valid."
    if tx.state.clock_fault:
        return tx.state.clock_fault
    asset = removed(registry.accounts[payment.agent]) or recheck(
        moment_for(tx, payment.nonce),
        reserved.request.purchase,
        reserved.verdict.offer,
        payment.approval is not None,
    )
    if isinstance(asset, Denial):
        return asset.message
    if payment.approval and not ((approval := approvals.get(tx, payment.approval)) and approval.state == "approved"):
        return "Its approval has ended."
    if asset != reserved.verdict.asset:
        return "The policy now describes its token differently."
    return None


def _objection_of_new_policy(tx: Transaction, reserved: Reserved) -> str | None:
    """If the policy changed while the device signed, the payment must pass the whole of the new one."""
    payment, review = reserved.payment, reserved.review
    if payment.policy_hash == tx.state.policy_hash:
        return None
    # It is taken out of the totals while it is judged, so as not to count against itself.
    released = payments.move(tx, payment, "voided")
    if released is None:
        return None
    moment = moment_for(tx, payment.nonce)
    verdict = judge(moment, reserved.request.purchase, reserved.verdict.offer, review.findings if review else ())
    payments.move(tx, released, "reserved")
    if isinstance(verdict, Refused):
        return verdict.denial.message
    approved = {hold.tag for hold in reserved.verdict.holds}
    if verdict.allowance != payment.allowance or any(hold.tag not in approved for hold in verdict.holds):
        return "The new policy has other terms for approval."
    if not is_usable(payment.valid_before, moment.policy.agents[payment.agent], tx.now):
        return "The new policy has a shorter max_validity."
    return None


def void(tx: Transaction, payment: Payment, why: str) -> None:
    """Gives back a reservation. Always safe: step 4 signs only a row that is still reserved."""
    if payments.move(tx, payment, "voided"):
        tx.record_untyped("payment.voided", "signerd", agent=payment.agent, payment=payment.id, message=why)


def refused_on_device(tx: Transaction, reserved: Reserved) -> Denial:
    denial = Denial(Code.DEVICE_REJECTED, "device.rejected", "A person refused this payment on the device.")
    void(tx, reserved.payment, denial.message)
    refused = Refused(reserved.verdict.offer, denial, cost=reserved.verdict.cost)
    return deny(tx, reserved.actor, reserved.request, reserved.payment.nonce, refused, reserved.review)


def deny(tx: Transaction, actor: str, request: Request, nonce: str, refused: Refused, review: Review | None) -> Denial:
    denial = refused.denial
    details: dict[str, Any] = request_details(request, nonce, refused.offer)
    if denial.tag == "payee.changed":
        details["pinned"] = sorted(tx.policy.pins[request.purchase.target.origin].pay_to or ())
    tx.record_untyped(
        "payment.denied",
        actor,
        **details,
        # A seller can ask for any amount, and JSON readers keep only 53 bits.
        cost=refused.cost if refused.cost is not None and refused.cost < 2**53 else None,
        code=denial.code.value,
        tag=denial.tag,
        message=denial.message,
        review=review.record if review else None,
    )
    return denial


def require_clock(tx: Transaction) -> None:
    if tx.state.clock_fault:
        raise Unavailable(f"{tx.state.clock_fault} Nothing is signed until an operator runs: signerd clock accept")


def _row(
    tx: Transaction, request: Request, nonce: str, wallet: Wallet, verdict: Passed, approval: str | None, daemon: str
) -> Payment:
    purchase, offer = request.purchase, verdict.offer
    return Payment(
        id=payments.next_id(tx),
        at=tx.now,
        state="reserved",
        agent=purchase.agent,
        wallet=wallet.address,
        request_id=request.request_id,
        nonce=nonce,
        origin=purchase.target.origin,
        method=purchase.method,
        path=purchase.target.path,
        chain_id=offer.chain_id,
        asset=offer.asset,
        payee=offer.payee,
        amount=str(offer.amount),
        cost=verdict.cost,
        valid_before=verdict.valid_before,
        policy_hash=tx.state.policy_hash,
        allowance=verdict.allowance,
        approval=approval,
        route=route_key(purchase),
        purchase=purchase_key(purchase),
        reason=request.reason,
        labels=json.dumps(dict(request.labels)) if request.labels else "{}",
        daemon=daemon,
    )
