"""What the chain has shown. Amounts are base units, as text: they have up to 256 bits."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from signerd.core.store.tables import metadata

# How the last round of reconciliation went, for each network that has a node.
nodes = Table(
    "nodes",
    metadata,
    Column("chain_id", BigInteger, primary_key=True, autoincrement=False),
    Column("tried_at", BigInteger, nullable=False),
    Column("poll", BigInteger, nullable=False),
    Column("problems", Text, nullable=False),  # JSON
)

# One token in one wallet, and how far its history has been read.
holdings = Table(
    "holdings",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("symbol", Text, nullable=False),
    Column("decimals", Integer, nullable=False),
    Column("first_block", BigInteger, nullable=False),  # logs are read from the one after it
    Column("first_at", BigInteger, nullable=False),
    Column("read_block", BigInteger, nullable=False),
    Column("read_hash", Text, nullable=False),
    Column("checked_block", BigInteger, nullable=False),  # the last at which the movements added up to the balance
    Column("checked_at", BigInteger, nullable=False),
    Column("checked_balance", Text),  # unknown at first, if the node keeps no old state
    Column("skipped_until", BigInteger),  # no log is expected for a payment that was made before this time
)

# One token in one wallet at the newest block, final or not.
balances = Table(
    "balances",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("symbol", Text, nullable=False),
    Column("decimals", Integer, nullable=False),
    Column("balance", Text, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
    Column("baseline", Text),  # JSON: the block, its hash, its time and the balance that the next is held against
    Column("obstacles", Text, nullable=False),  # JSON
    Column("alarmed_block", BigInteger),  # what left up to this block has raised the alarm as a fall in the balance
)

# Each event of a final block that moved a holding's money or used up one of its nonces.
movements = Table(
    "movements",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("block", BigInteger, primary_key=True),
    Column("position", BigInteger, primary_key=True),  # of the log in its block
    Column("incoming", Boolean, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("amount", Text, nullable=False),
    Column("transaction", Text, primary_key=True),
    Column("nonce", Text),
    Index("movements_nonce", "nonce"),
)

sweeps = Table(
    "sweeps",
    metadata,
    Column("nonce", Text, primary_key=True),
    Column("chain_id", BigInteger, nullable=False),
    Column("asset", Text, nullable=False),
    Column("wallet", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("payee", Text, nullable=False),
    Column("amount", Text, nullable=False),
    Column("valid_before", BigInteger, nullable=False),
)

# The ids given to `signerd payments record`.
records = Table(
    "records",
    metadata,
    Column("id", Text, primary_key=True),
    Column("payment", BigInteger, nullable=False, unique=True),
    Column("terms", Text, nullable=False),  # JSON, as they were given
)

# What has already raised the alarm, so that an operator's `unfreeze` is not undone by the same evidence.
alarms = Table("alarms", metadata, Column("evidence", Text, primary_key=True))
