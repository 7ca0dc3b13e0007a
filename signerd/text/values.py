"""Values as people read them."""

from datetime import UTC, datetime


def iso(at: int) -> str:
    """Unix milliseconds in RFC 3339, to the second."""
    return datetime.fromtimestamp(at // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
