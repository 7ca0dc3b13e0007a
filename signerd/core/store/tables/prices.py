"""The tables of the watch on prices. No decision reads them."""

from sqlalchemy import BigInteger, Column, Index, Table, Text

from signerd.core.store.tables import metadata

route_prices = Table(
    "route_prices",
    metadata,
    Column("route", Text, primary_key=True),  # hash of origin, method and path without its ids
    Column("agent", Text, nullable=False),  # the first to pay for it, in whose share of the table it is
    Column("usual", BigInteger, nullable=False),
    Column("paid_at", BigInteger, nullable=False),
    Column("told", BigInteger, nullable=False),  # the price of the last rise that was journaled
    Column("told_at", BigInteger, nullable=False),
    Column("told_by", Text, nullable=False),
    Index("route_prices_agent", "agent", "paid_at"),
)

# One row at most: the last entry of the journal that was looked at.
price_watch = Table("price_watch", metadata, Column("seq", BigInteger, primary_key=True, autoincrement=False))
