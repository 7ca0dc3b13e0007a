"""The signer's folder: its settings, policy file, store and certificate authority."""

import hashlib
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from signerd.core.mandates import in_force
from signerd.core.store import schema
from signerd.core.store.clock_watch import ClockWatch
from signerd.core.store.database import Database
from signerd.core.store.postgres import Postgres
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError, StoreError
from signerd.files import read_text
from signerd.home import running
from signerd.settings.document import store_in

if TYPE_CHECKING:
    from hardware.specs import Spec
    from signerd.settings.main import Settings


@dataclass
class Home:
    path: Path

    def __post_init__(self) -> None:
        try:
            self.path = self.path.expanduser().absolute()
        except RuntimeError:
            raise SignerdError(
                f"{self.path} names a home folder that cannot be found. Give --home a full path."
            ) from None
        self.settings_file = self.path / "signerd.toml"
        self.policy_file = self.path / "policy.toml"
        self.ca_certificate = self.path / "ca.pem"
        self.ca_key = self.path / "ca.key"
        self._settings: tuple[str, Settings] | None = None

    def settings(self) -> "Settings":
        """As the file is now."""
        # Slow to import, and `freeze` has no need of it.
        from signerd.settings.main import parse_settings

        text = self._settings_text()
        if self._settings is None or self._settings[0] != text:
            self._settings = text, parse_settings(text, str(self.settings_file))
        return self._settings[1]

    def store_location(self) -> str:
        """Whatever is wrong with the other keys of signerd.toml."""
        return store_in(self._settings_text(), str(self.settings_file), self.path)

    def device_specs(self) -> Mapping[str, "Spec"]:
        return {name: device.spec(name, self.path) for name, device in self.settings().devices.items()}

    def database(self, location: str | None = None) -> Database:
        """A PostgreSQL URL, or a path from this folder."""
        location = location or self.store_location()
        if location.startswith(("postgresql://", "postgres://")):
            return Postgres(location)
        if "://" in location:
            raise SignerdError("A store is the path of a SQLite file, or a URL that starts with postgresql://.")
        return Sqlite(self.path / location)

    def open_store(self, *, lenient: bool = False, watch: ClockWatch | None = None) -> Store:
        """The one that signerd.toml names now. It takes no change that a running daemon would not see.

        `lenient` is for looking: it works under a policy that no owner signed.
        """
        self.settings()
        location = self.store_location()
        return Store(
            self.current_database(location),
            in_force.load_stored,
            watch,
            mandate=in_force.Owners(self.owners),
            lenient=lenient,
            bypassed=partial(self._bypassed, location),
        )

    def open_store_to_freeze(self, location: str) -> Store:
        """The kill switch must get past a mistake in signerd.toml, and reach a store that it no longer names."""
        return Store(self.current_database(location), in_force.load_stored)

    def current_database(self, location: str) -> Database:
        """Brought up to this signerd's format."""
        database = self.database(location)
        schema.make_current(database)
        return database

    def drift(self, tx: Transaction) -> str | None:
        """A warning if policy.toml is not the policy in force, or if that lacks an owner's signature."""
        if unsigned := in_force.overlooked(tx):
            return unsigned
        try:
            if hashlib.sha256(read_text(self.policy_file).encode()).hexdigest() == tx.state.policy_hash:
                return None
        except SignerdError as error:
            return f"{error} The policy in force stays, and `signerd policy show` prints it."
        return f"policy.toml differs from the policy in force. To apply it: signerd policy apply {self.policy_file}"

    def owners(self) -> list[str]:
        """While signerd.toml has a mistake in it, those that it last listed."""
        with suppress(SignerdError):
            self.settings()
        assert self._settings  # the store was opened from them
        return self._settings[1].owners

    def _bypassed(self, location: str) -> str | None:
        """A warning if a daemon of this home signs from another store."""
        for other in running.stores(self.path):
            if not running.is_same(self.path, location, other):
                return (
                    f"A daemon of {self.path} signs from the store {self.database(other).name}, and would not see a "
                    f"change to {self.database(location).name}. Restart whatever has run since before `store` was "
                    "changed in signerd.toml, or set that back. `signerd freeze` reaches both."
                )
        return None

    def _settings_text(self) -> str:
        if not self.settings_file.exists():
            raise SignerdError(
                f"There is no signer in {self.path}. Name its folder with --home or SIGNERD_HOME, "
                "or make one: signerd init --softhsm"
            )
        return read_text(self.settings_file)


RETRY_SECONDS = 1.0


def outage(home: Home) -> str | None:
    """Why the database does not answer now. What waiting cannot mend, such as a wrong password, is raised."""
    with closing(home.database()) as database:
        if not isinstance(database, Postgres):
            return None
        try:
            with database.transaction(write=False):
                return None
        except StoreError as error:
            if not database.is_outage(error):
                raise
            return f"{error} Waiting for it."


def wait_out(home: Home, tell: Callable[[str], None]) -> None:
    """A process that exits while PostgreSQL is down is restarted, ever later, and is no better off."""
    told = None
    while why := outage(home):
        if why != told:
            tell(told := why)
        time.sleep(RETRY_SECONDS)
