"""A journal entry, read back into the request that the gate was given and the answer that it gave."""

from collections.abc import Mapping
from dataclasses import replace

from policy.assets import find_network
from policy.order import EXACT, Offer, Order
from policy.origin import Target
from policy.verdict import Finding
from signerd.audit.hash_chain import ParsedEntry
from signerd.core.actors import Caller
from signerd.core.gate.request import Request, Review
from signerd.drafting.replay.report import Outcome

_REVIEW = "review."


def outcome(entry: ParsedEntry) -> Outcome:
    cost: int = entry.get("cost", 0)
    if entry["kind"] == "payment.denied":
        return Outcome("denied", cost, entry["tag"], entry["message"])
    if entry["kind"] == "approval.requested":
        return Outcome("held", cost, *next(iter(entry["holds"].items())))
    return Outcome("signed", entry.get("adds", cost))


def was_duplicate(entry: ParsedEntry) -> bool:
    return "purchase.duplicate" in (entry.get("tag"), *entry.get("holds", ()), *entry.get("warnings", ()))


def target(entry: ParsedEntry) -> Target:
    return Target(entry["origin"], entry["path"], entry.get("query_hash", ""), entry.get("spelled_path", ""))


def offer(entry: ParsedEntry) -> Offer:
    chain_id = find_network(entry["network"]) or 0
    return Offer(
        0,
        chain_id,
        entry["asset"],
        entry["payee"],
        int(entry["amount"]),
        entry.get("timeout"),
        scheme=entry.get("scheme", EXACT),
        facilitator=entry.get("facilitator"),
    )


def request(entry: ParsedEntry) -> Request:
    """The reverse of `gate.request.request_details`, for all that a rule reads."""
    get = entry.get
    order = Order(
        entry["agent"], target(entry), entry["method"], get("body_hash", ""), get("quote_age", 0), get("max_amount")
    )
    request = Request(Caller("", get("task"), customer=get("customer")), entry["request_id"], order, [offer(entry)])
    return replace(request, requote="requote" in entry, resumed="resumed" in entry)


def review(entry: ParsedEntry, approved: Mapping[str, str]) -> Review | None:
    """Reviewers are not asked again: they vote as they did."""
    if entry.get("tag", "").startswith(_REVIEW):
        return Review(offer(entry), [Finding("deny", entry["tag"], entry["message"])])
    holds = entry.get("holds", approved)
    votes = [Finding("ask", tag, message) for tag, message in holds.items() if tag.startswith(_REVIEW)]
    return Review(offer(entry), votes) if votes else None
