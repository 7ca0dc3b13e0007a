"""Format 2: what the chain has shown."""

from alembic import op


def upgrade() -> None:
    for name in ("block", "at", "balance"):
        op.execute(f"ALTER TABLE holdings RENAME COLUMN tied_{name} TO checked_{name}")
