"""An agent's own status and history as gRPC messages."""

import json

from policy.assets import network_id
from policy.model import Payee
from policy.money import Money, format_money
from signerd.admin.status import AgentStatus, shared_gauges
from signerd.store.payments import Payment
from signerd.store.transaction import Transaction
from signerd_client.gen import signer_pb2 as pb


def status_response(tx: Transaction, status: AgentStatus, attended: bool) -> pb.GetStatusResponse:
    policy, limits = tx.policy, status.limits
    response = pb.GetStatusResponse(
        agent=status.account.name,
        address=status.account.wallet.address,
        active=status.inactive is None,
        frozen=status.freeze is not None,
        currency=policy.currency,
        policy_hash=policy.hash,
        approvals_waiting=status.waiting,
        confirms_on_device=attended,
    )
    if limits is None or status.account.removed_at is not None:
        return response
    response.purpose = limits.purpose
    response.max_payment = format_money(limits.max_payment)
    response.approval_at = _optional(limits.approval.at)
    response.asks_about_unknown_payees = limits.unknown_payee == "ask"
    response.expires_at = (limits.expires or 0) // 1000
    response.networks.extend(map(network_id, sorted(limits.networks)))
    response.assets.extend(sorted(limits.assets))
    response.pins.extend(_pin(policy.payees[name]) for name in sorted(limits.payees))
    # Of a shared budget, an agent learns only whether it is the tighter limit: the rest is other agents' data.
    own_left = min(gauge.left for gauge in status.gauges if gauge.budget.tag == "budget.agent")
    for gauge in (*status.gauges, *shared_gauges(tx)):
        budget = gauge.budget
        response.budgets.add(
            scope=budget.scope,
            window=str(budget.key.window),
            limit=format_money(budget.limit),
            spent="" if budget.is_shared else format_money(gauge.spent),
            left=format_money(min(gauge.left, own_left) if budget.is_shared else gauge.left),
        )
    return response


def payment_message(payment: Payment) -> pb.Payment:
    return pb.Payment(
        payment_id=str(payment.id),
        request_id=payment.request_id,
        at=payment.at // 1000,
        state=payment.state,
        origin=payment.origin,
        method=payment.method,
        path=payment.path,
        terms=pb.Terms(
            network=network_id(payment.chain_id), asset=payment.asset, payee=payment.payee, amount=payment.amount
        ),
        cost=format_money(payment.cost),
        valid_before=payment.valid_before,
        transaction=payment.transaction,
        reason=payment.reason,
        labels=json.loads(payment.labels),
    )


def _pin(payee: Payee) -> pb.Pin:
    return pb.Pin(
        name=payee.name,
        origin=payee.origin,
        pay_to=sorted(payee.pay_to or ()),
        category=payee.category,
        max_payment=_optional(payee.max_payment),
    )


def _optional(amount: Money | None) -> str:
    return "" if amount is None else format_money(amount)
