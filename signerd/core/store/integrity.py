"""SQLite's own check of its file, which takes as long as the file is large."""

from sqlalchemy import text

from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Transaction


def is_intact(tx: Transaction) -> bool:
    """A PostgreSQL server looks after its own files."""
    if not isinstance(tx.store.database, Sqlite):
        return True
    return bool(tx.session.execute(text("PRAGMA quick_check(1)")).scalar_one() == "ok")
