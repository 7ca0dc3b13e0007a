"""Lengths of time, and the rolling or calendar windows over which payments add up. All in milliseconds."""

import re
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from policy.quoting import quote

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MAX_DURATION = 3660 * DAY

_UNITS = {
    word: length
    for length, words in {
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for word in words.split()
}
_PART = re.compile(r"([0-9]{1,12}) *([A-Za-z]+) *")


class Window(NamedTuple):
    """Rolling when it has a length; otherwise the current calendar day or month, or all the time since a moment."""

    length: int
    calendar: str = ""
    timezone: str = ""
    since: int = 0

    def __str__(self) -> str:
        return "whole" if self.since else self.calendar or format_duration(self.length)

    def start(self, now: int) -> int:
        """A payment counts if it was made at or after this moment."""
        return _period(self, now // SECOND)[0] if self.calendar else self.since or now - self.length + 1

    def leaves(self, at: int) -> int | None:
        """The first moment at which a payment made at `at` no longer counts."""
        if self.since:
            return None
        return _period(self, at // SECOND)[1] if self.calendar else at + self.length


def parse_duration(text: str, longest: int = MAX_DURATION) -> int:
    typed = text.strip()
    parts = _PART.findall(typed) if len(typed) <= 40 and not _PART.sub("", typed) else []
    if any(unit == "M" for _, unit in parts):
        raise ValueError(f'{quote(text)} could be minutes or months. Write "m" for minutes, or days as in "30d".')
    if not parts or any(unit.lower() not in _UNITS for _, unit in parts):
        raise ValueError(
            f'{quote(text)} is not a length of time. Write a whole number and s, m, h, d or w, as in "15m".'
        )
    length = sum(int(count) * _UNITS[unit.lower()] for count, unit in parts)
    if not 0 < length <= longest:
        raise ValueError(f'{quote(text)} is out of range. Write a time from "1s" to "{format_duration(longest)}".')
    return length


def format_duration(length: int) -> str:
    if length % DAY == 0 and length > DAY:
        return f"{length // DAY}d"
    for unit, size in (("h", HOUR), ("m", MINUTE), ("s", SECOND)):
        if length % size == 0 and length:
            return f"{length // size}{unit}"
    return f"{length / SECOND:.3f}".rstrip("0").rstrip(".") + "s"


def parse_window(text: str, timezone: str) -> Window:
    word = text.strip().lower()
    if word in ("day", "month"):
        return Window(0, word, parse_timezone(timezone))
    try:
        return Window(parse_duration(text))
    except ValueError as error:
        raise ValueError(f'{error} A window can also be the calendar "day" or "month".') from None


def parse_timezone(text: str) -> str:
    name = "UTC" if text.strip().upper() == "UTC" else text.strip()
    # "localtime" would mean something else on each replica.
    if re.fullmatch(r"[A-Z][A-Za-z0-9_+/-]{1,63}", name):
        try:
            return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            pass
    raise ValueError(f'{quote(text)} is an unknown time zone. Write an IANA name such as "UTC" or "Europe/Berlin".')


def midnight(day: date, timezone: str) -> int:
    """The first moment of that day."""
    return int(datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(timezone)).timestamp()) * SECOND


@lru_cache(maxsize=256)
def _period(window: Window, second: int) -> tuple[int, int]:
    first = datetime.fromtimestamp(second, ZoneInfo(window.timezone)).date()
    following = first + timedelta(days=1)
    if window.calendar == "month":
        first = first.replace(day=1)
        following = (first + timedelta(days=31)).replace(day=1)
    return midnight(first, window.timezone), midnight(following, window.timezone)
