"""The signer's folder: its settings, policy file, store and certificate authority."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from signerd.errors import SignerdError
from signerd.home import running
from signerd.home.files import read_text
from signerd.mandates import in_force
from signerd.settings.document import store_in
from signerd.store import schema
from signerd.store.clock import ClockWatch
from signerd.store.database import Database
from signerd.store.postgres import Postgres
from signerd.store.sqlite import Sqlite
from signerd.store.transaction import Store, Transaction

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
            raise SignerdError(f"{self.path} is in no account's home folder. Give --home a full path.") from None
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

    def open_store(self, watch: ClockWatch | None = None, *, lenient: bool = False) -> "HomeStore":
        """Only a daemon gives a `watch`. `lenient` is for looking: it works under a policy that no owner signed."""
        return HomeStore(self, watch, lenient)

    def open_store_to_freeze(self, location: str) -> Store:
        """A daemon goes on signing past a mistake in signerd.toml, so the kill switch must get past it too."""
        database = self.database(location)
        schema.make_current(database)
        return Store(database, in_force.load_stored)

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

    def _settings_text(self) -> str:
        if not self.settings_file.exists():
            raise SignerdError(
                f"There is no signer in {self.path}. Name its folder with --home or SIGNERD_HOME, "
                "or make one: signerd init --softhsm"
            )
        return read_text(self.settings_file)


class HomeStore(in_force.OwnedStore):
    """The store that signerd.toml named when it was opened. It takes no change that a running daemon would not see."""

    def __init__(self, home: Home, watch: ClockWatch | None, lenient: bool) -> None:
        home.settings()
        self.location = home.store_location()
        self._home = home
        database = home.database(self.location)
        schema.make_current(database)
        super().__init__(database, home.owners, watch, lenient)

    def bypassed(self) -> str | None:
        """A warning if a daemon of this home signs from another store."""
        for other in running.stores(self._home.path):
            if not running.is_same(self._home.path, self.location, other):
                return (
                    f"A daemon of {self._home.path} signs from the store {self._home.database(other).name}, and would "
                    f"not see a change to {self.database.name}. Restart whatever has run since before `store` was "
                    "changed in signerd.toml, or set that back. `signerd freeze` reaches both."
                )
        return None

    def require_not_bypassed(self) -> None:
        if why := self.bypassed():
            raise SignerdError(f"Nothing was changed. {why}")

    @contextmanager
    def write(self, uses_policy: bool = True) -> Iterator[Transaction]:
        if not self.watch:
            self.require_not_bypassed()
        with super().write(uses_policy) as tx:
            yield tx
