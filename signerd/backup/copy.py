"""Copies every table from one database's snapshot into an empty database of either kind."""

import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Table, func, insert, inspect, select

from signerd.errors import SignerdError
from signerd.mandates.in_force import load_stored
from signerd.store import schema, tables
from signerd.store.pages import Progress, pages
from signerd.store.session import Session
from signerd.store.sqlite import Sqlite
from signerd.store.transaction import Store


def every_table() -> list[Table]:
    """Each after those that it refers to."""
    for module in pkgutil.iter_modules(tables.__path__):
        importlib.import_module(f"{tables.__name__}.{module.name}")
    return tables.metadata.sorted_tables


def copy_tables(source: Session, target: Session, progress: Progress) -> None:
    """The caller commits, so the target gets all or nothing."""
    if inspect(target.connection).get_table_names():
        raise SignerdError("That database is not empty, and signerd never overwrites one. Make a new one: createdb")
    schema.migrate(target)
    total, done = sum(_count(source, table) for table in every_table()), 0
    for table in every_table():
        for page in pages(source, select(table), *table.primary_key):
            target.execute(insert(table), [row._asdict() for row in page])
            progress("Copying", done := done + len(page), total)
        if _count(target, table) != _count(source, table):
            raise SignerdError(f"The table {table.name} could not be read whole. Check the store: signerd audit verify")


@contextmanager
def file_store(path: Path) -> Iterator[Store]:
    """A copy that is being worked on. Afterwards it is one file, with no -wal beside it."""
    with closing(Store(Sqlite(path), load_stored)) as store:
        yield store
        store.close()
        with store.database.engine.connect() as connection:
            # Unlike closing, this fails if the log cannot be written back.
            connection.exec_driver_sql("PRAGMA journal_mode=DELETE")


def _count(session: Session, table: Table) -> int:
    return int(session.execute(select(func.count()).select_from(table)).scalar_one())
