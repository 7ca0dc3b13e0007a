"""The tables that code outside the core writes: notification channels, the watch on prices, and reviewers' votes."""

from sqlalchemy import BigInteger, Column, Index, Table, Text

from signerd.core.store.tables import metadata

channels = Table(
    "console_channels",
    metadata,
    Column("id", Text, primary_key=True),  # a hash of its URL
    Column("seq", BigInteger, nullable=False),  # it has read the journal up to here
    Column("low_budgets", Text, nullable=False),  # JSON: those that it has been told of
    Column("pause", BigInteger, nullable=False),
    Column("paused_at", BigInteger, nullable=False),
    Column("failures", BigInteger, nullable=False),
    Column("unsent", Text, nullable=False, server_default="[]"),  # JSON: notices from before `seq` that still wait
    Column("claimed_at", BigInteger, nullable=False, server_default="0"),  # when a process began to send, or zero
    Column("listed_at", BigInteger, nullable=False, server_default="0"),  # when some host's signerd.toml last had it
    Column("kinds", Text, nullable=False, server_default="[]"),  # JSON: a webhook's patterns, and none for a chat
)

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

# One row for each reviewer and purchase, deleted once it has run out.
verdicts = Table(
    "verdicts",
    metadata,
    Column("subject", Text, primary_key=True),  # hash of the reviewer and the purchase
    Column("outcome", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("token", Text, nullable=False),  # while voting, whose turn it is; when clear, a hash of the question
    Column("until", BigInteger, nullable=False),
    Index("verdicts_until", "until"),
)
