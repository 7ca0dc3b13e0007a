"""The journal's entries about doubts of the time, and an operator's word on it."""

from signerd.core.store.entries import Entry


class ClockAccepted(Entry, kind="clock.accepted"):
    message: str | None
    previous: int


class ClockRedated(Entry, kind="clock.redated"):
    """From here on, no earlier payment or entry is filed under a later time than this entry's."""

    previous: int
    payments: int  # how many got another time


class ClockDisputed(Entry, kind="clock.disputed"):
    agent: str
    seconds: int  # by which the caller's clock was behind
