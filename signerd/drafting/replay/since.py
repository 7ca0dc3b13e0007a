"""Where a replay starts."""

from datetime import datetime
from zoneinfo import ZoneInfo

from policy.quoting import quote
from policy.window import parse_duration
from signerd.errors import SignerdError


def parse_since(text: str, now: int, timezone: str) -> int:
    """A length of time, or an ISO 8601 date or time, which is in the policy's time zone unless it names an offset."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        try:
            return now - parse_duration(text)
        except ValueError as error:
            raise SignerdError(f"--since: {error} Or give a date, as in 2027-01-31.") from None
    start = int((moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(timezone))).timestamp() * 1000)
    if start > now:
        raise SignerdError(f"--since: {quote(text)} is in the future. Give an earlier date, or a length such as 7d.")
    return max(start, 0)
