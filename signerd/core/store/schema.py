"""Creating a store, bringing an older one up to date, and checking that it is sound."""

import importlib
import secrets
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import column, insert, inspect, select, table, text, update

from signerd.core.store.clock_watch import NO_BOOTS, ClockWatch
from signerd.core.store.database import Database
from signerd.core.store.journal import GENESIS
from signerd.core.store.session import Session
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.tables.core import journal, state
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError, StoreError

# The newest migration. It is named here because Alembic is too slow to import for every command.
REVISION = "0003"

_VERSION = table("alembic_version", column("version_num"))
_RESTORE = "Put the real one back or restore a backup: a new store would forget what was spent."
_CHECK_WHOLE_BELOW = 100 * 2**20


def is_empty(database: Database) -> bool:
    with database.transaction(write=False) as session:
        return not inspect(session.connection).get_table_names()


def create_filled(store: Store, fill: Callable[[Transaction], None], signer_id: str | None = None) -> None:
    """One transaction, `fill` included, so that a failure leaves the database empty."""

    def first_entries(session: Session) -> None:
        if signer_id:
            session.execute(update(state).values(signer_id=signer_id))
        tx = Transaction(store, session, writing=True)
        fill(tx)
        tx.save()

    create(store.database, first_entries)


def is_intact(database: Database, session: Session) -> bool:
    """A PostgreSQL server looks after its own files."""
    return not isinstance(database, Sqlite) or session.execute(text("PRAGMA quick_check(1)")).scalar() == "ok"


def create(database: Database, fill: Callable[[Session], None] | None = None) -> None:
    """One transaction, `fill` included, so that a failure leaves the database empty."""
    _load_alembic()
    with database.transaction(write=True) as session:
        if inspect(session.connection).get_table_names():
            raise SignerdError(f"The store {database.name} is not empty, and signerd never overwrites one.")
        migrate(session)
        first = insert(state).values(
            signer_id=f"signer-{secrets.token_hex(6)}",
            secret=secrets.token_hex(32),
            stamp="",
            registry_stamp="",
            policy_id=0,
            policy_hash="",
            journal_seq=0,
            journal_hash=GENESIS,
            last_payment=0,
            last_purchase=0,
            time=0,
            boots=ClockWatch.of_this_host().noted(database.time(session), NO_BOOTS),
        )
        session.execute(first)
        if fill:
            fill(session)


def make_current(database: Database) -> None:
    with database.transaction(write=False) as session:
        if not inspect(session.connection).has_table(_VERSION.name):
            raise StoreError(f"The store {database.name} is empty or is not signerd's. {_RESTORE}")
        found = session.execute(select(_VERSION.c.version_num)).scalar_one()
    if found > REVISION:
        raise StoreError(f"The store {database.name} has format {found}, which only a newer signerd can open.")
    if found < REVISION:
        _load_alembic()
        with database.transaction(write=True) as session:
            migrate(session)


def check_sound(database: Database) -> None:
    """What can be checked in a moment at any size. `audit verify` reads the whole journal."""
    with database.transaction(write=False) as session:
        is_large = isinstance(database, Sqlite) and database.path.stat().st_size >= _CHECK_WHOLE_BELOW
        sound = is_large or is_intact(database, session)
        heads = session.execute(select(state.c.journal_seq, state.c.journal_hash)).all()
        last = session.execute(select(journal.c.seq, journal.c.hash).order_by(journal.c.seq.desc()).limit(1)).all()
    if not sound:
        raise StoreError(f"The store {database.name} is damaged. {_RESTORE}")
    if list(map(tuple, heads)) != [tuple(last[0]) if last else (0, GENESIS)]:
        raise StoreError(f"The store {database.name} is damaged: its journal does not end where it should. {_RESTORE}")


def migrate(session: Session) -> None:
    from alembic import command
    from alembic.config import Config

    if not session.connection.in_transaction():
        session.connection.begin()  # or Alembic begins one of its own, and commits it
    config = Config(attributes={"connection": session.connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, REVISION)


def _load_alembic() -> None:
    """Before the lock is taken: a holder that is silent for as long as this can take is thrown out."""
    importlib.import_module("alembic.command")
