"""`signerd-client status`: the agent's own limits and payments."""

from __future__ import annotations

import argparse

from signerd_client.cli import customers, output
from signerd_client.cli.output import row
from signerd_client.gen import signer_pb2 as pb
from signerd_client.signer import Signer

_SELLERS_SHOWN = 20


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--payments", type=int, default=5, metavar="N", help="how many payments to list (default: 5)")
    parser.add_argument("--json", action="store_true", help="print JSON; a list if the credential names several agents")


def run(signer: Signer, flags: argparse.Namespace) -> int:
    several = len(signer.agents) > 1 and not flags.agent
    agents = [signer.for_agent(name) for name in signer.agents] if several else [signer]
    found = [(agent.status(), agent.payments(flags.payments)) for agent in agents]
    if flags.json:
        listed = [output.fields(status) | {"payments": list(map(output.fields, paid))} for status, paid in found]
        output.say_json(listed if several else listed[0])
        return output.OK
    for position, (status, paid) in enumerate(found):
        output.say(*([""] if position else []), *_lines(status, paid))
    return output.OK


def _task(task: pb.Task, currency: str) -> list[str]:
    name = f"{task.id} ({task.task_id})" if task.task_id else task.id
    state = f"open until {output.moment(task.expires_at)}" if task.open else "ENDED"
    count = f"{task.payments} of {task.terms.max_payments}" if task.terms.HasField("max_payments") else task.payments
    lines = [f"{task.left} of {task.terms.budget} {currency} left; payments made: {count}"]
    if task.terms.purpose:
        lines.append(f"Its opener says: {task.terms.purpose}")
    for payee, routes in sorted(task.terms.prices.items()):
        lines += [f"{payee}: {route} up to {most}" for route, most in sorted(routes.prices.items())]
    return [row("Task", f"{name}, {state}"), *(row("", line) for line in lines)]


def _lines(status: pb.GetStatusResponse, payments: list[pb.Payment]) -> list[str]:
    ended = status.HasField("task") and not status.task.open
    idle = "its task has ended" if ended else "not active"
    state = "FROZEN" if status.frozen else "active" if status.active else idle
    whose = f"for this customer: {state}" if status.HasField("customer") else state
    lines = [row("Agent", f"{status.agent} ({whose})"), row("Wallet", status.address)]
    if status.HasField("inactive"):
        lines.insert(1, row("", f"{status.inactive.message} ({status.inactive.tag})"))
    for each in status.funds:
        funds = "BLOCKED by the token's issuer" if each.blocked else f"can pay {each.available} {each.symbol}"
        lines.append(row("", f"{funds} on {each.network}"))
    if status.team:
        lines.append(row("Team", status.team))
    if status.HasField("customer"):
        lines.append(row("Customer", f"{status.customer.name} ({customers.state(status.customer)})"))
    elif status.has_customers:
        lines.append(row("Customers", "it pays only for a customer; `signerd-client customers` lists them"))
    if status.viewer:
        lines.append(row("Credential", "a viewer's, which only reads"))
    if status.HasField("task"):
        lines += _task(status.task, status.currency)
    if status.purpose:
        lines.append(row("Purpose", status.purpose))
    if status.expires_at:
        lines.append(row("Expires", output.moment(status.expires_at)))
    if status.max_payment:
        approval = f"; a person decides from {status.approval_at}" if status.approval_at else ""
        lines.append(row("Per payment", f"up to {status.max_payment} {status.currency}{approval}"))
        lines.append(row("Pays in", f"{', '.join(status.assets)} on {', '.join(status.networks)}"))
    if status.approvals_waiting:
        lines.append(row("Waiting", f"{status.approvals_waiting} for approval"))
    budgets = [f"{b.left} of {b.limit} {status.currency} left in {b.window} ({b.scope})" for b in status.budgets]
    sellers = [f"{pin.name}  {pin.origin}" for pin in status.pins[:_SELLERS_SHOWN]]
    if len(status.pins) > _SELLERS_SHOWN:
        sellers.append(f"and {len(status.pins) - _SELLERS_SHOWN} more, which --json lists")
    if status.asks_about_unknown_payees:
        sellers.append("any other, if a person approves")
    paid = [
        f"{output.moment(p.at)}  {p.cost} {status.currency}  {output.state(p)}  "
        f"{p.method} {p.origin}{p.path}  {p.request_id}"
        for p in payments
    ]
    for label, entries in (("Budgets", budgets), ("Sellers", sellers), ("Payments", paid)):
        lines += [row("" if position else label, entry) for position, entry in enumerate(entries or ["none"])]
    return lines
