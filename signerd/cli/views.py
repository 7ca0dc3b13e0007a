"""The store's records as `--json` prints them. Keys are only ever added."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from policy.assets import network_id, network_name
from policy.freezes import Freeze
from policy.model import buyer
from policy.money import format_money
from policy.quoting import listed
from signerd.cli.output import say, table
from signerd.core import grants
from signerd.core.freezes import most_spendable
from signerd.core.payments import Payment
from signerd.core.store.transaction import Store
from signerd.queries.actors import who
from signerd.text.values import counted, iso, money_or_none

if TYPE_CHECKING:
    from signerd.core.approvals import Approval
    from signerd.queries.status import Gauge


def payment_json(payment: Payment) -> dict[str, Any]:
    return {
        "id": str(payment.id),
        **_terms(payment),
        "wallet": payment.wallet,
        "valid_before": iso(payment.valid_before * 1000),
        "labels": json.loads(payment.labels),
        "approval": payment.approval,
        "outside": bool(payment.outside),
        "seller_success": None if payment.seller_success is None else bool(payment.seller_success),
        "transaction": payment.transaction,
        "spent": format_money(payment.spent),
        "refunded": format_money(payment.refunded if payment.purchase_spent is not None else 0),
        "assigned": bool(payment.assigned),
        "team": payment.team,
        "payee_name": payment.payee_name,
        "trace_id": payment.trace_id,
        "label_sources": json.loads(payment.label_sources),
        "scheme": payment.scheme,
        "seller_amount": payment.seller_amount,
        "seller_cost": money_or_none(payment.seller_cost),
        "proved_amount": payment.proved_amount,
        "proved_cost": money_or_none(payment.proved_cost),
    }


def approval_json(approval: "Approval") -> dict[str, Any]:
    return {
        "id": approval.id,
        **_terms(approval),
        "expires_at": iso(approval.expires_at),
        "holds": approval.holds,
        "warnings": approval.warnings,
        "description": approval.description,
        "approvers": [*map(str, approval.approvers)],
        "ending": approval.ending,
        "ended_by": approval.ended_by,
        "ended_at": None if approval.ended_at is None else iso(approval.ended_at),
        "note": approval.note,
        "for_job": approval.is_for_job,
        "granted": approval.granted,
        "any_route": approval.is_for_job and grants.is_for_any_route(approval),
        "under": approval.under,
    }


def grant_words(approval: "Approval", currency: str) -> str:
    """What an approval for the rest of its job lets that job pay. It holds an agent's text."""
    route = "Any route" if grants.is_for_any_route(approval) else f"{approval.method} {approval.path}"
    price, network = f"{format_money(approval.cost)} {currency}", network_name(approval.chain_id)
    terms = f"with any query or body, for up to {price} each" + " as a metered ceiling" * approval.is_ceiling
    return f"{route} at {approval.origin}, {terms}, to {approval.payee} on {network}"


def freeze_json(freeze: Freeze) -> dict[str, Any]:
    return {
        "kind": freeze.kind,
        "subject": freeze.subject,
        "name": freeze.name,
        "addresses": list(freeze.addresses),
        "agents": sorted(freeze.agents),
        "reason": freeze.reason,
        "by": freeze.actor,
        "at": iso(freeze.at),
    }


def gauge_json(gauge: "Gauge") -> dict[str, Any]:
    return {
        "scope": gauge.budget.scope,
        "window": str(gauge.budget.key.window),
        "limit": format_money(gauge.budget.limit),
        "spent": format_money(gauge.spent),
        "left": format_money(gauge.left),
    }


def tightest_json(tightest: "Gauge | None") -> dict[str, Any]:
    """What can be spent under every budget that is over someone, and the one that decides it."""
    if tightest is None:
        return {"can_spend": None, "limited_by": None}
    return {"can_spend": format_money(tightest.left), "limited_by": gauge_json(tightest)}


def left_cell(budget: dict[str, Any], whose: dict[str, Any]) -> str:
    """What a budget has left, unless another scope's leaves less. `whose` has the keys of `tightest_json`."""
    limit = whose.get("limited_by")
    if limit and limit["scope"] != budget["scope"] and Decimal(limit["left"]) < Decimal(budget["left"]):
        return f"{limit['left']} (by {limit['scope']})"
    return str(budget["left"])


def freezes_table(store: Store, freezes: Sequence[Freeze]) -> None:
    with store.read() as tx:
        rows = [[freeze, iso(freeze.at), who(tx, freeze.actor), freeze.reason] for freeze in freezes]
    table(["frozen", "since", "by", "reason"], rows)
    # An edit of the policy may have moved them out of the team, or renamed it.
    for freeze in freezes:
        if freeze.agents:
            say(f"The freeze on {freeze} holds {listed(freeze.agents)}.")


def cost_text(payment: Payment) -> str:
    return "up to " * payment.is_metered + format_money(payment.cost)


def print_spendable(spendable: Sequence[Payment]) -> None:
    """What a freeze or the end of a task cannot take back. The longest-lived is last."""
    if not spendable:
        say("No earlier signature can still be spent.")
        return
    table(
        ["payment", "agent", "request id", "cost", "payee", "spendable until"],
        (
            [p.id, buyer(p.agent, p.customer), p.request_id, cost_text(p), p.payee, iso(p.valid_before * 1000)]
            for p in spendable
        ),
    )
    ways = []
    for metered, command in ((False, "cancel {}"), (True, "permit {} --amount 0    # suspends the metered ones")):
        if agents := {each.agent for each in spendable if each.is_metered == metered}:
            ways.append("\n  signerd " + command.format(agents.pop() if len(agents) == 1 else "AGENT"))
    say(
        f"{counted(len(spendable), 'earlier signature')}, for {format_money(most_spendable(spendable))} in all, "
        f"can still be spent, the last until {iso(spendable[-1].valid_before * 1000)}. To stop that:{''.join(ways)}"
    )


def _terms(record: "Payment | Approval") -> dict[str, Any]:
    return {
        "at": iso(record.at),
        "state": record.state,
        "agent": record.agent,
        "request_id": record.request_id,
        "cost": format_money(record.cost),
        "origin": record.origin,
        "method": record.method,
        "path": record.path,
        "network": network_id(record.chain_id),
        "asset": record.asset,
        "payee": record.payee,
        "amount": record.amount,
        "nonce": record.nonce,
        "reason": record.reason,
        "policy_hash": record.policy_hash,
        "task": record.task,
        "customer": record.customer,
    }
