"""Format 2: replicas' safeguards."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.create_table(
        "safeguards",
        sa.Column("daemon", sa.Text, primary_key=True),
        sa.Column("settings", sa.Text, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
    )
