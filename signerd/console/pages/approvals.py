"""Showing what waits for a person, and taking the answer."""

from typing import Any

from starlette.responses import JSONResponse, Response

from policy import budgets
from policy.assets import network_id
from policy.money import format_money
from policy.quoting import printable
from signerd.console import search
from signerd.console.passkeys import Terms
from signerd.console.rendering import usable_policy
from signerd.console.visit import Person, Visit, route
from signerd.errors import Forbidden
from signerd.gate import approvals as asking
from signerd.gate.status import Gauge, gauges
from signerd.store import approvals, operators, payments
from signerd.store.approvals import Approval
from signerd.store.books import Books
from signerd.store.journal import canonical
from signerd.store.operators import Role
from signerd.store.tables import core

_PAGE = 25


def listing(visit: Visit) -> Response:
    before = search.number(visit["before"])
    with visit.store.read() as books:
        pending = [approval for approval in approvals.still_open(books) if approval.state == "pending"]
        answered: search.Conditions = [core.approvals.c.id.not_in([approval.id for approval in pending])]
        answered += [core.approvals.c.seq < before] if before else []
        past = approvals.find(books, *answered, limit=_PAGE + 1)
        older = past[_PAGE - 1].seq if len(past) > _PAGE else None
        past = [asking.as_it_went(books, approval) for approval in past[:_PAGE]]
        return visit.page(books, "approvals.html", pending=pending[::-1], past=past, older=older)


def detail(visit: Visit) -> Response:
    with visit.console.activity.tallies.read(visit.store) as books:
        approval = asking.as_it_went(books, asking.lookup(books, visit["id"]))
        attempts = payments.attempts(books, approval.nonce)
        return visit.page(
            books,
            "approval.html",
            approval=approval,
            payment=asking.payment_of(books, approval),
            gauges=_gauges(books, approval),
            votes=_votes(books, approval),
            story=search.story(books, approval.nonce, [each.id for each in attempts]),
            policy_changed=approval.policy_hash != books.state.policy_hash,
        )


def challenge(visit: Visit) -> Response:
    with visit.store.read() as books:
        person = visit.person(books)
        terms = _terms(books, person, asking.lookup(books, visit["id"]))
        return JSONResponse(visit.console.ceremonies.ask(books, terms, person.operator))


def approve(visit: Visit) -> Response:
    with visit.store.write(uses_policy=False) as books:
        person, approval = visit.person(books), asking.lookup(books, visit["id"])
        proof: dict[str, Any] = {}
        if person.operator:
            terms = _terms(books, person, approval)
            passkey, assertion = visit.console.ceremonies.asserted(books, terms, visit["ticket"], visit["answer"])
            if passkey.operator != person.operator.name:
                raise Forbidden(f"That passkey is not {person.operator.name}'s, so nothing was approved.")
            operators.save_passkey(books, passkey)
            proof["assertion"] = assertion
        asking.approve(books, person.actor, approval.id, **proof)
    return visit.go_to(f"/approvals/{approval.id}")


def deny(visit: Visit) -> Response:
    with visit.store.write(uses_policy=False) as books:
        approval = asking.deny(books, visit.person(books).actor, visit["id"], printable(visit["reason"], 500))
    return visit.go_to(f"/approvals/{approval.id}")


def _votes(books: Books, approval: Approval) -> list[dict[str, Any]]:
    """Each reviewer's, and any hold that was carried over from an earlier approval of the same request."""
    (entry,) = search.journal_page(books, [core.journal.c.seq == approval.seq], None, 1)
    votes: list[dict[str, Any]] = entry.get("review", {}).get("votes", [])
    against = {"failed" if vote["vote"] == "failed" else vote["reviewer"] for vote in votes if vote["vote"] != "clear"}
    return votes + [
        {"reviewer": name, "vote": "ask", "reason": message, "remembered": True}
        for tag, message in approval.holds.items()
        if (name := tag.removeprefix("review.")) != tag and name not in against
    ]


def _terms(books: Books, person: Person, approval: Approval) -> Terms:
    return {
        "action": "approve",
        "by": person.actor,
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
        "cost": f"{format_money(approval.cost)} {books.stored_policy().currency}",
        "holds": canonical(sorted(approval.holds)),
        "policy": approval.policy_hash,
    }


def _gauges(books: Books, approval: Approval) -> list[Gauge]:
    """Of the budgets that it would be paid from."""
    policy = usable_policy(books)
    if policy is None or not approval.is_open:
        return []
    covering = budgets.covering(policy, approval.agent, approval.origin, allowance=True)
    return gauges(books, (budget for budget in covering if not budget.is_rate))


ROUTES = [
    route("GET", "/approvals", listing),
    route("GET", "/approvals/{id}", detail),
    route("POST", "/approvals/{id}/approve/challenge", challenge, Role.APPROVER),
    route("POST", "/approvals/{id}/approve", approve, Role.APPROVER),
    route("POST", "/approvals/{id}/deny", deny, Role.APPROVER),
]
