"""Making a store in an empty database."""

from collections.abc import Callable

from sqlalchemy import inspect, update

from signerd.core.store import schema
from signerd.core.store.database import Database
from signerd.core.store.session import Session
from signerd.core.store.tables.core import state
from signerd.core.store.transaction import Store, Transaction


def is_empty(database: Database) -> bool:
    with database.transaction(write=False) as session:
        return not inspect(session.connection).get_table_names()


def create(store: Store, fill: Callable[[Transaction], None], signer_id: str | None = None) -> None:
    """One transaction, `fill` included, so that a failure leaves the database empty."""

    def first_entries(session: Session) -> None:
        if signer_id:
            session.execute(update(state).values(signer_id=signer_id))
        tx = Transaction(store, session, writing=True)
        fill(tx)
        tx.save()

    schema.create(store.database, first_entries)
