"""What stays in the store of the months that were archived. `core/archives/` writes all of it."""

from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, Table, Text, text

from signerd.core.store.tables import metadata
from signerd.core.store.tables.core import SERIAL

# One for each file. The newest is the checkpoint.
archives = Table(
    "archives",
    metadata,
    Column("number", SERIAL, primary_key=True, autoincrement=False),
    Column("month", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("digest", Text, nullable=False),  # SHA-256 of the file's text
    Column("before", BigInteger, nullable=False),  # the end of that month
    Column("seq", BigInteger, nullable=False),  # the last entry that it holds, and its hash
    Column("hash", Text, nullable=False),
    Column("last_payment", BigInteger, nullable=False),  # no later one has left the store
    Column("finished", Boolean, nullable=False),
    Column("seal", Text, nullable=False),  # JSON: see `checkpoint.Seal`
)

# Archived payments that were alike, added up. See `sums.Terms` and `sums.Figures`.
sums = Table(
    "archived_sums",
    metadata,
    Column("slot", BigInteger, primary_key=True, autoincrement=False),
    Column("key", BigInteger, primary_key=True, autoincrement=False),  # a hash of its terms and `epoch`
    *(Column(name, Text, nullable=False) for name in ("agent", "wallet", "origin", "payee", "asset", "scopes", "kind")),
    *(Column(name, Text) for name in ("customer", "team", "payee_name")),
    *(Column(name, Boolean, nullable=False) for name in ("allowance", "outside")),
    *(
        Column(name, BigInteger, nullable=False)
        for name in ("chain_id", "left_by", "cost", "counted", "spent", "purchases")
    ),
    Column("epoch", BigInteger, nullable=False),  # the last `clock.redated` entry before it was archived
    Column("at", BigInteger, nullable=False),  # `slot`, unless the clock has been set back since
    Index("archived_sums_at", "at"),
    Index("archived_sums_agent", "agent", "at"),
    Index("archived_sums_customer", "customer", "agent", "at", sqlite_where=text("customer IS NOT NULL")),
)

# The archived movements of one holding in one period, added up.
outflows = Table(
    "archived_outflows",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("at", BigInteger, primary_key=True),
    Column("amount", Text, nullable=False),
)

# See `packed`.
keys = Table(
    "archived_keys",
    metadata,
    Column("first", SERIAL, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)
