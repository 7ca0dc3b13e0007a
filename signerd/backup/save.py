"""Writing a backup: a frozen SQLite store, with the files that a new host needs in one more table."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from signerd.audit.report import AuditReport
from signerd.audit.verify import verify_store
from signerd.backup.encryption import encrypt, parse_recipients
from signerd.core.actors import Actor
from signerd.core.copies import quarantine
from signerd.core.mandates.in_force import load_stored
from signerd.core.store import copying
from signerd.core.store.entries import StoreBackedUp
from signerd.core.store.journal import Head
from signerd.core.store.pages import Progress, unwatched
from signerd.core.store.transaction import Store
from signerd.core.store.working_copy import WorkingCopy
from signerd.errors import SignerdError, StoreError
from signerd.files import drafted, read_text, require_new
from signerd.home.folder import Home


class Saved(NamedTuple):
    head: Head  # the last entry that the backup shares with the store
    audit: AuditReport
    warnings: list[str]


def kept_files(home: Home) -> tuple[Path, ...]:
    return home.ca_certificate, home.ca_key, home.settings_file


def save_backup(
    home: Home, path: Path, actor: Actor, progress: Progress = unwatched, encrypt_to: Sequence[str] = ()
) -> Saved:
    """It reads one snapshot, and takes the store's lock only to note that it is done."""
    require_new(path)
    recipients = parse_recipients(encrypt_to)
    with closing(home.open_store()) as store:
        files = {file.name: read_text(file) for file in kept_files(home)}
        with _draft(home, path, recipients) as database:
            copy = Store(database, load_stored)
            with copying.copied(store, copy, progress) as tx:
                head = tx.journal.head
                copying.pack_files(tx, files)
            with copy.read() as tx:
                audit = verify_store(tx, None, progress)
            with copy.write(uses_policy=False) as tx:
                tx.remark(actor, StoreBackedUp(head=str(head)))
                quarantine(tx, actor)
        try:
            with store.write(uses_policy=False) as tx:
                tx.remark(actor, StoreBackedUp(head=str(head)))
        except SignerdError as error:
            return Saved(head, audit, [f"The backup is whole, but the journal could not be told of it. {error}"])
    return Saved(head, audit, [])


@contextmanager
def _draft(home: Home, path: Path, recipients: list[Any]) -> Iterator[WorkingCopy]:
    with drafted(path) as draft:
        if not recipients:
            with closing(WorkingCopy(draft, str(path))) as database:
                yield database
            return
        # The plain copy is never at the destination, and loses its name while empty: not even a kill leaves it behind.
        try:
            with tempfile.NamedTemporaryFile(dir=home.path, prefix=".signerd-") as empty:
                database = WorkingCopy(Path(empty.name), f"copy in {home.path}")
        except OSError as error:
            raise StoreError(f"The backup is put together in {home.path}, which fails: {error.strerror}.") from error
        with closing(database):
            yield database
            encrypt(database.file, draft, recipients)
