"""The tables that signing depends on.

The migrations make partial indexes on both databases. Only SQLite's dialect is named here: the other is slow to import.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    and_,
    case,
    false,
    func,
    literal_column,
    text,
    true,
)

from signerd.core.store.tables import metadata

# SQLite keeps a table in the order of its key only if that is declared INTEGER.
SERIAL = BigInteger().with_variant(Integer, "sqlite")

# One row, which every transaction reads first.
state = Table(
    "state",
    metadata,
    Column("signer_id", Text, primary_key=True),
    Column("secret", Text, nullable=False),  # the key of every nonce, and of each hash of a request
    Column("stamp", Text, nullable=False),  # new at every commit, so a process can tell that nobody else wrote
    Column("registry_stamp", Text, nullable=False),  # new when agents, credentials or freezes change
    Column("policy_id", BigInteger, nullable=False),
    Column("policy_hash", Text, nullable=False),
    Column("journal_seq", BigInteger, nullable=False),
    Column("journal_hash", Text, nullable=False),
    Column("last_payment", BigInteger, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("clock_fault", Text),
    Column("last_purchase", BigInteger, nullable=False, server_default="0"),
    Column("boots", Text, nullable=False, server_default="{}"),  # JSON: see `clock.ClockWatch`
    Column("read_until", BigInteger, nullable=False, server_default="0"),  # no row of `covers` is fresh from then on
    Column("archived_before", BigInteger, nullable=False, server_default="0"),  # nothing later has been archived
)

policies = Table(
    "policies",
    metadata,
    Column("id", SERIAL, primary_key=True, autoincrement=False),
    Column("hash", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("signature", Text),
    Column("serial", BigInteger),
    Column("currency", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("actor", Text, nullable=False),
    Column("mark", Text, nullable=False, server_default=""),  # see `Policy.mark`
)

wallets = Table(
    "wallets",
    metadata,
    Column("address", Text, primary_key=True),
    Column("device", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("treasury", BigInteger),  # 1 for the first, and the highest is in use
    Column("alarmed", Boolean, nullable=False, server_default=false()),  # until an operator clears it
    Column("upgraded_at", BigInteger),  # to format 3, before which an allowance raised no alarm
)

agents = Table(
    "agents",
    metadata,
    Column("name", Text, primary_key=True),
    Column("wallet", Text, ForeignKey("wallets.address"), nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("removed_at", BigInteger),
)

# The wallets that agents have left.
rotations = Table(
    "rotations",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("shared", Boolean, nullable=False),  # other agents stayed on it
)

credentials = Table(
    "credentials",
    metadata,
    Column("fingerprint", Text, primary_key=True),  # SHA-256 of the certificate
    Column("agents", Text, nullable=False),  # JSON
    Column("guard", Boolean, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Column("revoked_at", BigInteger),
    Column("viewer", Boolean, nullable=False, server_default=false()),
)

freezes = Table(
    "freezes",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("addresses", Text, nullable=False),  # JSON
    Column("reason", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("agents", Text, nullable=False, server_default="[]"),  # JSON: for a team, those whom it holds
)

# Those whom gateways pay for. A row is never removed.
customers = Table(
    "customers",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("budgets", Text, nullable=False),  # JSON
    Column("active", Boolean, nullable=False),
    Column("labels", Text, nullable=False),  # JSON
    Column("number", BigInteger, nullable=False),
    Column("at", BigInteger, nullable=False),
    Index("customers_number", "agent", "number", unique=True),
)

# One for each request id that was signed or held, and for each piece of outside spending.
purchases = Table(
    "purchases",
    metadata,
    Column("id", SERIAL, primary_key=True, autoincrement=False),
    Column("at", BigInteger, nullable=False),  # of its first signature
    Column("agent", Text, nullable=False),
    Column("request_id", Text, nullable=False),
    Column("wallet", Text, nullable=False),
    Column("scheme", Text, nullable=False),
    Column("nonce", Text, nullable=False),  # not unique: a stolen key can spend one of ours
    Column("accepted", Boolean, nullable=False),  # the seller's claim
    Column("received", Boolean, nullable=False),  # a client's: its caller got the goods
    Column("awaited", Boolean, nullable=False, server_default=false()),  # a job's client has yet to say how it ended
    Column("trace_id", Text),
)


def _start_of(nonce: Any) -> ColumnElement[Any]:
    """An index of whole nonces would take as much room as the table."""
    return func.substr(nonce, literal_column("1"), literal_column("14"))


def has_nonce(nonce: Any) -> ColumnElement[bool]:
    # Given the bare column, SQLite puts the value in its place in the first term too, and then reads every purchase.
    whole = purchases.c.nonce + literal_column("''", Text)
    return and_(_start_of(purchases.c.nonce) == _start_of(nonce), whole == nonce)


Index("purchases_nonce", _start_of(purchases.c.nonce))

# A purchase with no id of its caller's, until it is finished or lapses. The numbers are keyed hashes.
unfinished = Table(
    "unfinished",
    metadata,
    Column("purchase", SERIAL, primary_key=True, autoincrement=False),
    Column("request", BigInteger, nullable=False),
    Column("cookies", Text, nullable=False),
    Column("last_try", BigInteger, nullable=False),
    Column("client", BigInteger),  # while that try is working
    Column("heard_at", BigInteger, nullable=False),
    Column("first_ended_at", BigInteger),
    Column("lapses_at", BigInteger, nullable=False),
    Column("held_until", BigInteger, nullable=False),
    Column("earlier_tries", Text, nullable=False),
    Index("unfinished_request", "request"),
    Index("unfinished_try", "last_try"),
    Index("unfinished_client", "client"),
)

# The URLs at which a paid job is polled, as keyed hashes.
job_links = Table(
    "job_links",
    metadata,
    Column("link", BigInteger, primary_key=True),
    Column("purchase", BigInteger, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("caller", BigInteger),  # who may poll there with no request id
    Column("cookies", Text, nullable=False),
    Index("job_links_purchase", "purchase"),
    Index("job_links_at", "at"),
)

# One for each attempt to sign for a purchase.
payments = Table(
    "payments",
    metadata,
    Column("id", SERIAL, primary_key=True, autoincrement=False),
    Column("at", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    # For outside spending that no agent answers for, the wallet's address: it counts for all that wallet's agents.
    Column("agent", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("path", Text, nullable=False),
    Column("chain_id", BigInteger, nullable=False),
    Column("asset", Text, nullable=False),
    Column("payee", Text, nullable=False),
    Column("amount", Text, nullable=False),  # base units, up to 256 bits
    Column("cost", BigInteger, nullable=False),
    Column("valid_before", BigInteger, nullable=False),
    Column("policy_hash", Text, nullable=False),
    Column("allowance", Boolean, nullable=False),
    Column("approval", Text),
    Column("route", BigInteger, nullable=False),  # hash of agent, origin, method and path
    Column("request", BigInteger, nullable=False),  # and of query and body
    Column("reason", Text, nullable=False),
    Column("labels", Text, nullable=False),  # JSON
    Column("daemon", Text, nullable=False),  # the one that reserved it, until it is signed
    Column("outside", Boolean, nullable=False),
    Column("signature", Text),
    Column("seller_success", Boolean),  # the seller's claim, which frees nothing
    Column("transaction", Text),  # the chain's evidence
    Column("resolved_at", BigInteger),  # the time of the block that is the evidence
    Column("scopes", Text, nullable=False, server_default=""),  # the keys that it recorded, each between line breaks
    Column("team", Text),
    Column("task", Text),
    Column("payee_name", Text),  # as its origin was pinned then
    Column("label_sources", Text, nullable=False, server_default="{}"),  # JSON: label to who set it
    Column("requote_of", BigInteger),  # its purchase's first signature, if that was for another amount
    Column("seller_transaction", Text),  # the seller's claim
    Column("purchase", BigInteger, nullable=False, server_default="0"),
    Column("retired", Boolean, nullable=False, server_default=false()),  # voided, or a renewal stands for it
    # These three follow from the states of its purchase's payments: see `payments.restated`.
    Column("counts", Boolean, nullable=False, server_default=false()),
    Column("overlapping", Boolean, nullable=False, server_default=false()),
    Column("purchase_spent", BigInteger),
    Column("refunded", BigInteger, nullable=False, server_default="0"),  # its purchase's refunds, up to its own cost
    Column("assigned", Boolean, nullable=False, server_default=false()),  # by an operator, for outside spending
    Column("customer", Text),
    # These six are for a metered payment, whose `amount` and `cost` are its ceiling.
    Column("facilitator", Text),
    Column("permit_nonce", Text),  # the token's, if it carries a permit
    Column("permit_signature", Text),
    Column("seller_amount", Text),  # the seller's claim
    Column("proved_amount", Text),  # the chain's evidence
    Column("proved_cost", BigInteger),
    Index("payments_customer", "customer", "agent", "at", sqlite_where=text("customer IS NOT NULL")),
    Index("payments_task", "task", "at", "purchase_spent", sqlite_where=text("task IS NOT NULL")),
    Index("payments_purchase", "purchase", "retired", "state"),
    Index("payments_at", "at"),
    Index("payments_agent", "agent", "at"),
    Index("payments_origin", "origin", "at"),
    Index("payments_route", "route", "id"),
    Index("payments_request", "request", "id"),
    Index("payments_state", "state", "valid_before"),
)
_CHARGED = func.coalesce(payments.c.proved_cost, payments.c.cost)
NET_COST = case((payments.c.refunded < _CHARGED, _CHARGED - payments.c.refunded), else_=literal_column("0"))

# Each is the sum of the counted payments of one key that were made at or after its tail.
totals = Table(
    "totals",
    metadata,
    Column("name", Text, primary_key=True),
    Column("tail", BigInteger, nullable=False),
    Column("spent", BigInteger, nullable=False),
    Column("payments", BigInteger, nullable=False),
)

approvals = Table(
    "approvals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),  # of the journal's entry for the request
    Column("at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("request_id", Text, nullable=False),
    Column("nonce", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("path", Text, nullable=False),
    Column("chain_id", BigInteger, nullable=False),
    Column("asset", Text, nullable=False),
    Column("payee", Text, nullable=False),
    Column("amount", Text, nullable=False),
    Column("cost", BigInteger, nullable=False),
    Column("policy_hash", Text, nullable=False),
    Column("holds", Text, nullable=False),  # JSON: tag to message
    Column("warnings", Text, nullable=False),  # JSON: tag to message
    Column("reason", Text, nullable=False),
    Column("description", Text, nullable=False),
    Column("approvers", Text, nullable=False),  # JSON
    Column("told", Boolean, nullable=False),  # the agent has heard that it expired
    Column("task", Text),
    Column("ending", Text),
    Column("ended_by", Text),
    Column("ended_at", BigInteger),
    Column("note", Text, nullable=False, server_default=""),
    Column("used_with", Text),  # the credential's fingerprint, until a freeze stops renewals under this approval
    Column("customer", Text),
    Column("request_key", BigInteger, nullable=False, server_default="0"),
    Column("for_job", Text, nullable=False, server_default="[]"),  # JSON: the approvers who agreed to a grant
    Column("granted", Text),  # the job, for as long as it is a grant
    Column("under", Text),  # the grant that answered it
    Column("scheme", Text, nullable=False, server_default="exact"),
    Index("approvals_granted", "granted", "seq", sqlite_where=text("granted IS NOT NULL")),
    Index("approvals_task", "task", sqlite_where=text("task IS NOT NULL")),
    Index("approvals_nonce", "nonce", "seq"),
    Index("approvals_open", "state", "expires_at"),
)


def approval_is_open(now: int) -> ColumnElement[bool]:
    return approvals.c.state.in_(["pending", "approved"]) & (approvals.c.expires_at > now)


# A row stays when its task has ended, or its name is archived, so that it never opens again.
tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("terms", Text, nullable=False),  # JSON
    Column("opened_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Column("parent", Text, nullable=False),  # empty for none, since nulls are never equal in a unique index
    Column("name", Text),
    Column("credential", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("ended_at", BigInteger),
    Column("customer", Text, nullable=False, server_default=""),  # empty for none
    Index("tasks_name", "name", "agent", "parent", "customer", unique=True),
)
IS_UNENDED = tasks.c.ended_at.is_(None)
Index("tasks_open", tasks.c.agent, tasks.c.ended_at, tasks.c.expires_at, sqlite_where=IS_UNENDED)
IS_JOB = tasks.c.parent == literal_column("''")
Index("tasks_jobs", tasks.c.seq, sqlite_where=IS_JOB)
Index("tasks_parent", tasks.c.parent, sqlite_where=text("parent != ''"))
Index("tasks_customer", tasks.c.customer, tasks.c.agent, sqlite_where=text("ended_at IS NULL AND customer != ''"))
Index("tasks_due", tasks.c.expires_at, sqlite_where=IS_UNENDED)

# Those who have opened a named task and not let go of it. The empty holder is whoever gave none.
task_holders = Table(
    "task_holders",
    metadata,
    Column("task", Text, primary_key=True),
    Column("holder", Text, primary_key=True),
)

# How often each agent, or each of its customers, was lately denied with each tag.
denial_runs = Table(
    "denial_runs",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("customer", Text, primary_key=True),  # empty for none
    Column("tag", Text, primary_key=True),
    Column("code", Text),
    Column("rested_at", BigInteger, nullable=False),
    Column("denials", BigInteger, nullable=False),
    Column("since", BigInteger, nullable=False),
    Column("until", BigInteger, nullable=False),
)

# `entry` is what is hashed. The columns after it repeat some of its fields, for searching.
journal = Table(
    "journal",
    metadata,
    Column("seq", SERIAL, primary_key=True, autoincrement=False),
    Column("hash", Text, nullable=False),
    Column("entry", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("agent", Text),
    Column("payment", BigInteger),
    Column("nonce", Text),  # only where there is no payment, which has it already
    Column("code", Text),  # only for a denial
    Column("customer", Text),  # the same
    Index("journal_customer", "customer", "agent", "at", sqlite_where=text("customer IS NOT NULL")),
    Index("journal_kind", "kind", "seq"),
    Index("journal_agent", "agent", "seq"),
    Index("journal_payment", "payment"),
    Index("journal_nonce", "nonce", sqlite_where=text("nonce IS NOT NULL")),
    Index(
        "journal_denials",
        "agent",
        "at",
        sqlite_where=text("code IS NOT NULL"),
    ),
)

# Running daemons, each of which refreshes its row every few seconds.
daemons = Table(
    "daemons",
    metadata,
    Column("name", Text, primary_key=True),  # host and port
    Column("id", Text, nullable=False),  # new at each start
    Column("seen_at", BigInteger, nullable=False),
    Column("devices", Text, nullable=False),  # JSON: name to [ok, detail]
)

# How the last round of reconciliation went, for each network that has a node.
nodes = Table(
    "nodes",
    metadata,
    Column("chain_id", BigInteger, primary_key=True, autoincrement=False),
    Column("tried_at", BigInteger, nullable=False),
    Column("poll", BigInteger, nullable=False),
    Column("problems", Text, nullable=False),  # JSON
)

# One token in one wallet, and how far its history has been read.
holdings = Table(
    "holdings",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("symbol", Text, nullable=False),
    Column("decimals", Integer, nullable=False),
    Column("first_block", BigInteger, nullable=False),  # logs are read from the one after it
    Column("first_at", BigInteger, nullable=False),
    Column("read_block", BigInteger, nullable=False),
    Column("read_hash", Text, nullable=False),
    Column("checked_block", BigInteger, nullable=False),  # the last at which the movements added up to the balance
    Column("checked_at", BigInteger, nullable=False),
    Column("checked_balance", Text),  # unknown at first, if the node keeps no old state
    Column("skipped_until", BigInteger),  # no log is expected for a payment that was made before this time
)

# One token in one wallet at the newest block, final or not.
balances = Table(
    "balances",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("symbol", Text, nullable=False),
    Column("decimals", Integer, nullable=False),
    Column("balance", Text, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
    Column("baseline", Text),  # JSON: the block, its hash, its time and the balance that the next is held against
    Column("obstacles", Text, nullable=False),  # JSON
    Column("alarmed_block", BigInteger),  # what left up to this block has raised the alarm as a fall in the balance
    Column("pace", BigInteger, nullable=False, server_default="0"),  # what it has lately spent in a day
    Column("told_low", Boolean, nullable=False, server_default=false()),  # the journal has said that it runs low
)

# What one token in one wallet can pay for: see `covers.Cover`.
covers = Table(
    "covers",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("balance", Text, nullable=False),
    Column("promised", Text, nullable=False),
    Column("blocked", Text, nullable=False),
    Column("block", BigInteger, nullable=False),
    Column("block_time", BigInteger, nullable=False),
    Column("fresh_until", BigInteger, nullable=False),
    Column("asked_at", BigInteger),
    Column("wanted", Text, nullable=False),
    Column("allowance", Text),  # for Permit2. It is read only where the policy allows metered payments
    Column("permit_nonce", Text),
)

# The metered purchases that may still draw on the allowance in that row of `covers`.
ceilings = Table(
    "ceilings",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("nonce", Text, primary_key=True),
    Column("amount", Text, nullable=False),
    Column("valid_before", BigInteger, nullable=False),
)

# Each standing allowance that an operator has had signed.
permits = Table(
    "permits",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("valid_before", BigInteger, primary_key=True),
    Column("nonce", Text, primary_key=True),  # the token's
    Column("amount", Text, primary_key=True),
)

# The addresses that a wallet may have paid for metered purchases that a restore forgot: see `forgotten_purchases.py`.
forgotten = Table(
    "forgotten",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("payee", Text, primary_key=True),
)

# Whether the nonce of a new purchase from one of those is spent in Permit2.
lookups = Table(
    "lookups",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("nonce", Text, primary_key=True),
    Column("spent", Boolean),  # null until a node has said
)

# Each part of a deposit that an operator has tied to a purchase.
refunds = Table(
    "refunds",
    metadata,
    Column("purchase", BigInteger, primary_key=True),
    Column("transaction", Text, primary_key=True),
    Column("chain_id", BigInteger, nullable=False),
    Column("asset", Text, nullable=False),
    Column("wallet", Text, nullable=False),
    Column("payment", BigInteger, nullable=False),
    Column("cost", BigInteger, nullable=False),
)

# Each event of a final block that moved a holding's money or used up one of its nonces.
movements = Table(
    "movements",
    metadata,
    Column("chain_id", BigInteger, primary_key=True),
    Column("asset", Text, primary_key=True),
    Column("wallet", Text, primary_key=True),
    Column("block", BigInteger, primary_key=True),
    Column("position", BigInteger, primary_key=True),  # of the log in its block
    Column("incoming", Boolean, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("amount", Text, nullable=False),
    Column("transaction", Text, primary_key=True),
    Column("nonce", Text),
    Column("sender", Text),  # of a deposit, unless format 2 booked it
    Column("scheme", Text, nullable=False, server_default="exact"),  # whose nonce that is
    Index("movements_nonce", "nonce"),
)

transfers = Table(
    "transfers",
    metadata,
    Column("nonce", Text, primary_key=True),
    Column("amount", Text, primary_key=True),
    Column("valid_before", BigInteger, primary_key=True),
    Column("chain_id", BigInteger, nullable=False),
    Column("asset", Text, nullable=False),
    Column("wallet", Text, nullable=False),
    Column("payee", Text, nullable=False),
    Column("turn", BigInteger),  # see `transfers.nonce_of`
)

# The ids given to `signerd payments record`.
records = Table(
    "records",
    metadata,
    Column("id", Text, primary_key=True),
    Column("payment", BigInteger, nullable=False, unique=True),
    Column("terms", Text, nullable=False),  # JSON, as they were given
)

# What has already raised the alarm, so that an operator's `unfreeze` is not undone by the same evidence.
alarms = Table("alarms", metadata, Column("evidence", Text, primary_key=True))

operators = Table(
    "operators",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("removed_at", BigInteger),
)

passkeys = Table(
    "passkeys",
    metadata,
    Column("id", Text, primary_key=True),  # base64url, like the key
    Column("operator", Text, ForeignKey("operators.name"), nullable=False),
    Column("public_key", Text, nullable=False),
    Column("sign_count", BigInteger, nullable=False),
    Column("used_seq", BigInteger, nullable=False),  # the journal's entry for its last use
)

# One-time links and sessions. A copy of the store lets nobody in, since it has only their hashes.
tokens = Table(
    "console_tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("operator", Text, ForeignKey("operators.name")),  # none for the local link and its session
    Column("expires_at", BigInteger, nullable=False),
)

# At most one row: where the console last started, for the links that `signerd operator` prints.
address = Table("console_address", metadata, Column("origin", Text, primary_key=True))

# The overview looks for these rare payments every few seconds. Other payments are in neither index.
IS_OUTSIDE = payments.c.outside == true()
IS_SAID_TO_HAVE_FAILED = payments.c.seller_success == false()
Index("payments_outside_at", payments.c.at, sqlite_where=IS_OUTSIDE)
Index("payments_failed_at", payments.c.at, sqlite_where=IS_SAID_TO_HAVE_FAILED)

# Apart from `daemons`, where a daemon that starts takes the place of one with its name.
safeguards = Table(
    "safeguards",
    metadata,
    Column("daemon", Text, primary_key=True),  # its id
    Column("settings", Text, nullable=False),  # JSON
    Column("since", BigInteger, nullable=False),  # when it first showed these
    Column("seen_at", BigInteger, nullable=False),
)
