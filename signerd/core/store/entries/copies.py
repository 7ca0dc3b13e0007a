"""The journal's entries about copies of the whole store."""

from signerd.core.store.entries import Entry


class StoreBackedUp(Entry, kind="store.backed_up"):
    head: str


class StoreRestored(Entry, kind="store.restored"):
    head: str
    taken_at: int
    audited: bool


class StoreConfirmed(Entry, kind="store.confirmed"):
    pass


class StoreMoved(Entry, kind="store.moved"):
    head: str
    store: str
