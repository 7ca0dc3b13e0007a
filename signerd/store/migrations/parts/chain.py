"""Format 2: what the chain has shown."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    for name in ("block", "at", "balance"):
        op.execute(f"ALTER TABLE holdings RENAME COLUMN tied_{name} TO checked_{name}")
    op.create_table(
        "balances",
        sa.Column("chain_id", sa.BigInteger, primary_key=True),
        sa.Column("asset", sa.Text, primary_key=True),
        sa.Column("wallet", sa.Text, primary_key=True),
        sa.Column("symbol", sa.Text, nullable=False),
        sa.Column("decimals", sa.Integer, nullable=False),
        sa.Column("balance", sa.Text, nullable=False),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
        sa.Column("baseline", sa.Text),
        sa.Column("obstacles", sa.Text, nullable=False),
        sa.Column("alarmed_block", sa.BigInteger),
    )
    op.execute(
        "INSERT INTO balances (chain_id, asset, wallet, symbol, decimals, balance, seen_at, obstacles) "
        "SELECT chain_id, asset, wallet, symbol, decimals, balance, balance_at, '[]' FROM holdings "
        "WHERE balance IS NOT NULL AND balance_at IS NOT NULL"
    )
    op.drop_column("holdings", "balance")
    op.drop_column("holdings", "balance_at")
    op.add_column("holdings", sa.Column("skipped_until", sa.BigInteger))
