"""The table of reviewers' verdicts."""

from sqlalchemy import BigInteger, Column, Index, Table, Text

from signerd.core.store.tables import metadata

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
