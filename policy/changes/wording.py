"""The sentences in which a change to a policy is told, and how like ones are told once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Literal, TypeVar

from policy.model import Limits
from policy.money import format_money
from policy.quoting import listed, quote

T = TypeVar("T")
Direction = Literal["looser", "tighter", "neutral"]

_LENIENCE = {"deny": 0, "ask": 1, "flag": 2, "allow": 2}


@dataclass(frozen=True, slots=True)
class Change:
    direction: Direction
    text: str
    names: tuple[str, ...] = ()  # every agent, team or payee that it is about; the text may only count some


def heading(kind: str, names: list[str]) -> str:
    return f"{kind}{'s' if len(names) > 1 else ''} {listed(names)}"


def grouped(kind: str, found: Iterable[tuple[str, Iterable[Change]]]) -> Iterator[Change]:
    """Given each name's changes, tells each change once, with all the names that have it."""
    groups: dict[Change, list[str]] = {}
    for name, own in found:
        for change in own:
            groups.setdefault(change, []).append(name)
    for change, names in groups.items():
        yield Change(change.direction, f"{heading(kind, names)}: {change.text}", tuple(names))


def value(
    direction: Direction, what: str, old: T | None, new: T | None, show: Callable[[T], str] = str
) -> Iterator[Change]:
    if old is not None and new is not None:
        if old != new:
            yield Change(direction, f"{what} goes from {show(old)} to {show(new)}.")
    elif new is not None:
        yield Change(direction, f"{what} is set to {show(new)}.")
    elif old is not None:
        yield Change(direction, f"{what} is removed; it was {show(old)}.")


def limit(what: str, old: int | None, new: int | None, show: Callable[[int], str] = format_money) -> Iterator[Change]:
    """For a figure that is looser when higher, and loosest when absent."""
    looser = new is None or (old is not None and new > old)
    return value("looser" if looser else "tighter", what, old, new, show)


def switch(what: str, old: bool, new: bool) -> Iterator[Change]:
    return value("looser" if new else "tighter", what, old, new, quote)


def action(what: str, old: str, new: str) -> Iterator[Change]:
    return value("looser" if _LENIENCE[new] > _LENIENCE[old] else "tighter", what, old, new)


def budgets(what: str, old: Limits, new: Limits) -> Iterator[Change]:
    before, after = ({str(window): most for window, most in limits.items()} for limits in (old, new))
    for window in {**before, **after}:
        yield from limit(f"{what} per {window}", before.get(window), after.get(window))


def members(verb: str, old: Set[str], new: Set[str]) -> Iterator[Change]:
    if new - old:
        yield Change("looser", f"may now {verb} {listed(new - old)}.")
    if old - new:
        yield Change("tighter", f"may no longer {verb} {listed(old - new)}.")


def labels(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    for key in {**old, **new}:
        yield from value("neutral", f"label {quote(key)}", old.get(key), new.get(key), lambda text: quote(text, 256))


def spending(limits: Limits, currency: str) -> str:
    return " and ".join(f"{format_money(most)} {currency} per {window}" for window, most in limits.items())
