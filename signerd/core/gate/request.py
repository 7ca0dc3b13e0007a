"""A request as the gate takes it, and the answers that it gives."""

import hmac
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from policy.assets import Asset, network_id
from policy.decide import Moment
from policy.model import buyer
from policy.money import Money
from policy.order import EXACT, Offer, Order, Unreadable
from policy.origin import Target, same_path
from policy.verdict import Denial, Finding, Note
from signerd.core import customers, tasks
from signerd.core.actors import Caller
from signerd.core.approvals import Approval
from signerd.core.gate.history import StoredHistory
from signerd.core.gate.metering import NO_HOST, Host
from signerd.core.payments import Payment
from signerd.core.store.journal import Head
from signerd.core.store.registry import Account, Credential, Registry
from signerd.core.store.transaction import Transaction
from signerd.errors import Forbidden, Unauthenticated

# The index of an offer that is not among the challenge's.
NO_OFFER = -1
# The clients make such an id from an Idempotency-Key, as a plain hash of that key, the URL and the body.
_HASHED_ID = re.compile("idem-[0-9a-f]{64}")


class Try(NamedTuple):
    """One request of a client's caller. The proto says what each field is."""

    id: str
    client: str
    identity: str = ""
    cookies: tuple[str, ...] = ()
    id_from_key: bool = False
    id_from_try: bool = False


class Ending(Enum):
    DELIVERED = auto()
    REFUSED = auto()
    UNANSWERED = auto()
    UNDECIDED = auto()


class Claim(NamedTuple):
    """What a seller is said to have answered to a payment."""

    payment: int
    success: bool
    transaction: str = ""
    error: str = ""
    pending: bool = False
    amount: int | None = None  # that it charged for a metered payment


@dataclass(frozen=True, slots=True)
class Report:
    """What came of a try."""

    of: Try
    request_id: str = ""
    ending: Ending | None = None
    claim: Claim | None = None
    links: Mapping[str, Target] = field(default_factory=dict, repr=False)  # where to poll, each by `link_of` its URL
    job_done: bool = False
    taken_back: "Request | None" = None  # what the try asked for, if its caller did not get that after all
    customer: str | None = None  # the try's, where the call that carries the report may be for another


@dataclass(frozen=True, slots=True)
class Request:
    caller: Caller
    request_id: str
    order: Order
    offers: Sequence[Offer | Unreadable]  # at least one
    reason: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    description: str = ""  # the seller's, without what it repeats of the URL's secrets
    context: str = field(default="", repr=False)
    requote: bool = False
    this_try: Try | None = None
    link: str = field(default="", repr=False)  # `link_of` its URL, if it has a try
    nameless: bool = False  # its caller gave no id, so `request_id` is its try's until an earlier purchase is found
    waiting_since: int = 0  # for another try of the same request to be heard from
    caller_time: int = 0  # by its own clock, if it said
    reports: Sequence[Report] = ()  # those that rode with it, and have been taken once
    resumed: bool = False  # a poll, or a try that the signer has matched to an unfinished purchase
    whole_description: str = field(default="", repr=False)  # as the agent read it. Like `context`, it is never stored
    hide: Callable[[str], str] = field(default=str, repr=False, compare=False)  # for a quotation from those two
    trace_id: str | None = None
    host: Host = field(default=NO_HOST, repr=False, compare=False)

    @property
    def buyer(self) -> str:
        return buyer(self.order.agent, self.caller.customer)

    @property
    def has_new_id(self) -> bool:
        """Its client made the id for this very try."""
        return self.nameless and self.this_try is not None and self.request_id == self.this_try.id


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
    adds: Money = 0  # to what its purchase has spent


Answer = Signed | Approval | Denial


def nonce_for(tx: Transaction, buyer: str, request_id: str) -> str:
    """The same for every attempt, so the token contract itself refuses to pay one request twice."""
    secret = bytes.fromhex(tx.state.secret)
    return "0x" + hmac.digest(secret, f"{buyer}\n{request_id}".encode(), "sha256").hex()


def keyed(tx: Transaction, *parts: str) -> int:
    """A number for what may be secret, which nobody can guess it from without the store."""
    return int.from_bytes(_keyed(tx, parts)[:8], signed=True)


def keyed_hash(tx: Transaction, plain_hash: str) -> str | None:
    """For the journal. A plain hash would let the reader of an export try out queries and bodies."""
    return _keyed(tx, ["hash", plain_hash]).hex() if plain_hash else None


