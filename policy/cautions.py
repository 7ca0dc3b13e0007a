"""What a valid policy says that its owner may not have meant."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from policy.assets import network_name
from policy.changes.wording import heading, spending
from policy.model import Agent, Payee, Policy, Team
from policy.money import format_money
from policy.quoting import listed
from policy.window import HOUR, SECOND, format_duration


def cautions(policy: Policy) -> list[str]:
    """Like ones are told once, with all the names that they are about."""
    found = []
    for payee in policy.payees.values():
        if payee.pay_to is None:
            budget = spending(payee.budgets, policy.currency)
            found.append(
                f'Payee {payee.name} has pay_to = "any": a hijacked agent could send that budget ({budget}) anywhere.'
            )
    chains: dict[str, set[int]] = defaultdict(set)
    for asset in policy.assets.values():
        chains[asset.symbol].add(asset.chain_id)
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for kind, name, texts in (
        *(("Payee", payee.name, _routes(payee)) for payee in policy.payees.values()),
        *(("Team", team.name, _team(team)) for team in policy.teams.values()),
        *(("Agent", agent.name, _reach(agent, chains)) for agent in policy.agents.values()),
        *(
            ("Agent", agent.name, _limits(agent, policy.teams.get(agent.team or "")))
            for agent in policy.agents.values()
        ),
    ):
        for text in texts:
            groups[kind, text].append(name)
    return found + [f"{heading(kind, names)}: {text}" for (kind, text), names in groups.items()]


def _routes(payee: Payee) -> Iterator[str]:
    if payee.unlisted == "deny" and not payee.prices:
        yield 'it has unlisted = "deny" and no prices, so nothing can be bought there. Add a route: signerd payee add'
    if payee.unlisted == "ask" and payee.pay_to is None:
        yield 'unlisted = "ask" denies there, because a payee with pay_to = "any" is never put up for approval.'


def _team(team: Team) -> Iterator[str]:
    if not team.agents:
        yield 'no agent is in it, so its limits hold for nobody. Add team = "NAME" to an agent.'


def _reach(agent: Agent, chains: Mapping[str, set[int]]) -> Iterator[str]:
    if not agent.payees and agent.unknown_payee == "deny":
        within = f" within those of team {agent.team}" if agent.team else ""
        yield f'it has no payees{within}, so it can pay nobody. Add payees = ["NAME"].'
    if not agent.networks:
        yield "its list of networks is empty, so it can pay nothing."
    usable = {chain for symbol in agent.assets for chain in {*agent.networks} & chains[symbol]}
    if idle := {*agent.networks} - usable:
        yield f"none of its assets is known on {listed(map(network_name, idle))}. Declare one under [assets.NAME]."
    if agent.unknown_payee == "ask" and agent.risk.lookalike != "deny":
        yield 'an imitation of a pinned payee can be put before a person. risk.lookalike = "deny" prevents that.'
    if agent.max_validity > HOUR:
        yield f"a signature can stay spendable for {format_duration(agent.max_validity)}, even after a freeze."
    if agent.max_validity < 30 * SECOND:
        yield f"a max_validity of {format_duration(agent.max_validity)} may run out before a seller can settle."


def _limits(agent: Agent, team: Team | None) -> Iterator[str]:
    approval = agent.approval
    cap = agent.max_payment if approval.max_payment is None else approval.max_payment
    most = min(cap, *(approval.budgets or agent.budgets).values())
    if team:
        most = min(most, most if team.max_payment is None else team.max_payment, *team.budgets.values())
    if approval.at is not None and approval.at > most:
        yield (
            f"approval.at ({format_money(approval.at)}) can never be reached, because a payment above"
            f" {format_money(most)} is denied. Lower it, or raise approval.max_payment or approval.budgets."
        )
    if approval.two_approvers_above is not None and approval.two_approvers_above >= most:
        yield f"approval.two_approvers_above can never be reached: a payment above {format_money(most)} is denied."
    if agent.max_payment > (smallest := min(agent.budgets.values())):
        yield f"max_payment ({format_money(agent.max_payment)}) is above a whole budget ({format_money(smallest)})."
    rule = agent.risk.structuring
    if rule.action != "flag" and rule.total is None and rule.agent_total is None and not approval.at:
        yield "risk.structuring is off until it has a total, or the agent has approval.at."
