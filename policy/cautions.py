"""What a valid policy says that its owner may not have meant."""

from collections.abc import Iterator

from policy.assets import network_name
from policy.model import Agent, Policy
from policy.money import format_money
from policy.quoting import listed
from policy.window import HOUR, SECOND, format_duration


def cautions(policy: Policy) -> list[str]:
    found = []
    for payee in policy.payees.values():
        if payee.pay_to is None:
            budget = " and ".join(f"{format_money(cap)} {policy.currency} per {w}" for w, cap in payee.budgets.items())
            found.append(
                f'Payee {payee.name} has pay_to = "any": a hijacked agent could send that budget ({budget}) anywhere.'
            )
    for agent in policy.agents.values():
        found += (f"Agent {agent.name}: {text}" for text in (*_reach(policy, agent), *_limits(agent)))
    return found


def _reach(policy: Policy, agent: Agent) -> Iterator[str]:
    if not agent.payees and agent.unknown_payee == "deny":
        yield 'it has no payees, so it can pay nobody. Add payees = ["NAME"].'
    if not agent.networks:
        yield "its list of networks is empty, so it can pay nothing."
    usable = {asset.chain_id for asset in policy.assets.values() if asset.symbol in agent.assets}
    if idle := agent.networks - usable:
        yield f"none of its assets is known on {listed(map(network_name, idle))}. Declare one under [assets.NAME]."
    if agent.unknown_payee == "ask" and agent.risk.lookalike != "deny":
        yield 'an imitation of a pinned payee can be put before a person. risk.lookalike = "deny" prevents that.'
    if agent.max_validity > HOUR:
        yield f"a signature can stay spendable for {format_duration(agent.max_validity)}, even after a freeze."
    if agent.max_validity < 30 * SECOND:
        yield f"a max_validity of {format_duration(agent.max_validity)} may run out before a seller can settle."


def _limits(agent: Agent) -> Iterator[str]:
    approval = agent.approval
    cap = agent.max_payment if approval.max_payment is None else approval.max_payment
    most = min(cap, *(approval.budgets or agent.budgets).values())
    if approval.at is not None and approval.at > most:
        yield (
            f"approval.at ({format_money(approval.at)}) can never be reached, because a payment above"
            f" {format_money(most)} is denied. Lower it, or raise approval.max_payment or approval.budgets."
        )
    if approval.two_approvers_above is not None and approval.two_approvers_above >= most:
        yield f"approval.two_approvers_above can never be reached: a payment above {format_money(most)} is denied."
    if agent.max_payment > (smallest := min(agent.budgets.values())):
        yield f"max_payment ({format_money(agent.max_payment)}) is above a whole budget ({format_money(smallest)})."
    if agent.risk.structuring.action != "flag" and agent.risk.structuring.total is None and not approval.at:
        yield "risk.structuring is off until it has a total, or the agent has approval.at."
