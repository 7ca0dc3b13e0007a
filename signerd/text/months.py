"""Months as people type them."""

import re
from datetime import date, timedelta

from policy.quoting import quote
from policy.window import midnight
from signerd.errors import SignerdError


def parse_month(text: str) -> date:
    """Its first day."""
    if not (found := re.fullmatch(r"(2[0-9]{3})[-/.](0?[1-9]|1[0-2])", text.strip())):
        raise SignerdError(f"{quote(text)} is not a month. Write the year and the month, as in --month 2027-01.")
    return date(int(found[1]), int(found[2]), 1)


def month_period(first: date, timezone: str) -> tuple[int, int]:
    """When it starts, and when the next one does."""
    following = (first + timedelta(days=31)).replace(day=1)
    return midnight(first, timezone), midnight(following, timezone)
