"""The console's tables: who may sign in, and how far notifications have come."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Table, Text, false, true

from signerd.core.store.tables import metadata
from signerd.core.store.tables.core import payments

operators = Table(
    "operators",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("removed_at", BigInteger),
)

passkeys = Table(
    "passkeys",
    metadata,
    Column("id", Text, primary_key=True),  # base64url, like the key
    Column("operator", Text, ForeignKey("operators.name"), nullable=False),
    Column("public_key", Text, nullable=False),
    Column("sign_count", BigInteger, nullable=False),
    Column("used_seq", BigInteger, nullable=False),  # the journal's entry for its last use
)

# One-time links and sessions. A copy of the store lets nobody in, since it has only their hashes.
tokens = Table(
    "console_tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("operator", Text, ForeignKey("operators.name")),  # none for the local link and its session
    Column("expires_at", BigInteger, nullable=False),
)

# At most one row: where the console last started, for the links that `signerd operator` prints.
address = Table("console_address", metadata, Column("origin", Text, primary_key=True))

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
)

# The overview looks for these rare payments every few seconds. Other payments are in neither index.
IS_OUTSIDE = payments.c.outside == true()
IS_SAID_TO_HAVE_FAILED = payments.c.seller_success == false()
Index("payments_outside_at", payments.c.at, sqlite_where=IS_OUTSIDE)
Index("payments_failed_at", payments.c.at, sqlite_where=IS_SAID_TO_HAVE_FAILED)
