"""Says in words what a new policy makes looser and tighter."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal, TypeVar

from policy.assets import BUILT_IN, Asset, network_name
from policy.budgets import structuring_total
from policy.model import Agent, Limits, Payee, Policy, Rate
from policy.money import format_money
from policy.quoting import listed, quote
from policy.window import SECOND, format_duration

T = TypeVar("T")
Direction = Literal["looser", "tighter", "neutral"]

_LENIENCE = {"deny": 0, "ask": 1, "flag": 2}
_ORDER = ("looser", "tighter", "neutral")


@dataclass(frozen=True, slots=True)
class Change:
    direction: Direction
    text: str


def changes(old: Policy | None, new: Policy) -> list[Change]:
    """Looser ones first. What could go either way counts as looser, so that nobody skips over it."""
    found = [
        *_settings(old, new),
        *_assets(old, new),
        *_payees(old, new),
        *_agents(old, new),
    ]
    _compare_payees.cache_clear()
    return sorted(found, key=lambda change: _ORDER.index(change.direction))


def _settings(old: Policy | None, new: Policy) -> Iterator[Change]:
    yield from _budgets("Budget of all agents together", old.budgets if old else {}, new.budgets)
    address = old.recovery_address if old else None
    yield from _value(
        "looser" if new.recovery_address else "tighter", "recovery_address", address, new.recovery_address
    )
    yield from _value("neutral", "signer", old.signer if old else None, new.signer)
    yield from _value("neutral", "serial", old.serial if old else None, new.serial)
    if old:
        yield from _value("looser", "currency", old.currency, new.currency)
        yield from _value("looser", "timezone, in which calendar budgets start afresh,", old.timezone, new.timezone)


def _assets(old: Policy | None, new: Policy) -> Iterator[Change]:
    before = old.assets if old else BUILT_IN
    for place in sorted({*before, *new.assets}):
        was, now = before.get(place), new.assets.get(place)
        if was and now and was != now:
            yield Change("looser", f"Asset {_asset(was)} becomes {_asset(now)}.")
        elif now and not was:
            yield Change("looser", f"New asset {_asset(now)}.")
        elif was and not now:
            yield Change("tighter", f"Asset {_asset(was)} is removed.")


def _asset(asset: Asset) -> str:
    return (
        f"{asset.symbol} at {asset.address} on {network_name(asset.chain_id)} ({asset.decimals} decimals, in "
        f"{asset.currency}, domain {quote(asset.eip712_name)} version {quote(asset.eip712_version)})"
    )


def _payees(old: Policy | None, new: Policy) -> Iterator[Change]:
    """A payee is its origin: its name is only a label."""
    before = old.pins if old else {}
    for origin, payee in new.pins.items():
        if origin not in before:
            addresses = "ANY address" if payee.pay_to is None else ", ".join(sorted(payee.pay_to))
            yield Change("looser", f"New payee {payee.name}: {origin} may be paid at {addresses}.")
        elif before[origin] != payee:
            yield from _payee(before[origin], payee)
    for origin, payee in before.items():
        if origin not in new.pins:
            yield Change("tighter", f"Payee {payee.name}: {origin} is no longer pinned.")
            if askers := [agent.name for agent in new.agents.values() if agent.unknown_payee == "ask"]:
                yield Change("looser", f"{origin} can now be put up for approval, at any address, by {listed(askers)}.")


def _payee(old: Payee, new: Payee) -> Iterator[Change]:
    who = f"Payee {new.name}:"
    yield from _value("neutral", f"{who} name", old.name, new.name)
    if old.pay_to is not None and new.pay_to is not None:
        yield from (Change("looser", f"{who} may now be paid at {each}.") for each in sorted(new.pay_to - old.pay_to))
        yield from (
            Change("tighter", f"{who} is no longer paid at {each}.") for each in sorted(old.pay_to - new.pay_to)
        )
    elif new.pay_to is not None:
        yield Change("tighter", f"{who} is now paid only at {', '.join(sorted(new.pay_to))}.")
    elif old.pay_to is not None:
        yield Change("looser", f"{who} may now be paid at ANY address.")
    # Leaving a category is leaving its budgets.
    yield from _value("looser" if old.category else "neutral", f"{who} category", old.category, new.category)
    yield from _limit(f"{who} max_payment", old.max_payment, new.max_payment)
    yield from _budgets(f"{who} budget", old.budgets, new.budgets)
    before, after = ({price.pattern: price.cap for price in payee.prices} for payee in (old, new))
    for pattern in {**before, **after}:
        yield from _limit(f"{who} price of {pattern}", before.get(pattern), after.get(pattern))


def _agents(old: Policy | None, new: Policy) -> Iterator[Change]:
    before = old.agents if old else {}
    for name, agent in new.agents.items():
        if old and name in before:
            gained, lost = _compare_payees(old, before[name].payees, new, agent.payees)
            if gained:
                yield Change("looser", f"Agent {name}: may now pay {gained}.")
            if lost:
                yield Change("tighter", f"Agent {name}: may no longer pay {lost}.")
            yield from _agent(before[name], agent)
        else:
            yield Change("looser" if agent.active else "neutral", _new_agent(agent, new.currency))
    yield from (Change("tighter", f"Agent {name} is removed.") for name in before if name not in new.agents)


@lru_cache(maxsize=64)  # a thousand agents may share one list of ten thousand payees
def _compare_payees(old: Policy, was: frozenset[str], new: Policy, now: frozenset[str]) -> tuple[str, str]:
    before, after = {old.payees[name].origin for name in was}, {new.payees[name].origin for name in now}
    return listed(after - before), listed(before - after)


def _new_agent(agent: Agent, currency: str) -> str:
    def spending(limits: Limits) -> str:
        return " and ".join(f"{format_money(limit)} {currency} per {window}" for window, limit in limits.items())

    approval = agent.approval
    text = (
        f"New agent {agent.name}{'' if agent.active else ' (not active)'}: may pay {listed(agent.payees) or 'no payee'}"
        f" in {listed(agent.assets) or 'no asset'} on {listed(map(network_name, agent.networks)) or 'no network'},"
        f" up to {format_money(agent.max_payment)} {currency} at a time and {spending(agent.budgets)}."
    )
    if approval.at is not None:
        text += f" A person decides from {format_money(approval.at)} {currency}."
    if approval.max_payment is not None:
        text += f" An approved payment may be {format_money(approval.max_payment)} {currency}."
    if approval.budgets:
        text += f" Approved payments may spend a further {spending(approval.budgets)}."
    if agent.unknown_payee == "ask":
        text += " It may ask a person about payees that are not pinned."
    return text


def _agent(old: Agent, new: Agent) -> Iterator[Change]:
    who = f"Agent {new.name}:"
    yield from _value("neutral", f"{who} purpose", old.purpose, new.purpose, lambda text: quote(text, 200))
    yield from _limit(f"{who} active", old.active, new.active, lambda active: quote(bool(active)))
    yield from _limit(f"{who} expires", old.expires, new.expires, _moment)
    yield from _members(who, "pay on", {*map(network_name, old.networks)}, {*map(network_name, new.networks)})
    yield from _members(who, "pay in", old.assets, new.assets)
    yield from _limit(f"{who} max_payment", old.max_payment, new.max_payment)
    yield from _budgets(f"{who} budget", old.budgets, new.budgets)
    yield from _budgets(f"{who} budget for each payee", old.payee_budgets, new.payee_budgets)
    for category in {**old.category_budgets, **new.category_budgets}:
        before, after = (agent.category_budgets.get(category, {}) for agent in (old, new))
        yield from _budgets(f"{who} budget on {category}", before, after)
    yield from _rate(f"{who} rate", old.rate, new.rate)
    for key in ("max_quote_age", "max_validity"):
        yield from _limit(f"{who} {key}", getattr(old, key), getattr(new, key), format_duration)
    yield from _action(f"{who} unknown_payee", old.unknown_payee, new.unknown_payee)
    yield from _action(f"{who} duplicates", old.duplicates, new.duplicates)
    yield from _lookback(f"{who} duplicates_within", old.duplicates_within, new.duplicates_within)
    yield from _approval(f"{who} approval", old, new)
    yield from _risk(f"{who} risk", old, new)


def _approval(what: str, old: Agent, new: Agent) -> Iterator[Change]:
    was, now = old.approval, new.approval
    yield from _limit(f"{what}.at", was.at, now.at)
    yield from _limit(f"{what}.two_approvers_above", was.two_approvers_above, now.two_approvers_above)
    yield from _limit(f"{what}.expires_after", was.expires_after, now.expires_after, format_duration)
    before, after = (a.max_payment if a.approval.max_payment is None else a.approval.max_payment for a in (old, new))
    yield from _value(
        "looser" if after > before else "tighter", f"{what}.max_payment", was.max_payment, now.max_payment, format_money
    )
    if was.budgets and now.budgets:
        yield from _budgets(f"{what}.budgets", was.budgets, now.budgets)
    elif now.budgets:
        for window, limit in now.budgets.items():
            yield Change(
                "looser", f"{what}.budgets lets approved payments spend a further {format_money(limit)} per {window}."
            )
    elif was.budgets:
        yield Change("tighter", f"{what}.budgets is removed: approved payments count against the agent's own budgets.")


def _risk(what: str, old: Agent, new: Agent) -> Iterator[Change]:
    was, now = old.risk, new.risk
    yield from _action(f"{what}.lookalike", was.lookalike, now.lookalike)
    for rule in ("structuring", "price_jump", "probing"):
        yield from _action(f"{what}.{rule}", getattr(was, rule).action, getattr(now, rule).action)
    if was.structuring.total != now.structuring.total:
        yield from _limit(f"{what}.structuring.total", structuring_total(old), structuring_total(new))
        if None in (was.structuring.total, now.structuring.total):
            spared = now.structuring.total is None
            text = f"{what}.structuring {'now leaves micro-payments alone' if spared else 'now covers micro-payments'}."
            yield Change("looser" if spared else "tighter", text)
    before, after = was.structuring.within, now.structuring.within
    longer = after.length > before.length > 0
    yield from _value("tighter" if longer else "looser", f"{what}.structuring.within", str(before), str(after))
    yield from _limit(f"{what}.price_jump.factor", was.price_jump.factor, now.price_jump.factor, str)
    yield from _limit(f"{what}.price_jump.above", was.price_jump.above, now.price_jump.above)
    yield from _limit(f"{what}.probing.denials", was.probing.denials, now.probing.denials, str)
    yield from _lookback(f"{what}.probing.within", was.probing.within, now.probing.within)


def _value(
    direction: Direction, what: str, old: T | None, new: T | None, show: Callable[[T], str] = str
) -> Iterator[Change]:
    if old is not None and new is not None:
        if old != new:
            yield Change(direction, f"{what} goes from {show(old)} to {show(new)}.")
    elif new is not None:
        yield Change(direction, f"{what} is set to {show(new)}.")
    elif old is not None:
        yield Change(direction, f"{what} is removed; it was {show(old)}.")


def _limit(what: str, old: int | None, new: int | None, show: Callable[[int], str] = format_money) -> Iterator[Change]:
    """For a figure that is looser when higher, and loosest when absent."""
    looser = new is None or (old is not None and new > old)
    return _value("looser" if looser else "tighter", what, old, new, show)


def _lookback(what: str, old: int, new: int) -> Iterator[Change]:
    return _value("looser" if new < old else "tighter", what, old, new, format_duration)


def _action(what: str, old: str, new: str) -> Iterator[Change]:
    return _value("looser" if _LENIENCE[new] > _LENIENCE[old] else "tighter", what, old, new)


def _budgets(what: str, old: Limits, new: Limits) -> Iterator[Change]:
    before, after = ({str(window): limit for window, limit in limits.items()} for limits in (old, new))
    for window in {**before, **after}:
        yield from _limit(f"{what} per {window}", before.get(window), after.get(window))


def _members(who: str, verb: str, old: Set[str], new: Set[str]) -> Iterator[Change]:
    if new - old:
        yield Change("looser", f"{who} may now {verb} {listed(new - old)}.")
    if old - new:
        yield Change("tighter", f"{who} may no longer {verb} {listed(old - new)}.")


def _rate(what: str, old: Rate | None, new: Rate | None) -> Iterator[Change]:
    tighter = new is not None
    if old and new:
        covers = new.window == old.window or new.window.length >= old.window.length > 0
        tighter = covers and new.count <= old.count
    before, after = (f"{rate.count}/{rate.window}" if rate else None for rate in (old, new))
    return _value("tighter" if tighter else "looser", what, before, after)


def _moment(at: int) -> str:
    return f"{datetime.fromtimestamp(at // SECOND, UTC):%Y-%m-%d %H:%M:%S} UTC"
