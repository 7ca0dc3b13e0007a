"""An agent's own status, payments and tasks as gRPC messages."""

import json
from collections.abc import Iterator, Sequence
from typing import TypedDict

from policy.address import Address
from policy.assets import network_id
from policy.budgets import Budget
from policy.decide import admitted
from policy.model import Agent, Payee, Task, TaskTerms, Team
from policy.money import UNIT, Money, format_money
from policy.scopes import task_key, team_budgets
from policy.verdict import Denial
from signerd.api.answers import denied_message, metered_message
from signerd.core import approvals, covers, tasks
from signerd.core.actors import Caller
from signerd.core.freezes import most_spendable
from signerd.core.gate.request import moment_for
from signerd.core.holdings import Place
from signerd.core.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.queries.customers import CustomerStatus, customer_status
from signerd.queries.status import AgentStatus, Gauge, gauges, shared_gauges
from signerd.queries.tasks import (
    TaskStatus,
    spendable_in,
    task_status,
)
from signerd_client.gen import signer_pb2 as pb


class Spendable(TypedDict):
    spendable_count: int
    spendable_cost: str
    spendable_until: int


def status_response(tx: Transaction, status: AgentStatus, caller: Caller, attended: bool) -> pb.GetStatusResponse:
    policy, limits, name = tx.policy, status.limits, status.account.name
    chain = [task_status(tx, task) for task in tasks.chain(tx, caller.task)]
    moment = moment_for(tx, name, caller.customer, caller.task)
    customer = customer_status(tx, moment.customer) if moment.customer else None
    # A freeze has a field of its own.
    thawed = moment._replace(freezes=(), customer=moment.customer and moment.customer._replace(frozen=False))
    standing = status.inactive or (admitted(thawed, name) if caller.task or customer else None)
    inactive = denied_message(standing) if isinstance(standing, Denial) else None
    response = pb.GetStatusResponse(
        agent=name,
        address=status.account.wallet.address,
        active=inactive is None,
        inactive=inactive,
        frozen=status.freeze is not None or bool(customer and customer.customer.frozen),
        currency=policy.currency,
        policy_hash=policy.hash,
        approvals_waiting=_waiting_within(tx, name, caller) if caller.task or customer else status.waiting,
        confirms_on_device=attended,
        task=task_message(chain[-1]) if chain else None,
        customer=customer and (_for_worker(customer, chain[-1]) if chain else customer_message(customer)),
        has_customers=bool(limits and limits.customers),
    )
    if limits is None or status.account.removed_at is not None:
        return response
    team = policy.teams[limits.team] if limits.team else None
    ceilings: list[Team | TaskTerms] = [*([team] if team else []), *(each.task.terms for each in chain)]
    caps = [each.max_payment for each in ceilings if each.max_payment is not None]
    lists = [each.payees for each in ceilings if each.payees is not None]
    firm = [each.payees for each in ceilings if each.payees is not None and not _asks(each)]
    payable = frozenset(limits.payees).intersection(*lists)
    held = frozenset(limits.payees).intersection(*firm) - payable
    ends = [at for at in (limits.expires, *(each.task.expires_at for each in chain)) if at]
    response.team = limits.team or ""
    response.purpose = limits.purpose
    response.max_payment = format_money(min([limits.max_payment, *caps]))
    response.approval_at = _optional(limits.approval.at)
    response.asks_about_unknown_payees = limits.unknown_payee == "ask" and not lists
    response.expires_at = min(ends, default=0) // 1000
    response.networks.extend(map(network_id, limits.networks))
    response.assets.extend(sorted(limits.assets))
    response.pins.extend(_pin(policy.payees[each]) for each in sorted(payable))
    response.held_pins.extend(_pin(policy.payees[each]) for each in sorted(held))
    response.budgets.extend(_budgets(tx, status, limits, customer, chain))
    # More than it may spend itself would tell a task or a customer what the others spend.
    own_left = [chain[-1].left] if chain else [g.left for g in customer.gauges or status.gauges] if customer else []
    response.funds.extend(_funds(tx, status.account.wallet.address, limits, own_left))
    return response


