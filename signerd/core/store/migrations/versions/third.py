"""Format 3: purchases, transfers, customers, grants, metered payments and archives."""

import time
from contextlib import suppress
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from alembic import op

from signerd.core.mandates.sshsig import parse_signature

revision = "0003"
down_revision = "0002"

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    # Every transaction reads this row, so a daemon of format 2 that is still running stops.
    op.alter_column("state", "nonce_secret", new_column_name="secret")
    op.add_column("state", sa.Column("last_purchase", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("state", sa.Column("boots", sa.Text, nullable=False, server_default="{}"))
    op.create_table("task_holders", *(sa.Column(name, sa.Text, primary_key=True) for name in ("task", "holder")))
    op.add_column("approvals", sa.Column("used_with", sa.Text))
    _partial_index("tasks_parent", "tasks", ["parent"], "parent != ''")
    _partial_index("tasks_jobs", "tasks", ["seq"], "parent = ''")
    op.execute("DELETE FROM totals")
    _byte_order_marks()
    _purchases()
    _payments()
    _count_once()
    _unfinished()
    _transfers()
    _balances_and_corrections()
    _customers()
    _grants()
    _metered()
    _archives()


def _byte_order_marks() -> None:
    """Earlier formats dropped a policy's, and tried its owner's signature both with and without one."""
    op.add_column("policies", sa.Column("mark", sa.Text, nullable=False, server_default=""))
    run, mark = op.get_bind().execute, "\ufeff"
    for row in run(sa.text("SELECT id, text, signature FROM policies WHERE signature IS NOT NULL")).all():
        with suppress(ValueError):  # a damaged one stays so, and nothing is signed under it
            if parse_signature(row.signature).covers((mark + row.text).encode()):
                run(sa.text("UPDATE policies SET mark = :mark WHERE id = :id"), {"mark": mark, "id": row.id})


def _purchases() -> None:
    """One for each request id, numbered as its first payment, and one for each piece of outside spending."""
    op.create_table(
        "purchases",
        sa.Column("id", _SERIAL, primary_key=True, autoincrement=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        *_required(sa.Text, "agent", "request_id", "wallet", "scheme", "nonce"),
        *_required(sa.Boolean, "accepted", "received"),
        sa.Column("awaited", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("trace_id", sa.Text),
    )
    op.drop_index("payments_purchase", "payments")
    op.execute("ALTER TABLE payments RENAME COLUMN purchase TO request")
    op.add_column("payments", sa.Column("purchase", sa.BigInteger, nullable=False, server_default="0"))
    op.execute(
        "UPDATE payments SET purchase = CASE WHEN outside THEN id ELSE "
        "(SELECT min(own.id + 0) FROM payments own WHERE own.nonce = payments.nonce AND NOT own.outside) END"
    )
    into = "INSERT INTO purchases (id, at, agent, request_id, wallet, scheme, nonce, accepted, received)"
    # Format 2 took a seller's word for delivery.
    accepted = "max(CASE WHEN seller_success THEN 1 ELSE 0 END) = 1"
    op.execute(
        f"{into} SELECT purchase, coalesce(min(CASE WHEN state != 'voided' THEN at END), min(at)), "
        f"min(agent), min(request_id), min(wallet), 'exact', min(nonce), {accepted}, {accepted} "
        "FROM payments GROUP BY purchase"
    )
    op.execute(
        f"{into} SELECT (SELECT last_payment FROM state) + row_number() OVER (ORDER BY min(seq)), "
        "min(approvals.at), min(agent), min(request_id), min(agents.wallet), 'exact', nonce, false, false "
        "FROM approvals JOIN agents ON agents.name = approvals.agent "
        "WHERE NOT EXISTS (SELECT 1 FROM payments WHERE payments.nonce = approvals.nonce AND NOT outside) "
        "GROUP BY nonce"
    )
    op.execute("UPDATE state SET last_purchase = (SELECT coalesce(max(id), 0) FROM purchases)")
    op.create_index("purchases_nonce", "purchases", [sa.text("substr(nonce, 1, 14)")])


def _payments() -> None:
    op.drop_index("payments_nonce", "payments")
    op.drop_index("payments_task", "payments")
    for name in ("nonce", "request_id", "wallet", "charge"):
        op.drop_column("payments", name)
    for name in ("retired", "counts", "overlapping"):
        op.add_column("payments", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("payments", sa.Column("purchase_spent", sa.BigInteger))
    # Right for a purchase that has one payment.
    op.execute(
        "UPDATE payments SET retired = (state = 'voided'), counts = (state IN ('reserved', 'signed', 'settled')), "
        "purchase_spent = CASE WHEN state IN ('signed', 'settled') THEN cost END"
    )
    op.create_index("payments_request", "payments", ["request", "id"])
    op.create_index("payments_purchase", "payments", ["purchase", "retired", "state"])
    _partial_index("payments_task", "payments", ["task", "at", "purchase_spent"], "task IS NOT NULL")


def _count_once() -> None:
    """For the purchases that were signed several times, each of whose renewals format 2 counted in full."""
    run = op.get_bind().execute
    several = sa.text(
        "SELECT id, purchase, state, cost, amount, scopes, allowance, valid_before FROM payments WHERE NOT retired AND "
        "purchase IN (SELECT purchase FROM payments WHERE NOT retired GROUP BY purchase HAVING count(*) > 1) "
        "ORDER BY purchase, id"
    )
    save = sa.text(
        "UPDATE payments SET retired = :retired, counts = :counts, overlapping = :overlapping, "
        "purchase_spent = :spent WHERE id = :id"
    )
    for _, rows in groupby(run(several).all(), lambda row: row.purchase):
        run(save, _restated(list(rows)))


def _restated(rows: list[Any]) -> list[dict[str, Any]]:
    retired, renewed_until = set(), dict[tuple[str, str, bool], int]()
    for row in reversed(rows):
        terms = row.amount, row.scopes, bool(row.allowance)
        if row.state in ("signed", "expired") and row.valid_before <= renewed_until.get(terms, -1):
            retired.add(row.id)
        elif row.state in ("signed", "settled", "expired"):
            renewed_until[terms] = max(row.valid_before, renewed_until.get(terms, -1))
    settled = [row for row in rows if row.state == "settled"]
    live = [row for row in rows if row.state in ("reserved", "signed") and row.id not in retired]
    counting = {row.id for row in settled or live}
    spending = settled or [row for row in rows if row.state == "signed"]
    spent = {spending[0].id: max(row.cost for row in spending)} if spending else {}
    return [
        {
            "id": row.id,
            "retired": row.id in retired,
            "counts": row.id in counting,
            "overlapping": row.id in counting and len(counting) > 1,
            "spent": spent.get(row.id),
        }
        for row in rows
    ]


def _unfinished() -> None:
    op.create_table(
        "unfinished",
        sa.Column("purchase", _SERIAL, primary_key=True, autoincrement=False),
        sa.Column("request", sa.BigInteger, nullable=False),
        sa.Column("cookies", sa.Text, nullable=False),
        sa.Column("last_try", sa.BigInteger, nullable=False),
        sa.Column("client", sa.BigInteger),
        sa.Column("heard_at", sa.BigInteger, nullable=False),
        sa.Column("first_ended_at", sa.BigInteger),
        sa.Column("lapses_at", sa.BigInteger, nullable=False),
        sa.Column("held_until", sa.BigInteger, nullable=False),
        sa.Column("earlier_tries", sa.Text, nullable=False),
    )
    for name, column in (("request", "request"), ("try", "last_try"), ("client", "client")):
        op.create_index(f"unfinished_{name}", "unfinished", [column])
    op.create_table(
        "job_links",
        sa.Column("link", sa.BigInteger, primary_key=True),
        sa.Column("purchase", sa.BigInteger, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("caller", sa.BigInteger),
        sa.Column("cookies", sa.Text, nullable=False),
    )
    for column in ("purchase", "at"):
        op.create_index(f"job_links_{column}", "job_links", [column])


def _transfers() -> None:
    """With the treasury and rotations, which they serve."""
    op.add_column("wallets", sa.Column("treasury", sa.BigInteger))
    op.add_column("wallets", sa.Column("alarmed", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute(
        "UPDATE wallets SET alarmed = EXISTS (SELECT 1 FROM alarms WHERE replace(evidence, address, '') != evidence)"
    )
    op.create_table(
        "rotations",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("agent", "wallet")),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("shared", sa.Boolean, nullable=False),
    )
    op.create_table(
        "transfers",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("nonce", "amount")),
        sa.Column("valid_before", sa.BigInteger, primary_key=True),
        sa.Column("chain_id", sa.BigInteger, nullable=False),
        *_required(sa.Text, "asset", "wallet", "payee"),
        sa.Column("turn", sa.BigInteger),
    )
    columns = "nonce, amount, valid_before, chain_id, asset, wallet, payee"
    op.execute(f"INSERT INTO transfers ({columns}) SELECT {columns} FROM sweeps")
    op.drop_table("sweeps")


def _balances_and_corrections() -> None:
    for table, name in (("state", "read_until"), ("balances", "pace"), ("payments", "refunded")):
        op.add_column(table, sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    for table, name in (("balances", "told_low"), ("payments", "assigned")):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("movements", sa.Column("sender", sa.Text))
    op.create_table(
        "covers",
        *_keyed_by_place(),
        *_required(sa.Text, "balance", "promised", "blocked"),
        *_required(sa.BigInteger, "block", "block_time", "fresh_until"),
        sa.Column("asked_at", sa.BigInteger),
        sa.Column("wanted", sa.Text, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("allowance", "permit_nonce")),
    )
    op.create_table(
        "refunds",
        sa.Column("purchase", sa.BigInteger, primary_key=True),
        sa.Column("transaction", sa.Text, primary_key=True),
        sa.Column("chain_id", sa.BigInteger, nullable=False),
        *_required(sa.Text, "asset", "wallet"),
        *_required(sa.BigInteger, "payment", "cost"),
    )


def _customers() -> None:
    op.create_table(
        "customers",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("agent", "name")),
        sa.Column("budgets", sa.Text, nullable=False),
        sa.Column("active", sa.Boolean, nullable=False),
        sa.Column("labels", sa.Text, nullable=False),
        *_required(sa.BigInteger, "number", "at"),
    )
    op.create_index("customers_number", "customers", ["agent", "number"], unique=True)
    op.add_column("credentials", sa.Column("viewer", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("approvals", sa.Column("customer", sa.Text))
    for table in ("payments", "journal"):
        op.add_column(table, sa.Column("customer", sa.Text))
        _partial_index(f"{table}_customer", table, ["customer", "agent", "at"], "customer IS NOT NULL")
    op.add_column("tasks", sa.Column("customer", sa.Text, nullable=False, server_default=""))
    op.drop_index("tasks_name", "tasks")
    op.create_index("tasks_name", "tasks", ["name", "agent", "parent", "customer"], unique=True)
    _partial_index("tasks_customer", "tasks", ["customer", "agent"], "ended_at IS NULL AND customer != ''")
    # SQLite cannot change a table's key.
    runs = op.get_bind().execute(sa.text("SELECT *, '' AS customer FROM denial_runs")).mappings().all()
    op.drop_table("denial_runs")
    rekeyed = op.create_table(
        "denial_runs",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("agent", "customer", "tag")),
        sa.Column("code", sa.Text),
        *_required(sa.BigInteger, "rested_at", "denials", "since", "until"),
    )
    op.bulk_insert(rekeyed, [dict(run) for run in runs])


def _grants() -> None:
    op.add_column("approvals", sa.Column("request_key", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("approvals", sa.Column("for_job", sa.Text, nullable=False, server_default="[]"))
    for name in ("granted", "under"):
        op.add_column("approvals", sa.Column(name, sa.Text))
    _partial_index("approvals_granted", "approvals", ["granted", "seq"], "granted IS NOT NULL")


def _metered() -> None:
    for name in ("facilitator", "permit_nonce", "permit_signature", "seller_amount", "proved_amount"):
        op.add_column("payments", sa.Column(name, sa.Text))
    op.add_column("payments", sa.Column("proved_cost", sa.BigInteger))
    for table in ("movements", "approvals"):
        op.add_column(table, sa.Column("scheme", sa.Text, nullable=False, server_default="exact"))
    op.create_table(
        "ceilings",
        *_keyed_by_place("nonce"),
        sa.Column("amount", sa.Text, nullable=False),
        sa.Column("valid_before", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "permits",
        *_keyed_by_place(),
        sa.Column("valid_before", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("nonce", "amount")),
    )
    op.create_table(
        "forgotten",
        *_keyed_by_place("payee"),
    )
    op.create_table(
        "lookups",
        *_keyed_by_place("nonce"),
        sa.Column("spent", sa.Boolean),
    )
    op.add_column("wallets", sa.Column("upgraded_at", sa.BigInteger))
    op.execute(f"UPDATE wallets SET upgraded_at = {time.time_ns() // 10**6}")


def _archives() -> None:
    op.add_column("state", sa.Column("archived_before", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("console_channels", sa.Column("listed_at", sa.BigInteger, nullable=False, server_default="0"))
    op.execute("UPDATE console_channels SET listed_at = paused_at")
    op.add_column("console_channels", sa.Column("kinds", sa.Text, nullable=False, server_default="[]"))
    _partial_index("approvals_task", "approvals", ["task"], "task IS NOT NULL")
    op.create_table(
        "archives",
        sa.Column("number", _SERIAL, primary_key=True, autoincrement=False),
        *_required(sa.Text, "month", "name", "digest", "hash", "seal"),
        *_required(sa.BigInteger, "before", "seq", "last_payment"),
        *_required(sa.Boolean, "finished"),
    )
    op.create_table(
        "archived_sums",
        *(sa.Column(name, sa.BigInteger, primary_key=True, autoincrement=False) for name in ("slot", "key")),
        *_required(sa.BigInteger, "at", "epoch", "chain_id", "left_by", "cost", "counted", "spent", "purchases"),
        *_required(sa.Boolean, "allowance", "outside"),
        *_required(sa.Text, "agent", "wallet", "origin", "payee", "asset", "scopes", "kind"),
        *(sa.Column(name, sa.Text) for name in ("customer", "team", "payee_name")),
    )
    op.create_index("archived_sums_at", "archived_sums", ["at"])
    op.create_index("archived_sums_agent", "archived_sums", ["agent", "at"])
    _partial_index("archived_sums_customer", "archived_sums", ["customer", "agent", "at"], "customer IS NOT NULL")
    op.create_table(
        "archived_outflows",
        *_keyed_by_place(),
        sa.Column("at", sa.BigInteger, primary_key=True),
        *_required(sa.Text, "amount"),
    )
    op.create_table(
        "archived_keys",
        sa.Column("first", _SERIAL, primary_key=True, autoincrement=False),
        *_required(sa.LargeBinary, "data"),
    )


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _keyed_by_place(*more: str) -> list[sa.Column[Any]]:
    """A primary key that starts with one wallet's token on one network."""
    texts = (sa.Column(name, sa.Text, primary_key=True) for name in ("asset", "wallet", *more))
    return [sa.Column("chain_id", sa.BigInteger, primary_key=True), *texts]


def _partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))
