"""Making a new signer's folder."""

import secrets
import shlex
import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

import tomlkit

from hardware.backend import DeviceState
from hardware.device import Device
from hardware.errors import DeviceError
from hardware.hsm.softhsm import create_token
from signerd.admin.keys import ask_device
from signerd.core import policies
from signerd.core.actors import Actor
from signerd.core.identity.authority import authority_name
from signerd.core.identity.certificates import create_authority
from signerd.core.mandates import in_force
from signerd.core.store import schema
from signerd.core.store.postgres import on_trial
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError, StoreError
from signerd.files import require_new, write_private
from signerd.home.folder import Home
from signerd.settings.devices import CHOICES
from signerd.settings.main import Settings, parse_settings
from signerd.settings.sections import split_endpoint

STARTER_POLICY = """\
# What agents may pay. Nothing here counts until: signerd policy apply
currency = "USD"

# For every agent that does not say otherwise. "ask" holds a payment until a person approves it.
[defaults]
# The same request again under a new request id: a seller that took the money and gave nothing is not paid twice.
duplicates = "ask"
# A request that costs several times what it has cost lately.
risk.price_jump = "ask"

# Pin each seller: its origin, and the address that it has told you is its own.
# [payees.shop]
# origin = "https://api.shop.example"
# pay_to = ["0x01989b6F69ED74b19FD01CDe2D4983b7995c5c69"]

# Give each agent its limits, after: signerd agent add researcher
# [agents.researcher]
# payees = ["shop"]
# networks = ["base-sepolia"]
# assets = ["USDC"]
# max_payment = "0.50"
# budgets = { "24h" = "5.00" }
"""


def create_home(home: Home, actor: Actor, settings: dict[str, Any], device: dict[str, Any] | None) -> DeviceState:
    """With no device given, makes a SoftHSM token. If any step fails, only the record of PIN tries is left."""
    checked = parse_settings(tomlkit.dumps(settings), "init")
    require_dialable(checked)
    # A mistyped URL must not become the name of a file, password and all.
    if "://" not in checked.store and set(checked.store) & set(":=@"):
        raise SignerdError("A store is the path of a SQLite file, or a URL that starts with postgresql://.")
    database = home.database(checked.store)
    made = [home.settings_file, home.ca_certificate, home.ca_key, home.path / "softhsm"]
    if isinstance(database, Sqlite):
        made += [Path(f"{database.path}{suffix}") for suffix in ("", "-wal", "-shm")]
    if taken := next((path for path in made if path.exists()), None):
        raise SignerdError(f"{taken} exists, and signerd never overwrites a signer. Use another folder with --home.")
    _check_own(home)
    if not home.policy_file.exists():
        made.append(home.policy_file)
    try:
        home.path.mkdir(parents=True, exist_ok=True)
        home.path.chmod(0o700)
        if isinstance(database, Sqlite):
            create_file(database.path)
        return _fill(home, actor, settings, device)
    except BaseException as error:
        for path in made:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if isinstance(error, DeviceError):
            raise SignerdError(str(error)) from error
        if isinstance(error, StoreError):
            raise SignerdError(f"{error}\nNo signer was made, and no other was changed. Run this again.") from error
        raise


def require_dialable(settings: Settings) -> None:
    for endpoint in settings.endpoints:
        if not split_endpoint(endpoint)[0].strip("0.:"):
            raise SignerdError(
                f"Agents cannot dial {endpoint}. Say where they can with --advertise HOST:PORT, or `advertise` in "
                "signerd.toml."
            )


def create_shared_authority(folder: Path) -> str:
    """For replicas to mount. Returns the id of the signer, which the first of them gives to its store."""
    files = Home(folder)
    require_new(files.ca_certificate)
    require_new(files.ca_key)
    files.path.mkdir(0o700, parents=True, exist_ok=True)
    signer_id = f"signer-{secrets.token_hex(6)}"
    create_authority(files.ca_certificate, files.ca_key, f"{signer_id} authority")
    return signer_id


def _check_own(home: Home) -> None:
    """The folder is about to be closed to other accounts, which must not happen to one such as /tmp or /srv."""
    if not home.path.exists():
        return
    if not home.path.is_dir():
        raise SignerdError(f"{home.path} is not a folder. Name one with --home.")
    if home.path.stat().st_mode & 0o077 and any(path != home.policy_file for path in home.path.iterdir()):
        raise SignerdError(
            f"{home.path} holds other files and is open to other accounts. Name a new folder with --home, "
            f"or run: chmod 700 {shlex.quote(str(home.path))}"
        )


def _fill(home: Home, actor: Actor, settings: dict[str, Any], device: dict[str, Any] | None) -> DeviceState:
    if device is not None:
        name = next(kind.FIRST_NAME for option, kind in CHOICES.items() if option.name in device)
    else:
        name = "softhsm"
        uri, conf = create_token(home.path / "softhsm")
        device = {"pkcs11": uri, "softhsm_conf": str(conf.relative_to(home.path))}
    text = tomlkit.dumps({**settings, "devices": {name: device}})
    parse_settings(text, "init")
    write_private(home.settings_file, text)
    _, state = ask_device(home.device_specs()[name], Device.check)

    if not home.policy_file.exists():
        write_private(home.policy_file, STARTER_POLICY)
    # The commit comes last: files can be taken back, and a filled database cannot.
    create_store(home, actor)
    return state


def create_store(home: Home, actor: Actor, signer_id: str | None = None) -> None:
    """With a new authority, unless `signer_id` is that of one which the folder has."""
    starter = in_force.parse(STARTER_POLICY, "policy.toml")

    def first_entries(tx: Transaction) -> None:
        policies.apply(tx, actor, starter, "policy.toml")
        if signer_id is None:
            create_authority(home.ca_certificate, home.ca_key, authority_name(tx))

    with closing(Store(on_trial(home.database()), in_force.load_stored)) as store:
        schema.create_filled(store, first_entries, signer_id)


def create_file(path: Path) -> None:
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        path.touch(0o600, exist_ok=False)
    except OSError as error:
        raise SignerdError(f"The store {path} cannot be made: {error.strerror}.") from error
