"""Setting a signer up from a read-only folder, as a container does at each start. Every step can be repeated."""

import fcntl
import re
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from cryptography import x509

from hardware.errors import DeviceError
from hardware.hsm.softhsm import create_token
from signerd.admin.first_run import create_file, create_store, require_dialable
from signerd.admin.keys import KeyLeft, KeyMaker, choose_device
from signerd.core import accounts, policies
from signerd.core.actors import Actor
from signerd.core.identity.authority import own_authority
from signerd.core.identity.certificates import Authority
from signerd.core.mandates import in_force
from signerd.core.store import schema
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Store
from signerd.errors import SignerdError, StoreError
from signerd.files import read_text
from signerd.home.folder import Home, wait_out


def set_up(home: Home, source: Path, actor: Actor, softhsm: bool, waiting: Callable[[str], None] | None = None) -> bool:
    """Links the folder's files into the home, and makes what is missing. Returns whether it made the store.

    With `waiting`, it outlasts an outage of the database, and tells that why.
    """
    mounted = Home(source)
    if not mounted.settings_file.is_file():
        raise SignerdError(f"There is no signerd.toml in {mounted.path}. Give --from the folder where that is mounted.")
    require_dialable(mounted.settings())
    try:
        home.path.mkdir(0o700, parents=True, exist_ok=True)
        lock = (home.path / "init.lock").open("a")
    except OSError as error:
        raise SignerdError(
            f"{home.path} cannot be written: {error.strerror}. Name a folder on a writable volume with SIGNERD_HOME."
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not home.path.samefile(mounted.path):
            for file in sorted(mounted.path.glob("[!.]*")):
                _link(home.path / file.name, file)
        if softhsm and not (home.path / "softhsm").exists():
            try:
                create_token(home.path / "softhsm")
            except DeviceError as error:
                raise SignerdError(str(error)) from error
        if waiting:
            wait_out(home, waiting)
        made = _make_store(home, actor)
    with closing(home.open_store()) as store, store.read() as tx:
        own_authority(tx, home.ca_certificate, home.ca_key)
    return made


def apply_policy(home: Home, actor: Actor, tell: Callable[[str], None]) -> bool:
    """Adds the agents that policy.toml names, and puts it in force. Returns whether it was not in force yet."""
    source, signature_file = str(home.policy_file), Path(f"{home.policy_file}.sig")
    draft = in_force.parse_file(home.policy_file)
    signature = read_text(signature_file) if home.settings().owners and signature_file.exists() else None
    with closing(home.open_store()) as store:
        with store.read() as tx:
            if policies.is_in_force(tx, draft, signature):
                return False
            policies.check_mandate(tx, draft, source, signature)
            missing = [name for name in draft.agents if name not in tx.registry.accounts]
        if missing:
            _add_agents(home, store, actor, missing, tell)
        with store.write(uses_policy=False) as tx:
            if changes := not policies.is_in_force(tx, draft, signature):
                policies.apply(tx, actor, draft, source, signature)
    return changes


def _add_agents(home: Home, store: Store, actor: Actor, names: list[str], tell: Callable[[str], None]) -> None:
    store.require_not_bypassed()
    with closing(KeyMaker(store, choose_device(home, None), tell)) as maker:
        for name in names:
            try:
                with store.read() as tx:
                    accounts.check_new_name(tx, name)
                with maker.proven(name) as (address, ref), store.write(uses_policy=False) as tx:
                    accounts.add_agent(tx, actor, name, accounts.add_wallet(tx, actor, address, maker.spec.name, ref))
                tell(f"Agent {name} pays from {address}.")
            except SignerdError as error:
                with store.read() as tx:
                    if name not in tx.registry.accounts:  # or another job was quicker
                        raise
                if isinstance(error, KeyLeft):
                    tell(str(error))


def _link(link: Path, file: Path) -> None:
    """To the file's own name, which is what stays when the platform puts a new version behind it."""
    if link.is_symlink() and link.readlink() == file:
        return
    is_own = link.exists() and not link.is_symlink()
    if is_own and not (link.is_file() and file.is_file() and link.read_bytes() == file.read_bytes()):
        raise SignerdError(f"{link} is not the same as {file}, and is not overwritten. Remove one of them.")
    draft = link.with_name(".link")
    draft.unlink(missing_ok=True)
    draft.symlink_to(file)
    draft.replace(link)


def _make_store(home: Home, actor: Actor) -> bool:
    with closing(home.database()) as database:
        is_file = isinstance(database, Sqlite)
        absent = isinstance(database, Sqlite) and not database.path.exists()
        if not (absent or schema.is_empty(database)):
            return False
        shared = home.ca_certificate.is_symlink()
        if not shared and home.ca_certificate.exists():
            raise StoreError(
                f"{home.path} has held a signer, and its store {database.name} is missing or empty. Put it back or "
                "restore a backup: a new store would forget what was spent."
            )
        if not (shared or is_file):
            raise SignerdError(
                "Replicas need one certificate authority, which outlives them. Make it, and mount its ca.pem and "
                "ca.key beside signerd.toml: signerd authority create FOLDER"
            )
        if absent:
            create_file(Path(database.name))
        try:
            create_store(home, actor, _signer_of(home) if shared else None)
        except BaseException as error:
            with suppress(StoreError):
                if not schema.is_empty(database):
                    if isinstance(error, SignerdError):
                        return False  # another replica was quicker
                elif not shared:
                    home.ca_certificate.unlink(missing_ok=True)
            raise
    return True


def _signer_of(home: Home) -> str:
    pem = Authority(home.ca_certificate, home.ca_key).pem.encode()
    name = x509.load_pem_x509_certificate(pem).subject.rfc4514_string()
    if not (match := re.fullmatch("CN=(signer-[0-9a-f]{12}) authority", name)):
        raise SignerdError(f"{home.ca_certificate} is not signerd's own. Make one: signerd authority create FOLDER")
    return match[1]
