"""The periods and the scale of the spending chart."""

from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

from policy.money import Money
from policy.window import HOUR, Window, midnight, parse_duration

SPANS = ("24h", "7d", "30d")


class Period(NamedTuple):
    start: int
    label: str


def periods(span: str, now: int, zone: ZoneInfo) -> list[Period]:
    """Hours or calendar days. Together they are the same window as a budget's of that length, so the first is cut."""
    start, local = Window(parse_duration(span)).start(now), datetime.fromtimestamp(now // 1000, zone)
    if span == "24h":
        hour = int(local.replace(minute=0, second=0).timestamp()) * 1000
        starts, label = list(range(hour - 24 * HOUR, hour + 1, HOUR)), "{0:%H:%M}"
    else:
        days = (local.date() - timedelta(days=ago) for ago in reversed(range(int(span.removesuffix("d")) + 1)))
        starts, label = [midnight(day, zone.key) for day in days], "{0.day} {0:%b}"
    starts = [start, *(each for each in starts if each > start)]
    return [Period(each, label.format(datetime.fromtimestamp(each // 1000, zone))) for each in starts]


def ceiling(highest: Money) -> Money:
    """A round figure for the top of the chart, whose half is round too."""
    return next(top for power in count(1) for step in (1, 2, 3, 4, 6, 8) if (top := step * int(10**power)) >= highest)
