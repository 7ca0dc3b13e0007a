"""Format 2: a notification channel keeps what it has yet to send."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.add_column("console_channels", sa.Column("unsent", sa.Text, nullable=False, server_default="[]"))
    op.add_column("console_channels", sa.Column("claimed_at", sa.BigInteger, nullable=False, server_default="0"))
