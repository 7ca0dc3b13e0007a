"""The store's records as `--json` prints them. Keys are only ever added."""

import json
from collections.abc import Sequence
from typing import Any

from policy.assets import network_id
from policy.freezes import Freeze
from policy.money import format_money
from signerd.admin.status import Gauge
from signerd.cli.output import table
from signerd.store.approvals import Approval
from signerd.store.payments import Payment
from signerd.text.values import iso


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
    }


def approval_json(approval: Approval) -> dict[str, Any]:
    return {
        "id": approval.id,
        **_terms(approval),
        "expires_at": iso(approval.expires_at),
        "holds": approval.holds,
        "warnings": approval.warnings,
        "description": approval.description,
        "approvers": approval.approvers,
    }


def freeze_json(freeze: Freeze) -> dict[str, Any]:
    return {
        "kind": freeze.kind,
        "subject": freeze.subject,
        "name": freeze.name,
        "addresses": list(freeze.addresses),
        "reason": freeze.reason,
        "by": freeze.actor,
        "at": iso(freeze.at),
    }


def gauge_json(gauge: Gauge) -> dict[str, Any]:
    return {
        "scope": gauge.budget.scope,
        "window": str(gauge.budget.key.window),
        "limit": format_money(gauge.budget.limit),
        "spent": format_money(gauge.spent),
        "left": format_money(gauge.left),
    }


def freezes_table(freezes: Sequence[Freeze]) -> None:
    table(
        ["frozen", "since", "by", "reason"],
        ([freeze, iso(freeze.at), freeze.actor, freeze.reason] for freeze in freezes),
    )


def _terms(record: Payment | Approval) -> dict[str, Any]:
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
    }
