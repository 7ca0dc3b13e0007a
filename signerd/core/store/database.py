"""Transactions on either kind of database, with its failures turned into StoreError."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from sqlalchemy import Connection, Engine, TextClause
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from signerd.core.store.session import Session
from signerd.errors import SignerdError, StoreError

# How many seconds a transaction has to connect and get the lock. `freeze` answers in five, its start-up included.
LOCK_TIMEOUT = 3.5

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def give_up_after(seconds: float) -> Iterator[None]:
    """All waiting for a server or a lock within this block, however many transactions it has, ends by then."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def time_left() -> float:
    return _deadline.get() - time.monotonic()


class Database(ABC):
    engine: Engine
    name: str  # for messages: never holds a password
    driver_error: type[Exception]
    space: TextClause  # selects the bytes in use, and those that are free within its files
    # Seconds that a server may be silent over one statement. A report or a migration can take minutes.
    patience: float = 600

    @abstractmethod
    def begin(self, session: Session, write: bool) -> None:
        """Takes the one write lock, or starts to read one snapshot."""

    @abstractmethod
    def time(self, session: Session) -> int:
        """The time that all who share this database go by, in Unix milliseconds."""

    @abstractmethod
    def is_stale(self, error: BaseException) -> bool:
        """Whether a new connection might succeed where one from the pool has just failed to begin."""

    def commit(self, session: Session) -> None:
        session.command("COMMIT")

    def advice(self, error: BaseException) -> str:
        return "Nothing is signed until it works."

    @contextmanager
    def transaction(self, write: bool) -> Iterator[Session]:
        committing = False
        try:
            with give_up_after(LOCK_TIMEOUT):
                connection, session = self._start(write)
            with connection:
                try:
                    yield session
                    committing = write
                    self.commit(session)
                except BaseException as error:
                    refused = isinstance(error, SignerdError) and not isinstance(error, StoreError)
                    if not (self._rolled_back(session) and refused):
                        connection.invalidate()
                    raise
        except (SQLAlchemyError, self.driver_error) as error:
            cause = (error.orig or error) if isinstance(error, DBAPIError) else error
            # Later lines can quote a row, and a row can hold a signature.
            said = " ".join(str(cause).strip().partition("\n")[0].split()).rstrip(".")
            doubt = " The last change may or may not be recorded." if committing else ""
            raise StoreError(f"The store {self.name} failed: {said}.{doubt} {self.advice(cause)}") from error

    def close(self) -> None:
        self.engine.dispose()

    def _start(self, write: bool, last_try: bool = False) -> tuple[Connection, Session]:
        connection = self.engine.connect()
        session = Session(connection)
        try:
            self.begin(session, write)
        except BaseException as error:
            connection.invalidate()
            connection.close()
            if not self.is_stale(error):
                raise
            # What broke one idle connection has broken them all.
            self.engine.dispose()
            if last_try or time_left() <= 0:
                raise
            return self._start(write, last_try=True)
        return connection, session

    def _rolled_back(self, session: Session) -> bool:
        with suppress(self.driver_error), give_up_after(1):
            session.command("ROLLBACK")
            return True
        return False
