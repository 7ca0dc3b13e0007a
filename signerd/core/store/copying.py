"""Copies every table from one database's snapshot into an empty database of either kind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy import Column, MetaData, Table, Text, func, insert, inspect, select

from signerd.core.store import pages, schema, tables
from signerd.core.store.pages import Progress
from signerd.core.store.session import Session
from signerd.core.store.tables import rooms  # noqa: F401  (adds its tables to the metadata)
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError

# Only a backup has it.
_FILES = Table("home_files", MetaData(), Column("name", Text, primary_key=True), Column("text", Text))


def every_table() -> list[Table]:
    """Each after those that it refers to."""
    return tables.metadata.sorted_tables


@contextmanager
def copied(source: Store, target: Store, progress: Progress) -> Iterator[Transaction]:
    """The target's first transaction, with all of the source in it. If the block raises, the target stays empty."""
    with target.database.transaction(write=True) as session:
        with source.database.transaction(write=False) as snapshot:
            copy_tables(snapshot, session, progress)
        tx = Transaction(target, session, writing=True)
        head = tx.journal.head
        yield tx
        if tx.journal.head != head:
            tx.save()


def copy_tables(source: Session, target: Session, progress: Progress) -> None:
    if inspect(target.connection).get_table_names():
        raise SignerdError("That database is not empty, and signerd never overwrites one. Make a new one: createdb")
    schema.migrate(target)
    counts, done = {table: _count(source, table) for table in every_table()}, 0
    for table, count in counts.items():
        for page in pages.pages(source, select(table), *table.primary_key):
            target.execute(insert(table), [row._asdict() for row in page])
            progress("Copying", done := done + len(page), sum(counts.values()))
        if _count(target, table) != count:
            raise SignerdError(f"The table {table.name} could not be read whole. Check the store: signerd audit verify")
        if count > pages.PAGE and target.connection.dialect.name == "postgresql":
            # With no statistics, it may read the whole table for each page that the audit asks for.
            target.command(f"ANALYZE {table.name}")


def pack_files(tx: Transaction, files: Mapping[str, str]) -> None:
    _FILES.create(tx.session.connection)
    tx.session.execute(insert(_FILES), [{"name": name, "text": text} for name, text in files.items()])


def packed_files(tx: Transaction) -> dict[str, str]:
    if not inspect(tx.session.connection).has_table(_FILES.name):
        return {}
    return {row.name: row.text for row in tx.session.execute(select(_FILES))}


def drop_files(tx: Transaction) -> None:
    _FILES.drop(tx.session.connection, checkfirst=True)


def _count(session: Session, table: Table) -> int:
    return int(session.execute(select(func.count()).select_from(table)).scalar_one())
