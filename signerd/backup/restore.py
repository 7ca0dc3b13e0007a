"""Putting a backup in a store's place. Nothing is changed until the backup has been read and checked."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509

from signerd.audit.verify import verify_store
from signerd.backup.encryption import decrypt, is_encrypted
from signerd.backup.save import kept_files
from signerd.backup.succession import point_to, require_no_daemon, set_aside, with_store
from signerd.core.actors import Actor
from signerd.core.copies import require_stopped, restore, retire
from signerd.core.mandates.in_force import load_stored
from signerd.core.store import copying, schema
from signerd.core.store.database import Database
from signerd.core.store.journal import Head
from signerd.core.store.pages import Progress, unwatched
from signerd.core.store.postgres import on_trial
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Store
from signerd.core.store.working_copy import WorkingCopy, copy_file
from signerd.errors import SignerdError, StoreError
from signerd.files import drafted, write_private
from signerd.home.folder import Home
from signerd.settings.document import read_toml, store_in


@dataclass
class Backup:
    """A working copy of one."""

    database: WorkingCopy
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
    home: Home,
    file: Path,
    actor: Actor,
    location: str | None = None,
    audit: bool = True,
    progress: Progress = unwatched,
    identity: Path | None = None,
) -> Restored:
    """Into `location` or, with none, the store that signerd.toml names."""
    with _opened(home, file, identity) as backup:
        # A folder with no settings replaces nothing: the store that the backup's settings name may be in use.
        old = home.database() if home.settings_file.exists() else None
        _require_settings(home, backup, file)
        target = on_trial(home.database(location or _named_store(home, backup, file)))
        with closing(target):
            require_no_daemon(home)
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


def restore_files(home: Home, file: Path, identity: Path | None = None) -> list[Path]:
    """For a lost host whose PostgreSQL store has survived."""
    with _opened(home, file, identity) as backup:
        _require_settings(home, backup, file)
        return _write_missing(home, backup)


@contextmanager
def _opened(home: Home, file: Path, identity: Path | None) -> Iterator[Backup]:
    if not file.is_file():
        raise SignerdError(f"There is no file {file}. Give one that `signerd backup` wrote, or the word confirm.")
    home.path.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.path, prefix=".signerd-") as folder:
        path, encrypted = Path(folder, "backup"), is_encrypted(file)
        path.touch(0o600)
        if not encrypted:
            copy_file(file, path)
        with closing(WorkingCopy(path, str(file))) as database:
            if encrypted:
                path.unlink()  # so that not even a kill leaves what is decrypted behind
                decrypt(file, database.file, identity)
            backup = _read(database)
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


def _read(database: WorkingCopy) -> Backup:
    database.check()
    schema.make_current(database)
    with Store(database, load_stored).read() as tx:
        files = {**copying.packed_files(tx), "policy.toml": tx.stored_policy().text}
        return Backup(database, tx.state.signer_id, tx.state.time, tx.journal.head, files)


def _require_settings(home: Home, backup: Backup, file: Path) -> None:
    if not home.settings_file.exists() and home.settings_file.name not in backup.files:
        raise SignerdError(f"{file} is a bare store with no settings in it. Restore it into its signer's own folder.")


def _named_store(home: Home, backup: Backup, file: Path) -> str:
    if home.settings_file.exists():
        return home.store_location()
    settings, source = backup.files[home.settings_file.name], f"signerd.toml in {file}"
    if isinstance(named := read_toml(settings, source).get("store_file"), str) and not (home.path / named).exists():
        raise SignerdError(
            f"This signer kept its store's URL in {named}, which is not in a backup. Name an empty database with "
            "--store URL or, if the old one has survived, get only the folder back: --files-only"
        )
    return store_in(settings, source, home.path)


def _another_signer(home: Home) -> SignerdError:
    return SignerdError(f"{home.path} holds another signer than the backup's. Restore into a new folder, with --home.")


def _check_target(target: Database, old: Database | None) -> None:
    advice = "To restore elsewhere: --store LOCATION. To keep that store and get only the folder back: --files-only"
    if not isinstance(target, Sqlite):
        if not schema.is_empty(target):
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


def _prepare(backup: Backup, file: Path, actor: Actor, audit: bool, progress: Progress) -> None:
    store = Store(backup.database, load_stored)
    if audit:
        _audit(store, file, progress)
    with store.write(uses_policy=False) as tx:
        copying.drop_files(tx)
        restore(tx, actor, backup.head, backup.at, audit)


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
            backup.database.move_to(draft)
            yield
            if kept := set_aside(target.path.resolve()):
                done.kept.append(str(kept))
        return
    with copying.copied(Store(backup.database, load_stored), Store(target, load_stored), progress):
        yield


def _retire(home: Home, old: Database, actor: Actor, done: Restored) -> None:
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
