"""What changes for agents and teams."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from policy.assets import network_name
from policy.budgets import structuring_total
from policy.changes.wording import (
    Change,
    action,
    budgets,
    grouped,
    heading,
    labels,
    limit,
    members,
    spending,
    switch,
    value,
)
from policy.model import Agent, CustomerLimits, Policy, Rate, Team
from policy.money import format_money
from policy.quoting import listed, quote
from policy.window import SECOND, format_duration

_SHOWN = 10


class _Lists:
    """Compares lists of payees, each only once: ten thousand agents may share one list of ten thousand.

    Lists go by their `id`, which holds while their policies live.
    """

    def __init__(self, old: Policy | None, new: Policy) -> None:
        self._old, self._new = old or new, new
        self._named: dict[int, str] = {}
        self._origins: dict[tuple[Policy, int], dict[str, None]] = {}
        self._compared: dict[tuple[int, int], list[Change]] = {}

    def names(self, payees: frozenset[str]) -> str:
        if id(payees) not in self._named:
            self._named[id(payees)] = listed(payees) or "no payee"
        return self._named[id(payees)]

    def compare(self, was: frozenset[str], now: frozenset[str]) -> list[Change]:
        if (pair := (id(was), id(now))) not in self._compared:
            before, after = self._sorted(self._old, was), self._sorted(self._new, now)
            found = self._compared[pair] = []
            if gained := _only_in(after, before):
                found.append(Change("looser", f"may now pay {gained}."))
            if lost := _only_in(before, after):
                found.append(Change("tighter", f"may no longer pay {lost}."))
        return self._compared[pair]

    def _sorted(self, policy: Policy, names: frozenset[str]) -> dict[str, None]:
        if (key := (policy, id(names))) not in self._origins:
            self._origins[key] = dict.fromkeys(sorted(policy.payees[name].origin for name in names))
        return self._origins[key]


def _only_in(these: dict[str, None], others: dict[str, None]) -> str:
    """In the time that the shorter of the two takes."""
    shorter, longer = sorted((these, others), key=len)
    unshown = len(these) - sum(each in longer for each in shorter) - _SHOWN
    shown = ", ".join(islice((each for each in these if each not in others), _SHOWN))
    return f"{shown} and {unshown} more" if unshown > 0 else shown


def agent_changes(old: Policy | None, new: Policy) -> Iterator[Change]:
    lists = _Lists(old, new)
    yield from _teams(old, new, lists)
    before, after = old.agents if old else {}, new.agents
    kept = ((before[name], agent) for name, agent in after.items() if name in before)
    added = (agent for name, agent in after.items() if name not in before)
    yield from grouped("Agent", ((b.name, [*lists.compare(a.payees, b.payees), *_agent(a, b)]) for a, b in kept))
    yield from grouped("New agent", ((agent.name, [_new_agent(agent, new.currency, lists)]) for agent in added))
    if gone := [name for name in before if name not in after]:
        yield Change("tighter", f"{heading('Agent', gone)} {'are' if gone[1:] else 'is'} removed.", tuple(gone))


def _teams(old: Policy | None, new: Policy, lists: _Lists) -> Iterator[Change]:
    before, after = old.teams if old else {}, new.teams
    kept = ((before[name], team) for name, team in after.items() if name in before)
    added = (team for name, team in after.items() if name not in before)
    yield from grouped("Team", ((now.name, _team(was, now, lists)) for was, now in kept))
    yield from grouped("New team", ((team.name, [_new_team(team, new.currency, lists)]) for team in added))
    if gone := [name for name in before if name not in after]:
        text = f"{heading('Team', gone)} {'are removed, with their' if gone[1:] else 'is removed, with its'} limits."
        yield Change("looser", text, tuple(gone))


def _team(old: Team, new: Team, lists: _Lists) -> Iterator[Change]:
    """Who is in it is told with the agents."""
    if old.payees is not None and new.payees is not None:
        yield from lists.compare(old.payees, new.payees)
    elif new.payees is not None:
        yield Change("tighter", f"may now pay only {lists.names(new.payees)}.")
    elif old.payees is not None:
        yield Change("looser", "no longer limits its agents' payees.")
    yield from limit("max_payment", old.max_payment, new.max_payment)
    yield from budgets("budget", old.budgets, new.budgets)
    yield from labels(old.labels, new.labels)


def _new_team(team: Team, currency: str, lists: _Lists) -> Change:
    limits = [
        f"pays only {lists.names(team.payees)}" if team.payees is not None else "",
        f"up to {format_money(team.max_payment)} {currency} at a time" if team.max_payment is not None else "",
        spending(team.budgets, currency),
    ]
    return Change("tighter", ", ".join(filter(None, limits)) + ".") if any(limits) else Change("neutral", "no limits.")


def _new_agent(agent: Agent, currency: str, lists: _Lists) -> Change:
    approval = agent.approval
    text = (
        f"may pay {lists.names(agent.payees)} in {listed(agent.assets) or 'no asset'}"
        f" on {listed(map(network_name, agent.networks)) or 'no network'}, up to {format_money(agent.max_payment)}"
        f" {currency} at a time and {spending(agent.budgets, currency)}."
    )
    if agent.team:
        text += f" It is in team {agent.team}."
    if approval.at is not None:
        text += f" A person decides from {format_money(approval.at)} {currency}."
    if approval.max_payment is not None:
        text += f" An approved payment may be {format_money(approval.max_payment)} {currency}."
    if approval.budgets:
        text += f" Approved payments may spend a further {spending(approval.budgets, currency)}."
    if agent.customers:
        text += f" It pays only for customers, and may give each {spending(agent.customers.max_budgets, currency)}."
    if agent.unknown_payee == "ask":
        text += " It may ask a person about payees that are not pinned."
    return Change("looser", text) if agent.active else Change("neutral", f"{text} It is not active.")


def _agent(old: Agent, new: Agent) -> Iterator[Change]:
    yield from value("neutral", "purpose", old.purpose, new.purpose, lambda text: quote(text, 200))
    yield from switch("active", old.active, new.active)
    yield from limit("expires", old.expires, new.expires, _moment)
    yield from members("pay on", {*map(network_name, old.networks)}, {*map(network_name, new.networks)})
    was, now = ([each for each in a.networks if each in b.networks] for a, b in ((old, new), (new, old)))
    yield from value("neutral", "order of networks", was, now, lambda order: ", ".join(map(network_name, order)))
    yield from members("pay in", old.assets, new.assets)
    yield from limit("max_payment", old.max_payment, new.max_payment)
    yield from budgets("budget", old.budgets, new.budgets)
    yield from budgets("budget for each payee", old.payee_budgets, new.payee_budgets)
    for category in {**old.category_budgets, **new.category_budgets}:
        before, after = (agent.category_budgets.get(category, {}) for agent in (old, new))
        yield from budgets(f"budget on {category}", before, after)
    yield from _rate("rate", old.rate, new.rate)
    for key in ("max_quote_age", "max_validity"):
        yield from limit(key, getattr(old, key), getattr(new, key), format_duration)
    yield from action("unknown_payee", old.unknown_payee, new.unknown_payee)
    yield from action("duplicates", old.duplicates, new.duplicates)
    yield from _lookback("duplicates_within", old.duplicates_within, new.duplicates_within)
    # Leaving a team is leaving its limits.
    yield from value("looser" if old.team else "tighter", "team", old.team, new.team)
    yield from labels(old.labels, new.labels)
    yield from _approval("approval", old, new)
    yield from _risk("risk", old, new)
    yield from _customers("customers", old.customers, new.customers)


def _customers(what: str, old: CustomerLimits | None, new: CustomerLimits | None) -> Iterator[Change]:
    if old and new:
        yield from budgets(f"{what}.budgets", old.budgets, new.budgets)
        yield from budgets(f"{what}.max_budgets", old.max_budgets, new.max_budgets)
    elif new:
        yield Change(
            "looser",
            f"{what} is added: duplicates, risk.probing, risk.structuring and the limits on waiting approvals now go"
            " by each customer, and the gateway can name a new one at any time.",
        )
        for window, most in new.budgets.items():
            figures = f"{format_money(most)} per {window}, up to {format_money(new.max_budgets[window])}"
            yield Change("tighter", f"pays only for a customer, and each has {figures} if the gateway says so.")
    elif old:
        yield Change("looser", f"{what} is removed: it pays with no customer, and under no customer's budget.")


def _approval(what: str, old: Agent, new: Agent) -> Iterator[Change]:
    was, now = old.approval, new.approval
    yield from limit(f"{what}.at", was.at, now.at)
    yield from limit(f"{what}.two_approvers_above", was.two_approvers_above, now.two_approvers_above)
    yield from limit(f"{what}.expires_after", was.expires_after, now.expires_after, format_duration)
    before, after = (a.max_payment if a.approval.max_payment is None else a.approval.max_payment for a in (old, new))
    yield from value(
        "looser" if after > before else "tighter", f"{what}.max_payment", was.max_payment, now.max_payment, format_money
    )
    if was.budgets and now.budgets:
        yield from budgets(f"{what}.budgets", was.budgets, now.budgets)
    elif now.budgets:
        for window, most in now.budgets.items():
            yield Change(
                "looser", f"{what}.budgets lets approved payments spend a further {format_money(most)} per {window}."
            )
    elif was.budgets:
        yield Change("tighter", f"{what}.budgets is removed: approved payments count against the agent's own budgets.")


def _risk(what: str, old: Agent, new: Agent) -> Iterator[Change]:
    was, now = old.risk, new.risk
    yield from action(f"{what}.lookalike", was.lookalike, now.lookalike)
    for rule in ("structuring", "price_jump", "probing"):
        yield from action(f"{what}.{rule}", getattr(was, rule).action, getattr(now, rule).action)
    if was.structuring.total != now.structuring.total:
        yield from limit(f"{what}.structuring.total", structuring_total(old), structuring_total(new))
        if None in (was.structuring.total, now.structuring.total):
            spared = now.structuring.total is None
            text = f"{what}.structuring {'now leaves micro-payments alone' if spared else 'now covers micro-payments'}."
            yield Change("looser" if spared else "tighter", text)
    yield from limit(f"{what}.structuring.agent_total", was.structuring.agent_total, now.structuring.agent_total)
    before, after = was.structuring.within, now.structuring.within
    longer = after.length > before.length > 0
    yield from value("tighter" if longer else "looser", f"{what}.structuring.within", str(before), str(after))
    yield from limit(f"{what}.price_jump.factor", was.price_jump.factor, now.price_jump.factor, str)
    yield from limit(f"{what}.price_jump.above", was.price_jump.above, now.price_jump.above)
    yield from limit(f"{what}.probing.denials", was.probing.denials, now.probing.denials, str)
    yield from _lookback(f"{what}.probing.within", was.probing.within, now.probing.within)


def _lookback(what: str, old: int, new: int) -> Iterator[Change]:
    return value("looser" if new < old else "tighter", what, old, new, format_duration)


def _rate(what: str, old: Rate | None, new: Rate | None) -> Iterator[Change]:
    tighter = new is not None
    if old and new:
        covers = new.window == old.window or new.window.length >= old.window.length > 0
        tighter = covers and new.count <= old.count
    before, after = (f"{rate.count}/{rate.window}" if rate else None for rate in (old, new))
    return value("tighter" if tighter else "looser", what, before, after)


def _moment(at: int) -> str:
    return f"{datetime.fromtimestamp(at // SECOND, UTC):%Y-%m-%d %H:%M:%S} UTC"
