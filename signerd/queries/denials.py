"""Denials by cause. A cause is a code or, where that code's words would mislead, one of its tags."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from policy.model import Task
from policy.quoting import did_you_mean, quote
from policy.verdict import Code
from policy.window import MINUTE
from signerd.core.store.entries import DenialsCounted
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries.journal import DENIALS, Recorded, every_entry, find_entries
from signerd.queries.payments import Query

ANY, SIGN_IN = "any", "sign_in"
OWN_CAUSE = {
    "task.ended": "Task had ended",
    "customer.inactive": "Customer stopped by its gateway",
    "customer.missing": "No customer named",
    "customer.not_allowed": "Agent has no customers",
    "customer.too_many": "Too many customers",
    "approval.too_many": "Too many approvals waiting",
    "payee.changed": "Payee's address changed",
    "route.unlisted": "Route not listed",
    "request.other_terms": "Id was used for something else",
    "request.other_task": "Id belongs to another task",
    "request.cancelled": "Purchase was cancelled",
    "request.rotated": "Purchase signed with an earlier key",
    "wallet.blocked": "Token paused or wallet blacklisted",
}
CAUSES = {
    Code.POLICY_INACTIVE: "Agent not active",
    Code.FROZEN: "Frozen",
    Code.CHALLENGE_INVALID: "Invalid challenge",
    Code.SCHEME_NOT_SUPPORTED: "Unsupported scheme",
    Code.NETWORK_NOT_ALLOWED: "Network not allowed",
    Code.ASSET_NOT_ALLOWED: "Token not allowed",
    Code.PAYEE_NOT_ALLOWED: "Payee not allowed",
    Code.OVER_REQUEST_CAP: "Above the cap for one payment",
    Code.OVER_BUDGET: "Over budget",
    Code.RATE_LIMITED: "Too many payments",
    Code.QUOTE_EXPIRED: "Quote too old",
    Code.REPLAY_DETECTED: "Repeated purchase",
    Code.ALREADY_PAID: "Already paid",
    Code.APPROVAL_DENIED: "Denied by a person",
    Code.APPROVAL_EXPIRED: "Approval ended unused",
    Code.REVIEW_DENIED: "Denied by a reviewer or risk rule",
    Code.DEVICE_REJECTED: "Refused on the device",
    Code.WALLET: "Wallet cannot pay",
    SIGN_IN: "Sign-in refused",
    **OWN_CAUSE,
}

_MOST_OF_TASK = 1_000


class Count(NamedTuple):
    denials: int
    is_cut: bool


class OfTask(NamedTuple):
    newest: list[Recorded]  # its own and those of the tasks below it
    is_cut: bool
    # Its agent or customer had denials meanwhile that were journaled only as a count, which names no task.
    some_uncertain: bool

    @property
    def by_cause(self) -> Counter[str]:
        return Counter(map(cause_of, self.newest))

    def within(self, task_ids: Collection[str]) -> int:
        return sum(entry["task"] in task_ids for entry in self.newest)


def cause_of(entry: Recorded) -> str:
    if not entry.get("code"):
        return SIGN_IN
    return str(entry["tag"] if entry.get("tag") in OWN_CAUSE else entry["code"])


def with_cause(query: Query, cause: str) -> Query:
    if cause != ANY and cause not in CAUSES:
        raise SignerdError(f"{quote(cause)} is not a cause of denial.{did_you_mean(cause, CAUSES)}")
    query = replace(query, kinds=query.kinds or DENIALS)
    if cause == ANY:
        return query
    narrowed = replace(query, accepts=lambda entry: cause_of(entry) == cause)
    if cause in OWN_CAUSE:
        return replace(narrowed, tag=cause)
    return replace(narrowed, code=query.code or ("" if cause == SIGN_IN else cause))


def count(tx: Transaction, query: Query, most: int | None) -> Count:
    """With those that were journaled as a count. It reads `most` entries."""
    found = every_entry(tx, query)
    return Count(sum(entry.get("count", 1) for entry in islice(found, most)), next(found, None) is not None)


def of_task(tx: Transaction, task: Task) -> OfTask:
    found = find_entries(tx, Query(task=task, kinds=DENIALS), None, _MOST_OF_TASK + 1)
    # A count is journaled about a minute after its first denial.
    life = Query(since=task.opened_at, until=(task.ended_at or task.expires_at) + 2 * MINUTE)
    counts = replace(life, agents=(task.agent,), customer=task.customer, kinds=(DenialsCounted.KIND,))
    return OfTask(found[:_MOST_OF_TASK], len(found) > _MOST_OF_TASK, bool(find_entries(tx, counts, None, 1)))
