"""The store in PostgreSQL, where replicas share it."""

import re
from typing import TYPE_CHECKING, Any, cast

from sqlalchemy import create_engine, text

from signerd.core.store.database import Database, time_left
from signerd.core.store.session import Session
from signerd.errors import SignerdError, StoreError

if TYPE_CHECKING:
    from signerd.core.store.postgres_link import Link

_LOCK_KEY = int.from_bytes(b"signerd")
# Seconds for which the lock's holder may leave the server waiting, before one who wants the lock throws it out.
STALL = 2
# A waiter keeps its place in the queue for that long, and from then on looks at the holder this often.
_LOOK_AGAIN = 0.25
_TURNED_DOWN = "password|authentication|pg_hba|permission denied|does not exist|certificate|SSL was required|valid"

# A session's own setting outranks the server's, the database's and the role's, and outlasts a reload.
# The server's probes free the places of connections that the network has lost, which would be held for two hours.
_SETUP = (
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3; "
    f"SET lock_timeout = '{STALL}s'; SELECT set_config('synchronous_commit', "
    "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)"
)
_FACTS = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint, current_setting('fsync')"
_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_FACTS}"
# The timeout frees the lock from a holder under another role, whom a waiter may not throw out.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'"
_LOCK = f"SELECT pg_advisory_xact_lock({_LOCK_KEY}); {_FACTS}"
_WRITE = f"{_BEGIN}; {_LOCK}"
_WRITE_AGAIN = f"{_BEGIN}; SET LOCAL lock_timeout = '{_LOOK_AGAIN}s'; {_LOCK}"
# No timeout of the server's covers a client that stops half way through sending a batch or reading a result.
# One that is committing waits for a disk or a standby, not for its client, and is left alone.
_EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = {_LOCK_KEY}
    AND datname = current_database() AND usename = current_user
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{STALL} seconds'
"""


class Postgres(Database):
    in_use = True
    space = text(
        "SELECT sum(pg_total_relation_size(oid))::bigint, 0 FROM pg_class "
        "WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"
    )

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise SignerdError("A PostgreSQL store needs signerd's `postgres` extra.") from error
        from signerd.core.store.postgres_link import connect

        self.driver_error = psycopg.Error
        self._lock_is_taken = psycopg.errors.LockNotAvailable
        self._cannot_operate = psycopg.OperationalError
        parts = _parse(url)
        user = f"{parts['user']}@" if "user" in parts else ""
        port = f":{parts['port']}" if "port" in parts else ""
        self.name = f"postgresql://{user}{parts.get('host', '')}{port}/{parts.get('dbname', '')}"
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: connect(parts, self, _SETUP),
            isolation_level="AUTOCOMMIT",
            pool_use_lifo=True,
            max_overflow=-1,
            hide_parameters=True,
            use_native_hstore=False,
        )

    def begin(self, session: Session, write: bool) -> None:
        link, statements = _link(session), _WRITE if write else _READ
        link.check_alive()
        while True:
            try:
                link.began_at, fsync = link.last_row(statements)
                break
            except self._lock_is_taken as error:
                if time_left() <= 2 * _LOOK_AGAIN:
                    raise StoreError(f"Another process holds the lock on the store {self.name}.") from error
                session.command(f"ROLLBACK; {_EVICT}")
                statements = _WRITE_AGAIN
        # Asked each time, since a reload changes it under an open connection.
        if write and fsync != "on":
            raise StoreError(
                f"The store {self.name} runs with fsync off, so a power cut could make it forget what was spent. "
                "Nothing is written to it until the server has fsync = on. That holds for a service such as Neon too, "
                "which keeps commits safe by other means, because signerd cannot check those."
            )

    def time(self, session: Session) -> int:
        return _link(session).began_at

    def is_stale(self, error: BaseException) -> bool:
        return isinstance(error, self.driver_error)

    def is_outage(self, error: StoreError) -> bool:
        """Whether the server is away, and has not turned this client down. libpq gives no code for a failed login."""
        cause = getattr(error.__cause__, "orig", error.__cause__)
        without_names = re.sub(r'"[^"]*"', "", str(cause))
        return isinstance(cause, self._cannot_operate) and not re.search(_TURNED_DOWN, without_names)

    def advice(self, error: BaseException) -> str:
        if not self.in_use:
            return "Check the URL, and that it leads to a primary that is up and lets this role make tables."
        if re.search("read-only|standby", str(error)):
            return "Nothing is signed until `store` in signerd.toml leads to a primary that takes writes."
        return super().advice(error)


def on_trial(database: Database) -> Database:
    """For one that is to become the store. Signing does not depend on it yet, so its errors must not say so."""
    if isinstance(database, Postgres):
        database.in_use = False
    return database


def _link(session: Session) -> "Link":
    return cast("Link", session.connection.connection.driver_connection)


def _parse(url: str) -> dict[str, Any]:
    """As libpq reads it. No error quotes it: a password with @ or / in it spills into the parts that follow."""
    from psycopg import Error
    from psycopg.conninfo import conninfo_to_dict

    try:
        parts: dict[str, Any] = conninfo_to_dict(url)
    except (Error, UnicodeError):
        pass
    else:
        spilled = "@" in parts.get("host", "") + parts.get("dbname", "")
        if not spilled and re.fullmatch("[0-9,]*", parts.get("port", "")):
            return parts
    raise SignerdError(
        "The store's URL cannot be read. Write it as postgresql://USER@HOST:PORT/DATABASE?sslmode=verify-full. "
        "Keep the password in ~/.pgpass, or write its @, / and % as %40, %2F and %25."
    )
