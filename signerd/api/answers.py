"""Turns the gate's answers about a purchase into gRPC messages."""

from collections.abc import Iterable

from policy.assets import Asset, network_id
from policy.decide import Denied, Verdict
from policy.model import Policy
from policy.money import format_money
from policy.order import Authorization, Offer
from policy.origin import is_secure
from policy.verdict import Code, Denial, Note
from signerd.api.reading import NO_URL, ParsedRequest
from signerd.core.approvals import Approval
from signerd.core.gate.gate import Decision
from signerd.core.gate.next_step import Ask, BeingSigned, Repeat, Sign
from signerd.core.gate.request import NO_OFFER, Signed
from signerd.core.gate.sign_in import SignedIn
from signerd.core.payments import Payment
from signerd.queries.agent_view import Inspection
from signerd.text.values import money_or_none
from signerd.x402 import sign_in
from signerd.x402.challenge import Challenge, from_terms
from signerd.x402.payment import write_payment
from signerd_client.gen import signer_pb2 as pb


def authorize_response(decision: Decision, challenge: Challenge | None, customer: str | None) -> pb.AuthorizeResponse:
    answer, standing = decision
    return pb.AuthorizeResponse(
        denied=denied_message(answer) if isinstance(answer, Denial) else None,
        pending=_pending([Note(*hold) for hold in answer.holds.items()], answer)
        if isinstance(answer, Approval)
        else None,
        signed=_signed(answer, challenge) if isinstance(answer, Signed) else None,
        request_id=standing.request_id,
        signed_before=standing.signed_before,
        goods_received=standing.received,
        polls=standing.polls,
        watched=standing.watched,
        customer=customer,
    )


def inspect_response(inspection: Inspection, read: ParsedRequest, policy: Policy) -> pb.InspectResponse:
    order, challenge = read.request.order, read.challenge
    origin, warnings = order.target.origin, list(read.warnings)
    response = pb.InspectResponse(currency=policy.currency)
    if order.target is not NO_URL:
        response.origin = origin
        if not is_secure(origin):
            warnings.append(Note("url.not_https", "Without HTTPS, anyone on the way could have written the challenge."))
    agent, payee = policy.agents.get(order.agent), policy.pins.get(origin)
    if agent and payee and payee.name in agent.payees:
        response.payee_name = payee.name
    if challenge:
        response.x402_version, response.description = challenge.version, challenge.description
    shown = (each for each in inspection.verdicts if challenge or isinstance(each.offer, Offer))
    response.offers.extend(_offer(verdict, policy) for verdict in shown)
    if read.authorization and isinstance(paid := read.request.offers[0], Offer):
        asset = policy.assets.get((paid.chain_id, paid.asset))
        response.authorization.CopyFrom(_authorization(read.authorization, paid, asset))
    match inspection.step:
        case Sign(verdict):
            response.allowed, response.offer_index = True, verdict.offer.index
        case Repeat(_, offer):
            response.allowed, response.offer_index = True, offer.index
            warnings.append(Note("request.signed", "This request id is signed already, and costs nothing more."))
        case BeingSigned():
            response.allowed = True
            warnings.append(Note("request.signing", "This request id is being signed, and a retry would join that."))
        case Ask(verdict):
            response.pending.CopyFrom(_pending(verdict.holds, None))
            response.offer_index = verdict.offer.index
        case Denied() as refused:
            denial = refused.denial
            if order.target is NO_URL and denial.code is Code.PAYEE_NOT_ALLOWED:
                denial = Denial(denial.code, "url.missing", "Without the URL that was requested, no pin can match.")
            response.denied.CopyFrom(denied_message(denial))
            response.offer_index = refused.offer.index
    response.warnings.extend(_notes(warnings))
    return response


def sign_in_response(answer: SignedIn | Denial) -> pb.SignInResponse:
    if isinstance(answer, Denial):
        return pb.SignInResponse(denied=denied_message(answer))
    allowed = answer.allowed
    value = sign_in.write_sign_in(allowed.fields, allowed.message.chain_id, allowed.wallet.address, answer.signature)
    expires_at = allowed.fields.expires_at // 1000
    return pb.SignInResponse(signed=pb.SignedIn(header_name=sign_in.HEADER, header_value=value, expires_at=expires_at))


