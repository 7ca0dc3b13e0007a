"""Creating a store, and bringing an older one up to date."""

import secrets
from pathlib import Path

from sqlalchemy import column, insert, inspect, select, table

from signerd.errors import SignerdError, StoreError
from signerd.store.database import Database
from signerd.store.journal import GENESIS
from signerd.store.session import Session
from signerd.store.tables.core import state

# The newest migration. It is named here because Alembic is too slow to import for every command.
REVISION = "0001"

_VERSION = table("alembic_version", column("version_num"))


def create(database: Database) -> None:
    with database.transaction(write=True) as session:
        if inspect(session.connection).get_table_names():
            raise SignerdError(f"The store {database.name} is not empty, and signerd never overwrites one.")
        migrate(session)
        first = insert(state).values(
            signer_id=f"signer-{secrets.token_hex(6)}",
            nonce_secret=secrets.token_hex(32),
            stamp="",
            controls_stamp="",
            policy_id=0,
            policy_hash="",
            journal_seq=0,
            journal_hash=GENESIS,
            last_payment=0,
            time=0,
        )
        session.execute(first)


def make_current(database: Database) -> None:
    with database.transaction(write=False) as session:
        if not inspect(session.connection).has_table(_VERSION.name):
            raise StoreError(
                f"The store {database.name} is empty or is not signerd's. Put the real one back or restore a backup: "
                "a new store would forget what was spent."
            )
        found = session.execute(select(_VERSION.c.version_num)).scalar_one()
    if found > REVISION:
        raise StoreError(f"The store {database.name} has format {found}, which only a newer signerd can open.")
    if found < REVISION:
        with database.transaction(write=True) as session:
            migrate(session)


def migrate(session: Session) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": session.connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, REVISION)
