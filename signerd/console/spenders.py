"""Who spent what, by team and agent, with the troubled and the biggest first."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from policy.money import Money
from signerd.console.figures import Budgets
from signerd.console.rendering import usable_policy
from signerd.core.store.transaction import Transaction
from signerd.queries.overview import Summary
from signerd.queries.status import AgentStatus, Gauge, tightest

NEARLY_USED = 0.8


class Spender(NamedTuple):
    name: str
    spent: Money
    state: str  # empty for one that is simply active
    status: AgentStatus | None  # None while budgets are being added up, and for one that is not in this team now
    tightest: Gauge | None  # of its own budgets and those above it

    @property
    def fullest(self) -> Gauge | None:
        """Of its own."""
        return max(self.status.gauges, key=share_used, default=None) if self.status else None

    @property
    def is_troubled(self) -> bool:
        has_nothing = self.tightest is not None and not self.tightest.left
        return self.state == "frozen" or has_nothing or bool(self.fullest and share_used(self.fullest) >= NEARLY_USED)


class Group(NamedTuple):
    team: str  # empty for agents in none
    frozen: bool
    gauges: list[Gauge]
    spenders: list[Spender]
    tightest: Gauge | None  # of its own budgets and those of all agents

    @property
    def left(self) -> Money:
        """The most that its agents' budgets and its own allow them together."""
        of_agents = sum(each.tightest.left for each in self.spenders if each.tightest)
        return min(of_agents, self.tightest.left) if self.tightest else of_agents

    @property
    def spent(self) -> Money:
        return sum(each.spent for each in self.spenders)

    @property
    def is_troubled(self) -> bool:
        return self.frozen or bool(nearly_used(self.gauges)) or any(each.is_troubled for each in self.spenders)


def share_used(gauge: Gauge) -> float:
    return gauge.spent / max(gauge.budget.limit, 1)


def nearly_used(gauges: Iterable[Gauge]) -> list[Gauge]:
    return sorted((each for each in gauges if share_used(each) >= NEARLY_USED), key=share_used, reverse=True)


def left_in_all(groups: Iterable[Group], budgets: Budgets) -> Money:
    return min([sum(group.left for group in groups), *(gauge.left for gauge in budgets.shared)])


def by_team(tx: Transaction, summary: Summary, budgets: Budgets | None) -> list[Group]:
    """Spending stays with the team that it was made in, so the groups add up to the whole."""
    policy, accounts, freezes = usable_policy(tx), tx.registry.accounts, tx.registry.freezes
    teams = {name: agent.team or "" for name, agent in policy.agents.items()} if policy else {}
    present = {(teams.get(name, ""), name) for name, account in accounts.items() if account.removed_at is None}
    groups: dict[str, list[Spender]] = defaultdict(list)
    for team, name in present | summary.agents.keys():
        status = budgets.agents.get(name) if budgets and (team, name) in present else None
        if (team, name) not in present:
            state = "outside" if name not in accounts else "removed" if accounts[name].removed_at else "moved"
        elif any(freeze.covers(name) for freeze in freezes):
            state = "frozen"
        else:
            state = status.state if status and status.state not in ("active", "frozen") else ""
        limit = budgets.tightest.get(name) if budgets and status else None
        groups[team].append(Spender(name, summary.agents[team, name], state, status, limit))
    found = [
        Group(
            team,
            any(freeze.kind == "team" and freeze.subject == team for freeze in freezes),
            budgets.teams.get(team, []) if budgets else [],
            sorted(spenders, key=lambda each: (not each.is_troubled, -each.spent, each.name)),
            tightest([*budgets.teams.get(team, []), *budgets.shared]) if budgets else None,
        )
        for team, spenders in groups.items()
    ]
    return sorted(found, key=lambda group: (not group.is_troubled, -group.spent, group.team))
