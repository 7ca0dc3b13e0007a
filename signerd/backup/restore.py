"""Putting a backup in a store's place. Nothing is changed until the backup has been read and checked."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from sqlalchemy import inspect, select

from signerd.audit.verify import verify_store
from signerd.backup.copy import copy_tables, file_store
from signerd.backup.quarantine import quarantine
from signerd.backup.save import home_files, kept_files
from signerd.backup.succession import point_to, require_stopped, retire, set_aside, with_store
from signerd.errors import SignerdError, StoreError
from signerd.home.files import drafted, write_private
from signerd.home.folder import Home
from signerd.settings.main import parse_settings
from signerd.store import schema
from signerd.store.database import Database
from signerd.store.journal import Head
from signerd.store.pages import Progress, unwatched
from signerd.store.sqlite import Sqlite
from signerd.store.transaction import Store


@dataclass
class Backup:
    """A working copy of one."""

    path: Path
    signer: str
    at: int
    head: Head
    files: dict[str, str]  # none in a store's own file, which can be restored too


@dataclass
class Restored:
    signer: str
    at: int
    store: str
    kept: list[str] = field(default_factory=list)  # where the stores that it replaced are
    written: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def restore_backup(
    home: Home, file: Path, actor: str, location: str | None = None, audit: bool = True, progress: Progress = unwatched
) -> Restored:
    """Into `location` or, with none, the store that signerd.toml names."""
    with _opened(home, file) as backup:
        # A folder with no settings replaces nothing: the store that the backup's settings name may be in use.
        old = home.database() if home.settings_file.exists() else None
        named = _settings_store(home, backup, file)
        target = home.database(location or named)
        with closing(target):
            _check_target(target, old)
            if old:
                _check_replaced(home, backup)
            _prepare(backup, file, actor, audit, progress)
            done = Restored(backup.signer, backup.at, target.name)
            with _installing(backup, target, done, progress):
                if old:
                    _retire(home, old, actor, done)
        if location and old:
            point_to(home, location)
        elif location:
            backup.files[home.settings_file.name] = with_store(backup.files[home.settings_file.name], location)
        done.written = _write_missing(home, backup)
        ours = backup.files.get(home.ca_certificate.name)
        if ours and home.ca_certificate.read_bytes() != ours.encode():
            done.warnings.append(
                f"{home.ca_certificate} is not the backup's, and was left. If the authority was replaced since, "
                "do that again: signerd authority replace"
            )
    return done


def restore_files(home: Home, file: Path) -> list[Path]:
    """For a lost host whose PostgreSQL store has survived."""
    with _opened(home, file) as backup:
        _settings_store(home, backup, file)
        return _write_missing(home, backup)


@contextmanager
def _opened(home: Home, file: Path) -> Iterator[Backup]:
    if not file.is_file():
        raise SignerdError(f"There is no file {file}. Give one that `signerd backup` wrote, or the word confirm.")
    home.path.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.path, prefix=".signerd-") as folder:
        backup = _read(file, Path(folder, "backup"))
        if _authority_is_anothers(home, backup):
            raise _another_signer(home)
        yield backup


def _authority_is_anothers(home: Home, backup: Backup) -> bool:
    """By its name, which tells even when the store is lost, and stays when the authority is replaced."""
    try:
        subject = x509.load_pem_x509_certificate(home.ca_certificate.read_bytes()).subject
    except (OSError, ValueError):
        return False
    return backup.signer not in subject.rfc4514_string()


def _read(file: Path, path: Path) -> Backup:
    path.touch(0o600)
    try:
        source = sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)
        with closing(source), closing(sqlite3.connect(path)) as copy:
            source.backup(copy)
            if copy.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
            if not copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'journal_nonce'").fetchone():
                raise sqlite3.DatabaseError("it is empty or is another program's")
        with file_store(path) as store:
            schema.make_current(store.database)
            with store.read() as tx:
                packed = inspect(tx.session.connection).has_table(home_files.name)
                files = {row.name: row.text for row in tx.session.execute(select(home_files))} if packed else {}
                files["policy.toml"] = tx.stored_policy().text
                return Backup(path, tx.state.signer_id, tx.state.time, tx.journal.head, files)
    except sqlite3.Error as error:
        raise SignerdError(
            f"{file} cannot be restored: {error}. Give a file as `signerd backup` wrote it: whole, "
            "and not compressed or encrypted."
        ) from error
    except StoreError as error:
        raise SignerdError(str(error).replace(str(path), str(file))) from error


def _settings_store(home: Home, backup: Backup, file: Path) -> str:
    if home.settings_file.exists():
        return home.settings().store
    if (text := backup.files.get(home.settings_file.name)) is None:
        raise SignerdError(f"{file} is a bare store with no settings in it. Restore it into its signer's own folder.")
    return parse_settings(text, f"signerd.toml in {file}").store


def _another_signer(home: Home) -> SignerdError:
    return SignerdError(f"{home.path} holds another signer than the backup's. Restore into a new folder, with --home.")


def _check_target(target: Database, old: Database | None) -> None:
    advice = "To restore elsewhere: --store LOCATION. To keep that store and get only the folder back: --files-only"
    if not isinstance(target, Sqlite):
        with target.transaction(write=False) as session:
            if inspect(session.connection).get_table_names():
                raise SignerdError(f"The database {target.name} is not empty, and is never overwritten. {advice}")
    elif target.path.exists() and not (old and old.name == target.name):
        raise SignerdError(f"{target.path} exists, and no signerd.toml in this folder names it. {advice}")


def _check_replaced(home: Home, backup: Backup) -> None:
    try:
        with closing(home.open_store()) as store, store.read() as tx:
            if tx.state.signer_id != backup.signer:
                raise _another_signer(home)
            require_stopped(tx)
    except StoreError:
        return  # that it is lost or damaged is the usual reason for a restore


def _prepare(backup: Backup, file: Path, actor: str, audit: bool, progress: Progress) -> None:
    with file_store(backup.path) as store:
        if audit:
            _audit(store, file, progress)
        with store.write(uses_policy=False) as tx:
            home_files.drop(tx.session.connection, checkfirst=True)
            quarantine(tx, actor)
            tx.record_untyped("store.restored", actor, head=str(backup.head), taken_at=backup.at, audited=audit)


def _audit(store: Store, file: Path, progress: Progress) -> None:
    with store.read() as tx:
        found = verify_store(tx, None, progress)
    if not found.ok:
        raise SignerdError(
            f"{file} fails its audit, so nothing was changed. {found.problems[0].message} "
            "Use another backup or, if there is none, add --no-audit."
        )


@contextmanager
def _installing(backup: Backup, target: Database, done: Restored, progress: Progress) -> Iterator[None]:
    """The block runs when all is copied, and the target is left as it was if that raises."""
    if isinstance(target, Sqlite):
        with drafted(target.path.resolve()) as draft:
            shutil.move(backup.path, draft)
            yield
            if kept := set_aside(target.path.resolve()):
                done.kept.append(str(kept))
        return
    with file_store(backup.path) as store, store.read() as tx, target.transaction(write=True) as session:
        copy_tables(tx.session, session, progress)
        yield


def _retire(home: Home, old: Database, actor: str, done: Restored) -> None:
    elsewhere = old.name != done.store
    if not elsewhere and not isinstance(old, Sqlite):
        return  # it was found empty
    try:
        with closing(home.open_store()) as store, store.write(uses_policy=False) as tx:
            retire(tx, actor)
    except StoreError:
        if not isinstance(old, Sqlite):
            done.warnings.append(f"The old store {old.name} could not be frozen. See that no daemon uses it again.")
    if not isinstance(old, Sqlite):
        done.kept.append(old.name)
    elif elsewhere and (kept := set_aside(old.path.resolve())):
        done.kept.append(str(kept))


def _write_missing(home: Home, backup: Backup) -> list[Path]:
    missing = [
        path for path in (home.policy_file, *kept_files(home)) if path.name in backup.files and not path.exists()
    ]
    for path in missing:
        write_private(path, backup.files[path.name])
    return missing
