"""Showing what waits for a person, and taking the answer."""

from contextlib import suppress
from typing import Any

from starlette.responses import JSONResponse, Response

from policy.assets import network_id
from policy.money import format_money
from policy.quoting import printable
from signerd.admin.writing import act
from signerd.console.pages.records import filtered
from signerd.console.passkeys import Terms
from signerd.console.rendering import usable_policy
from signerd.console.request import PageRequest, route
from signerd.core import approvals, operators, payments, tasks
from signerd.core.actors import Actor, Right
from signerd.core.approvals import Approval
from signerd.core.operators import Assertion
from signerd.core.store.journal import canonical
from signerd.core.store.transaction import Transaction
from signerd.queries import journal
from signerd.queries.approvals import find_approvals, payment_of, signed_before
from signerd.queries.payments import Query
from signerd.queries.status import approval_gauges

_PAGE = 25


def listing(request: PageRequest) -> Response:
    def find(tx: Transaction, query: Query, before: int | None) -> dict[str, Any]:
        found = find_approvals(tx, query, before, _PAGE + len(pending) + 1)
        past = [approval for approval in found if approval.state != "pending"]
        return {"past": past[:_PAGE], "older": past[_PAGE - 1].seq if len(past) > _PAGE else None}

    with request.store.read() as tx:
        pending = [approval for approval in approvals.still_open(tx) if approval.state == "pending"]
        return filtered(request, tx, "approvals.html", find, pending=pending[::-1])


def detail(request: PageRequest) -> Response:
    with request.store.read() as tx:
        approval = approvals.lookup(tx, request["id"])
        attempts = payments.signatures(tx, approval.nonce)
        measured = approval_gauges(tx, approval) if usable_policy(tx) else []
        payment = payment_of(tx, approval)
        return request.page(
            tx,
            "approval.html",
            approval=approval,
            payment=payment,
            ending=approvals.how_it_ended(approval),
            gauges=measured,
            short=[gauge for gauge in measured if gauge.left < approval.cost],
            signed_before=[] if payment else signed_before(tx, approval),
            paid_before=[each for each in attempts if each.state == "settled" and not payment],
            tasks=tasks.chain(tx, approval.task),
            votes=_votes(tx, approval),
            story=journal.story(tx, approval.nonce, [each.id for each in attempts]),
        )


def challenge(request: PageRequest) -> Response:
    with request.store.read() as tx:
        person = request.person(tx)
        terms = _terms(tx, person.actor, approvals.lookup(tx, request["id"]))
        return JSONResponse(request.console.passkeys.ask(tx, terms, person.operator))


def approve(request: PageRequest) -> Response:
    def check(tx: Transaction, actor: Actor, approval: Approval) -> Assertion:
        return request.console.passkeys.asserted(tx, _terms(tx, actor, approval), request["ticket"], request["answer"])

    with request.store.read() as tx:
        approval = approvals.lookup(tx, request["id"])
    act(request.store, request.actor, operators.approve, approval.id, check)
    return request.go_to(f"/approvals/{approval.id}")


def deny(request: PageRequest) -> Response:
    with request.store.read() as tx:
        approval = approvals.lookup(tx, request["id"])
    with suppress(approvals.AlreadyDenied):  # a second tap
        act(request.store, request.actor, approvals.deny, approval.id, printable(request["reason"], 500))
    return request.go_to(f"/approvals/{approval.id}")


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


def _terms(tx: Transaction, actor: Actor, approval: Approval) -> Terms:
    return {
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


ROUTES = [
    route("GET", "/approvals", listing),
    route("GET", "/approvals/{id}", detail),
    route("POST", "/approvals/{id}/approve/challenge", challenge, Right.APPROVE),
    route("POST", "/approvals/{id}/approve", approve, Right.APPROVE),
    route("POST", "/approvals/{id}/deny", deny, Right.APPROVE),
]