def _funds(tx: Transaction, wallet: Address, limits: Agent, at_most: Sequence[Money]) -> Iterator[pb.Funds]:
    for asset in tx.policy.assets.values():
        allowed = asset.chain_id in limits.networks and asset.symbol in limits.assets
        if allowed and (cover := covers.get(tx, Place(asset.chain_id, asset.address, wallet))):
            yield pb.Funds(
                network=network_id(asset.chain_id),
                asset=asset.address,
                symbol=asset.symbol,
                available=format_money(
                    0 if cover.blocked else min([cover.available * UNIT // 10**asset.decimals, *at_most])
                ),
                blocked=bool(cover.blocked),
            )


def _asks(ceiling: Team | TaskTerms) -> bool:
    return isinstance(ceiling, TaskTerms) and ceiling.unlisted == "ask"


def _budgets(
    tx: Transaction, status: AgentStatus, limits: Agent, customer: CustomerStatus | None, chain: Sequence[TaskStatus]
) -> list[pb.Budget]:
    """Of a budget that others spend from too, a caller learns only whether it is the tighter limit."""
    shared = [*gauges(tx, team_budgets(tx.policy.teams[limits.team]) if limits.team else ()), *shared_gauges(tx)]
    own = status.gauges
    own_left = min(gauge.left for gauge in own if gauge.budget.tag == "budget.agent")
    if customer and customer.gauges:
        own, own_left, shared = customer.gauges, min(gauge.left for gauge in customer.gauges), [*own, *shared]
    if chain:
        *above, innermost = (
            gauges(tx, [_budget_of(each.task)])[0] if each.is_open else Gauge(_budget_of(each.task), each.usage.spent)
            for each in chain
        )
        own, own_left, shared = [innermost], chain[-1].left, [*reversed(above), *own, *shared]
    return [
        *(_budget(gauge, format_money(gauge.spent), own_left if chain else gauge.left) for gauge in own),
        *(_budget(gauge, "", min(gauge.left, own_left)) for gauge in shared),
    ]


def _budget_of(task: Task) -> Budget:
    return Budget("budget.task", f"task {task.id}", task_key(task), task.terms.budget)


def _budget(gauge: Gauge, spent: str, left: Money) -> pb.Budget:
    budget = gauge.budget
    window = "task" if budget.tag == "budget.task" else str(budget.key.window)
    limit = format_money(budget.limit)
    return pb.Budget(scope=budget.scope, window=window, limit=limit, spent=spent, left=format_money(left))


def _waiting_within(tx: Transaction, agent: str, caller: Caller) -> int:
    own = (each for each in approvals.still_open(tx, agent) if each.customer == caller.customer)
    return sum(each.state == "pending" and tasks.is_within(tx, each.task, caller.task) for each in own)


def customer_message(status: CustomerStatus) -> pb.Customer:
    customer = status.customer
    return pb.Customer(
        name=customer.name,
        agent=customer.agent,
        active=customer.active,
        frozen=customer.frozen,
        budgets=[_budget(gauge, format_money(gauge.spent), gauge.left) for gauge in status.gauges],
        used_percent=status.used_percent,
        labels=dict(customer.labels),
        created_at=customer.at // 1000,
    )


def _for_worker(status: CustomerStatus, task: TaskStatus) -> pb.Customer:
    """Without what the customer's other tasks have spent."""
    message = customer_message(status._replace(gauges=[]))
    message.budgets.extend(_budget(gauge, "", min(gauge.left, task.left)) for gauge in status.gauges)
    return message


def task_message(status: TaskStatus) -> pb.Task:
    task, terms = status.task, status.task.terms
    return pb.Task(
        id=task.id,
        task_id=task.name,
        agent=task.agent,
        parent=task.parent,
        customer=task.customer,
        terms=pb.TaskTerms(
            budget=format_money(terms.budget),
            payees=sorted(terms.payees or ()),
            prices={
                payee: pb.Routes(prices={route.pattern: format_money(route.cap) for route in routes})
                for payee, routes in terms.prices.items()
            },
            unlisted=terms.unlisted,
            max_payment=_optional(terms.max_payment),
            max_payments=terms.max_payments,
            purpose=terms.purpose,
            labels=terms.labels,
        ),
        opened_at=task.opened_at // 1000,
        expires_at=task.expires_at // 1000,
        open=status.is_open,
        spent=format_money(status.usage.spent),
        left=format_money(status.left),
        payments=status.usage.payments,
    )


def closed_response(tx: Transaction, task: Task) -> pb.CloseTaskResponse:
    status = task_status(tx, task)
    return pb.CloseTaskResponse(
        task=task_message(status),
        spent_at={origin: format_money(usage.spent) for origin, usage in status.spent_at.items()},
        currency=tx.policy.currency,
        **spendable_fields(spendable_in(tx, task)),
    )


def spendable_fields(spendable: Sequence[Payment]) -> Spendable:
    return Spendable(
        spendable_count=len(spendable),
        spendable_cost=format_money(most_spendable(spendable)),
        spendable_until=max((each.valid_before for each in spendable), default=0),
    )


def payments_response(found: Sequence[Payment], size: int) -> pb.ListPaymentsResponse:
    """`found` has one more than `size` if there is a further page."""
    return pb.ListPaymentsResponse(
        payments=map(payment_message, found[:size]),
        next_page_token=str(found[size - 1].id) if len(found) > size else "",
    )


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
        task=payment.task,
        spent=format_money(payment.spent),
        customer=payment.customer,
        trace_id=payment.trace_id,
        metered=metered_message(payment),
    )


def _pin(payee: Payee) -> pb.Pin:
    return pb.Pin(
        name=payee.name,
        origin=payee.origin,
        pay_to=sorted(payee.pay_to or ()),
        category=payee.category,
        max_payment=_optional(payee.max_payment),
        sign_in=payee.sign_in,
        schemes=sorted(payee.schemes),
    )


def _optional(amount: Money | None) -> str:
    return "" if amount is None else format_money(amount)
