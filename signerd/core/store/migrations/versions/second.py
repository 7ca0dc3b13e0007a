"""Format 2: scopes, tasks, requotes, approvals' endings, counted denials, the balance alarm and the price watch."""

import hashlib
import json
import tomllib

import sqlalchemy as sa
from alembic import op

from policy.origin import parse_origin

revision = "0002"
down_revision = "0001"

# How format 1 worded each way in which an approval ends.
_ENDINGS = {
    "Its time ran out.": "timeout",
    "A freeze ended it.": "frozen",
    "The agent was removed.": "agent_removed",
    "The agent asked for something else under the same request id.": "replaced",
}


def upgrade() -> None:
    # Every transaction reads this row, so a daemon of format 1 that is still running stops, and signs past no scope.
    op.alter_column("state", "controls_stamp", new_column_name="registry_stamp")
    op.execute("DELETE FROM totals")
    op.alter_column("totals", "tally", new_column_name="name")
    op.add_column("freezes", sa.Column("agents", sa.Text, nullable=False, server_default="[]"))
    _payments()
    _approvals()
    _tasks()
    op.create_table(
        "denial_runs",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("tag", sa.Text, primary_key=True),
        sa.Column("code", sa.Text),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("rested_at", "denials", "since", "until")),
    )
    _balances()
    _notifications()
    _safeguards()
    _price_watch()
    _record_scopes()
    _record_endings()
    _finish_voids()


def _payments() -> None:
    op.add_column("payments", sa.Column("scopes", sa.Text, nullable=False, server_default=""))
    for name in ("team", "task", "payee_name"):
        op.add_column("payments", sa.Column(name, sa.Text))
    op.add_column("payments", sa.Column("label_sources", sa.Text, nullable=False, server_default="{}"))
    op.add_column("payments", sa.Column("requote_of", sa.BigInteger))
    op.add_column("payments", sa.Column("charge", sa.BigInteger))
    op.add_column("payments", sa.Column("seller_transaction", sa.Text))
    _partial_index("payments_task", "payments", ["task", "at"], "task IS NOT NULL")
    op.drop_index("payments_nonce", "payments")
    op.create_index("payments_nonce", "payments", ["nonce", "state"])


def _approvals() -> None:
    for name in ("task", "ending", "ended_by"):
        op.add_column("approvals", sa.Column(name, sa.Text))
    op.add_column("approvals", sa.Column("ended_at", sa.BigInteger))
    op.add_column("approvals", sa.Column("note", sa.Text, nullable=False, server_default=""))


def _tasks() -> None:
    op.create_table(
        "tasks",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("terms", sa.Text, nullable=False),
        sa.Column("opened_at", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("parent", sa.Text, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("credential", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("ended_at", sa.BigInteger),
    )
    op.create_index("tasks_name", "tasks", ["name", "agent", "parent"], unique=True)
    _partial_index("tasks_open", "tasks", ["agent", "ended_at", "expires_at"], "ended_at IS NULL")
    _partial_index("tasks_due", "tasks", ["expires_at"], "ended_at IS NULL")


def _balances() -> None:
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


def _notifications() -> None:
    op.add_column("console_channels", sa.Column("unsent", sa.Text, nullable=False, server_default="[]"))
    op.add_column("console_channels", sa.Column("claimed_at", sa.BigInteger, nullable=False, server_default="0"))


def _safeguards() -> None:
    op.create_table(
        "safeguards",
        sa.Column("daemon", sa.Text, primary_key=True),
        sa.Column("settings", sa.Text, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
    )


def _price_watch() -> None:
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


def _partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _record_scopes() -> None:
    """Old payments take their payee's name and category from the policy in force."""
    run = op.get_bind().execute
    text = run(sa.text("SELECT text FROM policies, state WHERE policies.id = state.policy_id")).scalar()
    try:
        payees = tomllib.loads((text or "").removeprefix("\ufeff")).get("payees", {})
        pins = [(name, parse_origin(pin["origin"]), pin.get("category", "").strip()) for name, pin in payees.items()]
    except (ValueError, LookupError, AttributeError, TypeError):
        return  # it is damaged, so nothing is signed under it, and that must not keep a freeze or a new one out
    for name, origin, category in pins:
        values = {"name": name, "origin": origin, "scopes": f"\ncategory:{category.lower()}\n" if category else ""}
        run(sa.text("UPDATE payments SET payee_name = :name, scopes = :scopes WHERE origin = :origin"), values)


def _record_endings() -> None:
    run = op.get_bind().execute
    save = sa.text(
        "UPDATE approvals SET ending = :ending, ended_by = :actor, ended_at = :at, note = :note WHERE id = :id"
    )
    for kind, text in run(
        sa.text("SELECT kind, entry FROM journal WHERE kind IN ('approval.ended', 'approval.denied')")
    ):
        try:
            entry = json.loads(text)
            ending = "denied" if kind == "approval.denied" else _ENDINGS[entry["message"]]
            values = {"ending": ending, "actor": entry["actor"], "at": entry["at"], "id": entry["approval"]}
        except (ValueError, LookupError, TypeError):
            continue  # `audit verify` names it
        run(save, values | {"note": entry.get("reason", "")})
    op.execute("UPDATE approvals SET ending = 'used' WHERE state = 'used'")
    op.execute(
        "UPDATE approvals SET state = 'used', ending = 'unneeded' WHERE state IN ('expired', 'uncollected') "
        "AND EXISTS (SELECT 1 FROM payments WHERE payments.nonce = approvals.nonce "
        "AND payments.amount = approvals.amount AND payments.at >= approvals.at "
        "AND payments.approval IS NULL AND payments.signature IS NOT NULL)"
    )


def _finish_voids() -> None:
    """Format 1 could void a reservation without its journal entry, after which the audit and backups failed."""
    run = op.get_bind().execute
    lost = (
        "SELECT id, agent FROM payments WHERE state = 'voided' AND signature IS NULL "
        "AND NOT EXISTS (SELECT 1 FROM journal WHERE journal.payment = payments.id) ORDER BY id"
    )
    for payment, agent in run(sa.text(lost)).all():
        seq, head, at, policy = run(sa.text("SELECT journal_seq, journal_hash, time, policy_hash FROM state")).one()
        row = {"seq": seq + 1, "at": at, "kind": "payment.voided", "agent": agent, "payment": payment}
        entry = {**row, "actor": "signerd", "policy": policy, "message": "It was voided earlier, without an entry."}
        row["entry"] = text = json.dumps(entry, sort_keys=True, separators=(",", ":"))
        row["hash"] = hashlib.sha256((head + text).encode()).hexdigest()
        run(sa.insert(sa.table("journal", *map(sa.column, row))), row)
        run(sa.text("UPDATE state SET journal_seq = :seq, journal_hash = :hash"), row)
