"""A request as the gate takes it, and the answers that it gives."""

import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from policy.assets import Asset, network_id
from policy.decide import Moment
from policy.purchase import Offer, Purchase, Unreadable
from policy.verdict import Denial, Finding, Note
from signerd.errors import Forbidden, Unauthenticated
from signerd.identity.caller import Caller
from signerd.store.approvals import Approval
from signerd.store.history import StoredHistory
from signerd.store.journal import Head
from signerd.store.payments import Payment
from signerd.store.registry import Account, Credential, Registry
from signerd.store.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Request:
    caller: Caller
    request_id: str
    purchase: Purchase
    offers: Sequence[Offer | Unreadable]  # at least one
    reason: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    description: str = ""  # the seller's
    context: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class Review:
    """Reviewers' votes on one offer."""

    offer: Offer
    findings: Sequence[Finding]
    record: Any = None  # goes into the journal as it is


@dataclass(frozen=True, slots=True)
class Signed:
    payment: Payment
    offer: Offer
    asset: Asset
    head: Head
    warnings: Sequence[Note] = ()
    repeated: bool = False


Answer = Signed | Approval | Denial


def nonce_for(tx: Transaction, agent: str, request_id: str) -> str:
    """The same for every attempt, so the token contract itself refuses to pay one request twice."""
    secret = bytes.fromhex(tx.state.nonce_secret)
    return "0x" + hmac.digest(secret, f"{agent}\n{request_id}".encode(), "sha256").hex()


def moment_for(tx: Transaction, nonce: str) -> Moment:
    return Moment(tx.policy, tx.registry.freezes, StoredHistory(tx, nonce), tx.now)


def authenticate(registry: Registry, caller: Caller, now: int) -> Credential:
    credential = registry.credentials.get(caller.credential)
    if credential is None:
        raise Unauthenticated("This signer has no record of the credential. Ask for one: signerd credential issue.")
    if (state := credential.state(now)) != "valid":
        raise Unauthenticated(f"Credential {credential.id} is {state}. Ask for a new one: signerd credential issue.")
    return credential


def speaks_for(credential: Credential, agent: str) -> None:
    if agent not in credential.agents:
        raise Forbidden(f"Credential {credential.id} does not name the agent {agent[:64]!a}.")


def identify(tx: Transaction, caller: Caller, agent: str) -> tuple[Credential, Account]:
    registry = tx.registry
    credential = authenticate(registry, caller, tx.now)
    speaks_for(credential, agent)
    return credential, registry.accounts[agent]


def same_terms(earlier: Payment | Approval, purchase: Purchase, offer: Offer) -> bool:
    target = purchase.target
    return (
        (earlier.origin, earlier.method, earlier.path) == (target.origin, purchase.method, target.path)
        and (earlier.chain_id, earlier.asset, earlier.payee) == (offer.chain_id, offer.asset, offer.payee)
        and int(earlier.amount) == offer.amount
    )


def request_details(request: Request, nonce: str, offer: Offer | Unreadable) -> dict[str, Any]:
    """For the journal: all that is needed to put the request to the rules again."""
    purchase = request.purchase
    details: dict[str, Any] = {
        "agent": purchase.agent,
        "request_id": request.request_id,
        "nonce": nonce,
        "origin": purchase.target.origin,
        "method": purchase.method,
        "path": purchase.target.path,
        "query_hash": purchase.target.secret_hash or None,
        "body_hash": purchase.body_hash or None,
        "quote_age": purchase.quote_age or None,
        "max_amount": purchase.max_amount,
        "reason": request.reason or None,
        "labels": dict(request.labels) or None,
    }
    if isinstance(offer, Offer):
        details.update(
            network=network_id(offer.chain_id),
            asset=offer.asset,
            payee=offer.payee,
            amount=str(offer.amount),
            timeout=offer.timeout,
        )
    return details
