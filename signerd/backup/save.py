"""Writing a backup: a frozen SQLite store, with the files that a new host needs in one more table."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Column, MetaData, Table, Text, insert

from signerd.audit.report import AuditReport
from signerd.audit.verify import verify_store
from signerd.backup.copy import copy_tables, file_store
from signerd.backup.quarantine import quarantine
from signerd.errors import StoreError
from signerd.home.files import drafted, read_text, require_new
from signerd.home.folder import Home
from signerd.store.journal import Head
from signerd.store.pages import Progress, unwatched

home_files = Table("home_files", MetaData(), Column("name", Text, primary_key=True), Column("text", Text))


class Saved(NamedTuple):
    head: Head  # the last entry that the backup shares with the store
    audit: AuditReport
    warnings: list[str]


def kept_files(home: Home) -> tuple[Path, ...]:
    return home.ca_certificate, home.ca_key, home.settings_file


def save_backup(home: Home, path: Path, actor: str, progress: Progress = unwatched) -> Saved:
    """It reads one snapshot, and takes the store's lock only to note that it is done."""
    require_new(path)
    with closing(home.open_store()) as store:
        files = [{"name": file.name, "text": read_text(file)} for file in kept_files(home)]
        with drafted(path) as draft, file_store(draft) as copy:
            with store.read() as tx, copy.database.transaction(write=True) as target:
                head = tx.journal.head
                copy_tables(tx.session, target, progress)
                home_files.create(target.connection)
                target.execute(insert(home_files), files)
            with copy.read() as tx:
                audit = verify_store(tx, None, progress)
            with copy.write(uses_policy=False) as tx:
                tx.record_untyped("store.backed_up", actor, head=str(head))
                quarantine(tx, actor)
        try:
            with store.write(uses_policy=False) as tx:
                tx.record_untyped("store.backed_up", actor, head=str(head))
        except StoreError as error:
            return Saved(head, audit, [f"The backup is whole, but the journal could not be told of it. {error}"])
    return Saved(head, audit, [])
