"""One open transaction, and statements that are compiled once."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import ClauseElement, Connection, CursorResult, Dialect, Executable


class Prepared:
    """A statement on the path of every payment. It goes straight to the driver, at a fifth of SQLAlchemy's cost.

    Rows come back as the driver's tuples, so a boolean may be 0 or 1.
    """

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[str, tuple[str, dict[str, Any]]] = {}

    def compiled(self, dialect: Dialect) -> tuple[str, dict[str, Any]]:
        """Its SQL, and the values that are fixed in it."""
        if dialect.name not in self._compiled:
            compiled = self._statement.compile(dialect=dialect)
            fixed = {name: value for name, value in (compiled.params or {}).items() if value is not None}
            self._compiled[dialect.name] = str(compiled), fixed
        return self._compiled[dialect.name]


class Session:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._dialect = connection.dialect
        self._cursor = connection.connection.cursor()

    def execute(self, statement: Executable, values: Any = None) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, values)

    def rows(self, statement: Prepared, **values: object) -> list[Any]:
        self.run(statement, values)
        return list(self._cursor.fetchall())

    def run(self, statement: Prepared, values: Mapping[str, object]) -> int:
        """Returns how many rows it changed."""
        sql, fixed = statement.compiled(self._dialect)
        self._cursor.execute(sql, {**fixed, **values} if fixed else values)
        return self._cursor.rowcount

    def run_many(self, statement: Prepared, rows: Iterable[Mapping[str, object]]) -> None:
        sql, fixed = statement.compiled(self._dialect)
        self._cursor.executemany(sql, [{**fixed, **row} for row in rows])

    def command(self, sql: str) -> None:
        self._cursor.execute(sql)