def exported_id(request_id: str, nonce: str) -> str:
    """For the journal and exports. The nonce is a keyed hash of the id, so it stands in for a plain one."""
    return f"idem-{nonce[:18]}" if _HASHED_ID.fullmatch(request_id) else request_id


def _keyed(tx: Transaction, parts: Sequence[str]) -> bytes:
    # No agent's name starts with NUL, so this is never a nonce. No part holds one.
    return hmac.digest(bytes.fromhex(tx.state.secret), "\0".join(["", *parts]).encode(), "sha256")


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


def may_act(credential: Credential) -> None:
    if credential.viewer:
        raise Forbidden(f"Credential {credential.id} is a viewer's, which only reads.")


def identify(tx: Transaction, caller: Caller, agent: str, only_reads: bool = False) -> tuple[Credential, Account]:
    """Whether the caller's task is still open is for the rules to say."""
    registry = tx.registry
    credential = authenticate(registry, caller, tx.now)
    speaks_for(credential, agent)
    if not only_reads:
        may_act(credential)
    if caller.task and (task := tasks.get(tx, caller.task)) is None:
        raise Unauthenticated(f"This signer has no record of task {caller.task}: a restore ends all tasks.")
    if caller.task and task and (task.agent, task.credential) != (agent, caller.credential):
        raise Forbidden(f"Task {task.id} does not spend for the agent {agent[:64]!a}.")
    if caller.task and task and task.customer != caller.customer:
        raise Forbidden(f"Task {task.id} does not spend for that customer.")
    return credential, registry.accounts[agent]


def moment_for(
    tx: Transaction,
    agent: str,
    customer: str | None,
    task: str | None,
    attempts: Sequence[Payment] = (),
    host: Host = NO_HOST,
) -> Moment:
    """For the purchase that has these attempts."""
    wallet = attempts[0].wallet if attempts else tx.registry.accounts[agent].wallet.address
    above = tasks.chain(tx, task)
    history = StoredHistory(tx, wallet, attempts, customer, above[0].id if above else None, agent, host)
    return Moment(tx.policy, tx.registry.freezes, history, tx.now, above, customers.named(tx, agent, customer))


def same_purchase(earlier: Payment | Approval, order: Order, offer: Offer) -> bool:
    """In all but the amount and the address. Each token on each network has nonces of its own."""
    asked = order.target.origin, order.method, offer.chain_id, offer.asset
    alike = asked == (earlier.origin, earlier.method, earlier.chain_id, earlier.asset)
    return alike and same_path(earlier.path, order.target.path)


def labels_for(tx: Transaction, request: Request) -> tuple[dict[str, str], dict[str, str]]:
    """With their sources. The policy's win, then the customer's, an outer task's, an inner one's and the caller's."""
    agent = tx.policy.agents.get(request.order.agent)
    layers = [("task", task.terms.labels) for task in reversed(tasks.chain(tx, request.caller.task))]
    if customer := customers.named(tx, request.order.agent, request.caller.customer):
        layers.append(("customer", dict(customer.labels)))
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
    order, agent = request.order, tx.policy.agents.get(request.order.agent)
    labels, sources = (json.loads(row.labels), json.loads(row.label_sources)) if row else labels_for(tx, request)
    details: dict[str, Any] = {
        "agent": order.agent,
        "request_id": exported_id(request.request_id, nonce),
        "nonce": nonce,
        "origin": order.target.origin,
        "method": order.method,
        "path": order.target.path,
        "spelled_path": order.target.spelled or None,
        "query_hash": keyed_hash(tx, order.target.secret_hash),
        "body_hash": keyed_hash(tx, order.body_hash),
        "quote_age": order.quote_age or None,
        "max_amount": order.max_amount,
        "requote": request.requote or None,
        "resumed": request.resumed or None,
        "reason": request.reason or None,
        "labels": labels or None,
        "label_sources": sources or None,
        "team": agent.team if agent else None,
        "task": request.caller.task,
        "customer": request.caller.customer,
        "trace_id": row.trace_id if row else request.trace_id,
        "review": review.record if review else None,
    }
    if isinstance(offer, Offer):
        details.update(
            network=network_id(offer.chain_id),
            asset=offer.asset,
            payee=offer.payee,
            amount=str(offer.amount),
            timeout=offer.timeout,
            scheme=None if offer.scheme == EXACT else offer.scheme,
            facilitator=offer.facilitator,
        )
    return details
