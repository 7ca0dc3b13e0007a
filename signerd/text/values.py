"""Times, months and counts, as people read and type them."""

import re
from datetime import UTC, date, datetime, timedelta

from policy.money import Money, format_money
from policy.quoting import quote
from policy.window import midnight
from signerd.errors import SignerdError


def iso(at: int) -> str:
    """Unix milliseconds in RFC 3339, to the second."""
    return datetime.fromtimestamp(at // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def parse_month(text: str, field: str = "--month") -> date:
    """Its first day."""
    if not (found := re.fullmatch(r"(2[0-9]{3})[-/.](0?[1-9]|1[0-2])", text.strip())):
        raise SignerdError(f"{field}: {quote(text)} is not a month. Write the year and the month, as in 2027-01.")
    return date(int(found[1]), int(found[2]), 1)


def month_period(first: date, timezone: str) -> tuple[int, int]:
    """When it starts, and when the next one does."""
    following = (first + timedelta(days=31)).replace(day=1)
    return midnight(first, timezone), midnight(following, timezone)


def tokens(amount: int, decimals: int) -> str:
    """Base units as a decimal number, with nothing rounded."""
    whole, fraction = divmod(abs(amount), 10**decimals)
    return f"{'-' if amount < 0 else ''}{whole}.{f'{fraction:0{decimals}d}'.rstrip('0'):0<2}"


def money_or_none(amount: Money | None) -> str | None:
    return None if amount is None else format_money(amount)
