"""The store in PostgreSQL, where replicas share it."""

from sqlalchemy import BigInteger, cast, create_engine, extract, func, make_url, select

from signerd.errors import SignerdError
from signerd.store.database import LOCK_TIMEOUT, Database
from signerd.store.session import Prepared, Session

_TIME = Prepared(select(cast(extract("epoch", func.clock_timestamp()) * 1000, BigInteger)))
_LOCK_KEY = int.from_bytes(b"signerd")
_OPTIONS = {
    "synchronous_commit": "on",
    "lock_timeout": int(LOCK_TIMEOUT * 1000),
}


class Postgres(Database):
    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise SignerdError("A PostgreSQL store needs signerd's `postgres` extra.") from error
        self.driver_error = psycopg.Error
        parsed = make_url(url)
        self.name = parsed.set(query={}).render_as_string(hide_password=True)
        self.engine = create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            isolation_level="AUTOCOMMIT",
            pool_use_lifo=True,
            max_overflow=-1,
            connect_args={
                "connect_timeout": 3,
                "options": " ".join(f"-c {name}={value}" for name, value in _OPTIONS.items()),
            },
        )

    def begin(self, session: Session, write: bool) -> None:
        if write:
            # A replica that hangs while it holds the lock is thrown out by the server.
            session.command(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 3000; "
                f"SELECT pg_advisory_xact_lock({_LOCK_KEY})"
            )
        else:
            session.command("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def time(self, session: Session) -> int:
        return int(session.rows(_TIME)[0][0])
