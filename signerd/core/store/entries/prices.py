"""What the watch on prices has noticed."""

from signerd.core.store.entries import Entry


class PriceRose(Entry, kind="price.rose"):
    """`agent` brought the higher quote, and the URL and the price are its claim."""

    agent: str
    origin: str
    payee: str
    method: str
    path: str
    was: int
    now: int
