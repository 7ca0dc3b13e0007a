"""The journal's entries about freezes."""

from signerd.core.store.entries import Entry


class FreezeChanged(Entry):
    target: str  # in words
    scope: str
    subject: str | None
    agent: str | None
    addresses: list[str] | None
    agents: list[str] | None  # a team's
    reason: str | None


class FreezePut(FreezeChanged, kind="freeze"):
    pass


class FreezeLifted(FreezeChanged, kind="unfreeze"):
    pass
