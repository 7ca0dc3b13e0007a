"""Transactions on either kind of database, with its failures turned into StoreError."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from signerd.errors import SignerdError, StoreError
from signerd.store.session import Session

# How many seconds a writer waits for the lock. `freeze` promises an answer in five.
LOCK_TIMEOUT = 4.5


class Database(ABC):
    engine: Engine
    name: str  # for messages: never holds a password
    driver_error: type[Exception]

    @abstractmethod
    def begin(self, session: Session, write: bool) -> None:
        """Takes the one write lock, or starts to read one snapshot."""

    @abstractmethod
    def time(self, session: Session) -> int:
        """The time that all who share this database go by, in Unix milliseconds."""

    @contextmanager
    def transaction(self, write: bool) -> Iterator[Session]:
        try:
            with self.engine.connect() as connection:
                session = Session(connection)
                try:
                    self.begin(session, write)
                    yield session
                    session.command("COMMIT")
                except BaseException as error:
                    with suppress(self.driver_error):
                        session.command("ROLLBACK")
                    if isinstance(error, StoreError) or not isinstance(error, SignerdError):
                        connection.invalidate()
                    raise
        except (SQLAlchemyError, self.driver_error) as error:
            cause = str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]
            raise StoreError(f"The store {self.name} failed: {cause}. Nothing is signed until it works.") from error

    def close(self) -> None:
        self.engine.dispose()
