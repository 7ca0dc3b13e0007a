"""A connection to PostgreSQL that never waits past its deadline, whatever has become of the server."""

import threading
import time
from concurrent.futures import Future
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

from signerd.core.store.database import LOCK_TIMEOUT, Database, give_up_after, time_left

T = TypeVar("T")

_SILENT = "the server did not answer in time"
# The URL may change these. The timeout is for each host that it lists, and is the least that libpq takes.
_DEFAULTS = {
    "connect_timeout": 2,
    "target_session_attrs": "read-write",
    "application_name": "signerd",
    "client_encoding": "UTF8",
    # Clouds forget a flow after a few idle minutes, and the kernel would send its first probe after two hours.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
# A connection that has lain unused for the first of these many seconds has the second to show that it still works.
_RESTED, _PROOF = 0.5, 1


class Link(psycopg.Connection[tuple[Any, ...]]):
    database: Database
    began_at: int
    _used_at: float

    def check_alive(self) -> None:
        """One that the network has forgotten says nothing, and must not use up the time in which another would work."""
        if time.monotonic() - self._used_at > _RESTED:
            with give_up_after(_PROOF):
                self.execute("SELECT 1", prepare=False)

    def last_row(self, statements: str) -> tuple[Any, ...]:
        """Runs them all in one round trip."""
        cursor = self.execute(statements, prepare=False)
        while cursor.nextset():
            pass
        return cursor.fetchall()[0]

    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        return super().wait(self._bounded(gen), *args, **options)

    def _bounded(self, steps: PQGen[T]) -> PQGen[T]:
        """psycopg resumes this when the socket is ready, and ten times a second when it is not."""
        try:
            wanted, heard = next(steps), time.monotonic()
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time_left() <= 0 or time.monotonic() - heard > self.database.patience:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(_SILENT)
                wanted = steps.send(ready)
        except StopIteration as done:
            self._used_at = time.monotonic()
            result: T = done.value
            return result


def connect(parts: dict[str, Any], database: Database, setup: str) -> Link:
    """On a thread of its own, because nothing else bounds a name lookup or a list of hosts."""
    attempt: Future[Link] = Future()

    def dial() -> None:
        try:
            attempt.set_result(Link.connect(autocommit=True, **{**_DEFAULTS, **parts}))
        except Exception as error:
            attempt.set_exception(error)

    threading.Thread(target=dial, name="connect", daemon=True).start()
    try:
        link = attempt.result(min(time_left(), LOCK_TIMEOUT))
    except TimeoutError:
        attempt.add_done_callback(_close)
        raise psycopg.OperationalError(_SILENT) from None
    except UnicodeError:
        raise psycopg.OperationalError("its host is not a valid name") from None
    link.database = database
    link.execute(setup)
    return link


def _close(late: Future[Link]) -> None:
    if not late.exception():
        late.result().close()
