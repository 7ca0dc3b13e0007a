"""Archiving a desk's store, and looking at what it then holds."""

import gzip
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import date

from sqlalchemy import func, select

from signerd.archive import run
from signerd.audit.archives import Shelf
from signerd.audit.verify import verify_store
from signerd.core.store import tables
from signerd.queries.statement import statement, statement_by
from tests.support.desk import HOUR, SHELL, START

DAY = 24 * HOUR
JANUARY, FEBRUARY, MARCH, APRIL = (date(2027, month, 1) for month in range(1, 5))
END_OF_JANUARY = START + 16 * DAY + 16 * HOUR


def archive(desk, folder, before=FEBRUARY, **options):
    return run.archive(run.Job(desk.elsewhere(), SHELL, before, folder, folder, **options))


def audit(desk, *folders, head=None, **options):
    """The tags of its problems."""
    with desk.elsewhere().read() as tx:
        found = verify_store(tx, head, shelf=Shelf(folders, **options) if folders else None)
    return [problem.tag for problem in found.problems]


def count(desk, table):
    with desk.store.read() as tx:
        return tx.session.execute(select(func.count()).select_from(tables.metadata.tables[table])).scalar_one()


def sql(desk, text):
    with desk.database.transaction(write=True) as session:
        session.command(text)


def lines_of(path, kind):
    found = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    return [line[kind] for line in found if kind in line]


def listed(report):
    return {key: list(value) if isinstance(value, Iterator) else value for key, value in report.items()}


def statements(desk, months=(JANUARY, FEBRUARY, MARCH)):
    """All of them that an archive must leave as it was."""
    found = []
    with desk.elsewhere().read() as tx:
        for month in months:
            whole = listed(statement(tx, month))
            found.append({key: value for key, value in whole.items() if key not in ("by_label", "archived_before")})
            found.append(listed(statement_by(tx, month, ["team", "agent", "customer", "payee"])))
    return found


def bytes_by_table(path):
    """With their indexes."""
    sizes = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1"
    with closing(sqlite3.connect(path)) as database:
        return dict(database.execute(sizes))
