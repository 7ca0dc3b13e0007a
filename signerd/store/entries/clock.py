"""The journal's entry about an operator's word on the time."""

from signerd.store.entries import Entry


class ClockAccepted(Entry, kind="clock.accepted"):
    message: str | None
    previous: int
