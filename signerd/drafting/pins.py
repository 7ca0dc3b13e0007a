"""What the commands that write payees and prices share."""

import re
from collections.abc import Container, Mapping
from itertools import count

from policy.model import Policy
from policy.money import Money, format_money
from policy.origin import Origin, hostname
from policy.prices import parse_pattern
from policy.quoting import listed
from signerd.drafting.editing import PolicyText


def free_name(origin: Origin, taken: Container[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", hostname(origin)).strip("-")[:48]
    stem = stem if stem[:1].isalpha() else f"host-{stem}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in taken)


def set_prices(text: PolicyText, payee: str, caps: Mapping[str, Money | None]) -> None:
    """None removes a price. One that the file has keeps its spelling and its place."""
    key = ("payees", payee, "prices")
    spelled = {parse_pattern(each): each for each in text.get(*key) or ()}
    text.set_entries(key, {spelled.get(p, p): format_money(cap) for p, cap in caps.items() if cap is not None})
    for pattern in [pattern for pattern, cap in caps.items() if cap is None]:
        text.remove((*key, spelled[pattern]))


def opened_to_others(policy: Policy, payee: str, besides: Container[str]) -> str | None:
    """For a payee that is new, which only a "*" can have given to an agent that it was not meant for."""
    others = [agent.name for agent in policy.agents.values() if payee in agent.payees and agent.name not in besides]
    return f'payees = "*" also lets {listed(others)} pay {payee}.' if others else None
