"""Showing what waits for a person, and taking the answer."""

from typing import Any

from starlette.responses import JSONResponse, Response

from policy import scopes
from policy.assets import network_id
from policy.money import format_money
from policy.quoting import printable
from policy.scope import Spending
from signerd.admin import approvals as asking
from signerd.admin.status import Gauge, gauges
from signerd.console import search
from signerd.console.passkeys import Terms
from signerd.console.rendering import usable_policy
from signerd.console.visit import Person, Visit, route
from signerd.errors import Forbidden
from signerd.store import approvals, operators, payments
from signerd.store.approvals import Approval
from signerd.store.journal import canonical
from signerd.store.operators import Role
from signerd.store.tables import core
from signerd.store.transaction import Transaction

_PAGE = 25


def listing(visit: Visit) -> Response:
    before = search.number(visit["before"])
    with visit.store.read() as tx:
        pending = [approval for approval in approvals.still_open(tx) if approval.state == "pending"]
        answered: search.Conditions = [core.approvals.c.id.not_in([approval.id for approval in pending])]
        answered += [core.approvals.c.seq < before] if before else []
        past = approvals.find(tx, *answered, limit=_PAGE + 1)
        older = past[_PAGE - 1].seq if len(past) > _PAGE else None
        past = past[:_PAGE]
        return visit.page(tx, "approvals.html", pending=pending[::-1], past=past, older=older)


def detail(visit: Visit) -> Response:
    with visit.store.read() as tx:
        approval = asking.lookup(tx, visit["id"])
        attempts = payments.attempts(tx, approval.nonce)
        return visit.page(
            tx,
            "approval.html",
            approval=approval,
            payment=asking.payment_of(tx, approval),
            gauges=_gauges(tx, approval),
            votes=_votes(tx, approval),
            story=search.story(tx, approval.nonce, [each.id for each in attempts]),
            policy_changed=approval.policy_hash != tx.state.policy_hash,
        )


def challenge(visit: Visit) -> Response:
    with visit.store.read() as tx:
        person = visit.person(tx)
        terms = _terms(tx, person, asking.lookup(tx, visit["id"]))
        return JSONResponse(visit.console.ceremonies.ask(tx, terms, person.operator))


def approve(visit: Visit) -> Response:
    with visit.store.write(uses_policy=False) as tx:
        person, approval = visit.person(tx), asking.lookup(tx, visit["id"])
        proof: dict[str, Any] = {}
        if person.operator:
            terms = _terms(tx, person, approval)
            passkey, assertion = visit.console.ceremonies.asserted(tx, terms, visit["ticket"], visit["answer"])
            if passkey.operator != person.operator.name:
                raise Forbidden(f"That passkey is not {person.operator.name}'s, so nothing was approved.")
            operators.save_passkey(tx, passkey)
            proof["assertion"] = assertion
        asking.approve(tx, person.actor, approval.id, **proof)
    return visit.go_to(f"/approvals/{approval.id}")


def deny(visit: Visit) -> Response:
    with visit.store.write(uses_policy=False) as tx:
        approval, _ = asking.deny(tx, visit.person(tx).actor, visit["id"], printable(visit["reason"], 500))
    return visit.go_to(f"/approvals/{approval.id}")


def _votes(tx: Transaction, approval: Approval) -> list[dict[str, Any]]:
    """Each reviewer's, and any hold that was carried over from an earlier approval of the same request."""
    (entry,) = search.journal_page(tx, [core.journal.c.seq == approval.seq], None, 1)
    votes: list[dict[str, Any]] = entry.get("review", {}).get("votes", [])
    against = {"failed" if vote["vote"] == "failed" else vote["reviewer"] for vote in votes if vote["vote"] != "clear"}
    return votes + [
        {"reviewer": name, "vote": "ask", "reason": message, "remembered": True}
        for tag, message in approval.holds.items()
        if (name := tag.removeprefix("review.")) != tag and name not in against
    ]


def _terms(tx: Transaction, person: Person, approval: Approval) -> Terms:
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
        "cost": f"{format_money(approval.cost)} {tx.stored_policy().currency}",
        "holds": canonical(sorted(approval.holds)),
        "policy": approval.policy_hash,
    }


def _gauges(tx: Transaction, approval: Approval) -> list[Gauge]:
    """Of the budgets that it would be paid from."""
    policy = usable_policy(tx)
    if policy is None or not approval.is_open:
        return []
    covering = scopes.budgets_over(Spending(policy, approval.agent, approval.origin, approved=True))
    return gauges(tx, (budget for budget in covering if not budget.counts_payments))


ROUTES = [
    route("GET", "/approvals", listing),
    route("GET", "/approvals/{id}", detail),
    route("POST", "/approvals/{id}/approve/challenge", challenge, Role.APPROVER),
    route("POST", "/approvals/{id}/approve", approve, Role.APPROVER),
    route("POST", "/approvals/{id}/deny", deny, Role.APPROVER),
]
