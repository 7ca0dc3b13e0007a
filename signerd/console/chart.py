"""The periods and the scale of the spending chart."""

from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

from policy.money import Money
from policy.window import HOUR, midnight

SPANS = ("24h", "7d", "30d")


class Period(NamedTuple):
    start: int
    label: str


def periods(span: str, now: int, zone: ZoneInfo) -> list[Period]:
    """Hours or calendar days, of which the last is the present one."""
    local = datetime.fromtimestamp(now // 1000, zone)
    if span == "24h":
        hour = int(local.replace(minute=0, second=0).timestamp()) * 1000
        starts = range(hour - 23 * HOUR, hour + 1, HOUR)
        return [Period(start, f"{datetime.fromtimestamp(start // 1000, zone):%H:%M}") for start in starts]
    days = (local.date() - timedelta(days=ago) for ago in reversed(range(int(span.removesuffix("d")))))
    return [Period(midnight(day, zone.key), f"{day.day} {day:%b}") for day in days]


def ceiling(highest: Money) -> Money:
    """A round figure for the top of the chart, whose half is round too."""
    return next(top for power in count(1) for step in (1, 2, 3, 4, 6, 8) if (top := step * int(10**power)) >= highest)
