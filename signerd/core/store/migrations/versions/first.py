"""The first format. It stays as it is: a change to a table is a new migration."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table("alarms", sa.Column("evidence", sa.Text, nullable=False), sa.PrimaryKeyConstraint("evidence"))
    op.create_table(
        "approvals",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("nonce", sa.Text, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("method", sa.Text, nullable=False),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("chain_id", sa.BigInteger, nullable=False),
        sa.Column("asset", sa.Text, nullable=False),
        sa.Column("payee", sa.Text, nullable=False),
        sa.Column("amount", sa.Text, nullable=False),
        sa.Column("cost", sa.BigInteger, nullable=False),
        sa.Column("policy_hash", sa.Text, nullable=False),
        sa.Column("holds", sa.Text, nullable=False),
        sa.Column("warnings", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("approvers", sa.Text, nullable=False),
        sa.Column("told", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("approvals_nonce", "approvals", ["nonce", "seq"])
    op.create_index("approvals_open", "approvals", ["state", "expires_at"])
    op.create_table("console_address", sa.Column("origin", sa.Text, nullable=False), sa.PrimaryKeyConstraint("origin"))
    op.create_table(
        "console_channels",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("low_budgets", sa.Text, nullable=False),
        sa.Column("pause", sa.BigInteger, nullable=False),
        sa.Column("paused_at", sa.BigInteger, nullable=False),
        sa.Column("failures", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "credentials",
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("agents", sa.Text, nullable=False),
        sa.Column("guard", sa.Boolean, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("revoked_at", sa.BigInteger),
        sa.PrimaryKeyConstraint("fingerprint"),
    )
    op.create_table(
        "daemons",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
        sa.Column("devices", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "freezes",
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("addresses", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("kind", "subject"),
    )
    op.create_table(
        "holdings",
        sa.Column("chain_id", sa.BigInteger, nullable=False),
        sa.Column("asset", sa.Text, nullable=False),
        sa.Column("wallet", sa.Text, nullable=False),
        sa.Column("symbol", sa.Text, nullable=False),
        sa.Column("decimals", sa.Integer, nullable=False),
        sa.Column("first_block", sa.BigInteger, nullable=False),
        sa.Column("first_at", sa.BigInteger, nullable=False),
        sa.Column("read_block", sa.BigInteger, nullable=False),
        sa.Column("read_hash", sa.Text, nullable=False),
        sa.Column("tied_block", sa.BigInteger, nullable=False),
        sa.Column("tied_at", sa.BigInteger, nullable=False),
        sa.Column("tied_balance", sa.Text),
        sa.Column("balance", sa.Text),
        sa.Column("balance_at", sa.BigInteger),
        sa.PrimaryKeyConstraint("chain_id", "asset", "wallet"),
    )
    op.create_table(
        "journal",
        sa.Column("seq", _SERIAL, autoincrement=False, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("entry", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("agent", sa.Text),
        sa.Column("payment", sa.BigInteger),
        sa.Column("nonce", sa.Text),
        sa.Column("code", sa.Text),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_index("journal_agent", "journal", ["agent", "seq"])
    op.create_index(
        "journal_denials",
        "journal",
        ["agent", "at"],
        sqlite_where=sa.text("code IS NOT NULL"),
        postgresql_where=sa.text("code IS NOT NULL"),
    )
    op.create_index("journal_kind", "journal", ["kind", "seq"])
    op.create_index(
        "journal_nonce",
        "journal",
        ["nonce"],
        sqlite_where=sa.text("nonce IS NOT NULL"),
        postgresql_where=sa.text("nonce IS NOT NULL"),
    )
    op.create_index("journal_payment", "journal", ["payment"])
    op.create_table(
        "movements",
        sa.Column("chain_id", sa.BigInteger, nullable=False),
        sa.Column("asset", sa.Text, nullable=False),
        sa.Column("wallet", sa.Text, nullable=False),
        sa.Column("block", sa.BigInteger, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("incoming", sa.Boolean, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("amount", sa.Text, nullable=False),
        sa.Column("transaction", sa.Text, nullable=False),
        sa.Column("nonce", sa.Text),
        sa.PrimaryKeyConstraint("chain_id", "asset", "wallet", "block", "position", "incoming", "transaction"),
    )
    op.create_index("movements_nonce", "movements", ["nonce"])
    op.create_table(
        "nodes",
        sa.Column("chain_id", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("tried_at", sa.BigInteger, nullable=False),
        sa.Column("poll", sa.BigInteger, nullable=False),
        sa.Column("problems", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("chain_id"),
    )
    op.create_table(
        "operators",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("removed_at", sa.BigInteger),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "payments",
        sa.Column("id", _SERIAL, autoincrement=False, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("wallet", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("nonce", sa.Text, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("method", sa.Text, nullable=False),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("chain_id", sa.BigInteger, nullable=False),
        sa.Column("asset", sa.Text, nullable=False),
        sa.Column("payee", sa.Text, nullable=False),
        sa.Column("amount", sa.Text, nullable=False),
        sa.Column("cost", sa.BigInteger, nullable=False),
        sa.Column("valid_before", sa.BigInteger, nullable=False),
        sa.Column("policy_hash", sa.Text, nullable=False),
        sa.Column("allowance", sa.Boolean, nullable=False),
        sa.Column("approval", sa.Text),
        sa.Column("route", sa.BigInteger, nullable=False),
        sa.Column("purchase", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("labels", sa.Text, nullable=False),
        sa.Column("daemon", sa.Text, nullable=False),
        sa.Column("outside", sa.Boolean, nullable=False),
        sa.Column("signature", sa.Text),
        sa.Column("seller_success", sa.Boolean),
        sa.Column("transaction", sa.Text),
        sa.Column("resolved_at", sa.BigInteger),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("payments_agent", "payments", ["agent", "at"])
    op.create_index("payments_at", "payments", ["at"])
    op.create_index(
        "payments_failed_at",
        "payments",
        ["at"],
        sqlite_where=sa.text("seller_success = 0"),
        postgresql_where=sa.text("seller_success = false"),
    )
    op.create_index("payments_nonce", "payments", ["nonce"])
    op.create_index("payments_origin", "payments", ["origin", "at"])
    op.create_index(
        "payments_outside_at",
        "payments",
        ["at"],
        sqlite_where=sa.text("outside = 1"),
        postgresql_where=sa.text("outside = true"),
    )
    op.create_index("payments_purchase", "payments", ["purchase", "id"])
    op.create_index("payments_route", "payments", ["route", "id"])
    op.create_index("payments_state", "payments", ["state", "valid_before"])
    op.create_table(
        "policies",
        sa.Column("id", _SERIAL, autoincrement=False, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("signature", sa.Text),
        sa.Column("serial", sa.BigInteger),
        sa.Column("currency", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "records",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("payment", sa.BigInteger, nullable=False),
        sa.Column("terms", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("payment"),
    )
    op.create_table(
        "state",
        sa.Column("signer_id", sa.Text, nullable=False),
        sa.Column("nonce_secret", sa.Text, nullable=False),
        sa.Column("stamp", sa.Text, nullable=False),
        sa.Column("controls_stamp", sa.Text, nullable=False),
        sa.Column("policy_id", sa.BigInteger, nullable=False),
        sa.Column("policy_hash", sa.Text, nullable=False),
        sa.Column("journal_seq", sa.BigInteger, nullable=False),
        sa.Column("journal_hash", sa.Text, nullable=False),
        sa.Column("last_payment", sa.BigInteger, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("clock_fault", sa.Text),
        sa.PrimaryKeyConstraint("signer_id"),
    )
    op.create_table(
        "sweeps",
        sa.Column("nonce", sa.Text, nullable=False),
        sa.Column("chain_id", sa.BigInteger, nullable=False),
        sa.Column("asset", sa.Text, nullable=False),
        sa.Column("wallet", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("payee", sa.Text, nullable=False),
        sa.Column("amount", sa.Text, nullable=False),
        sa.Column("valid_before", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("nonce"),
    )
    op.create_table(
        "totals",
        sa.Column("tally", sa.Text, nullable=False),
        sa.Column("tail", sa.BigInteger, nullable=False),
        sa.Column("spent", sa.BigInteger, nullable=False),
        sa.Column("payments", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("tally"),
    )
    op.create_table(
        "verdicts",
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("subject"),
    )
    op.create_index("verdicts_until", "verdicts", ["until"])
    op.create_table(
        "wallets",
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("address"),
    )
    op.create_table(
        "agents",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("wallet", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("removed_at", sa.BigInteger),
        sa.ForeignKeyConstraint(["wallet"], ["wallets.address"]),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "console_tokens",
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("operator", sa.Text),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(["operator"], ["operators.name"]),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "passkeys",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("operator", sa.Text, nullable=False),
        sa.Column("public_key", sa.Text, nullable=False),
        sa.Column("sign_count", sa.BigInteger, nullable=False),
        sa.Column("used_seq", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(["operator"], ["operators.name"]),
        sa.PrimaryKeyConstraint("id"),
    )
