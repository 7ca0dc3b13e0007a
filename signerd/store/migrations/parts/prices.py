"""Format 2: the watch on prices."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.create_table(
        "route_prices",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("usual", sa.BigInteger, nullable=False),
        sa.Column("paid_at", sa.BigInteger, nullable=False),
        sa.Column("told", sa.BigInteger, nullable=False),
        sa.Column("told_at", sa.BigInteger, nullable=False),
        sa.Column("told_by", sa.Text, nullable=False),
    )
    op.create_index("route_prices_agent", "route_prices", ["agent", "paid_at"])
    op.create_table("price_watch", sa.Column("seq", sa.BigInteger, primary_key=True, autoincrement=False))
