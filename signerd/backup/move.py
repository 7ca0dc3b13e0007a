"""Moving a SQLite store into PostgreSQL. At no moment can both sign."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from signerd.audit.verify import verify_store
from signerd.backup.succession import point_to, require_no_daemon, set_aside
from signerd.core.actors import Actor
from signerd.core.copies import require_stopped, retire
from signerd.core.freezes import RETIRED, in_place
from signerd.core.mandates.in_force import load_stored
from signerd.core.store import copying
from signerd.core.store.database import Database
from signerd.core.store.entries import StoreMoved
from signerd.core.store.journal import Head
from signerd.core.store.pages import Progress, unwatched
from signerd.core.store.postgres import on_trial
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Store
from signerd.errors import SignerdError
from signerd.home.folder import Home


class Moved(NamedTuple):
    store: str
    head: Head  # the last entry that both stores have
    kept: Path | None


def move_store(home: Home, url: str, actor: Actor, progress: Progress = unwatched) -> Moved:
    with closing(home.open_store()) as store:
        source, retired = store.database, False
        if not isinstance(source, Sqlite):
            raise SignerdError("This store is in PostgreSQL already. To take it elsewhere, back it up and restore it.")
        with store.read() as tx:
            if in_place(tx, RETIRED):
                raise SignerdError(f"This store was moved or replaced already. {_how_to_finish(source)}")
            require_no_daemon(home)
            require_stopped(tx)
        try:
            target = on_trial(home.database(url))
            if isinstance(target, Sqlite):
                raise SignerdError("Give the URL of an empty database, as in postgresql://USER@HOST/DATABASE.")
            with closing(target), copying.copied(store, Store(target, load_stored), progress) as copy:
                head = copy.journal.head
                if not (found := verify_store(copy, head, progress)).ok:
                    raise SignerdError(f"The copy fails its audit. {found.problems[0].message}")
                copy.remark(actor, StoreMoved(head=str(head), store=target.name))
                copy.flush()
                with store.write(uses_policy=False) as tx:
                    if tx.journal.head != head:
                        raise SignerdError("The store changed while it was copied. Run this again.")
                    retire(tx, actor)
                retired = True
        except SignerdError as error:
            if retired:
                raise SignerdError(
                    f"The move stopped at its last step, and the old store no longer signs. {error} "
                    f"{_how_to_finish(source)}"
                ) from error
            raise SignerdError(
                f"{error}\nNothing was moved. The old store {source.name} is unchanged and still works."
            ) from error
    point_to(home, url)
    return Moved(target.name, head, set_aside(source.path.resolve()))


def _how_to_finish(source: Database) -> str:
    return (
        "If the new database has its tables, put its URL under `store` in signerd.toml. If it is empty: "
        f"signerd restore {shlex.quote(source.name)} --store URL"
    )
