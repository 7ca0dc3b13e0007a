"""The table in which daemons show each other the settings that guard signing."""

from sqlalchemy import BigInteger, Column, Table, Text

from signerd.core.store.tables import metadata

# Apart from `daemons`, where a daemon that starts takes the place of one with its name.
safeguards = Table(
    "safeguards",
    metadata,
    Column("daemon", Text, primary_key=True),  # its id
    Column("settings", Text, nullable=False),  # JSON
    Column("since", BigInteger, nullable=False),  # when it first showed these
    Column("seen_at", BigInteger, nullable=False),
)
