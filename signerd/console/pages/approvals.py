"""Showing what waits for a person, and taking the answer."""

from contextlib import suppress
from typing import Any

from starlette.responses import JSONResponse, Response

from policy.assets import network_id
from policy.money import format_money
from policy.quoting import printable
from signerd.admin import approving, pinning
from signerd.admin.writing import act
from signerd.console.pages.records import filtered
from signerd.console.passkeys import Terms
from signerd.console.rendering import usable_policy
from signerd.console.request import PageRequest, route
from signerd.core import approvals, grants, payments, tasks
from signerd.core.actors import Actor, Right
from signerd.core.approvals import Approval
from signerd.core.operators import Assertion
from signerd.core.store.journal import canonical
from signerd.core.store.transaction import Transaction
from signerd.queries import journal
from signerd.queries.approval_outlook import outlook
from signerd.queries.approvals import (
    ender_of,
    find_approvals,
    grant_end,
    held_each_time,
    job_of,
    may_be_granted,
    payment_of,
    signed_before,
)
from signerd.queries.payments import Query
from signerd.queries.status import approval_gauges
from signerd.queries.tasks import task_status
from signerd.text.values import iso

_PAGE = 25
_MOST_WAITING = 100  # each is put to the gate again, every few seconds


def listing(request: PageRequest) -> Response:
    def find(tx: Transaction, query: Query, before: int | None) -> dict[str, Any]:
        found = find_approvals(tx, query, before, _PAGE + len(pending) + 1)
        past = [approval for approval in found if approval.state != "pending"]
        return {"past": past[:_PAGE], "older": past[_PAGE - 1].seq if len(past) > _PAGE else None}

    with request.store.read() as tx:
        pending = [approval for approval in approvals.still_open(tx) if approval.state == "pending"]
        return filtered(request, tx, "approvals.html", find, pending=pending[::-1], most=_MOST_WAITING)


def detail(request: PageRequest) -> Response:
    with request.store.read() as tx:
        approval = approvals.lookup(tx, request["id"])
        attempts = payments.signatures(tx, approval.nonce)
        policy, payment, job = usable_policy(tx), payment_of(tx, approval), job_of(tx, approval)
        may_grant = policy and may_be_granted(approval)
        may_pin = policy and approval.state not in ("denied", "expired")
        return request.page(
            tx,
            "approval.html",
            approval=approval,
            payment=payment,
            ending=approvals.how_it_ended(approval),
            ender=ender_of(tx, approval),
            ahead=outlook(tx, approval) if approval.is_open else None,
            gauges=approval_gauges(tx, approval) if policy else [],
            job=job,
            job_left=task_status(tx, job).left if job and may_grant else 0,
            may_grant=may_grant,
            held_each_time=held_each_time(approval),
            under=approvals.get(tx, approval.under or ""),
            grant_end=grant_end(tx, approval),
            pin=pinning.proposal(request.console.home, tx, approval) if may_pin else None,
            in_task_list=may_pin and pinning.is_left_out_by_its_task(tx, approval),
            signed_before=[] if payment else signed_before(tx, approval),
            paid_before=[each for each in attempts if each.state == "settled" and not payment],
            tasks=tasks.chain(tx, approval.task),
            votes=_votes(tx, approval),
            story=journal.story(tx, approval.nonce, [each.id for each in attempts]),
        )


def challenge(request: PageRequest) -> Response:
    with request.store.read() as tx:
        person = request.person(tx)
        terms = _terms(tx, person.actor, approvals.lookup(tx, request["id"]), bool(request["job"]))
        return JSONResponse(request.console.passkeys.ask(tx, terms, person.operator))


def approve(request: PageRequest) -> Response:
    def check(tx: Transaction, actor: Actor, approval: Approval) -> Assertion:
        terms = _terms(tx, actor, approval, for_job)
        return request.console.passkeys.asserted(tx, terms, request["ticket"], request["answer"])

    with request.store.read() as tx:
        approval, for_job = approvals.lookup(tx, request["id"]), bool(request["job"])
        usable_policy(tx)  # so that it is not parsed under the lock
    try:
        act(request.store, request.actor, approving.at_console, approval.id, check, for_job)
    except (approvals.NotWaiting, approving.Unsignable):
        return request.go_to(f"/approvals/{approval.id}", late="1")
    return request.go_to(f"/approvals/{approval.id}")


def deny(request: PageRequest) -> Response:
    with request.store.read() as tx:
        approval, actor = approvals.lookup(tx, request["id"]), request.actor(tx)
    with suppress(approvals.NotWaiting):
        act(request.store, request.actor, approvals.deny, approval.id, printable(request["reason"], 500))
    with request.store.read() as tx:
        approval = approvals.lookup(tx, approval.id)
        # By what it comes to, so that a second tap reads like the first.
        is_own_no = approval.state == "denied" and approval.ended_by == str(actor)
        ended_grant = (grant_end(tx, approval) or {}).get("actor") == str(actor)
    is_late = not (is_own_no or ended_grant or request["job"])
    return request.go_to(f"/approvals/{approval.id}", **({"late": "1"} if is_late else {}))


def _votes(tx: Transaction, approval: Approval) -> list[dict[str, Any]]:
    """Each reviewer's, and any hold that was carried over from an earlier approval of the same request."""
    entry = journal.entry(tx, approval.seq) or {}
    votes: list[dict[str, Any]] = entry.get("review", {}).get("votes", [])
    against = {"failed" if vote["vote"] == "failed" else vote["reviewer"] for vote in votes if vote["vote"] != "clear"}
    return votes + [
        {"reviewer": name, "vote": "ask", "reason": message, "remembered": True}
        for tag, message in approval.holds.items()
        if (name := tag.removeprefix("review.")) != tag and name not in against
    ]


def _terms(tx: Transaction, actor: Actor, approval: Approval, for_job: bool) -> Terms:
    terms = {
        "action": "approve",
        "by": str(actor),
        "approval": approval.id,
        "agent": approval.agent,
        "request_id": approval.request_id,
        "origin": approval.origin,
        "method": approval.method,
        "path": approval.path,
        "network": network_id(approval.chain_id),
        "asset": approval.asset,
        "payee": approval.payee,
        "amount": approval.amount,
        "cost": f"{format_money(approval.cost)} {tx.stored_policy().currency}",
        "holds": canonical(sorted(approval.holds)),
        "policy": approval.policy_hash,
    }
    if approval.is_ceiling:
        terms["scheme"] = approval.scheme
    if for_job and (job := job_of(tx, approval)):
        terms |= {
            "action": "approve for the rest of the job",
            "job": job.id,
            "job_budget": f"{format_money(job.terms.budget)} {tx.stored_policy().currency}",
            "job_ends": iso(job.expires_at),
            "routes": "any" if grants.is_for_any_route(approval) else "this",
            "lifts": canonical(sorted(grants.lifts(approval))),
        }
    return terms


ROUTES = [
    route("GET", "/approvals", listing),
    route("GET", "/approvals/{id}", detail),
    route("POST", "/approvals/{id}/approve/challenge", challenge, Right.APPROVE),
    route("POST", "/approvals/{id}/approve", approve, Right.APPROVE),
    route("POST", "/approvals/{id}/deny", deny, Right.APPROVE),
]
