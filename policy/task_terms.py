"""Reads the terms that a caller sets for a task or a customer, and refuses bad ones by name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from policy.model import Agent, CustomerLimits, Task, TaskTerms
from policy.money import Money, format_money, parse_money
from policy.prices import Price, check_listable, parse_pattern
from policy.quoting import did_you_mean, quote
from policy.window import DAY, HOUR, parse_duration, parse_window

T = TypeVar("T")

DEFAULT_LIFE, MAX_LIFE = HOUR, 7 * DAY
MAX_PAYEES, MAX_ROUTES, MAX_PURPOSE = 200, 100, 2_000
MAX_LABELS, MAX_LABEL_KEY, MAX_LABEL_VALUE = 16, 64, 256
MAX_WINDOWS = 16


def parse_terms(
    budget: str,
    payees: Sequence[str] = (),
    prices: Mapping[str, Mapping[str, str]] | None = None,
    unlisted: str = "",
    max_payment: str = "",
    max_payments: int | None = None,
    purpose: str = "",
    labels: Mapping[str, str] | None = None,
) -> TaskTerms:
    """Raises ValueError, whose text starts with the field's name."""
    prices, labels, unlisted = prices or {}, labels or {}, unlisted.strip().lower()
    if not budget:
        raise ValueError('budget: A task needs one, such as "0.25".')
    _within("payees", max(len(payees), len(prices)), MAX_PAYEES, "names")
    _within("prices", sum(map(len, prices.values())), MAX_ROUTES, "routes")
    _within("purpose", len(purpose), MAX_PURPOSE, "characters")
    if unlisted not in ("", "deny", "ask"):
        raise ValueError(f'unlisted: {quote(unlisted)} is not a choice. Write "deny" or "ask".')
    if payees and (stray := sorted(prices.keys() - set(payees))):
        raise ValueError(f"prices: {quote(stray[0])} is not among the task's payees. Add it there, or remove it.")
    return TaskTerms(
        budget=_field("budget", parse_money, budget),
        payees=frozenset(payees or prices) or None,
        prices={name: _field(f"prices: {quote(name)}", _routes, routes) for name, routes in sorted(prices.items())},
        unlisted="ask" if unlisted == "ask" else "deny",
        max_payment=_field("max_payment", parse_money, max_payment) if max_payment else None,
        max_payments=max_payments,
        purpose=_storable(purpose),
        labels=parse_labels(labels),
    )


def parse_labels(labels: Mapping[str, str]) -> dict[str, str]:
    _within("labels", len(labels), MAX_LABELS, "labels")
    _within("labels", max(map(len, labels), default=0), MAX_LABEL_KEY, "characters in a key")
    _within("labels", max(map(len, labels.values()), default=0), MAX_LABEL_VALUE, "characters in a value")
    return {_storable(key): _storable(value) for key, value in labels.items()}


def parse_budgets(budgets: Mapping[str, str], ceiling: CustomerLimits, timezone: str) -> dict[str, Money]:
    """A customer's, by the usual spelling of each window. One that the policy does not name can only narrow."""
    _within("budgets", len(budgets), MAX_WINDOWS, "windows")
    found: dict[str, Money] = {}
    for text, amount in sorted(budgets.items()):
        window = _field("budgets", lambda text: parse_window(text, timezone), text)
        if str(window) in found:
            raise ValueError(f"budgets: Two windows mean {window}. Keep one of them.")
        most = found[str(window)] = _field(f"budgets: {window}", parse_money, amount)
        if most > (highest := ceiling.max_budgets.get(window, most)):
            raise ValueError(
                f"budgets: {window}: {format_money(most)} is above the policy's max_budgets, {format_money(highest)}."
            )
    return found


def parse_life(text: str) -> int:
    try:
        return parse_duration(text, MAX_LIFE) if text else DEFAULT_LIFE
    except ValueError as error:
        raise ValueError(f"expires_after: {error}") from None


def check_payees(terms: TaskTerms, agent: Agent, above: Sequence[Task]) -> None:
    """A name that could never be paid is a mistake, which is better told now than at the first payment."""
    for name in sorted(terms.payees or ()):
        field = "prices" if name in terms.prices else "payees"
        for task in above:
            if task.terms.payees is not None and task.terms.unlisted == "deny" and name not in task.terms.payees:
                raise ValueError(f"{field}: {quote(name)} is not among the payees of task {task.id}, which opens it.")
        if name not in agent.payees:
            guess = did_you_mean(name, agent.payees) if len(agent.payees) <= MAX_PAYEES else ""
            raise ValueError(f"{field}: {quote(name)} is not among the payees of agent {agent.name}.{guess}")


def _routes(routes: Mapping[str, str]) -> tuple[Price, ...]:
    if not routes:
        raise ValueError('It lists no route. Add one, as in {"GET /v1/quotes/*": "0.02"}, or leave the payee out.')
    caps = {parse_pattern(pattern): parse_money(cap) for pattern, cap in routes.items()}
    if len(caps) < len(routes):
        raise ValueError("Two patterns mean the same. Keep one of them.")
    for pattern in caps:
        check_listable(pattern)
    return tuple(Price(*route) for route in sorted(caps.items()))


def _field(name: str, parse: Callable[[Any], T], value: object) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _within(name: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"{name}: There are {count:,} {what}; the limit is {limit:,}.")


def _storable(text: str) -> str:
    """PostgreSQL cannot hold a NUL."""
    return text.replace("\0", "\ufffd")
