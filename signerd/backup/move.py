"""Moving a SQLite store into PostgreSQL. At no moment can both sign."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from signerd.admin import freezes
from signerd.audit.verify import verify_store
from signerd.backup.copy import copy_tables
from signerd.backup.succession import point_to, require_stopped, retire, set_aside
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.mandates.in_force import load_stored
from signerd.store.database import Database
from signerd.store.journal import Head
from signerd.store.pages import Progress, unwatched
from signerd.store.session import Session
from signerd.store.sqlite import Sqlite
from signerd.store.transaction import Store, Transaction


class Moved(NamedTuple):
    store: str
    head: Head  # the last entry that both stores have
    kept: Path | None


def move_store(home: Home, url: str, actor: str, progress: Progress = unwatched) -> Moved:
    with closing(home.open_store()) as store, closing(home.database(url)) as target:
        source = store.database
        if not isinstance(source, Sqlite):
            raise SignerdError("This store is in PostgreSQL already. To take it elsewhere, back it up and restore it.")
        if isinstance(target, Sqlite):
            raise SignerdError("Give the URL of an empty database, as in postgresql://USER@HOST/DATABASE.")
        retired = False
        try:
            with target.transaction(write=True) as session:
                head = _copy(store, target, session, actor, progress)
                with store.write(uses_policy=False) as tx:
                    if tx.journal.head != head:
                        raise SignerdError(
                            "The store changed while it was copied, so it was not moved. Run this again."
                        )
                    retire(tx, actor)
                retired = True
            point_to(home, url)
        except SignerdError as error:
            if retired:
                raise SignerdError(f"The move stopped at its last step. {error} {_how_to_finish(source)}") from error
            raise
    return Moved(target.name, head, set_aside(source.path.resolve()))


def _copy(store: Store, target: Database, session: Session, actor: str, progress: Progress) -> Head:
    with store.read() as tx:
        if freezes.in_place(tx, freezes.RETIRED):
            raise SignerdError(f"This store was moved or replaced already. {_how_to_finish(store.database)}")
        require_stopped(tx)
        head = tx.journal.head
        copy_tables(tx.session, session, progress)
    copied = Transaction(Store(target, load_stored), session, writing=True)
    if not (found := verify_store(copied, head, progress)).ok:
        raise SignerdError(f"The copy fails its audit, so the store was not moved. {found.problems[0].message}")
    copied.record_untyped("store.moved", actor, head=str(head), store=target.name)
    copied.save()
    return head


def _how_to_finish(source: Database) -> str:
    return (
        "If the new database has its tables, put its URL under `store` in signerd.toml. If it is empty: "
        f"signerd restore {shlex.quote(source.name)} --store URL"
    )
