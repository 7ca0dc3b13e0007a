"""Grants: approvals that people gave for the rest of a job. `approvals.py` has how one ends.

A grant only stands in for a person's yes, after every rule has passed the payment. It answers the holds that were
shown and are about the terms: the payee, the route and the price. A hold about what the agent is doing, such as a
duplicate or a reviewer's objection, goes to a person each time.
"""

from collections.abc import Collection
from typing import Any

from policy.order import Offer, Order
from policy.origin import Target, same_path
from policy.prices import is_ambiguous
from policy.rules import UNLISTED
from policy.verdict import TWO_APPROVERS
from signerd.core import approvals, tasks
from signerd.core.actors import Actor, Right
from signerd.core.approvals import Approval
from signerd.core.store.entries import ApprovalApproved, ApprovalGranted
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError

PRICE_JUMP = "risk.price_jump"
OF_THE_PAYEE = {"payee.unknown", "payee.not_for_task", "risk.lookalike"}
OF_THE_ROUTE = {UNLISTED, PRICE_JUMP}
OF_THE_PRICE = {"approval.threshold", TWO_APPROVERS}


def lifts(approval: Approval) -> set[str]:
    """The holds that it would answer as a grant."""
    return approval.holds.keys() & (OF_THE_PAYEE | OF_THE_ROUTE | OF_THE_PRICE)


def is_for_any_route(approval: Approval) -> bool:
    """If the person was asked about the payee, and about nothing that is particular to the route."""
    return bool(approval.holds.keys() & OF_THE_PAYEE) and not approval.holds.keys() & OF_THE_ROUTE


def obstacle(approval: Approval) -> str | None:
    """Why it can only be approved once."""
    if approval.task is None:
        return "It was asked for outside any task."
    if not lifts(approval):
        return "It is not held for its payee, its route or its price."
    return None


def answers(grant: Approval, order: Order, offer: Offer, holds: Collection[str]) -> bool:
    target = order.target
    # A path that servers read in different ways is the same route only if it is written just as it was shown.
    as_shown = not is_ambiguous(target) or (target.spelled or target.path) == grant.path
    same_route = order.method == grant.method and same_path(grant.path, target.path) and as_shown
    seller = target.origin, offer.payee, offer.chain_id, offer.asset
    return (
        seller == (grant.origin, grant.payee, grant.chain_id, grant.asset)
        # A ceiling is seldom what is paid, and a metered payment cannot be cancelled. So neither stands for the other.
        and offer.scheme == grant.scheme
        and offer.amount <= int(grant.amount)
        and (same_route or is_for_any_route(grant))
        and lifts(grant).issuperset(holds)
    )


def answering(tx: Transaction, task: str | None, order: Order, offer: Offer, holds: Collection[str]) -> Approval | None:
    """The one of that task's job that lifts all these holds. A job has one agent and one customer."""
    job = tasks.job_of(tx, task)
    return next((each for each in approvals.grants_of(tx, job) if answers(each, order, offer, holds)), None)


def approve(tx: Transaction, actor: Actor, approval_id: str, assertion: Any = None) -> Approval:
    """Counts one yes for the rest of the job. If another approver has agreed to less, that is all that is approved."""
    actor.require(Right.APPROVE)
    asked = approvals.lookup(tx, approval_id)
    if why := obstacle(asked):
        raise SignerdError(f"Approval {asked.id} cannot be given for a job, so nothing was approved. {why}")
    job = tasks.chain(tx, asked.task)[0].id
    grant = approvals.approve(tx, actor, asked.id, assertion, job)
    if grant.state != "approved" or not grant.is_for_job:
        return grant
    approvals.save(tx, grant := grant._replace(granted=job))
    holds, any_route = sorted(lifts(grant)), is_for_any_route(grant)
    tx.record(actor, ApprovalGranted(**approvals.named(grant), task=job, lifts=holds, any_route=any_route))
    for each in approvals.still_open(tx, grant.agent):
        order = Order(each.agent, Target(each.origin, each.path, ""), each.method)
        is_waiting = each.state == "pending" and tasks.job_of(tx, each.task) == job
        if is_waiting and answers(grant, order, each.offer, each.holds):
            approvals.save(tx, each._replace(state="approved", under=grant.id, note=""))
            tx.record(actor, ApprovalApproved(**approvals.named(each), assertion=None, under=grant.id))
    return grant
