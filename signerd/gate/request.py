"""A request as the gate takes it, and the answers that it gives."""

import hmac
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from policy.assets import Asset, network_id
from policy.decide import Moment
from policy.purchase import Offer, Purchase, Unreadable
from policy.verdict import Denial, Finding, Note
from signerd.errors import Forbidden, Unauthenticated, Unavailable
from signerd.identity.caller import Caller
from signerd.store import tasks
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
    requote: bool = False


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
    delivered: bool = False  # a seller was said to have accepted a payment under its request id


Answer = Signed | Approval | Denial


def nonce_for(tx: Transaction, agent: str, request_id: str) -> str:
    """The same for every attempt, so the token contract itself refuses to pay one request twice."""
    secret = bytes.fromhex(tx.state.nonce_secret)
    return "0x" + hmac.digest(secret, f"{agent}\n{request_id}".encode(), "sha256").hex()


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
    """Whether the caller's task is still open is for the rules to say."""
    registry = tx.registry
    credential = authenticate(registry, caller, tx.now)
    speaks_for(credential, agent)
    if caller.task and (task := tasks.get(tx, caller.task)) is None:
        raise Unauthenticated(f"This signer has no record of task {caller.task}: a restore ends all tasks.")
    if caller.task and task and (task.agent, task.credential) != (agent, caller.credential):
        raise Forbidden(f"Task {task.id} does not spend for the agent {agent[:64]!a}.")
    return credential, registry.accounts[agent]


def require_clock(tx: Transaction) -> None:
    if tx.state.clock_fault:
        raise Unavailable(f"{tx.state.clock_fault} Nothing is signed until an operator runs: signerd clock accept")


def moment_for(tx: Transaction, nonce: str, task: str | None = None, instead_of: Payment | None = None) -> Moment:
    """With `instead_of`, budgets leave that payment out, and must have room for no less than it counted."""
    history, least = StoredHistory(tx, nonce, instead_of), instead_of.spent if instead_of else 0
    return Moment(tx.policy, tx.registry.freezes, history, tx.now, tasks.chain(tx, task), least)


def same_purchase(earlier: Payment | Approval, purchase: Purchase, offer: Offer) -> bool:
    """In all but the amount."""
    asked = purchase.target.origin, purchase.method, purchase.target.path, offer.chain_id, offer.asset, offer.payee
    return asked == (earlier.origin, earlier.method, earlier.path, earlier.chain_id, earlier.asset, earlier.payee)


def labels_for(tx: Transaction, request: Request) -> tuple[dict[str, str], dict[str, str]]:
    """The policy's win over a task's, an outer task's over an inner one's, and all over the caller's. With sources."""
    agent = tx.policy.agents.get(request.purchase.agent)
    layers = [("task", task.terms.labels) for task in reversed(tasks.chain(tx, request.caller.task))]
    labels, sources = dict(request.labels), {}
    for source, layer in (*layers, ("policy", agent.labels if agent else {})):
        labels.update(layer)
        sources.update(dict.fromkeys(layer, source))
    return labels, sources


def request_details(
    tx: Transaction,
    request: Request,
    nonce: str,
    offer: Offer | Unreadable,
    review: Review | None,
    row: Payment | None = None,
) -> dict[str, Any]:
    """The fields of a RequestEntry but its cost. For a payment, the labels are those that its row has recorded."""
    purchase, agent = request.purchase, tx.policy.agents.get(request.purchase.agent)
    labels, sources = (json.loads(row.labels), json.loads(row.label_sources)) if row else labels_for(tx, request)
    details: dict[str, Any] = {
        "agent": purchase.agent,
        "request_id": request.request_id,
        "nonce": nonce,
        "origin": purchase.target.origin,
        "method": purchase.method,
        "path": purchase.target.path,
        "spelled_path": purchase.target.spelled or None,
        "query_hash": purchase.target.secret_hash or None,
        "body_hash": purchase.body_hash or None,
        "quote_age": purchase.quote_age or None,
        "max_amount": purchase.max_amount,
        "requote": request.requote or None,
        "reason": request.reason or None,
        "labels": labels or None,
        "label_sources": sources or None,
        "team": agent.team if agent else None,
        "task": request.caller.task,
        "review": review.record if review else None,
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
