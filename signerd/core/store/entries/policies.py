"""The journal's entry about a new policy."""

from signerd.core.store.entries import Entry


class PolicyApplied(Entry, kind="policy.applied"):
    previous: str | None
    serial: int | None
    owner: str | None
