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
from signerd.gate.request import Answer, Request, Review, Signed, caller, moment_for, nonce_for, particulars
from signerd.gate.ruling import Ask, BeingSigned, Deny, Repeat, Sign, removed, rule
from signerd.store import approvals, daemons, payments
from signerd.store.books import Books
from signerd.store.controls import Wallet
from signerd.store.history import purchase_key, route_key
from signerd.store.payments import Payment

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
    books: Books, request: Request, daemon: str, reviewed: bool = False, review: Review | None = None
) -> Answer | Reserved | Unreviewed | Again:
    """Step 1. The calling daemon must be signing nothing else under this request id."""
    agent = request.purchase.agent
    credential, account = caller(books, request.fingerprint, agent)
    require_clock(books)
    nonce = nonce_for(books, agent, request.request_id)
    ruling = rule(books, moment_for(books, nonce), account, request, nonce, review)

    if reviewed and isinstance(ruling, Sign | Ask) and (review is None or review.offer != ruling.verdict.offer):
        return Unreviewed(ruling.verdict, books.policy.agents[agent])
    match ruling:
        case Sign(verdict, approval):
            payment = _row(books, request, nonce, account.wallet, verdict, approval.id if approval else None, daemon)
            payments.add(books, payment)
            return Reserved(request, credential.actor, verdict, review, payment, account.wallet)
        case Repeat(payment, offer, asset):
            head = payments.receipt_head(books, payment)
            books.record("payment.repeated", credential.actor, agent=agent, payment=payment.id)
            return Signed(payment, offer, asset, head, repeated=True)
        case Ask():
            return asking.ask(books, credential.actor, request, nonce, ruling, review)
        case Deny(refused, approval):
            if approval and refused.denial.code is Code.APPROVAL_EXPIRED:
                asking.tell_expired(books, approval)
            return deny(books, credential.actor, request, nonce, refused, review)
        case BeingSigned(payment):
            if payment.daemon == daemon or payment.daemon not in {d.id for d in daemons.running(books)}:
                void(books, payment, ORPHANED)
            return Again()


def commit(books: Books, reserved: Reserved, signature: bytes) -> Signed | Again | Unavailable:
    """Step 4. A signature that is not returned from here never leaves."""
    payment, verdict, request = reserved.payment, reserved.verdict, reserved.request
    if payment.valid_before * 1000 - books.now < SETTLE_MARGIN * 1000:
        late = "The signature came back too late to settle, and was dropped."
        void(books, payment, late)
        return Unavailable(f"{late} Send the request again.")
    if objection := objection_to(books, reserved) or _objection_of_new_policy(books, reserved):
        void(books, payment, objection)
        return Again()
    signed = payments.sign(books, payment, "0x" + signature.hex())
    if signed is None:
        return Again()
    if payment.approval:
        asking.use(books, payment.approval)
    head = books.record(
        "payment.signed",
        reserved.actor,
        **particulars(request, payment.nonce, verdict.offer),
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


def objection_to(books: Books, reserved: Reserved) -> str | None:
    """Why a reserved payment may no longer be signed. Step 1, run again, gives the caller the proper answer."""
    payment, controls = reserved.payment, books.controls
    credential = controls.credentials.get(reserved.request.fingerprint)
    if credential is None or credential.state(books.now) != "valid":
        return "Its credential is no longer valid."
    if books.state.clock_fault:
        return books.state.clock_fault
    asset = removed(controls.accounts[payment.agent]) or recheck(
        moment_for(books, payment.nonce),
        reserved.request.purchase,
        reserved.verdict.offer,
        payment.approval is not None,
    )
    if isinstance(asset, Denial):
        return asset.message
    if payment.approval and not ((approval := approvals.get(books, payment.approval)) and approval.state == "approved"):
        return "Its approval has ended."
    if asset != reserved.verdict.asset:
        return "The policy now describes its token differently."
    return None


def _objection_of_new_policy(books: Books, reserved: Reserved) -> str | None:
    """If the policy changed while the device signed, the payment must pass the whole of the new one."""
    payment, review = reserved.payment, reserved.review
    if payment.policy_hash == books.state.policy_hash:
        return None
    # It is taken out of the totals while it is judged, so as not to count against itself.
    released = payments.move(books, payment, "voided")
    if released is None:
        return None
    moment = moment_for(books, payment.nonce)
    verdict = judge(moment, reserved.request.purchase, reserved.verdict.offer, review.findings if review else ())
    payments.move(books, released, "reserved")
    if isinstance(verdict, Refused):
        return verdict.denial.message
    approved = {hold.tag for hold in reserved.verdict.holds}
    if verdict.allowance != payment.allowance or any(hold.tag not in approved for hold in verdict.holds):
        return "The new policy has other terms for approval."
    if not is_usable(payment.valid_before, moment.policy.agents[payment.agent], books.now):
        return "The new policy has a shorter max_validity."
    return None


def void(books: Books, payment: Payment, why: str) -> None:
    """Gives back a reservation. Always safe: step 4 signs only a row that is still reserved."""
    if payments.move(books, payment, "voided"):
        books.record("payment.voided", "signerd", agent=payment.agent, payment=payment.id, message=why)


def refused_on_device(books: Books, reserved: Reserved) -> Denial:
    denial = Denial(Code.DEVICE_REJECTED, "device.rejected", "A person refused this payment on the device.")
    void(books, reserved.payment, denial.message)
    refused = Refused(reserved.verdict.offer, denial, cost=reserved.verdict.cost)
    return deny(books, reserved.actor, reserved.request, reserved.payment.nonce, refused, reserved.review)


def deny(books: Books, actor: str, request: Request, nonce: str, refused: Refused, review: Review | None) -> Denial:
    denial = refused.denial
    details: dict[str, Any] = particulars(request, nonce, refused.offer)
    if denial.tag == "payee.changed":
        details["pinned"] = sorted(books.policy.pins[request.purchase.target.origin].pay_to or ())
    books.record(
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


def require_clock(books: Books) -> None:
    if books.state.clock_fault:
        raise Unavailable(f"{books.state.clock_fault} Nothing is signed until an operator runs: signerd clock accept")


def _row(
    books: Books, request: Request, nonce: str, wallet: Wallet, verdict: Passed, approval: str | None, daemon: str
) -> Payment:
    purchase, offer = request.purchase, verdict.offer
    return Payment(
        id=payments.next_id(books),
        at=books.now,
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
        policy_hash=books.state.policy_hash,
        allowance=verdict.allowance,
        approval=approval,
        route=route_key(purchase),
        purchase=purchase_key(purchase),
        reason=request.reason,
        labels=json.dumps(dict(request.labels)) if request.labels else "{}",
        daemon=daemon,
    )