def _signed(signed: Signed, challenge: Challenge | None) -> pb.Signed:
    payment, index = signed.payment, signed.offer.index
    assert payment.signature
    if challenge is None or index == NO_OFFER:  # a poll, whose 402 does not repeat the job's terms
        challenge, index = (
            from_terms(network_id(payment.chain_id), payment.asset, payment.payee, payment.amount, payment.scheme),
            0,
        )
    fields = payment.authorization
    written = write_payment(challenge, index, fields, payment.signature, signed.asset, payment.permit_signature)
    terms = _authorization(fields, signed.offer, signed.asset)
    return pb.Signed(
        eip3009=None if payment.is_metered else terms,
        upto=terms if payment.is_metered else None,
        metered=metered_message(payment),
        signature=payment.signature,
        payment_json=written.json,
        header_name=written.header_name,
        header_value=written.header_value,
        receipt=pb.Receipt(payment_id=str(payment.id), policy_hash=payment.policy_hash, journal_head=str(signed.head)),
        cost=format_money(payment.cost),
        currency=signed.asset.currency,
        offer_index=index,
        repeated=signed.repeated,
        delivered=signed.delivered,
        warnings=_notes(signed.warnings),
    )


def metered_message(payment: Payment) -> pb.Metered | None:
    if not payment.is_metered:
        return None
    return pb.Metered(
        ceiling_amount=payment.amount,
        ceiling_cost=format_money(payment.cost),
        seller_amount=payment.seller_amount,
        seller_cost=money_or_none(payment.seller_cost),
        proved_amount=payment.proved_amount,
        proved_cost=money_or_none(payment.proved_cost),
        has_permit=payment.permit_nonce is not None,
    )


def _authorization(fields: Authorization, offer: Offer, asset: Asset | None) -> pb.TransferAuthorization:
    return pb.TransferAuthorization(
        payer=fields.payer,
        payee=fields.payee,
        value=str(fields.value),
        valid_after=_int64(fields.valid_after),
        valid_before=_int64(fields.valid_before),
        nonce=fields.nonce,
        network=network_id(offer.chain_id),
        asset=offer.asset,
        domain_name=asset.eip712_name if asset else "",
        domain_version=asset.eip712_version if asset else "",
        facilitator=offer.facilitator,
    )


def _pending(holds: Iterable[Note], approval: Approval | None) -> pb.Pending:
    notes = _notes(holds)
    return pb.Pending(
        approval_id=approval.id if approval else "",
        code=Code.ESCALATION_REQUIRED,
        message=" ".join(["A person must approve this payment.", *(note.message for note in notes)]),
        expires_at=approval.expires_at // 1000 if approval else 0,
        holds=notes,
    )


def denied_message(denial: Denial) -> pb.Denied:
    return pb.Denied(
        code=denial.code,
        tag=denial.tag,
        message=denial.message,
        retry_at=-(-denial.retry_at // 1000) if denial.retry_at else 0,
        transaction=denial.transaction,
    )


def _offer(verdict: Verdict, policy: Policy) -> pb.Offer:
    offer = verdict.offer
    denied = denied_message(verdict.denial) if isinstance(verdict, Denied) else None
    if not isinstance(offer, Offer):
        terms = pb.Terms(network=offer.network, asset=offer.asset, payee=offer.payee, amount=offer.amount)
        return pb.Offer(index=offer.index, scheme=offer.scheme, terms=terms, denied=denied_message(offer.denial))
    warnings = list(offer.warnings if isinstance(verdict, Denied) else verdict.warnings)
    asset = policy.assets.get((offer.chain_id, offer.asset))
    if asset is None:
        warnings.append(Note("asset.unknown", "The signer does not know this token, so the amount has no known value."))
    return pb.Offer(
        index=offer.index,
        scheme=offer.scheme,
        terms=pb.Terms(
            network=network_id(offer.chain_id), asset=offer.asset, payee=offer.payee, amount=str(offer.amount)
        ),
        readable=True,
        symbol=asset.symbol if asset else "",
        cost=format_money(asset.cost(offer.amount)) if asset and asset.currency == policy.currency else "",
        timeout_seconds=_int64(offer.timeout or 0),
        denied=denied,
        warnings=_notes(warnings),
    )


def _notes(notes: Iterable[Note]) -> list[pb.Note]:
    return [pb.Note(tag=note.tag, message=note.message) for note in notes]


def _int64(value: int) -> int:
    return min(value, 2**63 - 1)
